"""Rows in blocks: a function is applied to each block, and the results are added in a fixed order.

This is all that an estimator knows of data that it cannot hold. Functions keep nothing between
passes, so a block can be read again, or computed again after a worker has died.
"""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.memory import memory_limit
from hingemix._compute.stored import BLOCK_BYTES, BYTES_BESIDE_ROW, StoredArray, rows_per_block
from hingemix._compute.threads import Workers, spans

Result = TypeVar("Result")

# Reading a block and working on it take up to this many times its size.
_ROOM_PER_BLOCK = 8
# What Python and its libraries reserve before the first block is read.
_LIBRARY_BYTES = 384 << 20


class Block(NamedTuple):
    """Some consecutive rows, as they are stored. ``start`` is the number of the first."""

    start: int
    X: Any
    y: Any
    weights: Any

    def take(self, rows: slice) -> "Block":
        return Block(self.start + rows.start, *(None if a is None else a[rows] for a in self[1:]))


#: ``Blocks.sum``, or something that gives the same.
Sum: TypeAlias = Callable[[Callable[[Block], Any]], Any]


class Largest(float):
    """A number whose sum with another is the larger of the two."""

    def __add__(self, other: float) -> "Largest":
        return Largest(np.maximum(self, other))


def add(first: Any, second: Any) -> Any:
    """``+``, item by item for tuples. None adds nothing, and lists collect a result a block."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map(add, first, second))
    return first + second


def unchanged(total: Any) -> Any:
    return total


class Blocks(ABC):
    """The blocks of ``X``, each with its part of ``y`` and of the weights."""

    shape: tuple[int, int]
    dtype: np.dtype
    #: The rows of each block. None is empty.
    spans: list[slice]

    @abstractmethod
    def sum(self, function: Callable[[Block], Any], then: Callable[[Any], Any] = unchanged) -> Any:
        """One pass. ``then`` is applied to the total where that is, and its result returned."""


class LocalBlocks(Blocks):
    """Blocks that this process reads, one for each thread at a time."""

    def __init__(self, X: Any, y: Any, weights: Any, workers: Workers) -> None:
        self._whole, self._workers = Block(0, X, y, weights), workers
        self.shape, self.dtype = X.shape, X.dtype
        if isinstance(X, StoredArray):
            self.spans = X.spans
        else:
            self.spans = spans(X.shape[0], rows_per_block(X.shape, X.dtype.itemsize))

    def sum(self, function: Callable[[Block], Any], then: Callable[[Any], Any] = unchanged) -> Any:
        return then(reduce(add, self.map(function, self.spans)))

    def map(self, function: Callable[[Block], Result], runs: Iterable[slice]) -> Iterator[Result]:
        """The results for these runs of rows, in their order."""
        runs = list(runs)
        room = max(1, (memory_limit() - _LIBRARY_BYTES) // (_ROOM_PER_BLOCK * BLOCK_BYTES))
        for wave in spans(len(runs), min(self._workers.count, room)):
            yield from self._workers.map(lambda rows: function(self._whole.take(rows)), runs[wave])


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def comes_in_blocks(X: Any) -> bool:
    """Whether ``X`` is a Dask collection, a streamed file or a memory map too large to load."""
    if not isinstance(X, np.ndarray):
        return isinstance(X, StoredArray) or is_dask(X)
    if X.ndim != 2 or not _is_mapped(X) or len(X) <= rows_per_block(X.shape, X.itemsize):
        return False
    itemsize = X.itemsize if X.dtype in (np.uint8, np.float32) else 8
    return X.size * itemsize + len(X) * BYTES_BESIDE_ROW > memory_limit() / 2


def _is_mapped(X: NDArray) -> bool:
    owner: Any = X
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return isinstance(owner, mmap.mmap)
