"""Each loss's split into noise, bias and variance at every test point.

A loss needs only the mean of some statistics over the rounds, and their mean over the repeats of
the targets. Predictions and targets have a row for each point and, for classes, a column for each.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.special import entr, logsumexp

from hingemix._compute.rows import Floats

_LEAST_PROBABILITY = 1e-15


class Terms(NamedTuple):
    """``loss = noise + bias + net_variance``. The fields are all numbers, or all arrays."""

    loss: Any
    bias: Any
    variance: Any
    net_variance: Any
    noise: Any


class Mean(NamedTuple):
    """The mean of statistics, and how many went into it."""

    value: Floats
    size: int


class Loss(Protocol):
    #: Whether the terms change smoothly with the statistics.
    is_smooth: ClassVar[bool]

    def of_prediction(self, prediction: Floats) -> Floats:
        """The statistics of one round."""

    def of_target(self, target: Floats) -> Floats:
        """The statistics of one repeat."""

    def terms(self, predictions: Mean, targets: Mean) -> Terms: ...


@dataclass(frozen=True, eq=False)
class SquaredLoss:
    """Geman, Bienenstock and Doursat 1992, summed over the columns.

    The mean of R predictions is itself off by variance / R, and that of the targets likewise. Those
    shares are moved out of the squared bias, so that every term is an unbiased estimate.
    """

    #: Near each point's target, so that the squares lose nothing to a large offset.
    centre: Floats
    is_smooth: ClassVar[bool] = True

    def of_prediction(self, prediction: Floats) -> Floats:
        return np.stack([prediction - self.centre, np.square(prediction - self.centre)])

    of_target = of_prediction

    def terms(self, predictions: Mean, targets: Mean) -> Terms:
        variance, noise = _sample_variance(predictions), _sample_variance(targets)
        distance = np.square(predictions.value[0] - targets.value[0]).sum(axis=1)
        bias = distance - variance / predictions.size - noise / targets.size
        return Terms(noise + bias + variance, bias, variance, variance, noise)


def _sample_variance(moments: Mean) -> Floats:
    (first, second), size = moments
    return (second - np.square(first)).clip(0).sum(axis=1) * (size / max(size - 1, 1))


class ZeroOneLoss:
    """Domingos, "A unified bias-variance decomposition", 2000.

    The main prediction is the most frequent one, and variance is the chance of another. Net
    variance is what those others add to the loss, which is negative where they put the main one
    right. With noisy targets, bias is what the main prediction loses beyond the best class
    (James, "Variance and bias for general loss functions", 2003).
    """

    is_smooth: ClassVar[bool] = False

    def of_prediction(self, prediction: Floats) -> Floats:
        return (np.arange(prediction.shape[1]) == prediction.argmax(axis=1)[:, None]).astype(float)

    def of_target(self, target: Floats) -> Floats:
        return target

    def terms(self, predictions: Mean, targets: Mean) -> Terms:
        votes, chances = predictions.value, targets.value
        # Tied classes share the role, so that the order of the labels plays no part.
        main_is_right = chances.mean(axis=1, where=votes == votes.max(axis=1, keepdims=True))
        is_right, best = (votes * chances).sum(axis=1), chances.max(axis=1)
        variance = 1 - votes.max(axis=1)
        return Terms(
            1 - is_right, best - main_is_right, variance, main_is_right - is_right, 1 - best
        )


class LogLoss:
    """Wood et al., "A unified theory of diversity in ensemble learning", JMLR 2023.

    The central prediction is the normalised geometric mean. Bias is its Kullback–Leibler
    divergence from the targets, variance that of the predictions from it, and noise the entropy.
    """

    is_smooth: ClassVar[bool] = True

    def of_prediction(self, prediction: Floats) -> Floats:
        clipped = prediction.clip(_LEAST_PROBABILITY)
        return np.log(clipped / clipped.sum(axis=1, keepdims=True))

    def of_target(self, target: Floats) -> Floats:
        return target

    def terms(self, predictions: Mean, targets: Mean) -> Terms:
        loss = -(targets.value * predictions.value).sum(axis=1)
        variance = (-logsumexp(predictions.value, axis=1)).clip(0)
        noise = entr(targets.value).sum(axis=1)
        return Terms(loss, loss - noise - variance, variance, variance, noise)
