"""What the linear classifier and the linear regressor share."""

import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from hingemix._compute.blocks import Sum
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import OutOfTimeError, Workers, single_threaded_blas, spans
from hingemix._progress import progress_bar
from hingemix._random import random_generator
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._validation import check_parameters, check_room_for_weights
from hingemix.svm._certificate import worst_certificate
from hingemix.svm._linear.choice import Solver, Start
from hingemix.svm._linear.design import Design, drop_empty_columns, subtract_offsets
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.outcome import TRIVIAL, Magnitudes, Outcome, shortfall, stack_multipliers
from hingemix.svm._linear.problem import AbsoluteNorm, SquaredNorm
from hingemix.svm._linear_scores import affine_scores, check_rows_to_predict

#: Larger values, targets or costs could overflow the products that the solvers form.
LARGEST_VALUE = 1e50
# Below this many stored values, threads cost more than they save.
_SMALL_DATA = 200_000
# From this many rows on, the native loops are long enough for classes to run side by side.
_ROWS_FOR_THREADS = 5000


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
        check_parameters(self)
        return Limits(float(self.tol), self.max_iter, time.monotonic() + (self.max_time or np.inf))

    def _fit_problems(
        self,
        X: Matrix,
        selection: Indices,
        losses: list[Callable[[], Loss] | float],
        penalty_name: str,
        limits: Limits,
        target_offset: float = 0.0,
    ) -> list[Outcome]:
        """Set ``coef_`` and ``intercept_``. In ``losses``, a number stands for that constant score.

        ``target_offset`` has been subtracted from the losses' targets.
        """
        free, constant = self._intercept_form()
        penalty = AbsoluteNorm(free) if penalty_name == "l1" else SquaredNorm(free)
        check_room_for_weights(len(losses), X.shape[1])
        coef, outcomes = np.zeros((len(losses), X.shape[1])), [TRIVIAL] * len(losses)
        intercept = np.array([0.0 if callable(loss) else loss for loss in losses])
        unsolved = [(k, loss) for k, loss in enumerate(losses) if callable(loss)]

        def fit_group(span: slice) -> None:
            if limits.is_overdue():
                for k, _ in unsolved[span]:
                    keep(k, start(k).theta if start else np.zeros(design.n_features + 1))
                    outcomes[k] = Outcome.out_of_time()
                return
            rows, group = [k for k, _ in unsolved[span]], [loss() for _, loss in unsolved[span]]
            solutions = (
                [solver.solve(group[0], start(rows[0]))] if start else solver.solve_together(group)
            )
            for k, loss, best in zip(rows, group, solutions, strict=True):
                keep(k, best.point.theta)
                target = (
                    None
                    if loss.sides[0]
                    else float(np.abs(loss.targets + target_offset).max()) + loss.epsilon
                )
                # The intercept is rounded at the size of the offsets, so they count here.
                magnitudes = Magnitudes(
                    *(len(selection), design.most_values, row_norm, constant),
                    *(float(loss.costs.sum()), target),
                    loss.is_smooth,
                )
                outcomes[k] = Outcome.of(best, magnitudes)

        def keep(k: int, theta: Floats) -> None:
            coef[k, columns], intercept[k] = theta[:-1], constant * theta[-1] + target_offset
            if offsets is not None:
                intercept[k] = _subtract_product(intercept[k], offsets, theta[:-1])

        is_long = len(unsolved) > 1 and len(selection) >= _ROWS_FOR_THREADS
        is_small = X.size < _SMALL_DATA and min(X.shape) < 100 and not is_long
        with (
            Workers(1 if is_small else self.n_jobs) as workers,
            nullcontext() if is_small else single_threaded_blas(),
            progress_bar(self.verbose, type(self).__name__, len(unsolved)) as advance,
            # Overflow on wild data shows in the certificate, and the fit then warns about it.
            np.errstate(all="ignore"),
        ):
            used, columns = drop_empty_columns(X)
            # A free intercept absorbs any offset, so subtracting one leaves the problem the same.
            moved, offsets = subtract_offsets(used, selection) if free else (used, None)
            if offsets is not None or target_offset:
                # Leave room for the rounding of the intercept.
                limits = replace(limits, tol=limits.tol / 4)
            start = self._warm_starts(X, selection, len(losses), columns, offsets, target_offset)
            design = Design(moved, selection, 1.0, constant, workers)
            solver = Solver(design, penalty, limits, self._seed(), advance)
            row_norm = check_values(moved, solver.packed) + constant
            if offsets is not None:
                check_size("X holds the value", max(offsets, key=abs), "Scale the features.")
                row_norm += float(np.linalg.norm(offsets))
            size = 1 if start else solver.group_size(len(unsolved))
            workers.map(fit_group, spans(len(unsolved), size))
        self.coef_, self.intercept_ = coef, intercept
        return outcomes

    def _intercept_form(self) -> tuple[bool, float]:
        """Whether the intercept is unpenalised, and the constant feature that it multiplies."""
        free = bool(self.fit_intercept) and self.intercept_scaling is None
        return free, float(self.intercept_scaling or 1) if self.fit_intercept else 0.0

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            return int(self.random_state or 0)
        return int(random_generator(self.random_state).randint(2**31))

    def _warm_starts(
        self,
        X: Matrix,
        selection: Indices,
        count: int,
        columns: Indices | slice,
        offsets: Floats | None,
        target_offset: float,
    ) -> Callable[[int], Start] | None:
        """Each problem's warm start. Any start is valid, so only the shapes have to match."""
        if (thetas := self._warm_parameters(count, X.shape[1], self._intercept_form()[1])) is None:
            return None
        thetas = np.column_stack([thetas[:, :-1][:, columns], thetas[:, -1]])
        thetas[:, -1] += (0 if offsets is None else thetas[:, :-1] @ offsets) - target_offset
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

    def _conclude(self, outcomes: list[Outcome], total: Sum, n_rows: int, limits: Limits) -> None:
        """Set the other fitted attributes, and warn unless the fit has converged.

        ``total`` adds up a function's results over the blocks of the training data.
        """
        self._multipliers = stack_multipliers(outcomes, n_rows)
        self.n_iter_ = max(outcome.n_iter for outcome in outcomes)
        solved = [outcome for outcome in outcomes if outcome is not TRIVIAL] or outcomes
        self.certificate_ = worst_certificate(outcome.widened() for outcome in solved)
        # With its more exact residuals, ``certify`` may find a better bound than a stalled fit did.
        if any(each.gap_error or each.stop_reason in ("stalled", "max_iter") for each in solved):
            # Imported here, because ``certify`` imports the estimators.
            from hingemix.svm._certify.linear import certify_checked

            try:
                with limits.enforced():
                    self.certificate_ = certify_checked(self, total, n_rows)
            except OutOfTimeError:
                solved = [Outcome.out_of_time()]
        # The solver may have aimed lower than ``tol``.
        elif (
            not self.certificate_.converged
            and self.certificate_.gap <= self.tol
            and self.certificate_.kkt_violation < np.inf
        ):
            self.certificate_ = replace(self.certificate_, converged=True)
        if not self.certificate_.converged:
            message = shortfall(solved, self.certificate_.gap, self.tol)
            warnings.warn(f"{type(self).__name__} {message}", ConvergenceWarning, stacklevel=4)

    def _weights(self) -> Floats:
        coef: Matrix = self.coef_
        if type(coef) is np.ndarray:
            return coef if coef.ndim == 2 else coef[None]
        return np.atleast_2d(coef.toarray() if sparse.issparse(coef) else coef)

    def _scores(self, X: Any) -> Floats:
        return affine_scores(
            check_rows_to_predict(self, X), self._weights(), self.intercept_, self.n_jobs
        )


def _subtract_product(start: float, left: Floats, right: Floats) -> float:
    """``start - left @ right``, rounded only once."""
    if not np.isfinite(start - left @ right):
        return start
    used = left.nonzero()[0]
    products = (Fraction(a) * Fraction(b) for a, b in zip(left[used], right[used], strict=True))
    return float(Fraction(start) - sum(products))


def check_size(name: str, largest: float, advice: str) -> None:
    if not abs(largest) <= LARGEST_VALUE:
        raise ValueError(f"{name} {largest:g}, beyond the limit of {LARGEST_VALUE:g}. {advice}")


def check_values(X: Matrix, design: Design) -> float:
    """Refuse values that are too large, and return the largest norm of a row."""
    longest = design.squared_norms.argmax()
    if design.squared_norms[longest] > LARGEST_VALUE**2:
        row = X[[design.selection[longest]]]
        check_size("X holds the value", max(row.min(), row.max(), key=abs), "Scale the features.")
    return float(design.squared_norms[longest]) ** 0.5
