"""The memory that ``cache_size`` allows, and the cache of kernel rows that lives in it."""

import threading
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Indices

_ALIGNMENT = 64
_FEWEST_ROWS = 16
# The fewest and the most slots for rows that cannot be kept. More would not be filled faster.
_SPARE_ROWS = (12, 96)


class Arena:
    """Hands out arrays from one buffer, so that later problems reuse pages that are mapped."""

    def __init__(self, buffer: NDArray[np.uint8]) -> None:
        self._free = buffer

    @classmethod
    def of_size(cls, n_bytes: int) -> "Arena":
        buffer = np.empty(n_bytes + _ALIGNMENT, np.uint8)
        return cls(buffer[-buffer.ctypes.data % _ALIGNMENT :])

    @property
    def free_bytes(self) -> int:
        return len(self._free)

    def remainder(self) -> "Arena":
        """The free part, for arrays that are dropped before this arena is used again."""
        return Arena(self._free)

    def part(self, n_bytes: int) -> "Arena":
        """Take memory for another user of it."""
        return Arena(self.take(1, n_bytes, np.dtype(np.uint8))[0])

    def take(self, n_rows: int, n_columns: int, dtype: np.dtype) -> NDArray:
        """A matrix with padded rows. One that a solver cannot do without may not fit; it is new."""
        row_bytes = padded_bytes(n_columns, dtype)
        size = n_rows * row_bytes
        home = self if size <= self.free_bytes else Arena.of_size(size)
        taken, home._free = home._free[:size], home._free[size:]
        return taken.view(dtype).reshape(n_rows, row_bytes // dtype.itemsize)


def padded_bytes(n_columns: int, dtype: np.dtype) -> int:
    """An odd number of cache lines, so that a column's values do not evict one another."""
    return (-(-n_columns * dtype.itemsize // _ALIGNMENT) | 1) * _ALIGNMENT


class ThreadArenas:
    """One arena of the given size for each thread that asks."""

    def __init__(self, n_bytes: int) -> None:
        self._n_bytes, self._arenas = n_bytes, dict[int, Arena]()

    def fresh(self) -> Arena:
        thread = threading.get_ident()
        if thread not in self._arenas:
            self._arenas[thread] = Arena.of_size(self._n_bytes)
        return self._arenas[thread].remainder()


class RowCache:
    """Rows of an n × n kernel matrix, of which the least recently used make way for new ones."""

    def __init__(self, size: int, dtype: np.dtype, arena: Arena, spare_bytes: int) -> None:
        room = (arena.free_bytes - spare_bytes) // padded_bytes(size, dtype)
        n_slots = min(size, max(room, _FEWEST_ROWS))
        self._memory = arena.remainder()
        self.values = arena.take(n_slots, size, dtype)
        n_spare = min(max(n_slots // 16, _SPARE_ROWS[0]), _SPARE_ROWS[1])
        n_kept = n_slots if n_slots == size else n_slots - n_spare
        self._spare = np.arange(n_kept, n_slots)
        # The extra, last entry takes the writes for slots that held no row.
        self._slot_of = np.full(size + 1, -1)
        self._row_of = np.full(n_kept, -1)
        self._last_used = np.zeros(n_kept, np.int64)
        self._clock = 1

    @property
    def capacity(self) -> int:
        """The most rows that one request can keep."""
        return len(self._row_of)

    def release(self) -> Arena:
        """Forget all rows. The arena, from their memory on, is free until the next ``fetch``."""
        self._slot_of[:], self._row_of[:], self._last_used[:] = -1, -1, 0
        return self._memory.remainder()

    def slots_of(self, rows: Indices) -> Indices:
        """Where each row is, or -1."""
        return self._slot_of[rows]

    def evict_first(self, rows: Indices) -> None:
        """Mark rows that are unlikely to be needed again. They go before all that are in use."""
        slots = self._slot_of[rows]
        self._last_used[slots[slots >= 0]] = 1

    def fetch(
        self, rows: Indices, fill: Callable[[Indices, NDArray, Indices], None]
    ) -> Iterator[tuple[slice, Indices]]:
        """Yield runs of the distinct ``rows``, in order, with the slots that now hold them.

        Rows of one request never evict each other: a cache that is too small keeps some of them
        and passes the rest through spare slots, where plain LRU would miss on every one.
        """
        self._clock += 1
        slots = self._slot_of[rows]
        self._last_used[slots[slots >= 0]] = self._clock
        missing = np.flatnonzero(slots < 0)
        n_evictable = self.capacity - (len(rows) - len(missing))
        stored, passing = missing[:n_evictable], missing[n_evictable:]
        if len(stored):
            victims = np.argsort(self._last_used, kind="stable")[: len(stored)]
            self._slot_of[self._row_of[victims]], self._row_of[victims] = -1, -1
            # The rows are entered afterwards, because a time limit may end the filling.
            fill(rows[stored], self.values, victims)
            self._row_of[victims] = rows[stored]
            self._slot_of[rows[stored]] = slots[stored] = victims
            self._last_used[victims] = self._clock
        start = 0
        while len(passing):
            batch, passing = passing[: len(self._spare)], passing[len(self._spare) :]
            slots[batch] = self._spare[: len(batch)]
            fill(rows[batch], self.values, slots[batch])
            yield slice(start, batch[-1] + 1), slots[start : batch[-1] + 1]
            start = batch[-1] + 1
        yield slice(start, None), slots[start:]
