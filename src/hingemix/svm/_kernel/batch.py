"""Binary problems side by side in one table, and their solutions.

A formulation writes the dual problems of a whole batch at once, and reads all their solutions at
once, so Python's time does not grow with the number of problems. Small problems then go to SMO in
one native call. Any that it leaves unfinished, and a large problem, which is a batch of one, go to
the dual solver. Both judge a point by the same code and the same error bounds.
"""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import OutOfTimeError, Workers, time_limit
from hingemix.svm._certificate import Certificate, relative_gap
from hingemix.svm._kernel.cache import Arena
from hingemix.svm._kernel.class_blocks import SharedValues
from hingemix.svm._kernel.precision import CertifiedSolver
from hingemix.svm._kernel.problem import BETA, RESIDUAL, SHIFT, TARGET, DualProblem, Optimality
from hingemix.svm._kernel.solver import ROUND_WORK, STEPS_PER_VARIABLE, Solver
from hingemix.svm._kernel.sources import CallableSource, KernelSource, rounding_of_given_values
from hingemix.svm._kernel.stopping import GRACE_SECONDS, Budget, Goal, Stop
from hingemix.svm._kernel.views import KernelView

#: The columns of a table of outcomes, which has a row for each binary problem. The native code
#: writes the first seven. A sigmoid has a slope and an offset; see probability.py.
VIOLATION, PRIMAL, DUAL, FIRST_LEVEL, LAST_LEVEL, STEPS, STOP = range(7)
INTERCEPT, SLOPE, OFFSET, USABLE_NU = range(7, 11)
N_OUTCOMES = 11
#: The outcome of a problem for which no time was left.
UNSOLVED = np.array([math.inf, math.inf, -math.inf, 0, 0, 0, Stop.MAX_TIME, 0, 0, 0, 0])


def worst_outcome(outcomes: Floats, *, is_definite: bool = True) -> Certificate:
    """The certificate of the problem with the widest gap, unconverged ones first."""
    worst = outcomes[0]
    if len(outcomes) > 1:
        stopped = outcomes[:, STOP].nonzero()[0]
        candidates = outcomes[stopped] if len(stopped) else outcomes
        # The smallest number keeps 0 / 0 away, and the largest keeps ∞ / ∞ away.
        primal, dual = candidates[:, PRIMAL], candidates[:, DUAL]
        worst = candidates[
            ((primal - dual) / np.maximum(primal, -dual).clip(5e-324, 1e308)).argmax()
        ]
    _, primal, dual, *_, stop = worst[: STOP + 1].tolist()
    gap = math.inf if primal == math.inf else relative_gap(primal, dual)
    violation = float(outcomes[:, VIOLATION].max())
    return Certificate(primal, dual, gap, violation, not stop, not is_definite)


@dataclass(frozen=True)
class Settings:
    """What a machine's parameters ask of the solver."""

    goal: Goal
    solver: Solver
    cache_bytes: int
    max_steps: int
    #: By ``time.monotonic``.
    deadline: float = math.inf
    #: The time for each fit, if the fits have limits of their own.
    seconds_each: float = math.inf

    def is_overdue(self) -> bool:
        return time.monotonic() > self.deadline + GRACE_SECONDS


@dataclass(slots=True)
class Duals:
    """The dual problems of a batch. See problem.py."""

    table: Floats
    #: For each problem, the sum of β in each group; None if all are zero.
    totals: Floats | None = None
    #: Where each problem's second group starts; None if there is one group.
    splits: Indices | None = None
    is_one_sided: bool = False
    #: It was taken from all targets, and is added to the intercept.
    offset: float = 0.0


@dataclass(slots=True)
class Solutions:
    """The models of a batch: f(x) = Σ βᵢ K(xᵢ, x) + intercept, for each problem."""

    #: For each row of the batch, whatever its weight: β, and f less the intercept.
    beta: Floats
    outputs: Floats
    outcomes: Floats


