"""Runs a Newton method on a smooth loss, and on a sequence of smooth losses for a kinked one.

The sequence is the augmented Lagrangian method (Rockafellar 1976). Each round charges the
multipliers for leaving their last values, which rounds off the kinks. The multipliers converge to
the exact dual solution without the smoothing having to reach zero.
"""

from typing import Protocol

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear._newton import Newton
from hingemix.svm._linear._objective import RowObjective
from hingemix.svm._linear._penalty import SquaredNorm
from hingemix.svm._linear._problem import Point, Problem, Record
from hingemix.svm._linear._proximal import ProximalNewton
from hingemix.svm._linear._systems import Systems

# After this many steps in a row that gain no more than rounding, nothing is left to gain.
_IDLE_STEPS = 8
_ROUNDING = 1e-18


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
        if self.problem.loss.is_smooth:
            self._run_smooth()
        else:
            self._run_smoothed(multipliers)

    def _is_over(self) -> bool:
        return self.idle >= _IDLE_STEPS or self.record.stop_reason is not None

    def _step(self, gradient: Floats) -> Floats:
        """One step, and the gradient after it."""
        objective, record = self.objective, self.record
        gain = self.method.step(gradient)
        record.offer_point(self.problem.point(objective.theta, objective.scores))
        record.count_iteration()
        self.idle = 0 if gain > _ROUNDING * record.point.value else self.idle + 1
        return objective.gradient()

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

    def _run_smoothed(self, anchor: Floats) -> None:
        objective, loss = self.objective, self.problem.loss
        residuals = np.abs(loss.targets - objective.scores)
        smoothing = 2 * float(residuals @ loss.costs / loss.costs.sum()) or 1.0
        while not self._is_over():
            objective.use(loss.smoothed(anchor, smoothing))
            gradient, steps = objective.gradient(), 0
            while not self._is_over():
                gradient, steps = self._step(gradient), steps + 1
                # A round is solved well enough when its error is small beside what it changed.
                change = smoothing * (loss.costs @ (objective.multipliers - anchor) ** 2)
                if self.idle or self.method.suboptimality(gradient) <= 10 * change:
                    break
            anchor = objective.multipliers
            self.record.offer_point(self.problem.separating(self.record.point))
            self.record.offer_bound(self.problem.bound(anchor))
            # Less smoothing makes a round gain more, but take more steps.
            smoothing /= 3 if steps <= 3 else 1.25
