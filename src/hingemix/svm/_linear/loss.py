"""One family that holds every loss of a linear SVM.

With the residual r = target - score, a row's loss is its cost times

    max over a of   a r - epsilon |a| - softness a² / 2,

where the multiplier a lies within ±cap, and has the sign of the row's side unless that is zero.

    loss                          side   softness  cap
    hinge                         label  0         1
    squared hinge                 label  1/2       none
    epsilon-insensitive           0      0         1
    squared epsilon-insensitive   0      1/2       none
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices


@dataclass(frozen=True)
class Loss:
    targets: Floats
    sides: Floats
    costs: Floats
    epsilon: float
    softness: float
    cap: float

    @classmethod
    def named(cls, name: str, targets: Floats, costs: Floats, epsilon: float = 0.0) -> "Loss":
        """The loss of that name in scikit-learn. A classifier's targets are ±1."""
        sides = targets if name.endswith("hinge") else np.zeros(len(targets))
        softness, cap = (0.5, np.inf) if name.startswith("squared") else (0.0, 1.0)
        return cls(targets, sides, costs, float(epsilon), softness, cap)

    @cached_property
    def native(self) -> Any:
        return core().LinearLoss(
            self.targets, self.sides, self.costs, self.epsilon, self.softness, self.cap
        )

    @property
    def is_smooth(self) -> bool:
        return self.softness > 0

    def take(self, rows: Indices) -> "Loss":
        return replace(
            self, targets=self.targets[rows], sides=self.sides[rows], costs=self.costs[rows]
        )

    def value(self, scores: Floats) -> float:
        return self.native.value(scores)

    def best_multipliers(self, scores: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        """Each row's best multiplier, and whether the loss is quadratic there and not linear."""
        multipliers, curved = np.empty(len(scores)), np.empty(len(scores), dtype=bool)
        self.native.best_multipliers(scores, multipliers, curved)
        return multipliers, curved

    def violations(self, scores: Floats, multipliers: Floats) -> Floats:
        """How far one projected step of ascent would move each multiplier."""
        moves = np.empty(len(scores))
        self.native.violations(scores, multipliers, moves)
        return moves

    def largest_violation(self, scores: Floats, multipliers: Floats) -> float:
        return self.native.violations(scores, multipliers, np.empty(len(scores)))

    def clip(self, multipliers: Floats) -> Floats:
        """The nearest multipliers that are allowed."""
        allowed = np.where(self.sides * multipliers < 0, 0.0, multipliers)
        return allowed if self.cap == np.inf else allowed.clip(-self.cap, self.cap)

    def balance(self, multipliers: Floats) -> Floats:
        """Shrink the heavier sign until the costs times the multipliers add up to zero."""
        positive, negative = self.native.totals(multipliers)
        if positive == negative:
            return multipliers
        # Of a multiplier and its shrunk value, these pick the shrunk one on the heavier side only.
        if positive > negative:
            return np.minimum(multipliers, multipliers * (negative / positive))
        return np.maximum(multipliers, multipliers * (positive / negative))

    def best_shift(self, scores: Floats) -> float:
        """The middle of the best values to add to every score, if the loss has no softness.

        The total is then piecewise linear, and its slope rises by a row's cost at each kink.
        """
        residuals, has_low, has_high = self.targets - scores, self.sides >= 0, self.sides <= 0
        kinks = np.append(residuals[has_low] - self.epsilon, residuals[has_high] + self.epsilon)
        rises, descent = np.append(self.costs[has_low], self.costs[has_high]), self.costs @ has_low
        if rises.min() < rises.max():
            rises = rises[kinks.argsort()]
        kinks.sort()
        ends = rises.cumsum()[:-1].searchsorted([descent * (1 - 1e-10), descent * (1 + 1e-10)])
        return float(kinks[ends[0]] + kinks[ends[1]]) / 2

    def smoothed(self, previous: Floats, smoothing: float) -> "Loss":
        """The loss whose maximum over a also subtracts ``smoothing / 2 * (a - previous)²``."""
        targets, softness = self.targets + smoothing * previous, self.softness + smoothing
        return Loss(targets, self.sides, self.costs, self.epsilon, softness, self.cap)
