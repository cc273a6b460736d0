"""What Newton's method sees of the data: a smooth loss, through sums over its rows."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.svm._linear._design import Design
from hingemix.svm._linear._loss import Loss

#: A step along a line, to the slope and the curvature there.
Line = Callable[[float], tuple[float, float]]


class Objective(Protocol):
    """A convex, piecewise quadratic function at its current ``theta``.

    Every result is a sum over rows, so blocks of rows can answer apart and be added.
    """

    theta: Floats
    #: What the Hessian's rows are centred on. It is zero unless the intercept is free.
    centre: Floats

    @property
    def softness(self) -> float:
        """The loss's ``softness``."""

    def is_curved(self) -> bool:
        """Whether the Hessian has any row."""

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
        self.centre = design.centre if centred and design.needs_centring else np.zeros(len(theta))
        self._gram: Floats | None = None
        self._in_gram = np.zeros(len(design), dtype=bool)
        self._gradient, self._in_gradient = np.zeros(len(theta)), np.zeros(len(design))
        self.use(loss)

    def use(self, loss: Loss) -> None:
        """Change to a loss with the same costs."""
        self.loss = loss
        self.multipliers, self.curved = loss.respond(self.scores)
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
        changed = np.flatnonzero(self.curved != self._in_gram)
        if self._gram is None or len(changed) >= np.count_nonzero(self.curved):
            self._gram = np.zeros((len(self.theta),) * 2)
            changed = np.flatnonzero(self.curved)
        entering = self.curved[changed]
        for rows, sign in ((changed[entering], 1), (changed[~entering], -1)):
            if len(rows):
                self.design.take(rows).add_gram(
                    self._gram, self.loss.costs[rows], self.centre, sign
                )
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
