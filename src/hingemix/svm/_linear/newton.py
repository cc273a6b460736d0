"""Newton's method on the primal problem.

Problem: minimise ½‖θ‖² + Σ cᵢ lossᵢ(xᵢᵀθ), for a loss that is smooth and piecewise quadratic.

Method: call a row curved if its loss is quadratic at its present score, and not linear or zero.
The Hessian is H = I + Σ (cᵢ / softness) xᵢ xᵢᵀ over the curved rows, without the 1 for a free
intercept. Each step solves H s = −gradient and then minimises along s. Once no row changes its
piece, a step lands on the optimum. The system is solved in the cheapest of three ways: a Cholesky
factorisation over the features, one over the curved rows, or conjugate gradients.

Stopping rule: the relative duality gap is at most ``tol``, with the multipliers that the residuals
imply. ``NewtonLoop`` applies this rule to the proximal method too.

Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs"
(2005).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear import work
from hingemix.svm._linear.design import MAX_ORDER, Design, factorise
from hingemix.svm._linear.loss import Loss
from hingemix.svm._linear.problem import BestSoFar, Penalty, Point, SquaredNorm

#: Takes a step length, and returns the slope and the curvature there.
Line = Callable[[float], tuple[float, float]]
_LEAST_PRODUCTS = 12
MAX_PRODUCTS = 500
_RESIDUAL_SHARE = 0.03
_SLOPE_SHARE = 1e-3
_MAX_TRIALS = 60
# After this many steps in a row that gain no more than rounding, nothing is left to gain.
_MOST_STEPS_WITHOUT_GAIN = 8
# As shares of the objective: a gain that shows in it, and one that may still narrow the gap.
_VISIBLE_GAIN, _LEAST_GAIN = 1e-15, 1e-18


class Objective(Protocol):
    """A convex, piecewise quadratic function at its current ``theta``.

    Every result is a sum over rows, so blocks of rows can answer apart and be added.
    """

    theta: Floats
    #: What the Hessian's rows are centred on. It is zero unless the intercept is free.
    centre: Floats

    @property
    def softness(self) -> float:
        """One over the second derivative of a curved row's loss."""

    def is_curved(self) -> bool:
        """Whether any row is curved."""

    def value(self) -> float: ...

    def gradient(self) -> Floats: ...

    def hessian(self) -> Floats:
        """A new matrix whose upper triangle is the Hessian for the centred rows."""

    def hessian_product(self, vector: Floats) -> Floats: ...

    def hessian_diagonal(self) -> Floats: ...

    def along(self, direction: Floats) -> Line: ...

    def advance(self, step: float) -> None:
        """Move ``theta`` along the direction that was last given to ``along``."""


