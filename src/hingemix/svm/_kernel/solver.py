"""Decomposition for the dual problem of problem.py.

Each round optimises a part of the variables while the others stay fixed, and then updates all
residuals with one blocked kernel product. The part is either

- a working set of the worst violators, solved by SMO (Joachims, "Making large-scale SVM learning
  practical", 1999; Wen et al., "ThunderSVM", JMLR 2018), or
- once most variables have settled at a bound, all the others. That is shrinking. If they are too
  many for a working set, this same method solves them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.kernel_cache import Arena, padded_bytes
from hingemix._compute.kernel_sources import DeviceSource, KernelSource
from hingemix._compute.kernel_views import KernelView, StoredView, whole_matrix
from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, checkpoint
from hingemix.svm._kernel.newton import polish
from hingemix.svm._kernel.problem import DualProblem, Survey
from hingemix.svm._kernel.stopping import Budget, Goal, StallWatch
from hingemix.svm._kernel.working_set import WorkingSet

_CAPACITY_RANGE = (256, 4096)
# Up to this many variables, the whole kernel matrix costs less than the rounds that it saves.
_LARGEST_WHOLE = 1280
_STEPS_PER_MEMBER = 20
# A round costs about as much as this many steps, however few it takes.
_ROUND_WORK = 2_000
# A part is solved to this share of the violation, since the next round would undo an exact answer.
_VIOLATORS_SHARE, _UNSETTLED_SHARE = 0.25, 0.03
# Unsettled variables too many for a working set are solved apart if under this share of all.
_FEW = 0.25


@dataclass(frozen=True)
class Solver:
    """The settings that stay the same through a fit."""

    #: The most bytes for a working set's kernel matrix.
    gram_bytes: int
    shrinking: bool

    @classmethod
    def within(cls, cache_bytes: int, *, shrinking: bool) -> "Solver":
        return cls(cache_bytes // 5, shrinking)

    def capacity(self, dtype: np.dtype) -> int:
        """The most variables in a working set."""
        smallest, largest = _CAPACITY_RANGE
        return max(smallest, min(largest, math.isqrt(self.gram_bytes // dtype.itemsize)))

    def working_bytes(self, n_variables: int, dtype: np.dtype) -> int:
        """The memory for the working set of a problem of this size."""
        size = min(n_variables, self.capacity(dtype))
        return max(1, size) * padded_bytes(size, dtype)

    def open_view(
        self, source: KernelSource, rows: Indices, workers: Workers, arena: Arena, copies: int = 1
    ) -> KernelView:
        """A view of the kind that suits the number of variables."""
        size = copies * len(rows)
        if size > min(self.capacity(source.dtype), _LARGEST_WHOLE):
            spare = self.working_bytes(size, source.dtype)
            if isinstance(source, DeviceSource):
                return source.open_view(rows, workers, arena, copies, spare)
            return KernelView(source, rows, workers, arena, copies, spare)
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
        if isinstance(view, StoredView) and len(view.matrix) == len(problem) <= _LARGEST_WHOLE:
            improve = partial(_improve_whole, view)
        else:
            working = WorkingSet(view, min(len(problem), self.capacity(view.dtype)), arena)
            improve = partial(self._improve_part, working, arena)
        watch, work = StallWatch(len(problem)), 0
        while not goal.is_met(survey := problem.survey()):
            checkpoint()
            if budget.exhausted() or give_up(survey) or watch.has_stalled(survey, work):
                break
            work_before = budget.work
            variables, values = improve(problem, survey, 0.8 * goal.next_violation(survey), budget)
            work = max(budget.work - work_before, _ROUND_WORK)
            if not problem.move(variables, values, view):
                break
        return survey

    def _improve_part(
        self,
        working: WorkingSet,
        arena: Arena,
        problem: DualProblem,
        survey: Survey,
        sought: float,
        budget: Budget,
    ) -> tuple[Indices, Floats]:
        variables, share = self._choose(problem, working)
        tolerance, view = max(sought, share * survey.violation), working.view
        if len(variables) <= working.capacity:
            working.take_in(problem, variables)
            return working.members, _optimise(
                problem, working.members, working.gram, tolerance, budget
            )
        part, arena = problem.restricted_to(variables), arena.remainder()
        part_view = self.open_view(view.source, view.rows[variables], view.workers, arena)
        self.descend(part, part_view, arena, Goal(tolerance), budget)
        return variables, part.beta

    def _choose(self, problem: DualProblem, working: WorkingSet) -> tuple[Indices, float]:
        """The next part, and the share of the violation to solve it to."""
        if self.shrinking:
            unsettled = problem.unsettled()
            count, affordable = len(unsettled), min(working.capacity, 2 * len(working.members))
            if 0 < count <= affordable or working.capacity < count < _FEW * len(problem):
                return unsettled, _UNSETTLED_SHARE
        return working.choose(problem), _VIOLATORS_SHARE


def _improve_whole(
    view: StoredView, problem: DualProblem, survey: Survey, sought: float, budget: Budget
) -> tuple[Indices, Floats]:
    return view.rows, _optimise(problem, view.rows, view.matrix, sought, budget)


def _optimise(
    problem: DualProblem, members: Indices, gram: NDArray, tolerance: float, budget: Budget
) -> Floats:
    """Better values for the members: by SMO, and by Newton's method if that is slow."""
    values, usual = np.empty(len(members)), _STEPS_PER_MEMBER * len(members) + _ROUND_WORK
    allowed = int(min(usual, budget.max_steps - budget.steps))
    steps = core().smo(problem.table, problem.split, members, gram, tolerance, allowed, values)
    budget.steps, budget.work = budget.steps + steps, budget.work + steps
    problem.diagonal[members] = np.abs(gram.diagonal()[: len(members)])
    if steps < usual:
        return values
    order = np.argsort(members)
    part, fall = problem.restricted_to(members[order]), problem.beta[members] - values
    change = problem.shift[members] * fall
    core().accumulate_stored(gram, np.arange(len(members)), fall, 0, change)
    part.beta[:], part.residual[:] = values[order], part.residual + change[order]
    budget.work += polish(part, gram, order)
    values[order] = part.beta
    return values
