"""From held-out answers to a classifier's probabilities, and to a regressor's intervals."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax

from hingemix._compute.rows import Floats, Indices

# In units of the decisions' deviation. A larger decision never means a smaller probability.
_LEAST_SLOPE = 1e-3
# As much as this many rows pull the slopes together, so that a small class borrows from the others.
_PULL = 2.0


@dataclass(frozen=True, eq=False)
class Calibration:
    """The probabilities are softmax(slopes × decisions + biases), by maximum likelihood.

    With two classes, the first has a decision and a bias of zero. That is the sigmoid of Platt,
    "Probabilistic outputs for support vector machines", 1999, whose smoothed targets are used.
    """

    slopes: Floats
    biases: Floats
    #: Whether the predicted class is the most probable one. Class weights would be undone by that.
    moves_boundary: bool

    @classmethod
    def learn(
        cls, decisions: Floats, codes: Indices, weights: Floats, *, moves_boundary: bool
    ) -> Self:
        from scipy.optimize import minimize

        scores = _for_each_class(decisions)
        n_classes, unit = scores.shape[1], float(np.std(decisions)) or 1.0
        scores, totals = scores / unit, np.bincount(codes, weights, n_classes)
        doubt, shares = 1 / (totals[codes] + 2), weights / weights.sum()
        targets = np.repeat(doubt[:, None] / (n_classes - 1), n_classes, axis=1)
        targets[np.arange(len(codes)), codes] = 1 - doubt

        def loss(parameters: Floats) -> tuple[float, Floats]:
            slopes, biases = parameters.reshape(2, -1)
            logs, apart = log_softmax(slopes * scores + biases, axis=1), slopes - slopes.mean()
            errors = shares[:, None] * (np.exp(logs) - targets)
            gradient = np.append((errors * scores).sum(axis=0) + pull * apart, errors.sum(axis=0))
            return pull * (apart @ apart) / 2 - shares @ (targets * logs).sum(axis=1), gradient

        start, pull = np.repeat([1.0, 0.0], n_classes), _PULL / weights.sum() * (n_classes > 2)
        bounds = [(_LEAST_SLOPE, None)] * n_classes + [(None, None)] * n_classes
        found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-9)
        slopes, biases = found.x.reshape(2, -1)
        if n_classes == 2:
            slopes, biases = slopes[1:], np.diff(biases)
        return cls(slopes / unit, biases.copy(), moves_boundary)

    @property
    def output_map(self) -> tuple[Any, Any]:
        """The shifts and factors that make the estimator's decisions agree with the prediction."""
        if not self.moves_boundary:
            return 0.0, 1.0
        return self.biases / self.slopes.mean(), self.slopes / self.slopes.mean()

    def moved(self, decisions: Floats) -> Floats:
        shifts, factors = self.output_map
        return shifts + factors * decisions

    def probabilities(self, decisions: Floats) -> Floats:
        return softmax(_for_each_class(self.slopes * decisions + self.biases), axis=1)


def _for_each_class(decisions: Floats) -> Floats:
    return decisions if decisions.ndim == 2 else np.column_stack([0 * decisions, decisions])


def most_likely(decisions: Floats) -> Indices:
    return _for_each_class(decisions).argmax(axis=1)


def interval_ends(residuals: Floats, coverage: float) -> tuple[float, float]:
    """What to add to a prediction for each end of its interval. ``residuals`` are sorted.

    A new residual is equally likely to fall in each of the n + 1 gaps among n held-out ones, so
    each end leaves out as many whole gaps as it may (Lei and others, "Distribution-free predictive
    inference for regression", JASA 2018).
    """
    if not 0 < coverage < 1:
        raise ValueError(f"An interval's coverage is a share, such as 0.9; got {coverage:g}.")
    n_gaps = math.floor((len(residuals) + 1) * (1 - coverage) / 2 + 1e-9)
    if n_gaps < 1:
        most = math.floor(1000 * (len(residuals) - 1) / (len(residuals) + 1)) / 1000
        raise ValueError(
            f"The model has {len(residuals):,} held-out errors, enough for a coverage of at most "
            f"{most:g}."
        )
    return float(residuals[n_gaps - 1]), float(residuals[-n_gaps])
