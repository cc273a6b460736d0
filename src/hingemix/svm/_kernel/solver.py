"""The dual solver.

Problem
    Maximise targetᵀβ − ½ βᵀ(K + diag(shift))β within bounds and fixed sums; see problem.py.

Method
    Decomposition. Each round optimises a part of the variables while the others stay fixed, and
    then updates all residuals with one blocked kernel product. The part is either a working set of
    the worst violators or, once most variables have settled at a bound, all the others. The second
    choice is called shrinking; if those variables are too many for a working set, this same method
    solves them. Thousands of free variables take turns, in rounds that go past their part's
    optimum, as in successive over-relaxation. With a cheap kernel the rounds are small, unless that
    proves slow. In a slow fit with a narrow kernel, the part is the neighbourhood of the worst
    violator, as in domain decomposition. A part is solved by sequential minimal optimisation (SMO,
    cpp/dual/smo.hpp), and by Newton's method (newton.py) where SMO is slow.

Stopping rule
    The KKT violation is at most ``tol``, and the relative duality gap at most ``max_gap``; see
    stopping.py. precision.py then shows that both still hold despite rounding.

Papers
    Joachims, "Making large-scale SVM learning practical", 1999. Fan, Chen and Lin, "Working set
    selection using second order information for training support vector machines", JMLR 2005.
    Wen et al., "ThunderSVM", JMLR 2018. Beatson, Light and Billings, "Fast solution of the radial
    basis function interpolation equations: domain decomposition methods", SISC 2001. Mangasarian
    and Musicant, "Successive overrelaxation for support vector machines", IEEE TNN 1999.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, checkpoint
from hingemix.svm._kernel.arithmetic import DeviceSource, FeatureSource
from hingemix.svm._kernel.cache import Arena, padded_bytes
from hingemix.svm._kernel.newton import Newton
from hingemix.svm._kernel.problem import DualProblem, Optimality
from hingemix.svm._kernel.sources import KernelSource, StoredSource
from hingemix.svm._kernel.stopping import Budget, Goal, StallDetector
from hingemix.svm._kernel.views import (
    LEAST_COST_TO_CACHE,
    KernelView,
    LinearView,
    StoredView,
    whole_matrix,
)

#: SMO counts as slow after this many steps for each variable, plus ``ROUND_WORK``.
STEPS_PER_VARIABLE = 20
#: A round costs about as much as this many steps, however few it takes.
ROUND_WORK = 2_000
_CAPACITY_RANGE = (256, 4096)
# Up to this many variables, the whole kernel matrix costs less than the rounds that it saves.
_LARGEST_WHOLE = 1280
# The most variables that SMO takes, as cpp/dual/smo.hpp says.
_LARGEST_IN_PLACE = 8192
# A part is solved to this share of the violation, since the next round would undo an exact answer.
_VIOLATORS_SHARE, _UNSETTLED_SHARE, _NEIGHBOURS_SHARE = 0.15, 0.03, 0.02
# While under the first share of the support vectors are free, a part is solved to the second.
_FEW_FREE, _ROUGH_SHARE = 0.1, 0.3
# Unsettled variables too many for a working set are solved apart if under this share of all. The
# others are shares of the rows, and hold if the cache cannot supply the free variables' rows.
_FEW, _FEW_WITHOUT_CACHE, _FEW_IF_CHEAP = 0.25, 0.5, 0.7
# It can while those rows take up to this many times its size.
_MOSTLY_CACHED = 1.2
# With a costly kernel, the update after such a round is slow. So a round that would end within this
# factor of the violation sought goes on to this share of it, which leaves room for rounding errors.
_NEAR_THE_END, _LAST_SHARE = 200, 0.5
# A working set of at least this size shrinks too, and each of its parts is solved to this share.
_FEWEST_TO_SHRINK, _SHRUNK_SHARE = 200, 0.1
# Of at least this many unsettled members some may be selected, for this many steps for each.
_FEWEST_TO_SELECT, _STEPS_PER_SELECTED = 600, 5
# A kernel is narrow if its values outside a neighbourhood are under this share of their mean.
_NARROW = 0.25
# A kernel that keeps proving wide is tested once in this many rounds.
_ROUNDS_PER_TEST = 5
# These join a neighbourhood wherever they are, so that the sum of β can move between places.
_DISTANT_VIOLATORS = 32
# A variable that moves costs a row of the kernel even if it returns to zero, so few are taken in
# while the model is still rough. Later, more are taken only if many free variables move anyway.
_LEAST_INTAKE, _USUAL_INTAKE = 128, 384
# A cheap kernel's matrix is kept once this many variables are free, since each round needs all
# their rows; or once SMO needs this many steps for each variable.
_MOST_FREE_WITHOUT_MATRIX, _STEPS_WITHOUT_MATRIX = 1500, 4
# Every step of the inner solver reads all members, so idle ones go once the rest are this few.
_BUSY_SHARE = 0.75
# A small round has this many variables, and is solved to this share of the violation.
_SMALL_ROUND, _SMALL_ROUND_SHARE = 1000, 0.35
# From this sweep on, a fit is slow if one leaves more than this share of the violation. It then
# takes large rounds, and tries neighbourhoods.
_FIRST_JUDGED_SWEEP, _SLOW_SHARE = 6, 0.5
_MOST_RELAXATION = 1.45
# Newton's method does not wait if a slow round multiplies the free variables by more than this.
_FREE_GROWTH = 1.1
# A factorisation of more variables would delay Ctrl-C.
MOST_FREE_VARIABLES = 2000


class _Round(NamedTuple):
    """A part, and the share of the violation to solve it to."""

    variables: Indices
    share: float
    #: A sweep takes the worst violators in turn, and not all free variables at once.
    is_sweeping: bool = False
    is_small: bool = False


@dataclass(frozen=True)
class Solver:
    """The settings that stay the same through a fit."""

    #: The most bytes for a working set's kernel matrix.
    gram_bytes: int
    shrinking: bool
    #: The cache's usual size. The real one depends on the threads, and so must decide nothing.
    cache_bytes: int

    @classmethod
    def within(cls, cache_bytes: int, *, shrinking: bool) -> "Solver":
        return cls(cache_bytes // 5, shrinking, cache_bytes)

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
            if isinstance(source, FeatureSource) and source.is_dense_linear:
                return LinearView(source, rows, workers, copies)
            return KernelView(source, rows, workers, arena, copies, spare, 2 * self.gram_bytes)
        matrix = whole_matrix(source, rows, workers, arena)
        if copies > 1:
            # SMO reads a row for each variable. Those of one sample are copied, not computed again.
            places = np.tile(np.arange(len(rows)), copies)
            matrix = whole_matrix(StoredSource(matrix), places, workers, arena)
        return StoredView(matrix, workers)

    def descend(
        self,
        problem: DualProblem,
        view: KernelView,
        arena: Arena,
        goal: Goal,
        budget: Budget,
        give_up: Callable[[Optimality], bool] = lambda found: False,
    ) -> Optimality:
        """Improve the problem's point until it meets the goal, stalls or uses up the budget."""
        stored = view if isinstance(view, StoredView) and view.copies == 1 else None
        working = None
        progress, work = StallDetector(len(problem)), 0
        for turn in itertools.count():
            checkpoint()
            if goal.is_met(found := problem.optimality()) or give_up(found):
                break
            if budget.limit() or progress.has_stalled(found, work):
                break
            sought, work_before = 0.8 * goal.next_violation(found), budget.work
            if stored and len(problem) <= _LARGEST_WHOLE:
                values = self._optimise(problem, view.rows, stored.matrix, sought, budget)
                n_moved = problem.move(view.rows, values, view)
            else:
                size = min(len(problem), self.capacity(view.dtype))
                working = working or _WorkingSet(view, size, arena.remainder())
                if stored and len(problem) <= _LARGEST_IN_PLACE:
                    n_moved = self._improve_in_place(
                        stored, working, problem, found, sought, budget, turn
                    )
                else:
                    n_moved = self._improve_part(working, arena, problem, found, sought, budget)
            work = max(budget.work - work_before, ROUND_WORK)
            if not n_moved:
                break
        return found

    def _improve_in_place(
        self,
        view: StoredView,
        working: "_WorkingSet",
        problem: DualProblem,
        found: Optimality,
        sought: float,
        budget: Budget,
        turn: int,
    ) -> int:
        """The whole kernel matrix is in memory, so run SMO on it. Returns how many variables moved.

        A short run on all variables finishes an easy problem. In a hard one it takes most of them
        to a bound, and the next rounds then work on a copy of the others' matrix. If they are too
        many, the copy has the free ones and the worst violators. A start that leaves few variables
        unsettled needs no first run.
        """
        if self.shrinking:
            members, capacity = problem.unsettled(0.2 * found.violation), self.capacity(view.dtype)
            free = np.flatnonzero(problem.is_free())
            if len(members) > capacity >= len(free) + _LEAST_INTAKE:
                members = problem.union(free, problem.worst_violators(capacity - len(free)))
            if 0 < len(members) <= (capacity if turn else min(capacity, _FEW * len(problem))):
                working.take_in(problem, members)
                tolerance = max(sought, _UNSETTLED_SHARE * found.violation)
                values = self._optimise(problem, working.members, working.gram, tolerance, budget)
                return problem.move(working.members, values, view)
        most_steps = len(problem) / 2 if self.shrinking else math.inf
        values = self._optimise(problem, view.rows, view.matrix, sought, budget, most_steps)
        return problem.move(view.rows, values, view)

    def _improve_part(
        self,
        working: "_WorkingSet",
        arena: Arena,
        problem: DualProblem,
        found: Optimality,
        sought: float,
        budget: Budget,
    ) -> int:
        """Returns how many variables moved."""
        n_free = int(np.count_nonzero(is_free := problem.is_free()))
        variables, share, is_sweeping, is_small = self._choose(problem, working, is_free, n_free)
        tolerance, view = max(sought, share * found.violation), working.view
        if len(variables) <= working.capacity:
            factor = working.sweeps.relaxation if is_sweeping and tolerance > sought else 1.0
            if needs_matrix := working.needs_matrix(n_free, is_small=is_small):
                working.take_in(problem, variables, is_small=is_small)
                variables = working.members
            tolerance *= factor
            with problem.steeper(variables, factor):
                if needs_matrix:
                    values = self._optimise(problem, variables, working.gram, tolerance, budget)
                else:
                    values = working.smo_from_features(problem, variables, tolerance, budget)
            if is_sweeping:
                moves = values - problem.beta[variables]
                working.sweeps.record(variables, moves, n_free, found.violation)
            # Small rounds return to a row too seldom for it to be worth storing.
            return problem.move(variables, values, view, may_recur=not is_small)
        if view.source.cost >= LEAST_COST_TO_CACHE and tolerance < _NEAR_THE_END * sought:
            tolerance = _LAST_SHARE * sought
        working.clear()
        part = problem.restricted_to(variables)
        arena = view.memory_for_another(arena, len(variables), view.dtype)
        part_view = self.open_view(view.source, view.rows[variables], view.workers, arena)
        self.descend(part, part_view, arena, Goal(tolerance), budget)
        # The rows of a small part are mostly cached, and a linear kernel needs none.
        if view.copies > 1 or len(part) < _FEW * len(problem) or isinstance(view, LinearView):
            return problem.move(variables, part.beta, view)
        return problem.take_over(variables, part, view)

    def _choose(
        self, problem: DualProblem, working: "_WorkingSet", is_free: NDArray[np.bool_], n_free: int
    ) -> _Round:
        affordable = min(working.capacity, 2 * working.last_size)
        few = self._most_to_solve_apart(working.view, n_free)
        # All free variables are unsettled.
        if self.shrinking and n_free <= max(affordable, few):
            count = len(unsettled := problem.unsettled())
            if 0 < count <= affordable or working.capacity < count < few:
                return _Round(unsettled, _UNSETTLED_SHARE)
        if working.gains_by_small_rounds(problem, n_free):
            chosen = working.small_round(problem)
            return _Round(chosen, _SMALL_ROUND_SHARE, is_sweeping=True, is_small=True)
        overflows = n_free > working.capacity
        if overflows and len(near := working.neighbourhood(problem)):
            return _Round(near, _NEIGHBOURS_SHARE)
        n_support = int(np.count_nonzero(problem.beta != 0))
        share = _ROUGH_SHARE if n_free < _FEW_FREE * n_support else _VIOLATORS_SHARE
        chosen = working.worst_violators(problem, is_free.nonzero()[0], n_support)
        return _Round(chosen, share, is_sweeping=overflows)

    def _most_to_solve_apart(self, view: KernelView, n_free: int) -> float:
        n_rows = len(view.rows) // view.copies
        if isinstance(view, StoredView):
            return _FEW * len(view.rows)
        if n_free * padded_bytes(n_rows, view.dtype) > _MOSTLY_CACHED * self.cache_bytes:
            # With two variables for each row, the return from a part computes all rows again.
            is_cheap = view.copies == 1 and not view.has_costly_rows
            return (_FEW_IF_CHEAP if is_cheap else _FEW_WITHOUT_CACHE) * n_rows
        # Solving apart gives up the cache, and its costly rows would all be computed again.
        return 0 if view.has_costly_rows else _FEW * len(view.rows)

    def _optimise(
        self,
        problem: DualProblem,
        members: Indices,
        gram: NDArray,
        tolerance: float,
        budget: Budget,
        most_steps: float = math.inf,
    ) -> Floats:
        """Better values for the members: by SMO, and by Newton's method if that is slow."""
        size, usual = len(members), STEPS_PER_VARIABLE * len(members) + ROUND_WORK
        allowed = int(min(usual, most_steps, budget.steps_left))
        may_shrink = self.shrinking and size >= _FEWEST_TO_SHRINK
        first_run = min(size, allowed) if may_shrink else allowed
        values, steps = _smo(problem, members, gram, tolerance, first_run)
        if steps < first_run or steps == allowed < usual:
            budget.spend(steps)
            return values
        part = _StoredPart(problem, members, gram)
        n_free_before = np.count_nonzero(part.problem.is_free())
        part.move(part.slots, values[part.slots])
        steps += part.smo_with_shrinking(tolerance, allowed - steps)
        budget.spend(steps)
        if steps >= usual:
            newton = Newton(part.problem, gram, part.slots, part.move)
            n_free = len(free := newton.thin_out())
            # A step on all of them waits until SMO has used as much time as it will take. But on a
            # kernel of low rank, SMO keeps freeing variables, and that wait would grow without end.
            budget.slow_steps += steps
            newton_work = n_free**3 // (2 * size)
            is_due = budget.slow_steps >= newton_work or n_free > _FREE_GROWTH * n_free_before
            if is_due and n_free <= MOST_FREE_VARIABLES:
                budget.slow_steps, budget.work = 0, budget.work + min(newton_work, budget.work)
                newton.improve(free)
        return part.problem.beta[part.variables]


