"""Views of a kernel source: the square matrix among some of its rows, as a solver needs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices, linear_scores, native_rows
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix.svm._kernel.arithmetic import DeviceSource, FeatureSource
from hingemix.svm._kernel.cache import Arena, RowCache, padded_bytes
from hingemix.svm._kernel.sources import FLOAT64, Columns, KernelSource, StoredSource

# Work is counted in float32 multiplications, and finishing a kernel value takes about this many.
FINISHING_COST = 24
_READING_COST, _COPYING_COST, _MIRRORING_COST, _PACKING_COST = 12, 24, 48, 64
# Copying a value from a column of the cache, which reads a whole line of this many values.
_TRANSPOSING_COST, _VALUES_PER_LINE = 64, 16
# Less than this is not worth waking a thread for, and more would delay Ctrl-C.
_LEAST_WORK, _MOST_WORK = 1 << 23, 1 << 31
# Values that cost less than this are computed again sooner than they are stored and read once.
LEAST_COST_TO_CACHE = 48
_FEWEST_CHEAP_ROWS = 256
# A short fit would end before storing them paid, so cheap rows first recur this many times.
_RECURRENCES_TO_CACHE = 8
_PANEL_WIDTH = 64
# A multiple of the rows that cpp/kernel/rbf_sums.hpp adds in float32.
_ROWS_PER_STRIP = 48
# Each piece reads all the rows again, which costs little from this many columns on.
_WIDE_PIECE = 1024
_ONE_THREAD = Workers(1)
_VALUES_PER_TASK = 1 << 20
# Below this, computing a symmetric matrix in bands costs more than the half that it saves.
_LEAST_WORK_TO_MIRROR = 1 << 27
# Bands that need no packing can be this narrow.
_DIRECT_SIDE = 48


class PackedColumns:
    """A list of columns, packed in pieces that threads work on side by side."""

    def __init__(
        self, source: KernelSource, columns: Indices, workers: Workers, n_rows: int, offset: int = 0
    ) -> None:
        """Blocks have about ``n_rows`` rows, and start at column ``offset`` of their arrays."""
        self._workers = workers
        # A device takes its blocks whole, and they cost the host's threads nothing.
        self._cost = 0 if isinstance(source, DeviceSource) else source.cost + FINISHING_COST
        pieces = _column_pieces(len(columns), n_rows * self._cost, workers)
        self._width = pieces[0].stop
        # A very short fit would never need the threads that this starts.
        is_quick = len(columns) * source.cost * _PACKING_COST < _LEAST_WORK
        self._pieces = (_ONE_THREAD if is_quick else workers).map(
            lambda span: (source.pack(columns[span]), offset + span.start), pieces
        )

    def fill(self, rows: Indices, out: NDArray, slots: Indices) -> None:
        """``out[slots[i], j] = K(rows[i], column j)``"""
        self._sweep(len(rows), lambda piece, at, run: piece.fill(rows[run], out, slots[run], at))

    def accumulate(self, rows: Indices, weights: Floats, out: Floats) -> None:
        """``out[m, j] += weights[m] @ K(rows, column j)``"""

        def add(piece: Columns, at: int, run: slice) -> None:
            piece.accumulate(rows[run], np.ascontiguousarray(weights[:, run]), out, at)

        self._sweep(len(rows), add)

    def _sweep(self, n_rows: int, visit: Callable[[Columns, int, slice], None]) -> None:
        work_per_row = max(1, self._width * self._cost)
        # The width depends on the threads, so a run must not cut a sum in float32.
        n_strips = max(1, int(_MOST_WORK / work_per_row) // _ROWS_PER_STRIP)
        runs = spans(n_rows, n_strips * _ROWS_PER_STRIP)

        def sweep_piece(piece: tuple[Columns, int]) -> None:
            for run in runs:
                checkpoint()
                visit(*piece, run)

        if len(self._pieces) > 1 and n_rows * work_per_row >= _LEAST_WORK:
            self._workers.map(sweep_piece, self._pieces)
        else:
            for piece in self._pieces:
                sweep_piece(piece)


def _column_pieces(n_columns: int, work_per_column: float, workers: Workers) -> list[slice]:
    most = int(n_columns * work_per_column / _LEAST_WORK)
    n_pieces = max(1, min(workers.count, most))
    # With two pieces for each thread, a quicker core can take over from a slower one.
    if 1 < n_pieces <= min(most, n_columns // _WIDE_PIECE) // 2:
        n_pieces *= 2
    # Few columns of much work are still shared, as when a fit measures its rounding errors.
    width = _PANEL_WIDTH if n_columns > _PANEL_WIDTH else _PANEL_WIDTH // 2
    return spans(n_columns, -(-n_columns // (n_pieces * width)) * width)


class KernelView:
    """The kernel among ``rows`` of a source. Positions count along ``rows``.

    With ``copies=2`` each row has two positions, n apart, as regression's two multipliers do.
    """

    _cache: RowCache | None = None
    _n_recurrences = 0
    _is_cheap = True

    def __init__(
        self,
        source: KernelSource,
        rows: Indices,
        workers: Workers,
        arena: Arena | None = None,
        copies: int = 1,
        spare_bytes: int = 0,
        bytes_for_cheap_rows: int = 0,
    ) -> None:
        """Rows are cached in ``arena``, if there is one, leaving ``spare_bytes`` of it.

        Cheap rows are cached only if they are likely to be needed again, and if all those fit in
        ``bytes_for_cheap_rows``.
        """
        self.source, self.workers, self.copies = source, workers, copies
        self.rows = rows if copies == 1 else np.tile(rows, copies)
        self._distinct, self._was_asked = rows, np.zeros(len(rows), bool)
        self._columns = PackedColumns(source, rows, workers, min(len(rows), 256))
        self._most_cheap_rows = bytes_for_cheap_rows // padded_bytes(len(rows), source.dtype)
        self._is_cheap = source.cost < LEAST_COST_TO_CACHE or (
            isinstance(source, FeatureSource) and source.cost_in_tiles < LEAST_COST_TO_CACHE
        )
        is_worth_it = not self._is_cheap or self._most_cheap_rows >= _FEWEST_CHEAP_ROWS
        if arena is not None and is_worth_it:
            self._cache = RowCache(len(rows), source.dtype, arena, spare_bytes)

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype

    @property
    def has_costly_rows(self) -> bool:
        """Whether the host computes the rows, and reads a cached one much sooner."""
        return not self._is_cheap and not isinstance(self.source, DeviceSource)

    def memory_for_another(self, arena: Arena, n_rows: int, dtype: np.dtype) -> Arena:
        """Room for a view that is used while this one rests, and for its working set.

        ``arena`` is what follows this view's cache. If that is too little, the cache is given up.
        """
        is_enough = arena.free_bytes >= 2 * n_rows * padded_bytes(n_rows, dtype)
        if is_enough or self._cache is None or isinstance(self.source, DeviceSource):
            return arena.remainder()
        return self._cache.release()

    def add_products(
        self,
        positions: Indices,
        weights: Floats,
        out: Floats,
        recurs: NDArray[np.bool_] | None = None,
    ) -> None:
        """``out += weights @ K[positions]``, for distinct positions.

        ``recurs`` says which of their rows are likely to be needed again.
        """
        size, sums = len(self._distinct), out
        recurs = np.zeros(len(positions), bool) if recurs is None else recurs
        if self.copies > 1:
            merged, sums = (
                np.bincount(positions % size, weights, size).astype(float),
                np.zeros(size),
            )
            is_recurring = np.bincount(positions[recurs] % size, minlength=size) > 0
            positions = np.flatnonzero(merged)
            weights, recurs = merged[positions], is_recurring[positions]
        self._add_distinct(positions, weights, sums, recurs)
        if self.copies > 1:
            out += np.tile(sums, self.copies)

    def products_at(self, positions: Indices, weights: Floats, columns: Indices) -> Floats:
        """``weights @ K[positions, columns]``, computed afresh."""
        rows = self.rows
        return kernel_sums(self.source, rows[positions], weights, rows[columns], self.workers)

    def fill_rows_and_columns(self, members: Indices, slots: Indices, gram: NDArray) -> None:
        """In the members' kernel matrix, write the rows and columns ``slots``, listed in order."""
        missing, rows = self._write_quick_rows(members, slots, gram), self.rows[members]
        if len(missing) and self._copy_from_columns(members, missing, gram):
            missing = missing[:0]

        def fill_piece(piece: slice) -> None:
            if len(missing):
                columns = PackedColumns(self.source, rows[piece], _ONE_THREAD, 0, piece.start)
                columns.fill(rows[missing], gram, missing)
            core().mirror_rows(gram, slots, piece.start, piece.stop)

        work = len(missing) * (self.source.cost + FINISHING_COST) + len(slots) * _MIRRORING_COST
        self.workers.map(fill_piece, _column_pieces(len(rows), work, self.workers))

    def _write_quick_rows(self, members: Indices, slots: Indices, gram: NDArray) -> Indices:
        """Write those of the rows ``slots`` that the host need not compute. Returns the others."""
        cache, size = self._cache, len(self._distinct)
        # A copy reads a whole cached row for the few values that the members have in it.
        if cache is None or self.source.cost <= _COPYING_COST * (1 + size / len(members)):
            return slots
        positions = members % size
        places = cache.slots_of(positions[slots])
        sources, targets = places[places >= 0], slots[places >= 0]

        def copy(run: slice) -> None:
            core().gather_stored(cache.values, sources[run], positions, gram, targets[run], 0)

        self.workers.map(copy, spans(len(targets), _VALUES_PER_TASK // size + 1))
        return slots[places < 0]

    def _copy_from_columns(self, members: Indices, slots: Indices, gram: NDArray) -> bool:
        """Write the rows ``slots`` from the columns of cached rows, if that is worth it.

        The members that have no cached row are computed. K(x, z) and K(z, x) agree in every bit, so
        no value depends on what the cache holds.
        """
        cache, size = self._cache, len(self._distinct)
        copying = _TRANSPOSING_COST * (1 + min(size / len(slots), _VALUES_PER_LINE) / 4)
        if cache is None or self.source.cost <= copying:
            return False
        places = cache.slots_of(positions := members % size)
        cached, others = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)
        if len(cached) * (self.source.cost - copying) <= len(members) * _TRANSPOSING_COST:
            return False
        slots = slots[positions[slots].argsort()]
        columns, gather = positions[slots], core().gather_transposed

        def write(piece: slice) -> None:
            own = cached[slice(*cached.searchsorted([piece.start, piece.stop]))]
            gather(cache.values, places[own], columns, gram, slots, own)

        def compute(piece: slice) -> None:
            packed = self.source.pack(self._distinct[columns[piece]])
            for run in spans(len(others), _VALUES_PER_TASK // 4 // (piece.stop - piece.start) + 1):
                checkpoint()
                block = np.empty((run.stop - run.start, piece.stop - piece.start), self.dtype)
                down, across = np.arange(block.shape[0]), np.arange(block.shape[1])
                packed.fill(self.rows[members[others[run]]], block, down, 0)
                gather(block, down, across, gram, slots[piece], others[run])

        work = len(others) * (self.source.cost + FINISHING_COST)
        tasks = [partial(compute, run) for run in _column_pieces(len(slots), work, self.workers)]
        for piece in _column_pieces(len(members), len(slots) * copying, self.workers):
            tasks.append(partial(write, piece))
        self.workers.map(lambda task: task(), tasks)
        return True

    def _add_distinct(
        self, positions: Indices, weights: Floats, out: Floats, recurs: NDArray
    ) -> None:
        if self._is_cheap or self._cache is None:
            recurs, self._was_asked[positions] = recurs & self._was_asked[positions], True
            count = int(np.count_nonzero(recurs))
            self._n_recurrences += count
            has_paid = self._n_recurrences >= _RECURRENCES_TO_CACHE * count
            recurs = recurs & (has_paid and _FEWEST_CHEAP_ROWS <= count <= self._most_cheap_rows)
            self._columns.accumulate(
                self._distinct[positions[~recurs]], weights[~recurs][None], out[None]
            )
            positions, weights, recurs = positions[recurs], weights[recurs], recurs[recurs]
        if self._cache is None or not len(positions):
            return
        for run, slots in self._cache.fetch(positions, self._fill):
            _add_stored(self._cache.values, slots, weights[run], out, self.workers)
        self._cache.evict_first(positions[~recurs])

    def _fill(self, positions: Indices, out: NDArray, slots: Indices) -> None:
        self._columns.fill(self._distinct[positions], out, slots)


class LinearView(KernelView):
    """The linear kernel of dense rows, whose products go through the weights w = Σ βᵢ xᵢ.

    That takes no kernel values at all, and is always in float64.
    """

    def __init__(self, source: FeatureSource, rows: Indices, workers: Workers, copies: int) -> None:
        self.source, self.workers, self.copies = source, workers, copies
        self._distinct, self.rows = rows, np.tile(rows, copies)
        X = source.features.X
        self._X = X if len(rows) == len(X) and (np.diff(rows) == 1).all() else X[rows]

    def _add_distinct(
        self, positions: Indices, weights: Floats, out: Floats, recurs: NDArray
    ) -> None:
        total = _row_sum(native_rows(self._X), positions, weights)
        out += linear_scores(self._X, total[None], self.workers)[:, 0]


class StoredView(KernelView):
    """A view whose whole matrix is in memory. It never changes, so threads may share it."""

    def __init__(self, matrix: NDArray, workers: Workers, copies: int = 1) -> None:
        self.matrix = matrix
        self.source, self.workers, self.copies = StoredSource(matrix), workers, copies
        self._distinct = np.arange(len(matrix))
        self.rows = self._distinct if copies == 1 else np.tile(self._distinct, copies)

    def _add_distinct(
        self, positions: Indices, weights: Floats, out: Floats, recurs: NDArray
    ) -> None:
        _add_stored(self.matrix, positions, weights, out, self.workers)


def kernel_sums(
    source: KernelSource, rows: Indices, weights: Floats, columns: Indices, workers: Workers
) -> Floats:
    """``weights @ K(rows, columns)``. A linear kernel goes through its weights."""
    sums = np.zeros((1, len(columns)))
    if isinstance(source, FeatureSource) and source.is_dense_linear and source.dtype == FLOAT64:
        X = source.features.native()
        core().linear_dot(X, columns, _row_sum(X, rows, weights), 1.0, 0.0, sums[0])
    else:
        PackedColumns(source, columns, workers, len(rows)).accumulate(rows, weights[None], sums)
    return sums[0]


def _row_sum(X: Any, rows: Indices, weights: Floats) -> Floats:
    """``weights @ X[rows]`` for a native view, with no copy of the rows."""
    # The last place is for a linear model's constant feature.
    total = np.zeros(X.n_columns + 1)
    core().linear_add(X, rows, weights, 1.0, 0.0, total)
    return total[:-1]


def whole_matrix(source: KernelSource, rows: Indices, workers: Workers, arena: Arena) -> NDArray:
    """The kernel among ``rows``, with each of its rows padded by zeros."""
    size = len(rows)
    matrix = arena.take(size, size, source.dtype)
    matrix[:, size:] = 0
    slots, work = np.arange(size), size**2 * (source.cost + FINISHING_COST)
    is_native = isinstance(source, FeatureSource) and not isinstance(source, DeviceSource)
    is_direct = isinstance(source, FeatureSource) and source.arithmetic == "Direct"
    if work < (_LEAST_WORK if is_direct else _LEAST_WORK_TO_MIRROR) or not is_native:
        if size:
            PackedColumns(source, rows, workers, size).fill(rows, matrix, slots)
        return matrix

    # A block is still in the processor's cache when it is copied to both of its places.
    side = _DIRECT_SIDE if is_direct else _PANEL_WIDTH * min(8, max(3, size // 512))

    def fill_from_diagonal(band: slice) -> None:
        columns, block = source.pack(rows[band]), Arena.of_size(0).take(side, side, source.dtype)
        for top in range(band.start, size, side):
            checkpoint()
            own = rows[top : top + side]
            columns.fill(own, block, slots[: len(own)], 0)
            core().place_symmetric(block[: len(own)], len(rows[band]), matrix, top, band.start)

    workers.map(fill_from_diagonal, spans(size, side))
    return matrix


def matrix_from_products(source: Any, products: NDArray, workers: Workers, arena: Arena) -> NDArray:
    """``whole_matrix``, bit for bit, from that of ``source.products()``."""
    size = len(products)
    matrix = arena.take(size, size, source.dtype)

    def finish(span: slice) -> None:
        source.function.apply(products[span].ravel(), matrix[span].ravel())
        matrix[span, size:] = 0

    workers.map(finish, spans(size, _VALUES_PER_TASK // size + 1))
    return matrix


def _add_stored(
    values: NDArray, slots: Indices, weights: Floats, out: Floats, workers: Workers
) -> None:
    add, work_per_column = core().accumulate_stored, len(slots) * _READING_COST
    if workers.count == 1 and len(out) * work_per_column < _MOST_WORK:
        add(values, slots, weights, 0, out)
        return
    pieces = _column_pieces(len(out), work_per_column, workers)
    for run in spans(len(slots), max(8, _MOST_WORK // (_READING_COST * pieces[0].stop))):
        workers.map(
            lambda piece, run=run: add(values, slots[run], weights[run], piece.start, out[piece]),  # type: ignore[misc]
            pieces,
        )
