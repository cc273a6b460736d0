"""Solves one dual problem so that its goal holds in exact arithmetic, and not only as computed.

The residuals carry the rounding errors of the kernel values. Each stage below bounds those errors,
and judges the point by the worst that the bounds allow. It hands on only if that misses the goal.

1. Float32. Its bound is often far too large, so the errors may be measured on some rows, against
   direct differences in float64. If they are too large, the rows near the margin are corrected in
   float64, and the solver goes on (iterative refinement).
2. Float64, with the bound.
3. The same, with residuals that were corrected in the platform's extended precision.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import OutOfTimeError, spans, time_limit
from hingemix.svm._kernel.arithmetic import DeviceSource, FeatureSource
from hingemix.svm._kernel.cache import Arena
from hingemix.svm._kernel.problem import EPSILON, DualProblem, Optimality
from hingemix.svm._kernel.solver import Solver
from hingemix.svm._kernel.sources import FLOAT32, KernelSource
from hingemix.svm._kernel.stopping import GRACE_SECONDS, Budget, Goal, Stop
from hingemix.svm._kernel.views import FINISHING_COST, KernelView, kernel_sums

# The share of each goal that is set aside for float32's rounding.
_RESERVE = 0.15
_MEASURED_ROWS = 32
# The largest error of all rows is taken to be within this factor of the largest measured one.
_SAFETY = 2.5
# Float32 is dropped early once its usual error is this many times the violation sought.
_MOST_ERROR_PER_VIOLATION = 300.0
_MOST_REFINEMENTS = 3
# A violation resolves nothing unless it is under this share of the residuals' usual size.
_COARSEST_RESOLUTION = 0.05
_EXTENDED_WORK_PER_TASK = 1 << 23


def _is_float32(source: KernelSource) -> TypeGuard[FeatureSource]:
    """A stored matrix of float32 does not count, because its values are the kernel exactly."""
    return isinstance(source, FeatureSource) and source.dtype == FLOAT32


def _extended_sums(
    source: KernelSource, rows: Indices, support: Indices, weights: Floats
) -> Floats:
    """``weights @ K(support, rows)``, with every step in the platform's extended precision."""
    sums = np.zeros(len(rows))
    if isinstance(source, FeatureSource):
        function = source.kernel.native(by_differences=True)
        core().extended_sums(source.features.native(), rows, support, weights, function, sums)
    elif len(support):
        values = np.empty((len(support), len(rows)), source.dtype)
        source.pack(rows).fill(support, values, np.arange(len(support)), 0)
        sums[:] = weights.astype(np.longdouble) @ values
    return sums