def _smo(
    problem: DualProblem, members: Indices, gram: NDArray, tolerance: float, most_steps: int
) -> tuple[Floats, int]:
    """The members' new values, and the steps that they took."""
    values = np.empty(len(members))
    steps = core().smo(problem.table, problem.split, members, gram, tolerance, most_steps, values)
    return values, steps


class _StoredPart:
    """The problem in the members of a working set, whose kernel matrix is ``gram``."""

    def __init__(self, whole: DualProblem, members: Indices, gram: NDArray) -> None:
        #: Each variable's slot in ``gram``, and each slot's variable.
        self.slots = np.argsort(members)
        self.variables = np.argsort(self.slots)
        self.problem, self.gram = whole.restricted_to(members[self.slots]), gram

    def move(self, slots: Indices, values: Floats) -> None:
        problem, variables = self.problem, self.variables[slots]
        fall, change = problem.beta[variables] - values, np.zeros(len(problem))
        changed = fall.nonzero()[0]
        core().accumulate_stored(self.gram, slots[changed], fall[changed], 0, change)
        problem.residual += change[self.slots]
        problem.residual[variables] += problem.shift[variables] * fall
        problem.beta[variables] = values

    def smo_with_shrinking(self, tolerance: float, most_steps: int) -> int:
        """Each step reads all the variables that it may choose, so leave out the settled ones.

        On an ill-conditioned kernel few variables settle, but nearly all steps move the free ones.
        Those then take short runs with only the worst violators.
        """
        problem, steps = self.problem, 0
        while steps < most_steps and (violation := problem.optimality().violation) > tolerance:
            variables, left = problem.unsettled(), most_steps - steps
            free = np.flatnonzero(problem.is_free())
            intake = max(_LEAST_INTAKE, len(free) // 2)
            if len(variables) >= max(_FEWEST_TO_SELECT, 2 * (len(free) + intake)):
                variables = problem.union(free, problem.worst_violators(intake))
                left = min(left, _STEPS_PER_SELECTED * len(variables))
            slots = np.sort(self.slots[variables])
            if 2 * len(slots) <= len(problem):
                gram = Arena.of_size(0).take(len(slots), len(slots), self.gram.dtype)
                gram[:, len(slots) :] = 0
                core().gather_stored(self.gram, slots, slots, gram, np.arange(len(slots)), 0)
                sought = max(tolerance, _SHRUNK_SHARE * violation)
            else:
                slots, gram, sought = np.arange(len(problem)), self.gram, tolerance
                left = min(left, len(problem) + steps)
            values, taken = _smo(problem, self.variables[slots], gram, sought, left)
            self.move(slots, values)
            steps += taken
            # SMO judges by its own residuals, which in float32 may differ from ours.
            if not taken or (taken < left and gram is self.gram):
                break
        return steps


class _Sweeps:
    """The rounds in which the free variables take turns. A sweep moves as many as are free."""

    def __init__(self, n_variables: int) -> None:
        self.is_slow = False
        #: How many times further than to its optimum a part should move.
        self.relaxation = 1.0
        self._directions = np.zeros(n_variables)
        self._count, self._last_violation = 0.0, math.inf

    def record(self, variables: Indices, moves: Floats, n_free: int, violation: float) -> None:
        """A variable that moves the same way again fell short. One that turns went too far."""
        moved = moves.nonzero()[0]
        variables, directions = variables[moved], np.sign(moves[moved])
        agreement = float((directions * self._directions[variables]).sum()) / n_free
        self.relaxation = min(max(self.relaxation + agreement, 1.0), _MOST_RELAXATION)
        self._directions[variables] = directions
        # A round takes time even if little moves, so small rounds must not go on for ever.
        before, self._count = self._count, self._count + max(len(moved), _LEAST_INTAKE) / n_free
        if int(self._count) > int(before):
            is_judged = self._count >= _FIRST_JUDGED_SWEEP
            self.is_slow |= is_judged and violation > _SLOW_SHARE * self._last_violation
            self._last_violation = violation


class _WorkingSet:
    """The worst violators and the free variables.

    It keeps its members' kernel matrix, and computes only the newcomers' values. While a cheap
    kernel has short rounds, it keeps no members, and SMO computes just the rows that it needs.
    """

    def __init__(self, view: KernelView, capacity: int, arena: Arena) -> None:
        self.view, self.capacity = view, capacity
        self.gram = arena.take(capacity, capacity, view.dtype)
        self.members: Indices = np.empty(0, np.int64)
        #: The number of variables in the last round.
        self.last_size = 0
        source = view.source
        self._can_skip_matrix = isinstance(source, FeatureSource) and source.has_cheap_rows
        self._keeps_matrix = not self._can_skip_matrix
        self._previous = self.members
        self._last_chosen = np.zeros(len(view.rows), np.int64)
        self._is_member = np.zeros(len(view.rows), bool)
        self._round = 0
        # The requests for a neighbourhood since one was found.
        self._n_requests = 0
        self.sweeps = _Sweeps(len(view.rows))
        self._small_size = min(_SMALL_ROUND, capacity)

    def gains_by_small_rounds(self, problem: DualProblem, n_free: int) -> bool:
        """Small rounds choose from fresher residuals, so fewer moves and kernel rows are needed.

        A fit that needs many sweeps gains more from large ones. So does one whose free variables
        may all fit this set, which with the squared hinge they seldom do.
        """
        view = self.view
        # Through weights or on a device, a round costs much the same however few variables move.
        if isinstance(view, LinearView) or isinstance(view.source, DeviceSource):
            return False
        # Large rounds return to costly rows while the cache still has them.
        if view.has_costly_rows:
            return False
        fewest = self._small_size if problem.has_shift else self.capacity
        return n_free > fewest and not self.sweeps.is_slow

    def small_round(self, problem: DualProblem) -> Indices:
        """The worst violators. Those of the round before join them, as members or in this list."""
        chosen = problem.worst_violators(self._small_size // 2)
        if not self._can_skip_matrix:
            return chosen
        if len(self.members) or len(self._previous) > len(chosen):
            self.clear()
        both, self._previous = problem.union(chosen, self._previous), chosen
        return both

    def clear(self) -> None:
        """Drop all members, so that the memory of their matrix can be used for something else."""
        self._is_member[self.members], self.members = False, self.members[:0]
        self._previous, self.last_size = self.members, 0

    def worst_violators(self, problem: DualProblem, free: Indices, n_support: int) -> Indices:
        """As many as are worth taking in at this stage.

        A set with no members also takes the free variables, and those of the round before. Without
        the latter, a fit takes two to three times as long.
        """
        most = min(max(_USUAL_INTAKE, len(free) // 2), self.capacity // 2)
        chosen = problem.worst_violators(min(max(_LEAST_INTAKE, n_support // 2), most))
        if len(self.members):
            return chosen
        chosen = problem.union(chosen, free[: self.capacity - len(chosen)])
        both, self._previous = problem.union(chosen, self._previous), chosen
        if len(both) <= self.capacity:
            return both
        self._keeps_matrix = True
        return chosen

    def needs_matrix(self, n_free: int, *, is_small: bool) -> bool:
        """Whether this round uses the members' kernel matrix."""
        if is_small:
            return not self._can_skip_matrix
        self._keeps_matrix |= n_free > min(_MOST_FREE_WITHOUT_MATRIX, self.capacity // 2)
        return self._keeps_matrix

    def smo_from_features(
        self, problem: DualProblem, variables: Indices, tolerance: float, budget: Budget
    ) -> Floats:
        """Better values for the variables, from only those kernel rows that SMO asks for."""
        source, size = self.view.source, len(variables)
        assert isinstance(source, FeatureSource)
        values = np.empty(size)
        allowed = int(min(_STEPS_WITHOUT_MATRIX * size, budget.steps_left))
        steps = core().smo_from_features(
            *(problem.table, problem.split, variables, self.view.rows[variables]),
            *(source.left, source.origin, source.function, self.gram),
            *(tolerance, allowed, values),
        )
        budget.spend(steps)
        # Longer runs need shrinking or Newton's method, which read the matrix.
        self.last_size, self._keeps_matrix = size, steps >= allowed
        return values

    def neighbourhood(self, problem: DualProblem) -> Indices:
        """The unsettled variables most like the worst violator; none unless the kernel is narrow.

        Similar rows have nearly equal columns of K. Unless they move together, each one's step
        mostly undoes those of the others. Where no rows are similar, a few sweeps end the fit.
        """
        if not self.sweeps.is_slow:
            return self.members[:0]
        self._n_requests += 1
        # The test costs a row of the kernel, so after two failures in a row it is made less often.
        if self._n_requests > 2 and self._n_requests % _ROUNDS_PER_TEST:
            return self.members[:0]
        candidates, worst = problem.unsettled(), problem.worst_violators(_DISTANT_VIOLATORS)
        levels = np.take(problem.optimality().levels, worst >= problem.split)
        centre = worst[[np.abs(problem.residual[worst] - levels).argmax()]]
        row, size = np.zeros(len(problem)), self.capacity - len(worst)
        self.view.add_products(centre, np.ones(1), row)
        similarity = np.abs(row[candidates])
        # The few least similar rows are far away under any kernel, so at least half are judged.
        n_far = max(len(candidates) - size, len(candidates) // 2)
        if not np.partition(similarity, n_far)[:n_far].mean() < _NARROW * similarity.mean():
            return worst[:0]
        self._n_requests = 0
        return problem.union(candidates[np.argpartition(-similarity, size)[:size]], worst)

    def take_in(self, problem: DualProblem, chosen: Indices, *, is_small: bool = False) -> None:
        """Make the chosen variables members, in place of those that have long been at a bound."""
        self._round += 1
        self._last_chosen[chosen] = self._round
        newcomers = chosen[~self._is_member[chosen]]
        most = self._small_size if is_small else self.capacity
        slots = self._make_room(problem, len(newcomers), most)
        self.members[slots], self._is_member[newcomers] = newcomers, True
        size = self.last_size = len(self.members)
        if len(newcomers):
            self.view.fill_rows_and_columns(self.members, slots, self.gram)
        # The inner solver reads whole vectors.
        self.gram[:size, size : size + 16] = 0

    def _make_room(self, problem: DualProblem, count: int, most: int) -> Indices:
        """Resize the set, to ``most`` members or fewer, and return ``count`` vacant slots."""
        members = self.members
        beta, age = problem.beta[members], self._round - self._last_chosen[members]
        is_free = (problem.lower[members] < beta) & (beta < problem.upper[members])
        size = min(int(np.count_nonzero(is_free | (age <= 1))) + count, most)
        is_shrinking = size < _BUSY_SHARE * len(members) or len(members) > most
        if not is_shrinking:
            size = max(size, len(members))
        # Those just chosen stay first, then the free ones, and then the most recently chosen.
        priority = self._round * (is_free + 2 * (age == 0)) - age
        leaving = _lowest(priority, len(members) + count - size)
        self._is_member[members[leaving]] = False
        if is_shrinking:
            staying = np.flatnonzero(self._is_member[members])
            # In place, which is safe because no value moves to a later position.
            core().gather_stored(self.gram, staying, staying, self.gram, np.arange(len(staying)), 0)
            members, leaving = members[staying], leaving[:0]
        self.members = np.concatenate([members, np.zeros(size - len(members), np.int64)])
        return np.concatenate([leaving, np.arange(len(members), size)])


def _lowest(ranks: Indices, count: int) -> Indices:
    """The positions of the ``count`` lowest ranks, in order. Of equal ones, the first are taken."""
    if count <= 0:
        return np.empty(0, np.int64)
    distinct = ranks * len(ranks) + np.arange(len(ranks))
    return np.flatnonzero(distinct <= np.partition(distinct, count - 1)[count - 1])
