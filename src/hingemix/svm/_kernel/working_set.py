"""The variables that are optimised together, and the kernel matrix among them."""

import numpy as np

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_views import KernelView, PackedColumns, StoredView
from hingemix._compute.native import core
from hingemix._compute.rows import Indices
from hingemix.svm._kernel.problem import DualProblem

_LEAST_INTAKE = 96
_DIV = 3


class WholeSet:
    """Every variable of a problem that is small enough."""

    def __init__(self, view: StoredView) -> None:
        self.members, self.gram = view.rows, view.matrix

    def renew(self, problem: DualProblem) -> None:
        pass


class WorkingSet:
    """The worst violators and the free variables. Only newcomers' kernel values are computed."""

    def __init__(self, view: KernelView, capacity: int, arena: Arena) -> None:
        self._view, self._capacity = view, capacity
        self.gram = arena.take(capacity, capacity, view.dtype)
        self.members: Indices = np.empty(0, np.int64)
        self._last_chosen = np.zeros(len(view.rows), np.int64)
        self._is_member = np.zeros(len(view.rows), bool)
        self._round = 0

    def renew(self, problem: DualProblem) -> None:
        """Take in the worst violators, in place of members that have long been at a bound."""
        self._round += 1
        # A variable that moves costs a row of the kernel even if it returns to zero, so few are
        # taken in while the model is still rough.
        intake = max(_LEAST_INTAKE, int(np.count_nonzero(problem.beta) / _DIV))
        chosen = problem.worst_violators(min(intake, self._capacity // 2))
        self._last_chosen[chosen] = self._round
        newcomers = chosen[~self._is_member[chosen]]
        if not len(newcomers):
            return
        slots = self._make_room(problem, len(newcomers))
        self.members[slots], self._is_member[newcomers] = newcomers, True
        size, view = len(self.members), self._view
        columns = PackedColumns(view.source, view.rows[self.members], view.workers, len(slots))
        columns.fill(view.rows[newcomers], self.gram, slots)
        core().mirror_rows(self.gram, slots, size)
        # The inner solver reads whole vectors.
        self.gram[:size, size : size + 16] = 0

    def _make_room(self, problem: DualProblem, count: int) -> Indices:
        members = self.members
        size = min(len(members) + count, self._capacity)
        beta, last_chosen = problem.beta[members], self._last_chosen[members]
        is_free = (problem.lower[members] < beta) & (beta < problem.upper[members])
        worth = last_chosen + self._round * (is_free + 2 * (last_chosen == self._round))
        leaving = np.sort(np.argsort(worth, kind="stable")[: len(members) + count - size])
        self._is_member[members[leaving]] = False
        self.members = np.resize(members, size)
        return np.concatenate([leaving, np.arange(len(members), size)])
