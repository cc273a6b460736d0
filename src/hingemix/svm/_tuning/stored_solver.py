"""The dual solver's course when the whole kernel matrix is already in memory."""

from collections.abc import Callable

from hingemix._compute.kernel_cache import Arena
from hingemix._compute.kernel_views import KernelView, StoredView, whole_matrix
from hingemix._compute.threads import checkpoint
from hingemix.svm._kernel.problem import DualProblem, Survey
from hingemix.svm._kernel.solver import _CAPACITY_RANGE, _LARGEST_WHOLE, Solver, _optimise
from hingemix.svm._kernel.stopping import Budget, Goal

_ROUNDS = 3


class StoredSolver(Solver):
    """Working sets save kernel values, of which none are left to save, and cost copies.

    So SMO first reads the matrix where it is. That finishes an easy problem. In a hard one it
    settles most variables, and only the others are copied out.
    """

    def descend(
        self,
        problem: DualProblem,
        view: KernelView,
        arena: Arena,
        goal: Goal,
        budget: Budget,
        give_up: Callable[[Survey], bool] = lambda survey: False,
    ) -> Survey:
        size = len(problem)
        is_suited = isinstance(view, StoredView) and _LARGEST_WHOLE < size <= _CAPACITY_RANGE[1]
        for turn in range(2 * _ROUNDS if is_suited else 0):
            checkpoint()
            if goal.is_met(survey := problem.survey()) or budget.exhausted() or give_up(survey):
                break
            tolerance = 0.8 * goal.next_violation(survey)
            if turn % 2 == 0:
                assert isinstance(view, StoredView)
                members, burst = view.rows, Budget(min(size / 2, budget.max_steps - budget.steps))
                values = _optimise(problem, members, view.matrix, tolerance, burst)
                budget.steps += burst.steps
            else:
                members = problem.unsettled(0.2 * survey.violation)
                if not (self.shrinking and 0 < len(members) <= self.capacity(view.dtype)):
                    continue
                gram = whole_matrix(view.source, members, view.workers, arena.remainder())
                values = _optimise(problem, members, gram, tolerance, budget)
            problem.move(members, values, view)
        return super().descend(problem, view, arena, goal, budget, give_up)
