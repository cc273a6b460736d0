"""Chooses the solvers for each problem from the shape of the data.

Coordinate ascent is by far the quickest on well-conditioned problems and hopeless on others, which
shape alone does not tell apart. So it may spend about what Newton's method would cost, and Newton's
method goes on from wherever it got to.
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
from hingemix.svm._linear import _work
from hingemix.svm._linear._coordinate import ascend, ascend_together
from hingemix.svm._linear._design import Design
from hingemix.svm._linear._limits import Limits
from hingemix.svm._linear._loss import Loss
from hingemix.svm._linear._penalty import AbsoluteNorm, SquaredNorm
from hingemix.svm._linear._primal import RowDescent
from hingemix.svm._linear._problem import Problem, Record

# About how many steps Newton's method takes for a smooth loss and for a kinked one, and how many
# products with the Hessian a step takes without a factorisation.
_SMOOTH_STEPS, _KINKED_STEPS, _PRODUCTS_PER_STEP = 6, 30, 40
_LEAST_SWEEPS = 11
_STIFFNESS_PER_SWEEP = 300
# Below this tolerance a small problem goes to Newton's method, which ends exactly on the optimum.
_TIGHT = 1e-7
_WORTH_PACKING = 100_000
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
        # Bytes are a fraction of the memory traffic, and have quicker products.
        design = self.packed = self.design
        if design.is_sparse or design.X.dtype == np.uint8:
            return
        is_large = len(design) * design.n_features > max(_WORTH_PACKING, design.X.size / 10)
        if is_large and (found := as_bytes(design.X, design.workers)):
            self.packed = Design(
                found[0], design.selection, found[1], design.constant, design.workers
            )

    def group_size(self, n_problems: int) -> int:
        """How many problems to give to ``solve_together`` at a time.

        Sweeping for several at once pays where finding a value costs more than multiplying it.
        """
        design = self.design
        is_tiny = design.n_features <= 16 and len(design) < 2000
        pays = is_tiny if design.suits_blas else n_problems >= 4
        return core().LINEAR_LANES if pays and isinstance(self.penalty, SquaredNorm) else 1

    def solve_together(self, losses: list[Loss]) -> Iterator[Record]:
        """From a cold start."""
        problems = [Problem(self.packed, loss, self.penalty) for loss in losses]
        if len(losses) == 1 or not (self.limits.max_iter and self._budget(problems[0])):
            yield from (self.solve(loss, None) for loss in losses)
            return
        sweeps = ascend_together(problems, self.limits, self.seed)
        for lane, loss in enumerate(losses):
            yield self.solve(loss, Start(*sweeps.solution(lane)), n_iter=1)

    def solve(self, loss: Loss, start: Start | None, n_iter: int = 0) -> Record:
        record = Record(Problem(self.packed, loss, self.penalty), self.limits, self.advance)
        self._improve(record, start, n_iter)
        record.report(1)
        if self.packed is self.design or self.design.X.dtype == np.float64:
            return record
        # Bytes stand for float32 values only to their rounding, so the values have the last word.
        exact = Record(Problem(self.design, loss, self.penalty), self.limits)
        self._improve(exact, Start(record.point.theta, record.own_multipliers()), record.n_iter)
        return exact

    def _improve(self, record: Record, start: Start | None, n_iter: int) -> None:
        problem, record.n_iter = record.problem, n_iter
        if start is not None:
            _resume(record, start)
        if self.penalty.free_intercept and _try_zero_weights(record):
            return
        point, multipliers = record.point, record.bound.multipliers
        # A start without multipliers came from Newton's method, so that is likely to suit again.
        may_ascend = start is None or start.multipliers is not None
        if may_ascend and not record.stop_reason and (budget := self._budget(problem)):
            point, multipliers = ascend(problem, record, budget, self.seed)
        if not record.stop_reason:
            with suppress(OutOfTimeError), record.limits.enforced():
                RowDescent(problem, record, point).run(multipliers)
            # The steps only updated the scores, and a certificate must not rest on their rounding.
            record.point = problem.point(record.point.theta)
        if self.penalty.free_intercept and not problem.loss.is_smooth:
            _centre_intercept(record)
        if isinstance(self.penalty, AbsoluteNorm) or record.gap > record.limits.tol:
            # ``certify`` tries the multipliers that the residuals imply, so the fit does too.
            implied = problem.bound(problem.loss.respond(record.point.scores)[0])
            record.offer_bound(implied, record.point.theta)

    def _budget(self, problem: Problem) -> float:
        """The work that coordinate ascent may do; zero if it is not worth trying."""
        design, is_small = problem.design, min(len(problem.design), self.design.n_features) < 400
        if isinstance(self.penalty, AbsoluteNorm) or (is_small and self.limits.tol < _TIGHT):
            return 0.0
        budget = _newton_work(design, _SMOOTH_STEPS if problem.loss.is_smooth else _KINKED_STEPS)
        if len(design) <= design.n_features:
            return 2 * budget
        # With more rows than features, the sweeps needed grow with the stiffness.
        sweeps = budget / (len(design) * _work.visit(design))
        is_hopeless = sweeps < _LEAST_SWEEPS or problem.stiffness() > _STIFFNESS_PER_SWEEP * sweeps
        return 0.0 if is_hopeless else budget


def _newton_work(design: Design, steps: int) -> float:
    count = len(design)
    passes = steps * (count * (1.5 * _work.row(design) + 100) + _work.ITERATION)
    matrix = min(_work.gram(design, count), _work.inner_products(design, count**2 / 4))
    direct = steps * _work.factorisation(min(count / 2, design.n_features + 1)) + matrix
    iterative = steps * _PRODUCTS_PER_STEP * _work.hessian_product(design, count / 2)
    return passes + min(direct, iterative)


def _centre_intercept(record: Record) -> None:
    """With no support vector free, a range of intercepts is optimal. Take its middle, as SVC does.

    At a small C the range is wide, and either end gives every row the same class.
    """
    if record.gap <= record.limits.tol:
        problem, theta = record.problem, record.point.theta.copy()
        theta[-1] += problem.loss.best_shift(record.point.scores)
        centred = problem.point(theta)
        if relative_gap(centred.value, record.bound.value) <= record.limits.tol:
            record.point = centred


def _try_zero_weights(record: Record) -> bool:
    """If one class has almost no weight, offer the best intercept alone. True if it is optimal.

    The other class then lies on the margin. Iterations cannot find that point, because a rounding
    error there costs more than the whole optimum.
    """
    problem, loss = record.problem, record.problem.loss
    positive, negative = loss.native.totals(loss.sides)
    light, heavy = min(positive, negative), max(positive, negative)
    if not light < _NEGLIGIBLE_CLASS * heavy:
        return False
    theta = np.zeros(problem.design.n_features + 1)
    theta[-1] = (positive - negative) / (light + heavy if loss.is_smooth else heavy - light)
    record.offer_point(point := problem.point(theta))
    implied = loss.respond(point.scores)[0]
    record.offer_bound(problem.bound(np.where(implied == 0, loss.sides, implied)))
    # Costs that underflow make the gap meaningless here; ``certify`` will compute it.
    return record.gap <= record.limits.tol or light < 1e-300


def _resume(record: Record, start: Start) -> None:
    problem, loss = record.problem, record.problem.loss
    point = problem.point(start.theta)
    record.offer_point(point)
    if start.multipliers is None:
        record.offer_bound(problem.bound(loss.respond(point.scores)[0]), start.theta)
    else:
        record.offer_bound(problem.bound(loss.clip(start.multipliers)))
