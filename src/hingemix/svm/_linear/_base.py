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
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.rows import Floats, Indices, Matrix, linear_scores
from hingemix._compute.threads import Workers, single_threaded_blas, spans
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, StrOptions, validate_parameter_constraints
from hingemix._validation import check_features, check_room_for_weights, finite_scores
from hingemix.svm._certificate import worst_certificate
from hingemix.svm._linear._design import Design
from hingemix.svm._linear._loss import Loss
from hingemix.svm._linear._outcome import TRIVIAL, Outcome, stack_multipliers
from hingemix.svm._linear._penalty import AbsoluteNorm, SquaredNorm
from hingemix.svm._linear._problem import Limits
from hingemix.svm._linear._solve import Solver, Start

#: Larger values, targets or costs could overflow the products that the solvers form.
LARGEST_VALUE = 1e50
# Below this many stored values, threads cost more than they save.
_SMALL_DATA = 200_000


class LinearSVM(BaseEstimator):
    """Fits one problem for each row of ``coef_``.

    ``_multipliers`` has the same rows and a column for each training row. It is None, or a
    CSR matrix of the dual solutions that do not follow from the residuals, for ``certify`` and for
    warm starts.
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
        "n_jobs": [
            None,
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, 0, closed="neither"),
        ],
    }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _limits(self) -> Limits:
        """Check the parameters and start the clock."""
        validate_parameter_constraints(self._parameter_constraints, vars(self), type(self).__name__)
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
        free, constant = self._intercept_form()
        penalty = AbsoluteNorm(free) if penalty_name == "l1" else SquaredNorm(free)
        start = self._warm_starts(X, selection, len(losses), constant)
        check_room_for_weights(len(losses), X.shape[1])
        coef, outcomes = np.zeros((len(losses), X.shape[1])), [TRIVIAL] * len(losses)
        intercept = np.array([0.0 if callable(loss) else loss for loss in losses])
        unsolved = [(k, loss) for k, loss in enumerate(losses) if callable(loss)]

        def fit_group(span: slice) -> None:
            rows, group = [k for k, _ in unsolved[span]], [loss() for _, loss in unsolved[span]]
            records = (
                [solver.solve(group[0], start(rows[0]))] if start else solver.solve_together(group)
            )
            for k, record in zip(rows, records, strict=True):
                coef[k], intercept[k] = record.point.theta[:-1], constant * record.point.theta[-1]
                outcomes[k] = Outcome.of(record)

        is_small = X.size < _SMALL_DATA and min(X.shape) < 100
        with (
            Workers(1 if is_small else self.n_jobs) as workers,
            nullcontext() if is_small else single_threaded_blas(),
            progress_bar(self.verbose, type(self).__name__, len(unsolved)) as advance,
            # Overflow on wild data shows in the certificate, and the fit then warns about it.
            np.errstate(all="ignore"),
        ):
            design = Design(X, selection, 1.0, constant, workers)
            solver = Solver(design, penalty, limits, self._seed(), advance)
            check_values(X, solver.packed)
            size = 1 if start else solver.group_size(len(unsolved))
            workers.map(fit_group, spans(len(unsolved), size))
        self.coef_, self.intercept_ = coef, intercept
        self._keep(outcomes, X.shape[0])

    def _intercept_form(self) -> tuple[bool, float]:
        """Whether the intercept is unpenalised, and the constant feature that it multiplies."""
        free = bool(self.fit_intercept) and self.intercept_scaling is None
        return free, float(self.intercept_scaling or 1) if self.fit_intercept else 0.0

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            return int(self.random_state or 0)
        return int(check_random_state(self.random_state).randint(2**31))

    def _warm_starts(
        self, X: Matrix, selection: Indices, count: int, constant: float
    ) -> Callable[[int], Start] | None:
        """Each problem's warm start. Any start is valid, so only the shapes have to match."""
        if (thetas := self._warm_parameters(count, X.shape[1], constant)) is None:
            return None
        kept = self._multipliers

        def start(k: int) -> Start:
            theta = thetas[k]
            if kept is None or kept.shape[1] != X.shape[0] or not (row := kept[[k]]).nnz:
                return Start(theta, None)
            return Start(theta, row.toarray()[0, selection])

        return start

    def _warm_parameters(self, count: int, n_features: int, constant: float) -> Floats | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        if (coef := self._weights()).shape != (count, n_features):
            return None
        return np.column_stack([coef, self.intercept_ / (constant or np.inf)])

    def _keep(self, outcomes: list[Outcome], n_rows: int) -> None:
        self._multipliers = stack_multipliers(outcomes, n_rows)
        self.n_iter_ = max(outcome.n_iter for outcome in outcomes)
        solved = [outcome for outcome in outcomes if outcome is not TRIVIAL] or outcomes
        self.certificate_ = worst_certificate(outcome.certificate for outcome in solved)
        if not self.certificate_.converged:
            worst = max(solved, key=lambda outcome: outcome.certificate.gap)
            message = f"{type(self).__name__} {worst.complaint(self.tol)}"
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _weights(self) -> Floats:
        coef: Matrix = self.coef_
        return np.atleast_2d(coef.toarray() if sparse.issparse(coef) else coef)

    def _scores(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        with Workers(self.n_jobs) as workers, np.errstate(over="ignore", invalid="ignore"):
            if X.dtype == np.float64 and not sparse.issparse(X):
                products = X @ self._weights().T
            else:
                products = linear_scores(X, self._weights(), workers)
            return finite_scores(products + self.intercept_, X)


def check_size(name: str, largest: float, advice: str) -> None:
    if not abs(largest) <= LARGEST_VALUE:
        raise ValueError(f"{name} {largest:g}, beyond the limit of {LARGEST_VALUE:g}. {advice}")


def check_values(X: Matrix, design: Design) -> None:
    longest = design.squared_norms.argmax()
    if design.squared_norms[longest] > LARGEST_VALUE**2:
        row = X[[design.selection[longest]]]
        check_size("X holds the value", max(row.min(), row.max(), key=abs), "Scale the features.")
