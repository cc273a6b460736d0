"""The choice of λ: each value's validation error, how sure it is, and which runs had not converged.

An error of p percent on n rows has the standard error √(p(100 − p)/n). A λ ties with the best if
its error is at most one standard error higher (Hastie, Tibshirani and Friedman, The Elements of
Statistical Learning, section 7.10), or if it has only one more mistake.

A run that ends far above the minimum of its objective F says little about its λ. Solving each
problem exactly would take much longer than the study. But any θ with a lower F proves that a run is
at least that far above the minimum, and multiples of the grid's own models are good ones to try.
"""

from dataclasses import dataclass

import numpy as np

from hingemix._compute.rows import Floats, linear_scores
from hingemix._compute.threads import Workers
from hingemix._study.splits import Samples

#: A run is far from its optimum if its objective is higher by more than this many percent.
FAR_FROM_OPTIMUM = 10
# Sorted downwards, with eight steps to each halving.
_MULTIPLES = 2.0 ** (np.arange(16, -240, -1) / 8)
_LARGEST_EXCESS = 1e8


@dataclass(frozen=True, eq=False)
class Search:
    """Each list has a value for each λ of ``grid``, which descends. Errors are in percent."""

    grid: list[float]
    n_rows: int
    mistakes: list[int]
    #: How far the run's objective is above its minimum, at least, in percent.
    excess: list[float]

    @property
    def errors(self) -> list[float]:
        return [100 * count / self.n_rows for count in self.mistakes]

    @property
    def standard_errors(self) -> list[float]:
        return [standard_error(error, self.n_rows) for error in self.errors]

    @property
    def best(self) -> float:
        """Of equal errors, the larger λ wins."""
        return self.grid[int(np.argmin(self.mistakes))]

    @property
    def tied(self) -> list[float]:
        """The other values that the validation rows cannot tell from the best."""
        most = min(self.mistakes) + max(
            1, standard_error(min(self.errors), self.n_rows) * self.n_rows / 100
        )
        pairs = zip(self.grid, self.mistakes, strict=True)
        return [lamda for lamda, count in pairs if count <= most and lamda != self.best]

    @property
    def far(self) -> list[float]:
        """The values whose runs are known to have ended far from their optimum."""
        pairs = zip(self.grid, self.excess, strict=True)
        return [lamda for lamda, excess in pairs if excess > FAR_FROM_OPTIMUM]


def standard_error(percent: float, n_rows: int) -> float:
    return float(np.sqrt(percent * (100 - percent) / n_rows))


def least_excess(
    models: Floats, grid: list[float], samples: Samples, workers: Workers
) -> list[float]:
    """For each λ, how far its model's objective is above the best multiple of any model."""
    positives = [1] if models.shape[1] == 1 else range(models.shape[1])
    signs = np.where(samples.codes[:, None] == positives, 1.0, -1.0)
    excess = []
    # A tiny λ can give a θ whose square overflows. Such a run gets the largest excess.
    with np.errstate(all="ignore"):
        # These two have an axis each for the model, the class and the multiple.
        losses = np.array(
            [
                [_mean_hinge(each) for each in (signs * linear_scores(samples.X, coef, workers)).T]
                for coef in models
            ]
        )
        squares = np.square(models).sum(axis=2)[:, :, None] * _MULTIPLES**2
        for position, lamda in enumerate(grid):
            objectives = losses + lamda / 2 * squares
            reached = objectives[position][:, _MULTIPLES == 1].mean()
            # θ = 0 has the objective 1.
            lowest = np.fmin.reduce(objectives, axis=(0, 2), initial=1).mean()
            excess.append(float(np.fmin(100 * (reached / lowest - 1), _LARGEST_EXCESS)))
    return excess


def _mean_hinge(signed_decisions: Floats) -> Floats:
    """The mean of max(0, 1 − c s) for each multiple c. Only values s below 1/c count."""
    ordered = np.sort(signed_decisions)
    counts = np.searchsorted(ordered, 1 / _MULTIPLES)
    sums = np.concatenate([[0], ordered.cumsum()])[counts]
    return (counts - _MULTIPLES * sums) / len(ordered)
