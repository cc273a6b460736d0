"""Draws a representative sample, the same one whether the rows are in memory or in blocks.

The sample is stratified: the rows are cut into ``size`` runs of equal weight, and one row is drawn
from each and given the weight 1. A few distant outliers can deserve a component, or ruin one, and
such a sample would miss them. So a second pass adds them, with their weights on the same scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, spans
from hingemix.mixture import _em_pass
from hingemix.mixture._em_pass import DIAGONAL, Densities

_MOST_OUTLIERS = 256
# An outlier is this many times as far from the centre as 99% of the sample.
_OUTLIER_DISTANCE = 3
_VALUES_PER_TASK = 1 << 18
_ROWS_PER_TASK = 1 << 14


class OutlierFinder:
    """Finds the rows that lie far outside a sample. It keeps none of the sample's rows."""

    def __init__(self, sample: NDArray) -> None:
        self._centre, deviations = _centre_and_deviations(sample[:: 1 + len(sample) // 1024])
        self._densities = Densities(DIAGONAL, np.zeros(1), self._centre[None], 1 / deviations[None])
        self._limit = _OUTLIER_DISTANCE**2 * np.quantile(self.squared_distances(sample), 0.99)

    def squared_distances(self, rows: NDArray) -> Floats:
        if np.isnan(rows.min()):
            rows = np.where(np.isnan(rows), self._centre, rows)
        found = _em_pass.scores(rows, self._densities, Workers(1))
        return -2 * found.log_density

    def outliers(self, X: NDArray, weights: Floats | None, workers: Workers) -> Indices:
        """The positions of the farthest rows of ``X``. Often none."""

        def search(span: slice) -> tuple[Indices, Floats]:
            distances = self.squared_distances(X[span])
            found = np.flatnonzero(distances > self._limit)
            if weights is not None:
                found = found[weights[span][found] > 0]
            return _farthest(span.start + found, distances[found])

        size = max(1, min(_ROWS_PER_TASK, _VALUES_PER_TASK // X.shape[1]))
        positions, distances = zip(*workers.map(search, spans(len(X), size)), strict=True)
        return _farthest(np.concatenate(positions), np.concatenate(distances))[0]


def _farthest(positions: Indices, distances: Floats) -> tuple[Indices, Floats]:
    order = np.argsort(-distances, kind="stable")[:_MOST_OUTLIERS]
    return positions[order], distances[order]


def _centre_and_deviations(rows: NDArray) -> tuple[Floats, Floats]:
    seen = ~np.isnan(rows)
    counts = np.maximum(seen.sum(axis=0), 1)
    centre = np.sum(rows, axis=0, where=seen, dtype=np.float64) / counts
    deviations = np.sqrt(np.sum((rows - centre) ** 2, axis=0, where=seen) / counts)
    return centre, np.where(deviations > 0, deviations, deviations.max() or 1)


class BlockTotals(NamedTuple):
    """Some rows: their number, their weight, and how many have both a label and weight."""

    n_rows: int
    weight: float
    n_known: int

    @classmethod
    def of(cls, rows: Any) -> "BlockTotals":
        weight = len(rows.X) if rows.weights is None else rows.weights.sum()
        return cls(len(rows.X), float(weight), len(_known(rows)))


class BlockPass(Protocol):
    """One pass over the blocks."""

    def __call__(self, function: Callable[[Any, int], Any], then: Callable[[Any], Any]) -> Any:
        """Applies ``then`` to the sum of ``function(rows, number of the first row)``."""


@dataclass
class RowCopies:
    """Copies of some rows, and their numbers among all."""

    numbers: Indices
    X: NDArray
    weights: Floats
    labels: Indices

    @classmethod
    def of(cls, rows: Any, start: int, positions: Indices) -> "RowCopies":
        weights = np.ones(len(positions)) if rows.weights is None else rows.weights[positions]
        labels = np.full(len(positions), -1) if rows.labels is None else rows.labels[positions]
        return cls(start + positions, rows.X[positions], weights, labels)

    def __add__(self, other: "RowCopies") -> "RowCopies":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return RowCopies(*map(np.concatenate, pairs))

    def take(self, positions: NDArray) -> "RowCopies":
        return RowCopies(*(values[positions] for values in vars(self).values()))


def draw_sample(
    visit: BlockPass,
    block_totals: list[BlockTotals],
    size: int,
    random: np.random.RandomState,
    then: Callable[[RowCopies], Any],
) -> Any:
    """Applies ``then`` to the sample, or to all rows if they are few."""
    edges = np.cumsum([BlockTotals(0, 0.0, 0), *block_totals], axis=0, dtype=np.float64)
    if edges[-1, 0] <= size:
        return visit(_all_rows, then)
    total = edges[-1, 1]
    targets = (np.arange(size) + random.uniform(size=size)) / size * total
    draw = _StratifiedDraw(np.minimum(targets, np.nextafter(total, 0)), edges)
    finder = visit(draw.pick, draw.finder)
    return visit(partial(draw.pick_with_outliers, finder), partial(draw.finish, finder, then))


def _all_rows(rows: Any, start: int) -> RowCopies:
    return RowCopies.of(rows, start, np.arange(len(rows.X)))


def _known(rows: Any) -> Indices:
    """The positions of the rows that have a label and weight."""
    if rows.labels is None:
        return np.empty(0, np.int64)
    known = np.flatnonzero(rows.labels >= 0)
    return known if rows.weights is None else known[rows.weights[known] > 0]


@dataclass
class _StratifiedDraw:
    """The steps of the two passes. ``pick`` methods run on a block, the others on the sum."""

    #: Where the drawn rows lie in the running total of the weights.
    targets: Floats
    #: The totals of the rows before each block, and last those of all rows.
    edges: Floats

    def pick(self, rows: Any, start: int) -> tuple[RowCopies, ...]:
        """A block's drawn rows, its first row of each label, and some more with labels."""
        block = np.searchsorted(self.edges[:, 0], start)
        (_, low, n_known), (_, high, _) = self.edges[block : block + 2]
        targets = self.targets[(low <= self.targets) & (self.targets < high)] - low
        if rows.weights is None:
            drawn = targets.astype(np.int64)
        else:
            drawn = np.searchsorted(np.cumsum(rows.weights), targets, side="right")
        # Labels may be rare, and a start needs some of each.
        firsts = known = _known(rows)
        if len(known):
            firsts = known[np.unique(rows.labels[known], return_index=True)[1]]
        stride = 1 + 8 * int(self.edges[-1, 2]) // len(self.targets)
        chosen = (
            np.minimum(drawn, len(rows.X) - 1),
            firsts,
            known[-int(n_known) % stride :: stride],
        )
        return tuple(RowCopies.of(rows, start, positions) for positions in chosen)

    @staticmethod
    def join(picks: tuple[RowCopies, ...]) -> RowCopies:
        drawn, firsts, more = picks
        if not len(firsts.labels):
            return drawn
        return drawn + firsts.take(np.unique(firsts.labels, return_index=True)[1]) + more

    def finder(self, picks: tuple[RowCopies, ...]) -> OutlierFinder:
        return OutlierFinder(self.join(picks).X)

    def pick_with_outliers(self, finder: OutlierFinder, rows: Any, start: int) -> tuple:
        outliers = finder.outliers(rows.X, rows.weights, rows.workers)
        return self.pick(rows, start), RowCopies.of(rows, start, outliers)

    def finish(self, finder: OutlierFinder, then: Callable[[RowCopies], Any], found: tuple) -> Any:
        sample, outliers = self.join(found[0]), found[1]
        sample.weights = np.ones(len(sample.X))
        if len(outliers.X):
            # Each block has given its own farthest rows.
            outliers = outliers.take(finder.outliers(outliers.X, None, Workers(1)))
            outliers.weights = outliers.weights * (len(self.targets) / self.edges[-1, 1])
            sample = sample.take(~np.isin(sample.numbers, outliers.numbers)) + outliers
        return then(sample)
