"""The training rows, in memory or in blocks: their totals, and random samples of them.

A row's random numbers follow from the seed and from the row's position alone. So a sample is the
same whether the rows are in memory, in a file or on a cluster, and whatever the blocks are.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils.validation import check_array

from hingemix._compute.blocks import Block, Blocks, add, unchanged
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers, spans
from hingemix._streaming import block_matrix, block_weights, require_weight
from hingemix._validation import check_matrix, list_classes, require_two_classes
from hingemix.svm._kernel.arithmetic import Features
from hingemix.svm._kernel.probability import N_FOLDS

_TASKS_PER_THREAD = 16
# Separate streams of random numbers. They must also differ from those that NumPy makes of the same
# seed, which may have made or ordered the data.
_FOR_SAMPLES, _FOR_FOLDS = 0x5A3B1E5, 0xF01D5


class MemoryBlocks(Blocks):
    """Rows in memory, cut into tasks for threads."""

    def __init__(self, whole: Block, rows_per_task: int, workers: Workers) -> None:
        self._whole, self._workers = whole, workers
        self.shape, self.dtype = whole.X.shape, whole.X.dtype
        self.spans = spans(self.shape[0], rows_per_task)

    def sum(self, function: Callable[[Block], Any], then: Callable[[Any], Any] = unchanged) -> Any:
        total, whole = None, self._whole
        # Results are added after each wave of tasks, so that their memory does not grow with N.
        for wave in spans(len(self.spans), _TASKS_PER_THREAD * self._workers.count):
            results = self._workers.map(lambda rows: function(whole.take(rows)), self.spans[wave])
            total = reduce(add, results, total)
        return then(total)


class Census(NamedTuple):
    """What the first pass finds. A *group* is a class, or all the rows in regression."""

    #: None in regression.
    classes: NDArray | None
    #: For each group, the number of its rows that have weight, and their weight.
    counts: Indices
    weights: Floats
    largest_weight: float
    #: The weighted variance of all the values of X together, if it was asked for.
    variance: float
    #: In regression, the lowest, the mean and the highest target of the rows that have weight.
    targets: tuple[float, float, float]


def take_census(blocks: Blocks, *, has_classes: bool, with_variance: bool) -> Census:
    """This pass also checks every value."""
    parts = blocks.sum(partial(_count, has_classes, with_variance, blocks.shape[0]))
    labels, counts, totals, summaries = map(np.concatenate, zip(*parts, strict=True))
    classes, groups = list_classes(labels, blocks.shape[0])
    if has_classes:
        require_two_classes(classes)
    require_weight(totals.sum())
    weights, largest, means, variances, lowest, centres, highest = summaries.T
    shares = weights / weights.sum()
    return Census(
        classes if has_classes else None,
        np.bincount(groups, counts).astype(np.int64),
        np.bincount(groups, totals).astype(np.float64),
        float(largest.max()),
        _pooled_variance(shares, means, variances),
        (float(lowest.min()), float(shares @ centres), float(highest.max())),
    )


def _count(has_classes: bool, with_variance: bool, n_rows: int, block: Block) -> list[tuple]:
    if block.y is None:
        raise ValueError("The estimator requires y to be passed, but the target y is None.")
    X, weights = check_matrix(block.X), block_weights(block)
    y = check_array(block.y, ensure_2d=False, dtype=None if has_classes else float, input_name="y")
    labels, groups = list_classes(y if has_classes else np.zeros(len(y), np.int64), n_rows)
    summaries = np.zeros((int(weights.any()), 7))
    if weights.any():
        shares = weights / weights.sum()
        summaries[0, :2] = weights.sum(), weights.max()
        if with_variance:
            variance = Features(X, Workers(1), try_bytes=False).variance(weights)
            wide = X.astype(np.float64, copy=False)
            summaries[0, 2:4] = shares @ np.asarray(wide.mean(axis=1)).ravel(), variance
        if not has_classes:
            summaries[0, 4:] = y[weights > 0].min(), shares @ y, y[weights > 0].max()
    return [(labels, np.bincount(groups, weights > 0), np.bincount(groups, weights), summaries)]


def _pooled_variance(shares: Floats, means: Floats, variances: Floats) -> float:
    """Means that differ only by rounding add nothing."""
    mean = shares @ means
    between = shares @ np.square(means - mean)
    return float(shares @ variances + between * (between > 1e-28 * mean**2))


class Rows(NamedTuple):
    """Some checked rows."""

    #: Their positions among all the training rows.
    numbers: Indices
    X: Matrix
    #: The position of each row's class, or its target.
    y: Floats
    groups: Indices
    weights: Floats
    #: The factor of each row's loss: C times its weight, times that of its class.
    costs: Floats

    @classmethod
    def joined(cls, parts: Iterable["Rows"]) -> "Rows":
        return cls(*map(_join, zip(*parts, strict=True)))

    def take(self, positions: Any) -> "Rows":
        return Rows(*(column[positions] for column in self))


@dataclass(frozen=True)
class Reader:
    """Turns a block into `Rows`."""

    #: None if the blocks' ``y`` is what `Rows` needs already.
    classes: NDArray | None
    #: For each group, the cost of a row of weight 1.
    costs: Floats
    seed: int
    #: The rows of this fold get no weight.
    held_out: int | None = None

    def read(self, block: Block) -> Rows:
        n_rows = block.X.shape[0]
        y = block.y if self.classes is None else self.classes.searchsorted(block.y)
        groups = np.asarray(y if len(self.costs) > 1 else np.zeros(n_rows), np.int64)
        weights = block_weights(block)
        if self.held_out is not None:
            weights *= self.folds(block.start, n_rows) != self.held_out
        return Rows(
            np.arange(block.start, block.start + n_rows),
            block_matrix(block),
            np.require(y, np.float64, ["C", "A", "E"]),
            groups,
            weights,
            weights * self.costs[groups],
        )

    def folds(self, start: int, count: int) -> Indices:
        return (N_FOLDS * self.uniforms(_FOR_FOLDS, start, count)).astype(np.int64)

    def uniforms(self, stream: int, start: int, count: int) -> Floats:
        return np.random.Generator(np.random.PCG64([self.seed, stream]).advance(start)).random(
            count
        )


class Sample(NamedTuple):
    """Random rows, weighted so that they stand for all."""

    rows: Rows
    #: A row is also in each smaller sample whose group's size is above its key.
    keys: Floats
    folds: Indices


@dataclass(frozen=True)
class TrainingRows:
    """All the rows of a fit."""

    blocks: Blocks
    reader: Reader
    #: As in `Census`.
    counts: Indices
    weights: Floats

    @classmethod
    def of(cls, rows: Rows, n_groups: int, rows_per_task: int, workers: Workers) -> "TrainingRows":
        blocks = MemoryBlocks(Block(0, rows.X, rows.y, rows.costs), rows_per_task, workers)
        counts, weights = (np.bincount(rows.groups, each, n_groups) for each in (None, rows.costs))
        return cls(blocks, Reader(None, np.ones(n_groups), 0), counts, weights.astype(float))

    @property
    def total_cost(self) -> float:
        return float(self.weights @ self.reader.costs)

    def without_fold(self, fold: int) -> "TrainingRows":
        return replace(self, reader=replace(self.reader, held_out=fold))

    def sum(self, function: Callable[[Rows], Any]) -> Any:
        """One pass."""
        return self.blocks.sum(partial(_apply, self.reader, function))

    def draw(self, sizes: Floats, keep: Callable[[Rows], NDArray] | None = None) -> Sample:
        """About so many rows of each group, and of those only the ones that ``keep`` marks.

        Each row is drawn on its own. Half of its chance follows its weight, and half is equal for
        all, so that a few heavy rows do not leave the sample small.
        """
        limits = self.key_limits(sizes)
        parts = self.sum(partial(_draw, self.reader, self.counts, self.weights, limits, keep))
        rows, keys, folds = zip(*parts, strict=True)
        return Sample(Rows.joined(rows), np.concatenate(keys), np.concatenate(folds))

    def key_limits(self, sizes: Floats) -> Floats:
        """A group that is no larger than its size is taken whole."""
        return np.where(self.counts <= sizes, np.inf, sizes)


def _apply(reader: Reader, function: Callable[[Rows], Any], block: Block) -> Any:
    return function(reader.read(block))


def _draw(
    reader: Reader,
    counts: Indices,
    weights: Floats,
    limits: Floats,
    keep: Callable[[Rows], NDArray] | None,
    rows: Rows,
) -> list[Sample]:
    start, n_rows = int(rows.numbers[0]), len(rows.y)
    usable = np.flatnonzero(rows.costs)
    groups = rows.groups[usable]
    shares = (1 / counts[groups] + rows.weights[usable] / weights[groups]) / 2
    keys = reader.uniforms(_FOR_SAMPLES, start, n_rows)[usable] / shares
    chosen = np.flatnonzero(keys < limits[groups])
    if keep is not None and len(chosen):
        chosen = chosen[keep(rows.take(usable[chosen]))]
    drawn, chances = rows.take(usable[chosen]), (shares * limits[groups])[chosen].clip(max=1)
    drawn = drawn._replace(weights=drawn.weights / chances, costs=drawn.costs / chances)
    return [Sample(drawn, keys[chosen], reader.folds(start, n_rows)[usable[chosen]])]


def _join(parts: tuple) -> Any:
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
