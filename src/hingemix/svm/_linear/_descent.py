"""Takes the steps of a Newton method on a smooth loss, until the duality gap is small enough."""

from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear._newton import minimise_along
from hingemix.svm._linear._objective import Objective
from hingemix.svm._linear._problem import Point, Record

# After this many steps in a row that gain no more than rounding, nothing is left to gain.
_IDLE_STEPS = 8
_ROUNDING = 1e-18


class Method(Protocol):
    def suboptimality(self, gradient: Floats) -> float:
        """About how far the objective is above its minimum, given the loss's gradient."""

    def step(self, gradient: Floats) -> float:
        """Move the objective's parameters, and return about how much that gained."""


class Descent(ABC):
    """Improves a record until it says to stop. Subclasses know where the rows are."""

    def __init__(self, objective: Objective, method: Method, record: Record) -> None:
        self.objective, self.method, self.record, self.idle = objective, method, record, 0

    @abstractmethod
    def _point(self) -> Point:
        """Where the objective is now."""

    @abstractmethod
    def _offer_bound(self) -> None:
        """Give the record the bound that follows from the residuals."""

    def _is_over(self) -> bool:
        return self.idle >= _IDLE_STEPS or self.record.stop_reason is not None

    def _step(self, gradient: Floats) -> Floats:
        """One step, and the gradient after it."""
        objective, record = self.objective, self.record
        gain = 0.0
        if record.problem.penalty.free_intercept and gradient[-1] and not objective.is_curved():
            gain = self._move_intercept(gradient[-1])
            gradient = objective.gradient()
        gain += self.method.step(gradient)
        record.offer_point(self._point())
        record.count_iteration()
        self.idle = 0 if gain > _ROUNDING * record.point.value else self.idle + 1
        return objective.gradient()

    def _move_intercept(self, slope: float) -> float:
        """Where no row is curved, the Hessian says nothing of how far the intercept should go."""
        direction = np.zeros(len(self.objective.theta))
        direction[-1] = -np.sign(slope) * self.objective.softness
        slope *= direction[-1]
        step = minimise_along(self.objective.along(direction), slope)
        self.objective.advance(step)
        return -slope * step / 2

    def _run_smooth(self) -> None:
        record, gradient = self.record, self.objective.gradient()
        while not self._is_over():
            gradient = self._step(gradient)
            # A bound costs a pass over the rows, so wait until it may be good enough.
            wanted = record.limits.tol * record.point.value
            is_due = self.method.suboptimality(gradient) <= 3 * wanted or record.n_iter % 10 == 0
            if is_due or self._is_over():
                self._offer_bound()
