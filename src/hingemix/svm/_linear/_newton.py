"""Newton's method for a piecewise quadratic objective plus half the squared norm.

Keerthi and DeCoste, "A modified finite Newton method for fast solution of large scale linear SVMs"
(2005). Once the rows stay on their pieces, a step lands on the optimum.
"""

from collections.abc import Callable

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear._objective import Line, Objective
from hingemix.svm._linear._penalty import SquaredNorm

_SLOPE_SHARE = 1e-3
_MAX_TRIALS = 60


class Newton:
    """``solve`` applies the inverse of the Hessian, the penalty's included."""

    def __init__(
        self, objective: Objective, penalty: SquaredNorm, solve: Callable[[Floats], Floats]
    ) -> None:
        self.objective, self.penalty, self.solve = objective, penalty, solve

    def suboptimality(self, gradient: Floats) -> float:
        """The duality gap that the loss's gradient shows, if the intercept is at its best."""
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