class RowObjective:
    """The objective of rows in memory. It keeps their scores, and updates its Hessian."""

    def __init__(
        self, design: Design, loss: Loss, theta: Floats, scores: Floats, *, centred: bool
    ) -> None:
        self.design, self.theta, self.scores = design, theta, scores
        self.centre = design.gram_centre(centred)
        self._gram: Floats | None = None
        self._in_gram = np.zeros(len(design), dtype=bool)
        self._gradient, self._in_gradient = np.zeros(len(theta)), np.zeros(len(design))
        self.use(loss)

    def use(self, loss: Loss) -> None:
        """Change to a loss with the same costs."""
        self.loss = loss
        self.multipliers, self.curved = loss.best_multipliers(self.scores)
        self._curved_part: tuple[Design, Floats] | None = None

    def curved_part(self) -> tuple[Design, Floats]:
        """The rows that make up the Hessian, and their second derivatives."""
        if self._curved_part is None:
            rows = np.flatnonzero(self.curved)
            self._curved_part = self.design.take(rows), self.loss.costs[rows] / self.loss.softness
        return self._curved_part

    @property
    def softness(self) -> float:
        return self.loss.softness

    def is_curved(self) -> bool:
        return bool(self.curved.any())

    def value(self) -> float:
        return self.loss.value(self.scores)

    def gradient(self) -> Floats:
        if self.loss.cap == np.inf:
            return -self.design.combine(self.loss.costs * self.multipliers)
        # Multipliers at the cap stay there for many steps, and their rows need not be read again.
        change = self.loss.costs * (self.multipliers - self._in_gradient)
        self._gradient = self._gradient - self.design.combine(change)
        self._in_gradient = self.multipliers
        return self._gradient

    def count_hessian_updates(self) -> int:
        """How many rows the next call of ``hessian`` has to read."""
        return int(min(map(np.count_nonzero, (self.curved, self.curved != self._in_gram))))

    def hessian(self) -> Floats:
        changes = self.curved.view(np.int8) - self._in_gram.view(np.int8)
        if self._gram is None or np.count_nonzero(changes) >= np.count_nonzero(self.curved):
            self._gram, changes = np.zeros((len(self.theta),) * 2), self.curved.view(np.int8)
        self.design.add_gram(self._gram, self.loss.costs * changes, self.centre)
        self._in_gram = self.curved
        return self._gram * (1 / self.loss.softness)

    def hessian_product(self, vector: Floats) -> Floats:
        design, curvatures = self.curved_part()
        return design.combine(curvatures * design.dot(vector))

    def hessian_diagonal(self) -> Floats:
        design, curvatures = self.curved_part()
        return design.combine_squares(curvatures)

    def along(self, direction: Floats) -> Line:
        self._direction, self._change = direction, self.design.dot(direction)
        return lambda step: self.loss.native.derivatives(self.scores, self._change, step)

    def value_along(self, step: float) -> float:
        return self.loss.value(self.scores + step * self._change)

    def advance(self, step: float) -> None:
        self.theta = self.theta + step * self._direction
        self.scores = self.scores + step * self._change
        self.use(self.loss)


def solve_by_features(objective: Objective, penalty: Penalty, gradient: Floats) -> Floats:
    """Factorise the Hessian itself, for the centred rows, whose intercept is b + centre . w."""
    hessian, centre = objective.hessian(), objective.centre
    shift = penalty.strengths(len(hessian))
    if hessian[-1, -1] <= 0:
        shift[-1] = 1
    solution = factorise(hessian, shift)(gradient - gradient[-1] * centre)
    solution[-1] -= centre @ solution
    return solution


def solve_by_products(
    objective: Objective, penalty: Penalty, gradient: Floats, limit: int, stop: Callable[[], bool]
) -> tuple[Floats, int]:
    """Conjugate gradients with at most ``limit`` products with the Hessian, and how many it took.

    The preconditioner blends the diagonal with the identity, as in Hsia, Chiang and Lin,
    "Preconditioned conjugate gradient methods in truncated Newton frameworks" (2018).
    """
    strengths = penalty.strengths(len(gradient))
    scales = 1 / (1 + 0.01 * objective.hessian_diagonal())
    solution, residual = np.zeros(len(gradient)), gradient.copy()
    direction = scales * residual
    size = first_size = residual @ direction
    for count in range(1, limit + 1):
        image = objective.hessian_product(direction) + strengths * direction
        curvature = direction @ image
        if not curvature > 0:
            return solution + direction, count
        solution += size / curvature * direction
        residual -= size / curvature * image
        scaled = scales * residual
        previous, size = size, residual @ scaled
        if size <= _RESIDUAL_SHARE**2 * first_size or stop():
            return solution, count
        direction = scaled + size / previous * direction
    return solution, limit


