"""Runs a Newton method on a smooth loss, and on a sequence of smooth losses for a kinked one.

The sequence is the augmented Lagrangian method (Rockafellar 1976). Each round charges the
multipliers for leaving their last values, which rounds off the kinks. The multipliers converge to
the exact dual solution without the smoothing having to reach zero.
"""

from collections.abc import Callable

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear._descent import Descent, Method
from hingemix.svm._linear._newton import Newton
from hingemix.svm._linear._objective import RowObjective
from hingemix.svm._linear._penalty import SquaredNorm
from hingemix.svm._linear._problem import Point, Problem, Record
from hingemix.svm._linear._proximal import ProximalNewton
from hingemix.svm._linear._systems import Systems

_MANY_FEATURES = 64
_GENTLE_STIFFNESS = 300


def easing(n_features: int, stiffness: Callable[[], float]) -> float:
    """The smoothing that makes a start gentle, if it is cold or has few support vectors.

    With high costs a step ends at the first few rows that reach their margins, so the steps
    needed grow with the number of features. Much smoothing acts like low costs.
    """
    return stiffness() / _GENTLE_STIFFNESS if n_features >= _MANY_FEATURES else 0.0


class RowDescent(Descent):
    """For rows in memory and any loss, from a point and its multipliers."""

    objective: RowObjective

    def __init__(self, problem: Problem, record: Record, start: Point) -> None:
        self.problem, penalty, stop = problem, problem.penalty, record.limits.out_of_time
        objective = RowObjective(
            problem.design, problem.loss, start.theta, start.scores, centred=penalty.free_intercept
        )
        method: Method
        if isinstance(penalty, SquaredNorm):
            method = Newton(objective, penalty, Systems(objective, penalty, stop).solve)
        else:
            method = ProximalNewton(objective, penalty, stop)
        super().__init__(objective, method, record)

    def run(self, multipliers: Floats) -> None:
        loss, smoothing = self.problem.loss, self._easing(multipliers)
        if loss.is_smooth:
            # Rounds only lead up to the loss itself, if it is stiffer than they are.
            self._run_rounds(multipliers, smoothing, 2 * loss.softness, hurry_above=0)
            self.objective.use(loss)
            self._run_smooth()
        else:
            residuals = np.abs(loss.targets - self.objective.scores)
            width = 2 * float(residuals @ loss.costs / loss.costs.sum()) or 1.0
            self._run_rounds(multipliers, max(smoothing, width), 0, hurry_above=10 * width)

    def _easing(self, multipliers: Floats) -> float:
        problem = self.problem
        if not problem.rests_on_few(multipliers):
            return 0.0
        return easing(problem.design.n_features, problem.stiffness)

    def _point(self) -> Point:
        return self.problem.point(self.objective.theta, self.objective.scores)

    def _offer_bound(self) -> None:
        objective = self.objective
        self.record.offer_bound(self.problem.bound(objective.multipliers), objective.theta)

    def _run_rounds(
        self, anchor: Floats, smoothing: float, last: float, hurry_above: float
    ) -> None:
        """Rounds of the augmented Lagrangian method, while the smoothing is above ``last``."""
        objective, loss = self.objective, self.problem.loss
        while smoothing > last and not self._is_over():
            objective.use(loss.smoothed(anchor, smoothing))
            gradient, steps = objective.gradient(), 0
            while not self._is_over():
                gradient, steps = self._step(gradient), steps + 1
                if self.idle or self._is_settled(gradient, anchor):
                    break
            anchor = objective.multipliers
            self.record.offer_point(self.problem.separating(self.record.point))
            self.record.offer_bound(self.problem.bound(anchor))
            # Less smoothing makes a round gain more, but take more steps.
            hurry = 2 if smoothing > hurry_above else 1
            smoothing /= hurry * (3 if steps <= 3 else 1.25)

    def _is_settled(self, gradient: Floats, anchor: Floats) -> bool:
        """Whether a round's error is small beside the change that it made to the multipliers."""
        loss, moves = self.objective.loss, np.abs(self.objective.multipliers - anchor)
        if self.problem.penalty.free_intercept and abs(gradient[-1]) > 0.1 * (loss.costs @ moves):
            return False
        return self.method.suboptimality(gradient) <= 10 * loss.softness * (loss.costs @ moves**2)
