"""The design matrix of a linear model, behind the few products that the solvers need.

Also the Cholesky factorisation of such products, and the copies of ``X`` that solvers prefer.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cached_property, partial, reduce
from operator import iadd
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices, Matrix, native_rows, row_spans
from hingemix._compute.threads import Workers, checkpoint, spans

_VALUES_PER_TASK = 1 << 21
_VALUES_PER_BLOCK = 1 << 19
# The BLAS does about this many multiplications in the time of one through sparse indices.
_BLAS_ADVANTAGE = 25
# The byte product takes one factor at a time.
_FEW_FACTORS = 12
# Beyond this order, the BLAS forms a Gram matrix faster than the native loop does.
_MOST_SMALL_GRAM = 160
# An offset is subtracted if it is above this, and this many times the spread of its column.
_LEAST_OFFSET = 1000.0
_SAMPLE_ROWS, _MOST_SPARSE_SHARE = 64, 0.2
_MANY_COLUMNS = 20_000
#: The largest matrix to factorise: 128 MB, and about half a second.
MAX_ORDER = 4096
_COLUMNS_PER_CALL = 256


class Design:
    """Selected rows of ``scale * X``, each followed by ``constant`` for the intercept.

    Parameter vectors therefore have one entry more than ``X`` has columns. Sums run over fixed
    spans of rows in a fixed order, so they do not depend on the number of threads.
    """

    def __init__(
        self, X: Matrix, selection: Indices, scale: float, constant: float, workers: Workers
    ) -> None:
        self.X, self.rows, self.selection = X, native_rows(X), selection
        self.scale, self.constant, self.workers = scale, constant, workers
        self.is_sparse = sparse.issparse(X)
        self.n_features: int = X.shape[1]
        self.row_length: float = max(1.0, X.size / max(1, X.shape[0]))
        #: Whether products of rows with rows are quicker on dense blocks than through indices.
        self.suits_blas = _BLAS_ADVANTAGE * self.row_length**2 > self.n_features**2
        self.has_byte_gram = (
            X.dtype == np.uint8
            and not self.is_sparse
            and self.n_features >= 32
            and hasattr(core(), "linear_add_byte_gram")
        )
        is_short = self.n_features < _MOST_SMALL_GRAM
        self._has_small_gram = is_short and self.suits_blas and not self.has_byte_gram
        #: Whether a large mean could cause cancellation in those products. Bytes are too small.
        self.needs_centring = self.suits_blas and X.dtype != np.uint8
        self._span_length = int(max(_VALUES_PER_TASK, 32 * self.n_features) / self.row_length)

    def __len__(self) -> int:
        return len(self.selection)

    def take(self, positions: Indices | NDArray[np.bool_] | slice) -> Self:
        """A view of some of the rows."""
        view = copy(self)
        view.selection = self.selection[positions]
        for name in ("centre", "squared_norms", "along_centre"):
            view.__dict__.pop(name, None)
        return view

    def compact(self, columns: Indices) -> "Design":
        """A copy of the selected rows, with only these columns."""
        rows = self.selection
        if not self.is_sparse:
            X = np.ascontiguousarray(self.X[np.ix_(rows, columns)])
        elif 2 * len(rows) > self.X.shape[0]:
            X = self.X[:, columns][rows]
        else:
            X = self.X[rows][:, columns]
        return Design(X, np.arange(len(rows)), self.scale, self.constant, self.workers)

    def _map(self, task: Callable[[slice], object]) -> list:
        if len(self) <= self._span_length:
            return [task(slice(None))]
        return self.workers.map(task, spans(len(self), self._span_length))

    def dot(self, theta: Floats) -> Floats:
        """Each row's score."""
        scores, dot = np.empty(len(self.selection)), core().linear_dot
        given = theta[:-1], self.scale, self.constant * theta[-1]
        if len(scores) <= self._span_length:
            dot(self.rows, self.selection, *given, scores)
        else:
            self._map(lambda span: dot(self.rows, self.selection[span], *given, scores[span]))
        return scores

    def combine(self, factors: Floats) -> Floats:
        """The sum of the rows times their factors. Rows with a factor of zero are not read."""

        def part(selection: Indices, factors: Floats) -> Floats:
            sums = np.zeros(self.n_features + 1)
            core().linear_add(self.rows, selection, factors, self.scale, self.constant, sums)
            return sums

        if len(factors) <= self._span_length:
            return part(self.selection, factors)
        return reduce(iadd, self._map(lambda span: part(self.selection[span], factors[span])))

    def combine_squares(self, factors: Floats) -> Floats:
        """The same sum, with every value squared."""
        sums, scaled = np.zeros(self.n_features + 1), self.scale**2 * factors
        for span in spans(len(self), self._span_length):
            checkpoint()
            core().linear_add_squares(self.rows, self.selection[span], scaled[span], sums[:-1])
        sums[-1] = self.constant**2 * factors.sum()
        return sums

    @cached_property
    def centre(self) -> Floats:
        """The mean row, with zero in the place of the constant."""
        mean = self.combine(np.full(len(self), 1 / len(self)))
        mean[-1] = 0
        return mean

    def gram_centre(self, free_intercept: bool) -> Floats:
        """What a Gram matrix may subtract from the rows. Only a free intercept absorbs a shift."""
        is_centred = free_intercept and self.needs_centring
        return self.centre if is_centred else np.zeros(self.n_features + 1)

    @cached_property
    def along_centre(self) -> Floats:
        return self.dot(self.centre)

    @cached_property
    def squared_norms(self) -> Floats:
        """Each row's squared length, without the constant."""
        norms = np.empty(len(self))
        self._map(
            lambda span: core().linear_squared_norms(self.rows, self.selection[span], norms[span])
        )
        return self.scale**2 * norms

    @cached_property
    def most_values(self) -> int:
        """The number of values that the longest row stores."""
        return int(np.diff(self.X.indptr).max()) if self.is_sparse else self.n_features

    def add_gram(self, gram: Floats, factors: Floats, centre: Floats) -> None:
        """Add the sum of ``factor * outer(row - centre)`` to the upper triangle.

        ``centre`` must be zero unless the rows need centring. The lower triangle is undefined.
        """
        if not self._has_small_gram:
            for sign in (1, -1):
                if len(rows := np.flatnonzero(sign * factors > 0)):
                    self.take(rows)._add_large_gram(gram, sign * factors[rows], centre, sign)
            return

        def add(span: slice, out: Floats) -> Floats:
            given = self.selection[span], factors[span], self.scale, self.constant, centre
            core().linear_add_small_gram(self.rows, *given, out)
            return out

        checkpoint()
        length = _VALUES_PER_BLOCK // len(gram)
        if len(factors) <= length:
            add(slice(None), gram)
            return
        parts, shape = spans(len(factors), length), gram.shape
        for product in self._in_order(lambda span: add(span, np.zeros(shape)), parts):
            gram += product

    def _add_large_gram(self, gram: Floats, factors: Floats, centre: Floats, sign: int) -> None:
        if self.has_byte_gram and len(distinct := np.unique(factors)) <= _FEW_FACTORS:
            for factor in distinct:
                self.take(factors == factor)._add_byte_gram(gram, sign * factor)
            return
        if not self.suits_blas:
            signed = sign * self.scale**2 * factors
            for span in spans(len(self), max(1, int(50 * self._span_length / self.row_length))):
                checkpoint()
                core().linear_add_outer_products(
                    self.rows, self.selection[span], signed[span], self.constant / self.scale, gram
                )
            return

        def square(span: slice) -> Floats:
            roots = np.sqrt(factors[span])
            block = np.empty((len(roots), self.n_features + 1))
            core().linear_gather(
                self.rows, self.selection[span], 0, self.scale, centre[:-1], roots, block
            )
            block[:, -1] = self.constant * roots
            return block.T @ block

        length = max(512, _VALUES_PER_BLOCK // len(gram))
        for product in self._in_order(square, spans(len(self), length)):
            (np.add if sign > 0 else np.subtract)(gram, product, out=gram)

    def _add_byte_gram(self, gram: Floats, factor: float) -> None:
        # Threads divide the columns, so their number does not change any sum.
        parts = self.workers.count if len(self) * len(gram) ** 2 > 5e7 else 1
        for span in spans(len(self), 4096):
            checkpoint()
            task = (self.rows, self.selection[span], self.scale**2 * factor, gram, parts)
            self.workers.map(partial(core().linear_add_byte_gram, *task), range(parts))
        if self.constant:
            gram[:, -1] += self.combine(np.full(len(self), factor * self.constant))

    def inner_products(self, other: "Design", centre: Floats) -> Floats:
        """``(row - centre) . (other row - centre)`` without the constant; as ``add_gram``."""
        products = np.zeros((len(self), len(other)))
        if not self.suits_blas:

            def fill(span: slice) -> None:
                checkpoint()
                core().linear_inner_products(
                    self.rows, self.selection[span], other.selection, products[span]
                )

            self.workers.map(fill, spans(len(self), max(8, 4 * self._span_length // len(other))))
            return self.scale**2 * products

        def multiply(columns: slice) -> Floats:
            left = self._columns(columns, centre)
            return left @ (left if other is self else other._columns(columns, centre)).T

        width = max(512, _VALUES_PER_BLOCK // max(len(self), len(other)))
        for product in self._in_order(multiply, spans(self.n_features, width)):
            products += product
        return products

    def _columns(self, columns: slice, centre: Floats) -> Floats:
        block, ones = np.empty((len(self), columns.stop - columns.start)), np.ones(len(self))
        core().linear_gather(
            self.rows, self.selection, columns.start, self.scale, centre[columns], ones, block
        )
        return block

    def _in_order(self, task: Callable[[slice], Floats], parts: list[slice]) -> Iterator[Floats]:
        """Results in order, with no more of them alive than there are threads."""
        for wave in spans(len(parts), self.workers.count):
            checkpoint()
            yield from self.workers.map(task, parts[wave])


def subtract_offsets(X: Matrix, selection: Indices) -> tuple[Matrix, Floats | None]:
    """``X`` with its columns that lie far from zero moved there, and the offsets if there are any.

    Sums over such a column, of timestamps say, lose the digits in which its values differ. The
    offset is one of the values, so subtracting it from the selected rows is exact.
    """
    is_sparse, row = sparse.issparse(X), selection[0]
    stored = slice(X.indptr[row], X.indptr[row + 1]) if is_sparse else row
    first = (X.data if is_sparse else X)[stored]
    if not (large := np.abs(first) > _LEAST_OFFSET).any():
        return X, None
    columns, first = X.indices[stored][large] if is_sparse else large.nonzero()[0], first[large]
    # A few rows rule out most columns, without a copy of them.
    for rows in (selection[:: 1 + len(selection) // 8], selection):
        values = X[rows][:, columns].toarray() if is_sparse else X[np.ix_(rows, columns)]
        if not (far := is_far(values, first)).any():
            return X, None
        columns, first = columns[far], first[far]
    offsets, X = np.zeros(X.shape[1]), X.copy()
    offsets[columns] = first
    if is_sparse:
        X.data -= offsets[X.indices]
    else:
        X -= offsets
    return X, offsets


def as_sparse(X: NDArray, workers: Workers) -> Matrix | None:
    """A dense ``X`` as CSR, if it is mostly zeros, as a table with one-hot columns is."""
    sample = X[:: 1 + len(X) // _SAMPLE_ROWS]
    if np.count_nonzero(sample) > _MOST_SPARSE_SHARE * sample.size:
        return None
    rows, counts, parts = native_rows(X), np.empty(len(X)), row_spans(X, passes=4)
    workers.map(lambda span: core().count_nonzeros(rows, span.start, counts[span]), parts)
    starts = np.append(0, counts.astype(np.int64).cumsum())
    if not 0 < starts[-1] <= min(_MOST_SPARSE_SHARE * X.size, np.iinfo(np.int32).max):
        return None
    values, columns = np.empty(starts[-1]), np.empty(starts[-1], np.int32)

    def fill(span: slice) -> None:
        core().linear_compress(
            rows, span.start, starts[span.start : span.stop + 1], values, columns
        )

    workers.map(fill, parts)
    return sparse.csr_array((values, columns, starts.astype(np.int32)), X.shape)


def drop_empty_columns(X: Matrix) -> tuple[Matrix, Indices | slice]:
    """A wide sparse ``X`` without its columns of zeros, and the columns that are left.

    The others have weights of zero, but every operation on the weights would pass over them.
    """
    if not sparse.issparse(X) or X.shape[1] < max(_MANY_COLUMNS, X.size / 2) or not X.size:
        return X, slice(None)
    indices = np.array(X.indices, np.int32)
    columns = np.empty(min(X.size, X.shape[1]), np.int64)
    count = core().linear_renumber_columns(X.shape[1], indices, columns)
    return sparse.csr_array((X.data, indices, X.indptr), (X.shape[0], count)), columns[:count]


def is_far(values: NDArray, offsets: Any) -> Any:
    """For each column, whether its values all agree with the offset in their leading digits."""
    return np.abs(values - offsets).max(axis=0) * _LEAST_OFFSET < np.abs(offsets)


def factorise(matrix: Floats, shift: Floats) -> Callable[[Floats], Floats]:
    """The inverse of ``matrix + diag(shift)`` as a function. Only the upper triangle is read."""
    factor = core().LinearCholesky(len(matrix))
    for done in range(0, len(matrix), _COLUMNS_PER_CALL):
        checkpoint()
        factor.factorise(matrix, shift, done + _COLUMNS_PER_CALL)

    def solve(right: Floats) -> Floats:
        solution = np.array(right, dtype=np.float64)
        factor.solve(solution)
        return solution

    return solve
