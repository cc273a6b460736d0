"""What the linear classifier and the linear regressor share."""

import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import Floats, Indices, Matrix, linear_scores
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._progress import progress_bar
from hingemix._validation import check_features
from hingemix.svm._certificate import Certificate, worst_certificate
from hingemix.svm._linear._design import Design
from hingemix.svm._linear._loss import Loss
from hingemix.svm._linear._penalty import AbsoluteNorm, SquaredNorm
from hingemix.svm._linear._problem import Limits, Problem
from hingemix.svm._linear._solve import Solution, solve

#: Larger values, targets or costs could overflow the products that the solvers form.
LARGEST_VALUE = 1e50
# Below this many stored values, threads and a compact copy cost more than they save.
_SMALL_DATA = 20_000

_ADVICE = {
    "max_time": ("ran out of time", "Raise max_time, or go on with warm_start=True"),
    "max_iter": ("reached max_iter", "Raise max_iter, scale the features or lower C"),
    "stalled": ("stalled", "Scale the features (with StandardScaler, say), lower C or raise tol"),
}


class LinearSVM(BaseEstimator):
    """Fits one problem for each row of ``coef_``.

    ``_multipliers`` has the same rows and a column for each training row. It holds the dual
    solutions that do not follow from the residuals, for ``certify`` and for warm starts.
    """

    _parameter_constraints: dict = {  # noqa: RUF012
        "dual": ["boolean", StrOptions({"auto"})],
        "tol": [Interval(Real, 0, None, closed="neither")],
        "C": [Interval(Real, 0, None, closed="neither")],
        "fit_intercept": ["boolean"],
        "intercept_scaling": [None, Interval(Real, 0, LARGEST_VALUE, closed="right")],
        "verbose": ["verbose"],
        "random_state": ["random_state"],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "max_time": [None, Interval(Real, 0, None, closed="right")],
        "warm_start": ["boolean"],
        "n_jobs": [None, Integral],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _limits(self) -> Limits:
        """Check the parameters and start the clock."""
        self._validate_params()
        return Limits(float(self.tol), self.max_iter, time.monotonic() + (self.max_time or np.inf))

    def _fit_problems(
        self,
        X: Matrix,
        selection: Indices,
        losses: list[Callable[[], Loss] | float],
        penalty_name: str,
        limits: Limits,
    ) -> None:
        """Set the fitted attributes. In ``losses``, a number stands for that constant score."""
        free = bool(self.fit_intercept) and self.intercept_scaling is None
        constant = float(self.intercept_scaling or 1) if self.fit_intercept else 0.0
        penalty = AbsoluteNorm(free) if penalty_name == "l1" else SquaredNorm(free)
        coef, intercept = np.zeros((len(losses), X.shape[1])), np.zeros(len(losses))
        starts, seed = self._starts(X, selection, len(losses), constant), self._seed()
        is_small = X.size < _SMALL_DATA and min(X.shape) < 100

        def fit_one(k: int) -> Solution | None:
            loss, solution = losses[k], None
            if callable(loss):
                theta, solution = solve(Problem(design, loss(), penalty), limits, seed, starts(k))
                coef[k], intercept[k] = theta[:-1], constant * theta[-1]
            else:
                intercept[k] = loss
            advance(1)
            return solution

        with (
            Workers(self.n_jobs) as workers,
            nullcontext() if is_small else single_threaded_blas(),
            progress_bar(self.verbose, type(self).__name__, len(losses)) as advance,
        ):
            design = _make_design(X, selection, constant, workers)
            order = range(len(losses))
            solutions = list(map(fit_one, order)) if is_small else workers.map(fit_one, order)
        self.coef_, self.intercept_ = coef, intercept
        self._keep(solutions, selection, X.shape[0])

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31))

    def _starts(
        self, X: Matrix, selection: Indices, count: int, constant: float
    ) -> Callable[[int], tuple[Floats, Floats | None] | None]:
        """Each problem's warm start. Any start is valid, so only the shapes have to match."""
        if not (self.warm_start and hasattr(self, "coef_")):
            return lambda k: None
        coef, intercept, multipliers = self._weights(), self.intercept_, self._multipliers
        if coef.shape != (count, X.shape[1]):
            return lambda k: None

        def start(k: int) -> tuple[Floats, Floats | None]:
            theta = np.append(coef[k], intercept[k] / constant if constant else 0.0)
            if (
                multipliers is None
                or multipliers.shape[1] != X.shape[0]
                or not multipliers[k].any()
            ):
                return theta, None
            return theta, multipliers[k, selection]

        return start

    def _keep(self, solutions: list[Solution | None], selection: Indices, n_rows: int) -> None:
        self._multipliers = None
        for k, solution in enumerate(solutions):
            if solution is not None and solution.multipliers is not None:
                if self._multipliers is None:
                    self._multipliers = np.zeros((len(solutions), n_rows))
                self._multipliers[k, selection] = solution.multipliers
        solved = [solution for solution in solutions if solution is not None]
        self.n_iter_ = max((solution.n_iter for solution in solved), default=0)
        self.certificate_ = worst_certificate(
            [solution.certificate for solution in solved] or [Certificate(0.0, 0.0, 0.0, 0.0, True)]
        )
        if not self.certificate_.converged:
            worst = max(solved, key=lambda solution: solution.certificate.gap)
            event, advice = _ADVICE[worst.stop_reason]
            warnings.warn(
                f"{type(self).__name__} {event} at a relative duality gap of "
                f"{worst.certificate.gap:.2g}, above tol={self.tol:g}. {advice}.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _weights(self) -> Floats:
        return np.atleast_2d(self.coef_.toarray() if sparse.issparse(self.coef_) else self.coef_)

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        if X.dtype == np.float64 and not sparse.issparse(X):
            return X @ self._weights().T + self.intercept_
        with Workers(self.n_jobs) as workers:
            return linear_scores(X, self._weights(), workers) + self.intercept_


def check_size(name: str, largest: float, advice: str) -> None:
    if not abs(largest) <= LARGEST_VALUE:
        raise ValueError(f"{name} {largest:g}, beyond the limit of {LARGEST_VALUE:g}. {advice}")


def _make_design(X: Matrix, selection: Indices, constant: float, workers: Workers) -> Design:
    # Bytes stand for float64 values to rounding, and are an eighth of the memory traffic.
    worth_packing = X.dtype == np.float64 and not sparse.issparse(X) and X.size > 10 * _SMALL_DATA
    stored, scale = (worth_packing and as_bytes(X, workers)) or (X, 1.0)
    design = Design(stored, selection, scale, constant, workers)
    with np.errstate(over="ignore"):
        longest = design.squared_norms.argmax()
    if design.squared_norms[longest] > LARGEST_VALUE**2:
        row = X[[selection[longest]]]
        check_size("X holds the value", max(row.min(), row.max(), key=abs), "Scale the features.")
    return design
