"""Which method solves a problem, chosen by sizes and counted work (see ``work``).

    Problem                                   Method
    L2 penalty, a narrow table                ``newton`` and its rounds, many steps to a native call
    L2 penalty, well conditioned              ``coordinate_ascent``; several classes share a sweep
    L2 penalty, otherwise                     ``newton``, from wherever coordinate ascent stopped
    L1 penalty                                ``proximal_newton``
    A loss with kinks, or a very large C      ``augmented_lagrangian`` around either Newton method
    Rows in blocks (chosen by the estimator)  ``block_newton``

Coordinate ascent is by far the fastest on well-conditioned problems and very slow on others. The
shape of the data does not show which case holds. So it may do about as much work as Newton's method
would need, and Newton's method continues if that was not enough.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hingemix._compute.native import core
from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import Floats
from hingemix._compute.threads import OutOfTimeError
from hingemix.svm._certificate import relative_gap
from hingemix.svm._linear import work
from hingemix.svm._linear.augmented_lagrangian import AugmentedLagrangian, run_natively
from hingemix.svm._linear.coordinate_ascent import ascend, ascend_together
from hingemix.svm._linear.design import Design, as_sparse
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.problem import AbsoluteNorm, BestSoFar, Problem, SquaredNorm

# About how many steps Newton's method takes for a smooth loss and for a kinked one, and how many
# products with the Hessian a step takes without a factorisation.
_SMOOTH_STEPS, _KINKED_STEPS, _PRODUCTS_PER_STEP = 6, 30, 40
# With so few features and so many rows for each, a Newton step costs about as much as a sweep.
_FEW_FEATURES, _ROWS_PER_FEATURE = 32, 10
# A narrow table. A row counts as some values more than it has, for its share of the loss.
_MOST_NARROW_FEATURES, _MOST_NARROW_VALUES, _VALUES_PER_LOSS = 64, 1 << 20, 16
_LEAST_SWEEPS = 11
_CONDITION_PER_SWEEP = 300
# Below this tolerance a small problem goes to Newton's method, which ends exactly on the optimum.
_TIGHT_TOL = 1e-7
_LEAST_VALUES_TO_PACK = 100_000
_NEGLIGIBLE_CLASS = 1e-9


class Start(NamedTuple):
    theta: Floats
    multipliers: Floats | None


def is_narrow(n_rows: int, n_features: int) -> bool:
    """Whether Newton's steps are so short that Python's own time would be much of each."""
    n_values = n_rows * (n_features + _VALUES_PER_LOSS)
    return n_features <= _MOST_NARROW_FEATURES and n_values <= _MOST_NARROW_VALUES


@dataclass
class Solver:
    """Solves problems that share their rows and their penalty."""

    design: Design
    penalty: SquaredNorm | AbsoluteNorm
    limits: Limits
    seed: int
    advance: Callable[[float], None]

    def __post_init__(self) -> None:
        # Bytes and sparse rows take less memory traffic, and have faster products.
        design = self.packed = self.design
        self.is_narrow = isinstance(self.penalty, SquaredNorm) and is_narrow(
            len(design), design.n_features
        )
        self._last_gram: tuple[Floats, Floats] | None = None
        if self.is_narrow or design.is_sparse or design.X.dtype == np.uint8:
            return
        if len(design) * design.n_features <= max(_LEAST_VALUES_TO_PACK, design.X.size / 10):
            return
        X, workers = design.X, design.workers
        if X[0].min() >= 0 and (found := as_bytes(X, workers)):
            self.packed = Design(found[0], design.selection, found[1], design.constant, workers)
        elif (rows := as_sparse(X, workers)) is not None:
            self.packed = Design(rows, design.selection, design.scale, design.constant, workers)

    def group_size(self, n_problems: int) -> int:
        """How many problems to give to ``solve_together`` at a time.

        Shared sweeps are faster where finding a value costs more than multiplying it.
        """
        pays = n_problems >= 4 and not (self.packed.suits_blas or self.is_narrow)
        return core().LINEAR_LANES if pays and isinstance(self.penalty, SquaredNorm) else 1

    def solve_together(self, losses: list[Loss]) -> Iterator[BestSoFar]:
        """Solve each problem from zero, with shared sweeps of coordinate ascent where possible."""
        problems = [Problem(self.packed, loss, self.penalty) for loss in losses]
        if len(losses) == 1 or not (self.limits.max_iter and self._budget(problems[0])):
            yield from (self.solve(loss, None) for loss in losses)
            return
        sweeps = ascend_together(problems, self.limits, self.seed)
        for lane, loss in enumerate(losses):
            yield self.solve(loss, Start(*sweeps.solution(lane)), n_iter=1)

    def solve(self, loss: Loss, start: Start | None, n_iter: int = 0) -> BestSoFar:
        best = BestSoFar(Problem(self.packed, loss, self.penalty), self.limits, self.advance)
        self._improve(best, start, n_iter)
        best.report(1)
        if self.packed is self.design or self.packed.is_sparse or self.design.X.dtype == np.float64:
            return best
        # Bytes stand for float32 values only to their rounding, so finish on the values.
        exact = BestSoFar(Problem(self.design, loss, self.penalty), self.limits)
        self._improve(exact, Start(best.point.theta, best.own_multipliers()), best.n_iter)
        return exact

    def _improve(self, best: BestSoFar, start: Start | None, n_iter: int) -> None:
        problem, best.n_iter = best.problem, n_iter
        if start is not None:
            _resume(best, start)
        if self.penalty.free_intercept and _try_zero_weights(best):
            return
        if self.is_narrow and not best.stop_reason:
            gram = None if start else self._whole_gram(problem.loss.costs)
            theta, multipliers = run_natively(best, gram)
            _resume(best, Start(theta, None if problem.loss.is_smooth else multipliers))
        point, multipliers = best.point, best.bound.multipliers
        # A start without multipliers came from Newton's method, which is likely to be faster again.
        may_ascend = start is None or start.multipliers is not None
        width = problem.design.n_features
        if width <= _FEW_FEATURES and len(problem.design) > _ROWS_PER_FEATURE * width:
            may_ascend = False
        if may_ascend and not best.stop_reason and (budget := self._budget(problem)):
            point, multipliers = ascend(problem, best, budget, self.seed)
        if not best.stop_reason:
            with suppress(OutOfTimeError), best.limits.enforced():
                AugmentedLagrangian(problem, best, point).run(multipliers)
            # The steps only updated the scores, and a certificate must not rest on their rounding.
            best.point = problem.point(best.point.theta)
        if self.penalty.free_intercept and not problem.loss.is_smooth:
            _centre_intercept(best)
        if isinstance(self.penalty, AbsoluteNorm) or best.gap > best.limits.tol:
            # ``certify`` tries the multipliers that the residuals imply, so the fit does too.
            implied = problem.bound(problem.loss.best_multipliers(best.point.scores)[0])
            best.offer_bound(implied, best.point.theta)

    def _whole_gram(self, costs: Floats) -> Floats:
        """The Gram matrix of all rows. The first step needs it, and classes often share costs."""
        if (last := self._last_gram) is None or last[0] is not costs:
            design, gram = self.design, np.zeros((self.design.n_features + 1,) * 2)
            design.add_gram(gram, costs, design.gram_centre(self.penalty.free_intercept))
            last = self._last_gram = costs, gram
        return last[1]

    def _budget(self, problem: Problem) -> float:
        """The work that coordinate ascent may do; zero if it is not worth trying."""
        design, is_small = problem.design, min(len(problem.design), self.design.n_features) < 400
        if isinstance(self.penalty, AbsoluteNorm) or (is_small and self.limits.tol < _TIGHT_TOL):
            return 0.0
        budget = _newton_work(design, _SMOOTH_STEPS if problem.loss.is_smooth else _KINKED_STEPS)
        if len(design) <= design.n_features:
            return 2 * budget
        # With more rows than features, the sweeps needed grow with the condition number.
        sweeps = budget / (len(design) * work.visit(design))
        is_too_slow = sweeps < _LEAST_SWEEPS or problem.condition() > _CONDITION_PER_SWEEP * sweeps
        return 0.0 if is_too_slow else budget


def _newton_work(design: Design, steps: int) -> float:
    count = len(design)
    passes = steps * (count * (1.5 * work.row(design) + 100) + work.ITERATION)
    matrix = min(work.gram(design, count), work.inner_products(design, count**2 / 4))
    direct = steps * work.factorisation(min(count / 2, design.n_features + 1)) + matrix
    iterative = steps * _PRODUCTS_PER_STEP * work.hessian_product(design, count / 2)
    return passes + min(direct, iterative)


def _centre_intercept(best: BestSoFar) -> None:
    """With no support vector free, a range of intercepts is optimal. Take its middle, as SVC does.

    At a small C the range is wide, and either end gives every row the same class.
    """
    if best.gap <= best.limits.tol:
        problem, theta = best.problem, best.point.theta.copy()
        theta[-1] += problem.loss.best_shift(best.point.scores)
        centred = problem.point(theta)
        if relative_gap(centred.value, best.bound.value) <= best.limits.tol:
            best.point = centred


def _try_zero_weights(best: BestSoFar) -> bool:
    """If one class has almost no weight, offer the best intercept alone. True if it is optimal.

    The other class then lies on the margin. Iterations cannot find that point, because a rounding
    error there costs more than the whole optimum.
    """
    problem, loss = best.problem, best.problem.loss
    positive, negative = loss.native.totals(loss.sides)
    light, heavy = min(positive, negative), max(positive, negative)
    if not light < _NEGLIGIBLE_CLASS * heavy:
        return False
    theta = np.zeros(problem.design.n_features + 1)
    theta[-1] = (positive - negative) / (light + heavy if loss.is_smooth else heavy - light)
    best.offer_point(point := problem.point(theta))
    implied = loss.best_multipliers(point.scores)[0]
    best.offer_bound(problem.bound(np.where(implied == 0, loss.sides, implied)))
    # Costs that underflow make the gap meaningless here; ``certify`` will compute it.
    return best.gap <= best.limits.tol or light < 1e-300


def _resume(best: BestSoFar, start: Start) -> None:
    problem, loss = best.problem, best.problem.loss
    point = problem.point(start.theta)
    best.offer_point(point)
    if start.multipliers is None:
        best.offer_bound(problem.bound(loss.best_multipliers(point.scores)[0]), start.theta)
    else:
        best.offer_bound(problem.bound(loss.clip(start.multipliers)))