class RowSystem:
    """Solves through the inner products of the curved rows, by the Woodbury identity."""

    def __init__(self, objective: RowObjective, penalty: Penalty) -> None:
        self.objective, self.penalty = objective, penalty
        self._rows, self._products = np.empty(0, dtype=np.int64), np.empty((0, 0))

    def count_known(self) -> int:
        return int(np.count_nonzero(self.objective.curved[self._rows]))

    def _update(self) -> None:
        """Keep the products of the rows that are still curved, and append the others."""
        objective = self.objective
        kept = np.flatnonzero(objective.curved[self._rows])
        is_new = objective.curved.copy()
        is_new[self._rows] = False
        self._rows = np.concatenate([self._rows[kept], np.flatnonzero(is_new)])
        products, count = np.zeros((len(self._rows),) * 2), len(kept)
        products[:count, :count] = self._products.take(kept, axis=0).take(kept, axis=1)
        if count < len(products):
            every = objective.design.take(self._rows)
            new = every.take(slice(count, None)) if count else every
            products[:, count:] = new.inner_products(every, objective.centre).T
            if not self.penalty.free_intercept:
                products[:, count:] += every.constant**2
        self._products = products

    def solve(self, gradient: Floats) -> Floats:
        self._update()
        if not len(self._rows):
            return gradient
        loss, centre = self.objective.loss, self.objective.centre
        design = self.objective.design.take(self._rows)
        inverse = factorise(self._products, loss.softness / loss.costs[self._rows])
        if not self.penalty.free_intercept:
            return gradient - design.combine(inverse(design.dot(gradient)))

        # A free intercept has no 1 on the diagonal, so it is eliminated by a Schur complement.
        centred = gradient - gradient[-1] * centre
        centred[-1] = 0
        for_gradient = inverse(design.dot(centred) - centre @ centred)
        for_ones = inverse(np.ones(len(design)))
        intercept = (gradient[-1] - for_gradient.sum()) / for_ones.sum()
        solution = gradient - design.combine(for_gradient + intercept * for_ones)
        solution[-1] = intercept - centre[:-1] @ solution[:-1]
        return solution


class NewtonSystem:
    """Uses conjugate gradients for as long as they cost less than the cheaper factorisation."""

    def __init__(self, objective: RowObjective, penalty: Penalty, stop: Callable[[], bool]) -> None:
        self.objective, self.penalty, self.stop = objective, penalty, stop
        self._by_rows = RowSystem(objective, penalty)
        self._products_needed = _LEAST_PRODUCTS

    def solve(self, gradient: Floats) -> Floats:
        objective, design = self.objective, self.objective.design
        if len(gradient) <= 64:
            return solve_by_features(objective, self.penalty, gradient)
        count = int(np.count_nonzero(objective.curved))
        # Later steps reuse most of a matrix, so only a part of its cost falls on this one.
        by_features = work.factorisation(len(gradient))
        by_features += work.gram(design, objective.count_hessian_updates()) / 4
        by_rows = work.factorisation(count) + 20 * count**2
        by_rows += work.inner_products(design, count * (count - self._by_rows.count_known())) / 4
        affordable = min(by_features, by_rows) / work.hessian_product(design, count)
        if affordable > self._products_needed:
            limit = int(min(affordable, MAX_PRODUCTS))
            solution, used = solve_by_products(objective, self.penalty, gradient, limit, self.stop)
            if used < limit or min(count, len(gradient)) > MAX_ORDER:
                return solution
            self._products_needed = 2 * limit
        if by_rows < by_features:
            return self._by_rows.solve(gradient)
        return solve_by_features(objective, self.penalty, gradient)


