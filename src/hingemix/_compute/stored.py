"""An array that stays in a file, and is read a run of rows at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike, NDArray

BLOCK_BYTES = 1 << 24
#: About what a solver keeps for each row that it holds, besides the row's values.
BYTES_BESIDE_ROW = 128


def rows_per_block(shape: tuple[int, ...], itemsize: int) -> int:
    return max(1, BLOCK_BYTES // (math.prod(shape[1:]) * itemsize + BYTES_BESIDE_ROW))


@dataclass(frozen=True, eq=False)
class StoredArray:
    """Rows in a file. ``array[start:stop]`` reads some of them, and ``array[:]`` all."""

    read: Callable[[slice], NDArray] = field(repr=False)
    shape: tuple[int, ...]
    dtype: np.dtype
    #: The runs of rows to read at a time.
    spans: list[slice] = field(repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> NDArray:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError("Streamed data can be indexed only by a run of rows, as in X[:1000].")
        start, stop, _ = rows.indices(len(self))
        if start >= stop:
            return np.empty((0, *self.shape[1:]), self.dtype)
        return self.read(slice(start, stop))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        if self.ndim > 1:
            raise ValueError(
                "These data are streamed, which only LinearSVC, PegasosClassifier, NystroemSVC, "
                "NystroemSVR and the mixtures can use. For anything else, read them without "
                "streaming."
            )
        return np.concatenate([self.read(span) for span in self.spans], dtype=dtype)

    def to_dask(self) -> Any:
        """A Dask array whose workers read the file themselves."""
        from dask.array import Array

        name, zeros = f"read-{uuid4().hex}", (0,) * (self.ndim - 1)
        tasks = {
            (name, i, *zeros): (partial(self.read, rows),) for i, rows in enumerate(self.spans)
        }
        lengths = tuple(span.stop - span.start for span in self.spans)
        return Array(tasks, name, (lengths, *((n,) for n in self.shape[1:])), dtype=self.dtype)
