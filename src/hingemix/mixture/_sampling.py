"""Draws the rows that stand for all, the same ones whether the rows are in one piece or in blocks.

There is one row from each of ``size`` runs of equal weight, and those have weight 1. Any remote
rows are added, with their weight on the same scale.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix.mixture._remote import Yardstick


class Tally(NamedTuple):
    """Some rows: their number, their weight, and how many have both a label and weight."""

    n_rows: int
    weight: float
    n_known: int

    @classmethod
    def of(cls, rows: Any) -> "Tally":
        weight = len(rows.X) if rows.weights is None else rows.weights.sum()
        return cls(len(rows.X), float(weight), len(_known(rows)))


class Visit(Protocol):
    def __call__(self, function: Callable[[Any, int], Any], then: Callable[[Any], Any]) -> Any:
        """``then`` of the sum of ``function(rows, number of their first)`` over the blocks."""


@dataclass
class Picked:
    """Copies of some rows, and their numbers among all."""

    numbers: Indices
    X: NDArray
    weights: Floats
    labels: Indices

    @classmethod
    def of(cls, rows: Any, start: int, positions: Indices) -> "Picked":
        weights = np.ones(len(positions)) if rows.weights is None else rows.weights[positions]
        labels = np.full(len(positions), -1) if rows.labels is None else rows.labels[positions]
        return cls(start + positions, rows.X[positions], weights, labels)

    def __add__(self, other: "Picked") -> "Picked":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Picked(*map(np.concatenate, pairs))

    def take(self, positions: NDArray) -> "Picked":
        return Picked(*(values[positions] for values in vars(self).values()))


def draw_sample(
    visit: Visit,
    tallies: list[Tally],
    size: int,
    random: np.random.RandomState,
    then: Callable[[Picked], Any],
) -> Any:
    """``then`` of the sample, or of all rows if they are few. Each block has a tally."""
    edges = np.cumsum([Tally(0, 0.0, 0), *tallies], axis=0, dtype=np.float64)
    if edges[-1, 0] <= size:
        return visit(_everything, then)
    total = edges[-1, 1]
    marks = (np.arange(size) + random.uniform(size=size)) / size * total
    draw = _Draw(np.minimum(marks, np.nextafter(total, 0)), edges)
    yardstick = visit(draw.pick, draw.yardstick)
    return visit(partial(draw.pick_with_remote, yardstick), partial(draw.weigh, yardstick, then))


def _everything(rows: Any, start: int) -> Picked:
    return Picked.of(rows, start, np.arange(len(rows.X)))


def _known(rows: Any) -> Indices:
    if rows.labels is None:
        return np.empty(0, np.int64)
    known = np.flatnonzero(rows.labels >= 0)
    return known if rows.weights is None else known[rows.weights[known] > 0]


@dataclass
class _Draw:
    #: Where the drawn rows lie in the running total of the weights.
    marks: Floats
    #: The tally of the rows before each block, and last that of all.
    edges: Floats

    def pick(self, rows: Any, start: int) -> tuple[Picked, ...]:
        """A block's marked rows, its first row of each label, and some more with labels."""
        block = np.searchsorted(self.edges[:, 0], start)
        (_, low, n_known), (_, high, _) = self.edges[block : block + 2]
        marks = self.marks[(low <= self.marks) & (self.marks < high)] - low
        if rows.weights is None:
            marked = marks.astype(np.int64)
        else:
            marked = np.searchsorted(np.cumsum(rows.weights), marks, side="right")
        # Labels may be rare, and a start needs some of each.
        firsts = known = _known(rows)
        if len(known):
            firsts = known[np.unique(rows.labels[known], return_index=True)[1]]
        stride = 1 + 8 * int(self.edges[-1, 2]) // len(self.marks)
        chosen = (
            np.minimum(marked, len(rows.X) - 1),
            firsts,
            known[-int(n_known) % stride :: stride],
        )
        return tuple(Picked.of(rows, start, positions) for positions in chosen)

    @staticmethod
    def join(picks: tuple[Picked, ...]) -> Picked:
        marked, firsts, more = picks
        if not len(firsts.labels):
            return marked
        return marked + firsts.take(np.unique(firsts.labels, return_index=True)[1]) + more

    def yardstick(self, picks: tuple[Picked, ...]) -> Yardstick:
        return Yardstick(self.join(picks).X)

    def pick_with_remote(self, yardstick: Yardstick, rows: Any, start: int) -> tuple:
        remote = yardstick.remote_rows(rows.X, rows.weights, rows.workers)
        return self.pick(rows, start), Picked.of(rows, start, remote)

    def weigh(self, yardstick: Yardstick, then: Callable[[Picked], Any], found: tuple) -> Any:
        sample, remote = self.join(found[0]), found[1]
        sample.weights = np.ones(len(sample.X))
        if len(remote.X):
            # Each block has offered its own farthest rows.
            remote = remote.take(yardstick.remote_rows(remote.X, None, Workers(1)))
            remote.weights = remote.weights * (len(self.marks) / self.edges[-1, 1])
            sample = sample.take(~np.isin(sample.numbers, remote.numbers)) + remote
        return then(sample)