@dataclass
class CertifiedSolver:
    """One dual problem, with all that is needed to take it from a feasible β to its goal."""

    problem: DualProblem
    source: KernelSource
    #: The problem's rows of the source, and a view that stands for them.
    rows: Indices
    view: KernelView
    solver: Solver
    arena: Arena
    goal: Goal
    budget: Budget
    #: An error that every residual has, whatever the arithmetic.
    least_error: float
    #: Told of the state after each round.
    report: Callable[[Optimality], None]
    #: See ``DualProblem.recompute``. Only for a fit whose certificate is not reported.
    nearby: tuple[Floats, Floats] | None = None

    def __post_init__(self) -> None:
        self._copies = len(self.problem) // len(self.rows)
        self._has_residuals = False
        # Bounds on the errors that the residuals had when `distance_moved` was last reset.
        self._old_errors: Floats | float = self.least_error

    def solve(self) -> Optimality:
        """Move the problem's point. The result includes all rounding errors."""
        try:
            with time_limit(self.budget.deadline + GRACE_SECONDS):
                self._use(self.source, self.view, self.nearby)
                if _is_float32(self.source):
                    if found := self._in_float32(self.source):
                        return found
                    self._open_float64(self.source)
                return self._in_float64()
        except OutOfTimeError:
            return self._after_time_ran_out()

    def _use(
        self, source: KernelSource, view: KernelView, nearby: tuple[Floats, Floats] | None = None
    ) -> None:
        """Take the residuals afresh from this source."""
        rounding = self._rounding_of(source)
        self.problem.recompute(view, nearby)
        self.source, self.view, self._rounding = source, view, rounding
        self._has_residuals, self._old_errors = True, self.least_error

    def _rounding_of(self, source: KernelSource) -> Floats:
        return np.tile(source.rounding.take(self.rows, axis=1), self._copies)

    def _open_float64(self, narrow: FeatureSource) -> None:
        source, workers = narrow.in_float64(), self.view.workers
        self.arena = self.view.memory_for_another(self.arena, len(self.rows), source.dtype)
        self._use(
            source, self.solver.open_view(source, self.rows, workers, self.arena, self._copies)
        )

    def _bounds(self) -> Floats:
        return self._old_errors + self.problem.error_bounds(self._rounding)

    def _descend(self, goal: Goal, give_up: Callable[[Optimality], bool]) -> Optimality:
        def after_round(found: Optimality) -> bool:
            self.report(found)
            if found.violation <= self.goal.tol:
                self.budget.limit_work_near_zero(found, self._resolution(), len(self.problem))
            return give_up(found)

        arena = self.arena.remainder()
        return self.solver.descend(self.problem, self.view, arena, goal, self.budget, after_round)

    def _resolution(self) -> float:
        """``tol``, or less if tiny weights, kernel values or targets make all residuals tiny."""
        beta, target = self.problem.beta, self.problem.target
        mean_diagonal_term = (np.abs(beta) * self._rounding[1] ** 2).sum() / max(
            1, np.count_nonzero(beta)
        )
        return min(
            self.goal.tol, _COARSEST_RESOLUTION * float(np.ptp(target) / 2 or mean_diagonal_term)
        )

    def _is_final(self, found: Optimality) -> bool:
        return self.goal.is_met(found) or self.budget.limit() is not None

    def _in_float32(self, source: FeatureSource) -> Optimality | None:
        """None if float32 cannot reach the goal."""
        problem, goal = self.problem, self.goal
        if not self._is_final(self._descend_in_float32(source, goal.tol * (1 - _RESERVE))):
            return None
        # First try the proved bound, and then the measured one.
        bounds = self._bounds()
        # A device may round one value in two ways, in blocks of two shapes.
        if not isinstance(source, DeviceSource) and goal.is_met(
            found := problem.optimality(bounds)
        ):
            return found
        error, errors = self._measure(source, problem.beta.nonzero()[0])
        if self._is_final(found := problem.optimality(errors)):
            # Correcting the residuals takes no steps, and may show that the goal is met.
            is_near_zero = not goal.is_met(found) and self.budget.limit() is Stop.NEAR_ZERO
            if is_near_zero and goal.is_met(problem.optimality()):
                return self._refine(source, error, errors) or found
            return found
        if error < goal.tol / 3:
            # A slightly better point leaves room for the error on both sides of the margin.
            self._descend_in_float32(source, goal.tol - 2.2 * error)
            if self._is_final(found := problem.optimality(errors)):
                return found
        return self._refine(source, error, errors)

    def _descend_in_float32(self, source: FeatureSource, tol: float) -> Optimality:
        usual_error = float(source.usual_errors[self.rows].mean())
        strict = Goal(tol, self.goal.max_gap * (1 - _RESERVE))
        return self._descend(
            strict,
            lambda found: (
                usual_error * found.beta_squared**0.5
                > _MOST_ERROR_PER_VIOLATION * strict.next_violation(found)
            ),
        )

    def _refine(self, source: FeatureSource, error: float, errors: Floats) -> Optimality | None:
        """Iterative refinement, from what ``_measure`` found. None if it does not reach the goal.

        Rows that are not corrected keep their errors, but are too far from the margin to matter.
        """
        problem, goal = self.problem, self.goal
        corrected = problem.unsettled(4 * (error + goal.tol))
        for turn in range(_MOST_REFINEMENTS if len(corrected) else 0):
            problem.residual[corrected] -= self._excess(source.in_float64(), corrected)
            if not self._is_final(self._descend_in_float32(source, goal.tol * (1 - _RESERVE))):
                break
            left, measured = self._measure(source, corrected)
            errors[corrected] = measured[corrected]
            if self._is_final(found := problem.optimality(errors)):
                return found
            # After the first correction, variables may move far where the objective is flat.
            if turn and left > error / 2:
                break
            corrected = problem.union(corrected, problem.unsettled(4 * (error + goal.tol)))
        return None

    def _measure(self, source: FeatureSource, variables: Indices) -> tuple[float, Floats]:
        """A likely bound for these variables' errors, and from it one for every variable.

        The rows that are measured are an even spread, and those whose own bound is the largest.
        """
        roots = self._rounding[0]
        if not len(variables):
            return 0.0, self._bounds()
        risk = roots[variables] ** 2 * np.abs(self.problem.beta[variables])
        spread = variables[:: len(variables) // _MEASURED_ROWS + 1]
        chosen = np.concatenate([spread, variables[np.argsort(risk)[-_MEASURED_ROWS:]]])
        error = _SAFETY * float(np.abs(self._excess(source.reference, chosen)).max())
        longer = np.maximum(roots / (roots[chosen].max() or 1.0), 1)
        of_reference = self.problem.error_bounds(self._rounding_of(source.reference))
        return error, self.least_error + error * longer + of_reference

    def _excess(self, source: KernelSource, variables: Indices) -> Floats:
        """What these residuals have in excess of their values by another source."""
        support, weights = self._support()
        columns = self.rows[variables % len(self.rows)]
        outputs = kernel_sums(source, support, weights, columns, self.view.workers)
        return outputs - self.problem.outputs()[variables]

    def _support(self) -> tuple[Indices, Floats]:
        """The source's rows that have a multiplier, and the multipliers."""
        support = self.problem.beta.nonzero()[0]
        return self.rows[support % len(self.rows)], self.problem.beta[support]

    def _in_float64(self) -> Optimality:
        problem, goal = self.problem, self.goal
        found = self._descend(goal, self._is_below_noise)
        bounded = problem.optimality(bounds := self._bounds())
        # A stall that rounding cannot explain would only happen again.
        if not goal.is_met(found) and bounds.max() < found.violation / 100:
            return bounded
        stricter = Goal(goal.tol / 4, goal.max_gap / 4)
        corrections = self._corrections()
        while not self._is_final(bounded) and next(corrections, False):
            found = self._descend(stricter, self._is_below_noise)
            bounded = problem.optimality(self._bounds())
            if not goal.is_met(found):
                break
        return bounded

    def _noise(self) -> Floats:
        """The usual error of each decision in float64. Predictions have it, so it always counts."""
        problem, magnitudes = self.problem, self._rounding[1]
        spread = np.square(magnitudes * problem.beta).sum() ** 0.5
        # Terms of one sign add up to more than their spread, and that sum is rounded too.
        return EPSILON * (magnitudes * spread + np.abs(problem.target) + np.abs(problem.residual))

    def _is_below_noise(self, found: Optimality) -> bool:
        return found.beta_squared > 0 and found.violation < self._noise().max()

    def _corrections(self) -> Iterator[bool]:
        """Make the residuals more exact, in steps of rising cost."""
        self._use(self.source, self.view)
        yield True
        for variables in self._uncertain_variables():
            self._correct_in_extended_precision(variables)
            yield True

    def _uncertain_variables(self) -> Iterator[Indices]:
        """Those near the margin, then also all support vectors, unless that cannot help."""
        problem = self.problem
        for takes_support in (False, True):
            if (
                problem.optimality(self.least_error + _SAFETY * self._noise()).violation
                > self.goal.tol
            ):
                return
            near = problem.unsettled(4 * float(self._bounds().max()) + self.goal.tol)
            yield problem.union(near, problem.beta.nonzero()[0]) if takes_support else near

    def _correct_in_extended_precision(self, variables: Indices) -> None:
        problem, source = self.problem, self.source
        support, weights = self._support()
        rows, outputs = self.rows[variables % len(self.rows)], np.empty(len(variables))

        def add_up(run: slice) -> None:
            outputs[run] = _extended_sums(source, rows[run], support, weights)

        per_task = int(
            _EXTENDED_WORK_PER_TASK / (len(support) + 1) / (source.cost + FINISHING_COST)
        )
        self.view.workers.map(add_up, spans(len(variables), per_task + 1))
        errors = self._bounds()
        problem.residual[variables] = (problem.target - problem.shift * problem.beta)[
            variables
        ] - outputs
        # These sums have one rounding for each feature and each support vector, at the most.
        sizes, magnitudes = np.abs(problem.beta), self._rounding[1]
        in_float64 = EPSILON * len(support) ** 0.5 * magnitudes * (magnitudes * sizes).sum()
        if isinstance(source, FeatureSource):
            roots, width = self._rounding_of(source.reference)[0], source.features.most_stored
            in_float64 += (
                roots * (roots * sizes).sum() * (1 + width / (source.reference.depth + 12))
            )
        extended = in_float64 * (core().EXTENDED_EPSILON / EPSILON) + _SAFETY * self._noise()
        errors[variables] = self.least_error + extended[variables]
        self._old_errors, problem.distance_moved[:], problem.n_moves = errors, 0.0, 0

    def _after_time_ran_out(self) -> Optimality:
        problem, source = self.problem, self.source
        if self._has_residuals and _is_float32(source):
            return problem.optimality(self._measure(source, problem.beta.nonzero()[0])[1])
        if self._has_residuals:
            return problem.optimality(self._bounds())
        # Nothing is known of the objective. A few residuals give the model an intercept.
        some = np.arange(0, len(problem), len(problem) // (2 * _MEASURED_ROWS) + 1)
        problem.residual[some] -= self._excess(source, some)
        levels = problem.restricted_to(some).optimality().levels
        return Optimality(math.inf, math.inf, -math.inf, 0.0, 0.0, levels)
