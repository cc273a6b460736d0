"""Decomposition for the dual problem of problem.py.

Each round optimises a part of the variables while the others stay fixed, and then updates all
residuals with one blocked kernel product. The part is either

- a working set of the worst violators, solved by SMO (Joachims, "Making large-scale SVM learning
  practical", 1999; Wen et al., "ThunderSVM", JMLR 2018), or
- once most variables have settled at a bound, all the others. That is shrinking. If they are too
  many for a working set, this same method solves them.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hingemix._compute.kernel_cache import Arena, padded_bytes
from hingemix._compute.kernel_sources import DeviceSource, KernelSource
from hingemix._compute.kernel_views import KernelView, StoredView, whole_matrix
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, checkpoint
from hingemix.svm._kernel.inner import ROUND_WORK, optimise
from hingemix.svm._kernel.problem import DualProblem, Survey
from hingemix.svm._kernel.stopping import Budget, Goal, StallWatch
from hingemix.svm._kernel.working_set import WorkingSet

_CAPACITY_RANGE = (256, 4096)
# Up to this many variables, the whole kernel matrix costs less than the rounds that it saves.
_LARGEST_WHOLE = 1280
# On a larger matrix that is in memory, SMO reads it in place for this many rounds.
_ROUNDS_IN_PLACE = 6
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
        stored = view if isinstance(view, StoredView) and view.copies == 1 else None
        working = None
        watch, work = StallWatch(len(problem)), 0
        for turn in itertools.count():
            checkpoint()
            if goal.is_met(survey := problem.survey()) or budget.exhausted():
                break
            if give_up(survey) or watch.has_stalled(survey, work):
                break
            sought, work_before = 0.8 * goal.next_violation(survey), budget.work
            if stored and len(problem) <= _LARGEST_WHOLE:
                step = view.rows, optimise(problem, view.rows, stored.matrix, sought, budget)
            elif stored and len(problem) <= _CAPACITY_RANGE[1] and turn < _ROUNDS_IN_PLACE:
                step = self._improve_in_place(stored, arena, problem, survey, sought, budget, turn)
            else:
                size = min(len(problem), self.capacity(view.dtype))
                working = working or WorkingSet(view, size, arena)
                step = self._improve_part(working, arena, problem, survey, sought, budget)
            work = max(budget.work - work_before, ROUND_WORK)
            if not problem.move(*step, view):
                break
        return survey

    def _improve_in_place(
        self,
        view: StoredView,
        arena: Arena,
        problem: DualProblem,
        survey: Survey,
        sought: float,
        budget: Budget,
        turn: int,
    ) -> tuple[Indices, Floats]:
        """Working sets save kernel values, of which none are left to save, and cost copies.

        A burst on all variables finishes an easy problem. In a hard one it settles most of them,
        and every other turn copies out only the rest.
        """
        if turn % 2 and self.shrinking:
            members = problem.unsettled(0.2 * survey.violation)
            if 0 < len(members) <= self.capacity(view.dtype):
                gram = whole_matrix(view.source, members, view.workers, arena.remainder())
                return members, optimise(problem, members, gram, sought, budget)
        burst = len(problem) / 2
        return view.rows, optimise(problem, view.rows, view.matrix, sought, budget, burst)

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
            return working.members, optimise(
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