@dataclass
class Batch:
    """Some binary problems on rows of one kernel source.

    A pair of classes has the rows of its first class, with y = 1, and then those of its second.
    Regression and novelty detection come one to a batch.
    """

    source: KernelSource
    #: The problems' rows of the source one after another, with their targets.
    rows: Indices
    y: Floats
    #: For each problem, its number of rows on each side. Only a pair has two sides.
    counts: Indices
    settings: Settings
    #: For small problems that share their kernel values.
    shared: SharedValues | None = None
    #: For a large problem: its kernel, and the memory for its working sets.
    view: tuple[KernelView, Arena] | None = None
    report: Callable[[Optimality], None] = field(default=lambda found: None)
    #: For the folds of a large problem: β and Kβ of its solution on all rows.
    nearby: tuple[Floats, Floats] | None = None

    def __post_init__(self) -> None:
        self._edges = np.zeros(self.counts.size + 1, np.int64)
        self.counts.cumsum(out=self._edges[1:])
        #: Where each problem starts, and where the last one ends.
        self.starts = self._edges[:: self.counts.shape[1]].copy()

    @cached_property
    def _sizes(self) -> Indices:
        return self.counts.sum(axis=1)

    @cached_property
    def rounding(self) -> Floats:
        """``KernelSource.rounding`` for these rows."""
        if self.shared is not None and isinstance(self.source, CallableSource):
            # The function need not be called again for its diagonal.
            return rounding_of_given_values(self.shared.diagonal(self.rows, self.y < 0))
        return self.source.rounding.take(self.rows, axis=1)

    @property
    def second_sides(self) -> Indices:
        """Where the second class of each pair starts."""
        return self._edges[1::2].copy()

    def by_row(self, values: NDArray) -> NDArray:
        """For each row, the value of its problem."""
        return values.repeat(self._sizes)

    def sums(self, values: NDArray) -> NDArray:
        """The sum over the rows of each problem."""
        return np.add.reduceat(values, self.starts[:-1])

    def side_sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._edges[:-1]).reshape(self.counts.shape)

    def decisions(self, found: Solutions) -> Floats:
        return found.outputs + self.by_row(found.outcomes[:, INTERCEPT])

    def solve(
        self, duals: Duals, guess: Floats | None, settings: Settings | None = None
    ) -> Solutions:
        """Solve from a feasible point near ``guess``, or near zero. ``duals`` is left there."""
        settings, table = settings or self.settings, duals.table
        copies = table.shape[1] // len(self.rows)
        starts = self.starts if copies == 1 else copies * self.starts
        splits = starts[1:] if duals.splits is None else duals.splits
        outcomes = np.zeros((len(splits), N_OUTCOMES))
        if guess is not None or duals.totals is not None:
            table[BETA] = 0.0 if guess is None else guess
            totals = np.zeros((len(splits), 2)) if duals.totals is None else duals.totals
            core().make_feasible(table, starts, splits, totals)
        # The intercept is rounded when the offset is added.
        least_error = math.ulp(duals.offset) if duals.offset else 0.0
        if self.view is None:
            self._solve_small(duals, starts, splits, least_error, settings, outcomes)
        for index in outcomes[:, STOP].nonzero()[0] if self.view is None else [0]:
            span = slice(starts[index], starts[index + 1])
            own = np.ascontiguousarray(table[:, span])
            problem = DualProblem(
                own, int(splits[index] - span.start), is_one_sided=duals.is_one_sided
            )
            rows = self.rows[span.start // copies : span.stop // copies]
            self._solve_one(problem, rows, least_error, settings, outcomes[index])
            table[:, span] = own
        outcomes[:, INTERCEPT] = (
            outcomes[:, FIRST_LEVEL] + outcomes[:, LAST_LEVEL]
        ) / 2 + duals.offset
        outputs = table[TARGET] - table[RESIDUAL] - table[SHIFT] * table[BETA]
        beta = table[BETA] if copies == 1 else table[BETA].reshape(copies, -1).sum(axis=0)
        return Solutions(beta, outputs[: len(self.rows)], outcomes)

    def _solve_small(
        self,
        duals: Duals,
        starts: Indices,
        splits: Indices,
        least_error: float,
        settings: Settings,
        outcomes: Floats,
    ) -> None:
        """SMO alone, for as many steps as the dual solver would give it before Newton's method."""
        source: Any = self.source
        max_steps = settings.max_steps if time.monotonic() < settings.deadline else 0
        problems = core().SmallProblems(
            *(duals.table, starts, splits, self.rounding, least_error),
            *(
                duals.is_one_sided,
                bool(settings.solver.shrinking),
                settings.goal.tol,
                settings.goal.max_gap,
            ),
            *(STEPS_PER_VARIABLE, ROUND_WORK, max_steps, outcomes),
        )
        if self.shared is None:
            problems.solve_from_features(self.rows, source.left, source.origin, source.function)
            return
        places, first, second, between = self.shared
        if second is None:
            problems.solve_from_matrix(places[self.rows], first)
        else:
            problems.solve_from_blocks(places[self.rows], self.second_sides, first, second, between)

    def _solve_one(
        self,
        problem: DualProblem,
        rows: Indices,
        least_error: float,
        settings: Settings,
        outcome: Floats,
    ) -> None:
        steps = int(outcome[STEPS])
        budget = Budget(settings.max_steps, settings.deadline, steps, steps)
        if steps:
            # The small problems' SMO has had its turn, so Newton's method need not wait again.
            budget.slow_steps = math.inf
        if self.view is None and (limit := budget.limit()):
            outcome[STOP] = limit
            return
        try:
            view, arena = self.view or self._open_view(rows, len(problem) // len(rows), settings)
        except OutOfTimeError:
            outcome[STOP] = Stop.MAX_TIME
            return
        found = CertifiedSolver(
            *(problem, self.source, rows, view, settings.solver, arena.remainder()),
            *(settings.goal, budget, least_error, self.report, self.nearby),
        ).solve()
        stop = Stop.CONVERGED if settings.goal.is_met(found) else budget.limit() or Stop.STALLED
        if not math.isfinite(found.primal + found.dual) and stop != Stop.MAX_TIME:
            raise ValueError(
                "The objective overflowed. Scale the features and targets, or lower C. With the "
                "squared hinge, the kernel must be positive semi-definite."
            )
        outcome[: STOP + 1] = *found[:3], *found.levels, budget.steps, stop

    def _open_view(
        self, rows: Indices, copies: int, settings: Settings
    ) -> tuple[KernelView, Arena]:
        arena = Arena.of_size(min(settings.cache_bytes, 16 * (copies * len(rows) + 64) ** 2))
        with time_limit(settings.deadline + GRACE_SECONDS):
            return settings.solver.open_view(self.source, rows, Workers(1), arena, copies), arena
