"""Penalties on the parameters. The last parameter belongs to the intercept and may be free.

``sums`` is the sum of the rows times their costs and multipliers: minus the loss's gradient.
The dual objective at k times the multipliers is k * linear - k² * quadratic / 2, less the penalty's
conjugate at k * sums; ``best_bound`` returns the best k up to one, and that objective.
"""

from dataclasses import dataclass

import numpy as np

from hingemix._compute.rows import Floats


@dataclass(frozen=True)
class Penalty:
    free_intercept: bool

    def penalised(self, vector: Floats) -> Floats:
        return vector[:-1] if self.free_intercept else vector

    def strengths(self, size: int) -> Floats:
        """One for each penalised parameter, and zero for a free intercept."""
        strengths = np.ones(size)
        strengths[-1] = not self.free_intercept
        return strengths


class SquaredNorm(Penalty):
    """Half the squared Euclidean norm."""

    def value(self, theta: Floats) -> float:
        weights = self.penalised(theta)
        return float(weights @ weights) / 2

    def gradient(self, theta: Floats) -> Floats:
        gradient = theta.copy()
        gradient[-1] *= not self.free_intercept
        return gradient

    def best_bound(self, sums: Floats, linear: float, quadratic: float) -> tuple[float, float]:
        return _best_multiple(linear, quadratic + 2 * self.value(sums), 1.0)

    def violation(self, theta: Floats, sums: Floats) -> float:
        return float(np.abs(self.penalised(theta - sums)).max())


class AbsoluteNorm(Penalty):
    """The sum of absolute values."""

    def value(self, theta: Floats) -> float:
        return float(np.abs(self.penalised(theta)).sum())

    def best_bound(self, sums: Floats, linear: float, quadratic: float) -> tuple[float, float]:
        largest = float(np.abs(self.penalised(sums)).max())
        return _best_multiple(linear, quadratic, 1 / max(1.0, largest))

    def violation(self, theta: Floats, sums: Floats) -> float:
        return float(np.abs(self.penalised((theta + sums).clip(-1, 1) - sums)).max())


def _best_multiple(linear: float, quadratic: float, limit: float) -> tuple[float, float]:
    if not linear > 0:
        return 0.0, 0.0
    multiple = limit if linear >= limit * quadratic else linear / quadratic
    return multiple, multiple * (linear - multiple * quadratic / 2)
