"""The variables that are optimised together, and the kernel matrix among them."""

import numpy as np

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_views import KernelView, PackedColumns
from hingemix._compute.native import core
from hingemix._compute.rows import Indices
from hingemix.svm._kernel.problem import DualProblem

# A variable that moves costs a row of the kernel even if it returns to zero, so few are taken in
# while the model is still rough. Later, more are taken only if many free variables move anyway.
_LEAST_INTAKE, _USUAL_INTAKE = 128, 512
# Every step of the inner solver reads all members, so idle ones go once the rest are this few.
_BUSY_SHARE = 0.75


class WorkingSet:
    """The worst violators and the free variables. Only newcomers' kernel values are computed."""

    def __init__(self, view: KernelView, capacity: int, arena: Arena) -> None:
        self.view, self.capacity = view, capacity
        self.gram = arena.take(capacity, capacity, view.dtype)
        self.members: Indices = np.empty(0, np.int64)
        self._last_chosen = np.zeros(len(view.rows), np.int64)
        self._is_member = np.zeros(len(view.rows), bool)
        self._round = 0

    def choose(self, problem: DualProblem) -> Indices:
        """As many of the worst violators as are worth taking in at this stage."""
        free = np.flatnonzero(problem.is_free())
        most = min(max(_USUAL_INTAKE, len(free) // 2), self.capacity // 2)
        chosen = problem.worst_violators(
            min(max(_LEAST_INTAKE, int(np.count_nonzero(problem.beta)) // 2), most)
        )
        if len(self.members):
            return chosen
        return np.union1d(chosen, free[: self.capacity - len(chosen)])

    def take_in(self, problem: DualProblem, chosen: Indices) -> None:
        """Make the chosen variables members, in place of those that have long been at a bound."""
        self._round += 1
        self._last_chosen[chosen] = self._round
        newcomers = chosen[~self._is_member[chosen]]
        slots = self._make_room(problem, len(newcomers))
        self.members[slots], self._is_member[newcomers] = newcomers, True
        size, view = len(self.members), self.view
        if len(newcomers):
            columns = PackedColumns(view.source, view.rows[self.members], view.workers, len(slots))
            columns.fill(view.rows[newcomers], self.gram, slots)
            core().mirror_rows(self.gram, slots, size)
        # The inner solver reads whole vectors.
        self.gram[:size, size : size + 16] = 0

    def _make_room(self, problem: DualProblem, count: int) -> Indices:
        """Resize the set, and return ``count`` vacant slots."""
        members = self.members
        is_free, age = problem.is_free()[members], self._round - self._last_chosen[members]
        size = min(int(np.count_nonzero(is_free | (age <= 1))) + count, self.capacity)
        is_shrinking = size < _BUSY_SHARE * len(members)
        if not is_shrinking:
            size = max(size, len(members))
        worth = self._round * (is_free + 2 * (age == 0)) - age
        leaving = np.sort(np.argsort(worth, kind="stable")[: len(members) + count - size])
        self._is_member[members[leaving]] = False
        if is_shrinking:
            staying = np.flatnonzero(self._is_member[members])
            # In place, which is safe because no value moves to a later position.
            core().gather_stored(self.gram, staying, staying, self.gram, np.arange(len(staying)), 0)
            members, leaving = members[staying], leaving[:0]
        self.members = np.resize(members, size)
        return np.concatenate([leaving, np.arange(len(members), size)])
