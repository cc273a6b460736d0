"""Runs a Newton method on a smooth loss, and on a sequence of smooth losses for a kinked one.

The sequence is the augmented Lagrangian method (Rockafellar 1976). Each round charges the
multipliers for leaving their last values, which rounds off the kinks. The multipliers converge to
the exact dual solution without the smoothing having to reach zero.
"""

from typing import Protocol

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear._newton import Newton, minimise_along
from hingemix.svm._linear._objective import RowObjective
from hingemix.svm._linear._penalty import SquaredNorm
from hingemix.svm._linear._problem import Point, Problem, Record
from hingemix.svm._linear._proximal import ProximalNewton
from hingemix.svm._linear._systems import Systems

# After this many steps in a row that gain no more than rounding, nothing is left to gain.
_IDLE_STEPS = 8
_ROUNDING = 1e-18
_MANY_FEATURES = 64
_GENTLE_STIFFNESS = 300


class Method(Protocol):
    def suboptimality(self, gradient: Floats) -> float:
        """About how far the objective is above its minimum, given the loss's gradient."""

    def step(self, gradient: Floats) -> float:
        """Move the objective's parameters, and return about how much that gained."""


class Descent:
    """Improves a record, from a point and its multipliers, until the record says to stop."""

    def __init__(self, problem: Problem, record: Record, start: Point) -> None:
        self.problem, self.record, self.idle = problem, record, 0
        penalty = problem.penalty
        self.objective = RowObjective(
            problem.design, problem.loss, start.theta, start.scores, centred=penalty.free_intercept
        )
        self.method: Method
        if isinstance(penalty, SquaredNorm):
            systems = Systems(self.objective, penalty, record.limits.out_of_time)
            self.method = Newton(self.objective, penalty, systems.solve)
        else:
            self.method = ProximalNewton(self.objective, penalty, record.limits.out_of_time)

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
        # The steps only updated the scores, and a certificate must not rest on their rounding.
        self.record.point = self.problem.point(self.record.point.theta)

    def _easing(self, multipliers: Floats) -> float:
        """The smoothing that makes the start gentle, if it is cold or has few support vectors.

        With high costs a step ends at the first few rows that reach their margins, so the steps
        needed grow with the number of features. Much smoothing acts like low costs.
        """
        if self.problem.design.n_features < _MANY_FEATURES or not self.problem.rests_on_few(
            multipliers
        ):
            return 0.0
        return self.problem.stiffness() / _GENTLE_STIFFNESS

    def _is_over(self) -> bool:
        return self.idle >= _IDLE_STEPS or self.record.stop_reason is not None

    def _step(self, gradient: Floats) -> Floats:
        """One step, and the gradient after it."""
        objective, record = self.objective, self.record
        gain = 0.0
        if self.problem.penalty.free_intercept and gradient[-1] and not objective.curved.any():
            gain = self._move_intercept(gradient[-1])
            gradient = objective.gradient()
        gain += self.method.step(gradient)
        record.offer_point(self.problem.point(objective.theta, objective.scores))
        record.count_iteration()
        self.idle = 0 if gain > _ROUNDING * record.point.value else self.idle + 1
        return objective.gradient()

    def _move_intercept(self, slope: float) -> float:
        """Where no row is curved, the Hessian says nothing of how far the intercept should go."""
        direction = np.zeros(len(self.objective.theta))
        direction[-1] = -np.sign(slope) * self.objective.loss.softness
        slope *= direction[-1]
        step = minimise_along(self.objective.along(direction), slope)
        self.objective.advance(step)
        return -slope * step / 2

    def _run_smooth(self) -> None:
        objective, record = self.objective, self.record
        gradient = objective.gradient()
        while not self._is_over():
            gradient = self._step(gradient)
            # A bound costs a pass over the rows, so wait until it may be good enough.
            wanted = record.limits.tol * record.point.value
            is_due = self.method.suboptimality(gradient) <= 3 * wanted or record.n_iter % 10 == 0
            if is_due or self._is_over():
                record.offer_bound(self.problem.bound(objective.multipliers), objective.theta)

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
