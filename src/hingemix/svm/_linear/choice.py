"""Which method solves a problem, chosen by sizes and counted work (see ``work``).

    Problem                                   Method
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
from hingemix.svm._linear.augmented_lagrangian import AugmentedLagrangian
from hingemix.svm._linear.coordinate_ascent import ascend, ascend_together
from hingemix.svm._linear.design import Design
from hingemix.svm._linear.limits import Limits
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.problem import AbsoluteNorm, BestSoFar, Problem, SquaredNorm

# About how many steps Newton's method takes for a smooth loss and for a kinked one, and how many
# products with the Hessian a step takes without a factorisation.
_SMOOTH_STEPS, _KINKED_STEPS, _PRODUCTS_PER_STEP = 6, 30, 40
# With so few features and so many rows for each, a Newton step costs about as much as a sweep.
_FEW_FEATURES, _ROWS_PER_FEATURE = 32, 10
_LEAST_SWEEPS = 11
_CONDITION_PER_SWEEP = 300
# Below this tolerance a small problem goes to Newton's method, which ends exactly on the optimum.
_TIGHT_TOL = 1e-7
_LEAST_VALUES_FOR_BYTES = 100_000
_NEGLIGIBLE_CLASS = 1e-9


class Start(NamedTuple):
    theta: Floats
    multipliers: Floats | None


@dataclass
class Solver:
    """Solves problems that share their rows and their penalty."""

    design: Design
    penalty: SquaredNorm | AbsoluteNorm
    limits: Limits
    seed: int
    advance: Callable[[float], None]

    def __post_init__(self) -> None:
        # Bytes take less memory traffic, and have faster products.
        design = self.packed = self.design
        if design.is_sparse or design.X.dtype == np.uint8:
            return
        is_large = len(design) * design.n_features > max(
            _LEAST_VALUES_FOR_BYTES, design.X.size / 10
        )
        if is_large and design.X[0].min() >= 0 and (found := as_bytes(design.X, design.workers)):
            self.packed = Design(
                found[0], design.selection, found[1], design.constant, design.workers
            )

    def group_size(self, n_problems: int) -> int:
        """How many problems to give to ``solve_together`` at a time.

        Shared sweeps are faster where finding a value costs more than multiplying it.
        """
        design = self.design
        is_tiny = design.n_features <= 16 and len(design) < 2000
        pays = is_tiny if design.suits_blas else n_problems >= 4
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
        if self.packed is self.design or self.design.X.dtype == np.float64:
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
