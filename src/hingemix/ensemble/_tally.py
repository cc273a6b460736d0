"""Adds up rounds as they come, and turns the sums into terms with standard errors."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.ensemble._losses import Loss, Mean, Terms

_JACKKNIFE_GROUPS = 20
_HALVES = 60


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


class Tally:
    """Sums of statistics, dealt into groups so that a jackknife can leave some out."""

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
        """The variance of an estimate. One value is taken as exact; two tell too little.

        An estimate that jumps, as a majority does, hardly notices one missing group. So half are
        left out at a time (the delete-d jackknife of Shao and Wu 1989), and a majority needs
        three that stay.
        """
        if self.size < (3 if is_smooth else 5):
            return 0.0 if self.size == 1 else np.nan
        sums, n_groups = np.array(self._sums), len(self._sums)
        sizes = np.bincount(np.arange(self.size) % n_groups)
        if is_smooth:
            n_out, selections = 1, 1 - np.eye(n_groups)
        else:
            n_out = n_groups // 2
            halves = np.tile(np.arange(n_groups) >= n_out, (_HALVES, 1)).astype(np.float64)
            selections = np.random.default_rng(0).permuted(halves, axis=1)
        estimates = [
            estimate(Mean(np.tensordot(kept, sums, 1) / size, int(size)))
            for kept, size in zip(selections, selections @ sizes, strict=True)
        ]
        return (n_groups - n_out) / n_out * np.var(estimates, axis=0)


def decompose(name: str, loss: Loss, predictions: Tally, targets: Tally) -> BiasVariance:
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
