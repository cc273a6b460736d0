"""Decomposition for the dual problem of problem.py.

Each round optimises a part of the variables while the others stay fixed, and then updates all
residuals with one blocked kernel product. The part is either

- a working set of the worst violators, solved by SMO (Joachims, "Making large-scale SVM learning
  practical", 1999; Wen et al., "ThunderSVM", JMLR 2018), or
- once most variables have settled at a bound, all the others, solved by this same method. That is
  shrinking.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_sources import KernelSource
from hingemix._compute.kernel_views import KernelView, StoredView, whole_matrix
from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, checkpoint
from hingemix.svm._kernel.problem import DualProblem, Survey
from hingemix.svm._kernel.stopping import Budget, Goal, StallWatch
from hingemix.svm._kernel.working_set import WholeSet, WorkingSet

_CAPACITY_RANGE = (256, 1280)
_STEPS_PER_MEMBER = 20
# A round costs about as much as this many steps, however few it takes.
_ROUND_WORK = 2_000
_INNER = 0.1
_SHRINK = 0.25
_SUB = 0.03


@dataclass(frozen=True)
class Solver:
    """The settings that stay the same through a fit."""

    #: The most variables in a working set.
    capacity: int
    shrinking: bool

    @classmethod
    def within(cls, cache_bytes: float, *, shrinking: bool) -> "Solver":
        """A solver whose working set, in float64, takes no more than a quarter of the cache."""
        smallest, largest = _CAPACITY_RANGE
        return cls(max(smallest, min(largest, int(math.sqrt(cache_bytes / 32)))), shrinking)

    def open_view(
        self, source: KernelSource, rows: Indices, workers: Workers, arena: Arena, copies: int = 1
    ) -> KernelView:
        """A view of the kind that suits the number of variables."""
        if copies * len(rows) > self.capacity:
            return KernelView(source, rows, workers, arena, copies)
        rows = rows if copies == 1 else np.tile(rows, copies)
        return StoredView(whole_matrix(source, rows, workers, arena), workers)

    def descend(
        self,
        problem: DualProblem,
        view: KernelView,
        arena: Arena,
        goal: Goal,
        budget: Budget,
        give_up: Callable[[Survey], bool] = lambda survey: False,
    ) -> Survey:
        """Improve the problem's point until it meets the goal, stalls or uses up the budget."""
        working = self._working_set(view, arena)
        watch, work = StallWatch(len(problem)), 0
        while not goal.is_met(survey := problem.survey()):
            checkpoint()
            if budget.exhausted() or give_up(survey) or watch.has_stalled(survey, work):
                break
            violation = goal.next_violation(survey)
            if (variables := self._worth_shrinking_to(problem)) is not None:
                part = problem.restricted_to(variables)
                part_goal = Goal(max(0.8 * violation, _SUB * survey.violation))
                met = self._solve_part(part, view, variables, arena.remainder(), part_goal, budget)
                values, work = part.beta, watch.patience // (50 if met else 2)
            else:
                working.renew(problem)
                # Outside a whole set, an exact answer would be undone by the next round.
                floor = 0.0 if isinstance(working, WholeSet) else _INNER * survey.violation
                variables, before = working.members, budget.steps
                values = _smo(problem, working, max(0.8 * violation, floor), budget)
                work = max(budget.steps - before, _ROUND_WORK)
            if not problem.move(variables, values, view):
                break
        return survey

    def _working_set(self, view: KernelView, arena: Arena) -> WholeSet | WorkingSet:
        size = len(view.rows)
        if isinstance(view, StoredView) and view.copies == 1 and size <= self.capacity:
            return WholeSet(view)
        return WorkingSet(view, min(size, self.capacity), arena)

    def _worth_shrinking_to(self, problem: DualProblem) -> Indices | None:
        if not self.shrinking or len(problem) <= self.capacity:
            return None
        variables = problem.unsettled()
        return variables if 0 < len(variables) < _SHRINK * len(problem) else None

    def _solve_part(
        self,
        part: DualProblem,
        view: KernelView,
        variables: Indices,
        arena: Arena,
        goal: Goal,
        budget: Budget,
    ) -> bool:
        part_view = self.open_view(view.source, view.rows[variables], view.workers, arena)
        return goal.is_met(self.descend(part, part_view, arena, goal, budget))


def _smo(
    problem: DualProblem, working: WholeSet | WorkingSet, tolerance: float, budget: Budget
) -> Floats:
    values = np.empty(len(working.members))
    allowed = min(_STEPS_PER_MEMBER * len(values) + _ROUND_WORK, budget.max_steps - budget.steps)
    budget.steps += core().smo(
        problem.table, problem.split, working.members, working.gram, tolerance, int(allowed), values
    )
    return values
