"""The split of an expected loss into noise, bias and variance, with standard errors.

At a test point, the prediction varies with the training set and the target with the noise:

    E loss(prediction, target) = noise + bias + net variance.

Each loss below defines the terms, and cites its paper. It needs only the means of a few statistics:
of the predictions over the rounds, and of the targets over their repeats. So rounds are added up as
they finish, and a jackknife over those sums gives the standard errors.

Predictions and targets have a row for each point and, for classes, a column for each class.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from scipy.special import entr, logsumexp

from hingemix._compute.rows import Floats

_LEAST_PROBABILITY = 1e-15
_JACKKNIFE_GROUPS = 20
_RANDOM_HALVES = 60


class Terms(NamedTuple):
    """``loss = noise + bias + net_variance``. The fields are all numbers, or all arrays."""

    loss: Any
    bias: Any
    variance: Any
    net_variance: Any
    noise: Any


@dataclass(frozen=True, eq=False)
class BiasVariance:
    """A loss and its parts, as means over the test points: ``loss = noise + bias + net_variance``.

    Attributes
    ----------
    loss, bias, variance, net_variance, noise : float
        Under squared loss ``bias`` is the squared bias. ``net_variance`` differs from
        ``variance`` only under 0-1 loss.
    standard_errors : Terms
        The same five names: the error that comes of finitely many rounds and repeats, at these
        test points. NaN with two of either, or up to four under 0-1 loss.
    points : Terms
        The same five names, each an array with a value for every test point.
    noise_separated : bool
        False when each point has one target. Then ``noise`` is 0, and ``bias`` includes it.
    loss_name : str
    n_rounds : int
    """

    loss: float
    bias: float
    variance: float
    net_variance: float
    noise: float
    standard_errors: Terms = field(repr=False)
    points: Terms = field(repr=False)
    noise_separated: bool
    loss_name: str
    n_rounds: int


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
    amounts are subtracted from the squared bias, so that every term is an unbiased estimate.
    """

    #: Subtracted before squaring, so that a large offset in the targets costs no precision.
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
    variance is what those others add to the loss, which is negative where the main prediction
    is wrong and they are right. With noisy targets, bias is the main prediction's loss less that
    of the best class (James, "Variance and bias for general loss functions", 2003).
    """

    is_smooth: ClassVar[bool] = False

    def of_prediction(self, prediction: Floats) -> Floats:
        return (np.arange(prediction.shape[1]) == prediction.argmax(axis=1)[:, None]).astype(float)

    def of_target(self, target: Floats) -> Floats:
        return target

    def terms(self, predictions: Mean, targets: Mean) -> Terms:
        votes, chances = predictions.value, targets.value
        # Tied classes count equally, so that the order of the labels does not matter.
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


class GroupedSums:
    """Sums of statistics, kept in up to 20 groups so that a jackknife can leave some out."""

    def __init__(self, statistics: Iterable[Floats] = ()) -> None:
        self._sums: list[Floats] = []
        self.size = 0
        for own in statistics:
            self.add(own)

    def add(self, statistics: Floats) -> None:
        if self.size < _JACKKNIFE_GROUPS:
            self._sums.append(statistics.copy())
        else:
            self._sums[self.size % _JACKKNIFE_GROUPS] += statistics
        self.size += 1

    def mean(self) -> Mean:
        return Mean(np.sum(self._sums, axis=0) / self.size, self.size)

    def jackknife(self, estimate: Callable[[Mean], Floats], *, is_smooth: bool) -> Floats | float:
        """The variance of an estimate: 0 from one value, and NaN from too few to estimate it.

        The usual jackknife fails for an estimate that is not smooth, such as a majority. For
        those, half of the groups are left out at a time (the delete-d jackknife of Shao and Wu
        1989), and at least three must remain.
        """
        if self.size < (3 if is_smooth else 5):
            return 0.0 if self.size == 1 else np.nan
        sums, n_groups = np.array(self._sums), len(self._sums)
        sizes = np.bincount(np.arange(self.size) % n_groups)
        if is_smooth:
            n_out, selections = 1, 1 - np.eye(n_groups)
        else:
            n_out = n_groups // 2
            halves = np.tile(np.arange(n_groups) >= n_out, (_RANDOM_HALVES, 1)).astype(np.float64)
            selections = np.random.default_rng(0).permuted(halves, axis=1)
        estimates = [
            estimate(Mean(np.tensordot(kept, sums, 1) / size, int(size)))
            for kept, size in zip(selections, selections @ sizes, strict=True)
        ]
        return (n_groups - n_out) / n_out * np.var(estimates, axis=0)


def decompose(
    name: str, loss: Loss, predictions: GroupedSums, targets: GroupedSums
) -> BiasVariance:
    """The terms of the loss at each point, their means, and the standard errors of those."""
    all_predictions, all_targets = predictions.mean(), targets.mean()
    points = loss.terms(all_predictions, all_targets)
    variances = predictions.jackknife(
        lambda some: np.mean(loss.terms(some, all_targets), axis=1), is_smooth=loss.is_smooth
    )
    variances += targets.jackknife(
        lambda some: np.mean(loss.terms(all_predictions, some), axis=1), is_smooth=loss.is_smooth
    )
    errors = np.sqrt(np.broadcast_to(variances, len(points)))
    return BiasVariance(
        **Terms(*np.mean(points, axis=1).tolist())._asdict(),
        standard_errors=Terms(*errors.tolist()),
        points=points,
        noise_separated=targets.size > 1,
        loss_name=name,
        n_rounds=predictions.size,
    )
