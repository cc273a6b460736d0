"""Kernel values that the small problems of many pairs of classes share.

The classes are cut into blocks. A pair within one block reads that block's own matrix. A pair
between two blocks reads each class's own values there, and the rest from the matrix between them.
So each value is computed once, and is used while it is still in the processor's cache.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.cache import Arena, ThreadArenas, padded_bytes
from hingemix.svm._kernel.sources import FLOAT64, KernelSource
from hingemix.svm._kernel.views import PackedColumns, whole_matrix

# Wider blocks leave the processor's cache, and narrower ones read the features more often.
_ROWS_PER_BLOCK = 512
# Up to this many blocks' rows make one block.
_MOST_BLOCKS_TO_JOIN = 2
# A block is packed once for its matrices with up to this many others.
_BLOCKS_PER_PACKING = 4


class SharedValues(NamedTuple):
    """The kernel of some problems."""

    #: For each row of the source, its place in its block.
    places: Indices
    #: The matrix of the block that has the problems' first classes.
    first: NDArray
    #: If the second classes are in another block: its matrix, and the first block against it.
    second: NDArray | None = None
    between: NDArray | None = None

    def diagonal(self, rows: Indices, is_second: NDArray[np.bool_]) -> NDArray:
        places = self.places[rows]
        if self.second is None:
            return self.first.diagonal()[places]
        both = np.append(self.first.diagonal(), self.second.diagonal())
        return both[places + len(self.first) * is_second]


#: Takes positions in ``sides``, their kernel, and the threads that it may use.
Solve: TypeAlias = Callable[[Indices, SharedValues, Workers], None]


class ClassBlocks:
    """The blocks of the problems whose classes are ``sides``."""

    def __init__(
        self, source: KernelSource, rows: Indices, sizes: Indices, sides: Indices, cache_bytes: int
    ) -> None:
        """``rows`` are in order of their classes, which have these ``sizes``."""
        self._source, self._cache_bytes = source, cache_bytes
        # A problem with an empty class has nothing to solve.
        problems = np.flatnonzero(sizes[sides].all(axis=1))
        sides = sides[problems]
        is_used = np.bincount(sides.ravel(), minlength=len(sizes)) > 0
        self._places = np.zeros(rows.max(initial=0) + 1, np.int64)
        rows, sizes = rows[is_used.repeat(sizes)], sizes * is_used
        most = max(1, min(_ROWS_PER_BLOCK, math.isqrt(cache_bytes // 8) // 4))
        starts = sizes.cumsum() - sizes
        is_cut = len(rows) > _MOST_BLOCKS_TO_JOIN * most
        _, blocks = np.unique(starts // most * is_cut, return_inverse=True)
        #: Each block's rows, and where its classes start and the last one ends.
        self._rows: list[Indices] = []
        self._edges: list[list[int]] = []
        for classes in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(blocks)) + 1):
            self._edges.append([0, *sizes[classes].cumsum().tolist()])
            self._rows.append(rows[starts[classes[0]] :][: self._edges[-1][-1]])
            self._places[self._rows[-1]] = np.arange(len(self._rows[-1]))
        keys = blocks[sides[:, 0]] * len(self._rows) + blocks[sides[:, -1]]
        order = keys.argsort(kind="stable")
        #: For two blocks, the problems between them.
        self._served = {
            divmod(int(keys[served[0]]), len(self._rows)): problems[served]
            for served in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
            if len(served)
        }
        self._kept: dict[int, NDArray] = {}

    def share_out(self, solve: Solve, workers: Workers) -> None:
        """Call ``solve`` until each problem has had its turn."""
        sizes = [len(rows) * padded_bytes(len(rows), FLOAT64) for rows in self._rows]
        # Half of the cache keeps blocks' own matrices. A thread needs up to three more.
        n_kept = int(np.searchsorted(np.cumsum(sizes), self._cache_bytes // 2, "right"))
        kept = Arena.of_size(sum(sizes[:n_kept]) + 128 * n_kept)
        memories = [kept.part(size) for size in sizes[:n_kept]]
        arenas = ThreadArenas(3 * max(sizes))
        may_run_together = workers.count * 3 * max(sizes) <= self._cache_bytes // 2

        def solve_within(block: int, threads: Workers) -> None:
            arena = memories[block] if block < n_kept else arenas.fresh()
            if (block, block) in self._served:
                matrix = whole_matrix(self._source, self._rows[block], threads, arena)
                solve(self._served[block, block], SharedValues(self._places, matrix), threads)
            elif block < n_kept:
                matrix = self._own_values(block, threads, arena)
            if block < n_kept:
                self._kept[block] = matrix

        def solve_between(task: tuple[list[int], int], threads: Workers) -> None:
            self._solve_between(*task, solve, threads, arenas.fresh())

        def run(function: Callable, tasks: list) -> None:
            # Many tasks keep the threads busy by themselves. A few are better shared by all.
            if may_run_together and len(tasks) >= 2 * workers.count:
                workers.map(lambda task: function(task, Workers(1)), tasks)
            else:
                for task in tasks:
                    function(task, workers)

        run(solve_within, list(range(len(sizes))))
        run(solve_between, self._runs_of_blocks())

    def _runs_of_blocks(self) -> list[tuple[list[int], int]]:
        """Some blocks, each with problems against one later block. The longest come first."""
        earlier: dict[int, list[int]] = {}
        for first, second in self._served:
            if first != second:
                earlier.setdefault(second, []).append(first)
        runs = [
            (firsts[start : start + _BLOCKS_PER_PACKING], second)
            for second, firsts in earlier.items()
            for start in range(0, len(firsts), _BLOCKS_PER_PACKING)
        ]
        return sorted(runs, key=lambda run: -len(run[0]))

    def _solve_between(
        self, firsts: list[int], second: int, solve: Solve, workers: Workers, arena: Arena
    ) -> None:
        columns, of_second = self._rows[second], self._own_values(second, workers, arena)
        packed = PackedColumns(self._source, columns, workers, len(columns))
        for first in firsts:
            rows, free = self._rows[first], arena.remainder()
            between = free.take(len(rows), len(columns), self._source.dtype)
            packed.fill(rows, between, np.arange(len(rows)))
            of_first = self._own_values(first, workers, free)
            values = SharedValues(self._places, of_first, of_second, between)
            solve(self._served[first, second], values, workers)

    def _own_values(self, block: int, workers: Workers, arena: Arena) -> NDArray:
        """The block's matrix, of which only each class against itself is sure to be written."""
        if block in self._kept:
            return self._kept[block]
        rows = self._rows[block]
        matrix, slots = arena.take(len(rows), len(rows), self._source.dtype), np.arange(len(rows))

        def fill(run: slice) -> None:
            self._source.pack(rows[run]).fill(rows[run], matrix, slots[run], run.start)

        workers.map(fill, [slice(a, b) for a, b in pairwise(self._edges[block]) if a < b])
        return matrix
