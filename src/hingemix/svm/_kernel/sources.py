"""Sources of kernel values: the interface, a stored matrix, and the caller's function.

A source packs a list of columns once. The packed columns then give their block with any rows,
either written out or multiplied by weights. The sources of built-in kernels are in arithmetic.py.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import checkpoint, spans
from hingemix._sklearn_private import safe_indexing

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_VALUES_PER_CALL = 1 << 20
_DIAGONAL_BLOCK = 64


class Columns(Protocol):
    def fill(self, rows: Indices, out: NDArray, slots: Indices, offset: int) -> None:
        """``out[slots[i], offset + j] = K(rows[i], column j)``"""

    def accumulate(self, rows: Indices, weights: Floats, out: Floats, offset: int) -> None:
        """``out[m, offset + j] += weights[m] @ K(rows, column j)``"""


class KernelSource(Protocol):
    @property
    def dtype(self) -> np.dtype: ...

    @property
    def cost(self) -> float:
        """The work of one kernel value, in float32 multiplications."""

    @property
    def rounding(self) -> Floats:
        """Two lines, with √e(x) and √m(x) for each row. kernels.py defines these bounds."""

    def pack(self, columns: Indices) -> Columns: ...


def rounding_of_given_values(diagonal: NDArray) -> Floats:
    """The caller's values are the kernel, and so have no error."""
    return np.sqrt((np.zeros(len(diagonal)), np.abs(diagonal)))


class WrittenColumns:
    """Columns that can only be written out, so their products go through a small block."""

    def __init__(self, write: Callable[..., None], columns: Indices, dtype: np.dtype) -> None:
        self._write, self._columns, self._dtype = write, columns, dtype

    def fill(self, rows: Indices, out: NDArray, slots: Indices, offset: int) -> None:
        self._write(rows, self._columns, out, slots, offset)

    def accumulate(self, rows: Indices, weights: Floats, out: Floats, offset: int) -> None:
        width = len(self._columns)
        for span in spans(len(rows), _VALUES_PER_CALL // width + 1):
            slots = np.arange(span.stop - span.start)
            block = np.empty((len(slots), width), self._dtype)
            self.fill(rows[span], block, slots, 0)
            for factors, sums in zip(weights[:, span], out, strict=True):
                core().accumulate_stored(block, slots, factors, 0, sums[offset : offset + width])


@dataclass(frozen=True)
class StoredSource:
    """A kernel matrix in memory, in float32 or float64."""

    matrix: NDArray
    # A scattered read costs about as much as this many multiplications.
    cost: float = 64

    @property
    def dtype(self) -> np.dtype:
        return self.matrix.dtype

    @cached_property
    def rounding(self) -> Floats:
        return rounding_of_given_values(self.matrix.diagonal())

    def pack(self, columns: Indices) -> Columns:
        if columns[-1] - columns[0] == len(columns) - 1 and (np.diff(columns) == 1).all():
            return _StoredRun(self, columns)
        return WrittenColumns(self.write, columns, self.dtype)

    def write(self, *arguments: Any) -> None:
        core().gather_stored(self.matrix, *arguments)


class _StoredRun(WrittenColumns):
    """Neighbouring columns of a stored matrix, whose products need no copy."""

    def __init__(self, source: StoredSource, columns: Indices) -> None:
        super().__init__(source.write, columns, source.dtype)
        self._matrix = source.matrix

    def accumulate(self, rows: Indices, weights: Floats, out: Floats, offset: int) -> None:
        first, place = int(self._columns[0]), slice(offset, offset + len(self._columns))
        for factors, sums in zip(weights, out, strict=True):
            core().accumulate_stored(self._matrix, rows, factors, first, sums[place])


@dataclass(frozen=True)
class CallableSource:
    """The caller's function of two sets of samples, which need not be numeric."""

    function: Callable[[Any, Any], Any]
    left: Any
    right: Any
    cost: float = 1024
    dtype = FLOAT64

    @cached_property
    def rounding(self) -> Floats:
        diagonal = np.empty(count_samples(self.left))
        for span in spans(len(diagonal), _DIAGONAL_BLOCK):
            rows = np.arange(span.start, span.stop)
            block = np.empty((len(rows), len(rows)))
            self._write(rows, rows, block, rows - span.start, 0)
            diagonal[span] = block.diagonal()
        return rounding_of_given_values(diagonal)

    def pack(self, columns: Indices) -> Columns:
        return WrittenColumns(self._write, columns, self.dtype)

    def _write(
        self, rows: Indices, columns: Indices, out: NDArray, slots: Indices, offset: int
    ) -> None:
        right = safe_indexing(self.right, columns)
        for span in spans(len(rows), _VALUES_PER_CALL // len(columns) + 1):
            checkpoint()
            # The samples to predict come first, as they do in scikit-learn.
            block = self.function(right, safe_indexing(self.left, rows[span]))
            block = block.toarray() if sparse.issparse(block) else np.asarray(block)
            if block.shape != (expected := (len(columns), span.stop - span.start)):
                raise ValueError(f"The kernel returned the shape {block.shape}, not {expected}.")
            if not np.isfinite(block).all():
                raise ValueError("The kernel returned NaN or infinity.")
            out[slots[span], offset : offset + len(columns)] = block.T


def count_samples(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)