class Newton:
    """``solve`` applies the inverse of the Hessian, the penalty's included."""

    def __init__(
        self, objective: Objective, penalty: SquaredNorm, solve: Callable[[Floats], Floats]
    ) -> None:
        self.objective, self.penalty, self.solve = objective, penalty, solve

    def suboptimality(self, gradient: Floats) -> float:
        """½‖gradient‖², which is the duality gap if the intercept is at its best."""
        full = gradient + self.penalty.gradient(self.objective.theta)
        if self.penalty.free_intercept:
            full -= full[-1] * self.objective.centre
        return float(full @ full) / 2

    def step(self, gradient: Floats) -> float:
        """Take one step from the loss's gradient, and return about how much it gained."""
        penalty_gradient = self.penalty.gradient(self.objective.theta)
        gradient = gradient + penalty_gradient
        direction = -self.solve(gradient)
        slope = float(gradient @ direction)
        if not -np.inf < slope < 0:
            return 0.0
        loss_line = self.objective.along(direction)
        penalty_slope = float(penalty_gradient @ direction)
        penalty_curvature = 2 * self.penalty.value(direction)

        def line(step: float) -> tuple[float, float]:
            first, second = loss_line(step)
            return first + penalty_slope + step * penalty_curvature, second + penalty_curvature

        step = minimise_along(line, slope)
        self.objective.advance(step)
        return -slope * step / 2


def minimise_along(line: Line, first_slope: float) -> float:
    """Where a convex function's slope is nearly zero: Newton's method, kept inside a bracket."""
    low, high, step = 0.0, np.inf, 1.0
    for _ in range(_MAX_TRIALS):
        slope, curvature = line(step)
        if abs(slope) <= -_SLOPE_SHARE * first_slope:
            return step
        low, high = (step, high) if slope < 0 else (low, step)
        step = step - slope / curvature if curvature > 0 else np.inf
        if not low < step < high:
            step = 4 * low if high == np.inf else (low + high) / 2
    return low


class Method(Protocol):
    def suboptimality(self, gradient: Floats) -> float:
        """About how far the objective is above its minimum, given the loss's gradient."""

    def step(self, gradient: Floats) -> float:
        """Move the objective's parameters, and return about how much that gained."""


class NewtonLoop(ABC):
    """Takes steps until ``best`` has a reason to stop. Subclasses read the rows."""

    def __init__(self, objective: Objective, method: Method, best: BestSoFar) -> None:
        self.objective, self.method, self.best, self.steps_without_gain = objective, method, best, 0
        self._last_gain = np.inf

    @abstractmethod
    def _point(self) -> Point:
        """Where the objective is now."""

    @abstractmethod
    def _offer_bound(self) -> None:
        """Offer the bound that follows from the residuals."""

    def _is_over(self) -> bool:
        return (
            self.steps_without_gain >= _MOST_STEPS_WITHOUT_GAIN or self.best.stop_reason is not None
        )

    def _step(self, gradient: Floats) -> Floats:
        """One step, and the gradient after it."""
        objective, best = self.objective, self.best
        gain = 0.0
        if best.problem.penalty.free_intercept and gradient[-1] and not objective.is_curved():
            gain = self._move_intercept(gradient[-1])
            gradient = objective.gradient()
        gain += self.method.step(gradient)
        best.offer_point(self._point())
        best.count_iteration()
        # Gains too small to show are progress only while they shrink, as they do near the optimum.
        value = best.point.value
        gains = gain > _VISIBLE_GAIN * value or _LEAST_GAIN * value < gain < self._last_gain / 2
        self.steps_without_gain = 0 if gains else self.steps_without_gain + 1
        self._last_gain = gain
        return objective.gradient()

    def _move_intercept(self, slope: float) -> float:
        """Where no row is curved, the Hessian is singular, so search along the intercept."""
        direction = np.zeros(len(self.objective.theta))
        direction[-1] = -np.sign(slope) * self.objective.softness
        slope *= direction[-1]
        step = minimise_along(self.objective.along(direction), slope)
        self.objective.advance(step)
        return -slope * step / 2

    def _run_smooth(self) -> None:
        best, gradient = self.best, self.objective.gradient()
        while not self._is_over():
            gradient = self._step(gradient)
            # A bound costs a pass over the rows, so wait until it may be good enough.
            wanted = best.limits.tol * best.point.value
            is_due = self.method.suboptimality(gradient) <= 3 * wanted or best.n_iter % 10 == 0
            if is_due or self._is_over():
                self._offer_bound()
