"""Many pairs of small classes, for which Python would cost far more than the arithmetic.

They share a kernel matrix, and are solved in batches. If the whole matrix is too large for the
cache, the classes are cut into blocks, and each two blocks get a matrix in turn. Any pair that a
batch does not clearly settle is left to the general solver.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.kernel_cache import Arena, padded_bytes
from hingemix._compute.kernel_sources import KernelSource
from hingemix._compute.kernel_views import whole_matrix
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, checkpoint, spans
from hingemix.svm._kernel.batch import Batch, Solutions
from hingemix.svm._kernel.fitting import BinaryFit, Settings

_FEWEST_CLASSES, _MOST_ROWS = 3, 255
_VARIABLES_PER_BATCH = 1 << 14


class Entrant(NamedTuple):
    """One machine: its weight for each row of the data, and how it solves a batch."""

    weights: Floats
    solve: Callable[[Batch, Floats], Solutions]


def are_small(codes: Indices) -> bool:
    """Whether the classes of these rows make many small pairs."""
    counts = np.sort(np.bincount(codes))
    return len(counts) >= _FEWEST_CLASSES and counts[-2:].sum() <= _MOST_ROWS


def fit_small_pairs(
    source: KernelSource,
    codes: Indices,
    pairs: Indices,
    entrants: Sequence[Entrant],
    settings: Settings,
    workers: Workers,
    advance: Callable[[float], None],
) -> list[list[BinaryFit | None]]:
    """Each entrant's fit of each pair, or None. ``advance`` is told how many were fitted."""
    fits: list[list[BinaryFit | None]] = [[None] * len(pairs) for _ in entrants]
    used = np.flatnonzero(sum(entrant.weights for entrant in entrants))
    used, n_classes = used[np.argsort(codes[used], kind="stable")], int(pairs[-1, 1]) + 1
    counts = np.bincount(codes[used], minlength=n_classes)
    per_batch = _VARIABLES_PER_BATCH // int(np.sort(counts)[-2:].sum())
    arena = Arena.of_size(min(settings.cache_bytes, _matrix_bytes(len(used))))

    def fit_batch(matrix: NDArray, rows: Indices, task: tuple[int, Indices]) -> None:
        checkpoint()
        at, numbers = task
        weights, solve = entrants[at]
        places = np.flatnonzero(weights[rows])
        sizes = np.bincount(codes[rows[places]], minlength=n_classes)
        numbers = numbers[sizes[pairs[numbers]].all(axis=1)]
        if not len(numbers):
            return
        places = places[_rows_of_classes(sizes, pairs[numbers].ravel())]
        batch = Batch(matrix, rows[places], places, sizes[pairs[numbers]], settings)
        # A pair that overflows is not settled, and the general solver says what went wrong.
        with np.errstate(all="ignore"):
            found = solve(batch, weights[batch.rows])
        for number, fit in zip(numbers.tolist(), batch.fits(found), strict=True):
            fits[at][number] = fit
        advance(int(found.is_settled.sum()))

    for has_class, numbers in _tiles(counts, pairs, settings.cache_bytes):
        rows = used[has_class[codes[used]]]
        matrix = whole_matrix(source, rows, workers, arena.remainder())
        runs = [numbers[span] for span in spans(len(numbers), per_batch)]
        tasks = [(at, run) for at in range(len(entrants)) for run in runs]
        workers.map(partial(fit_batch, matrix, rows), tasks)
    return fits


def _matrix_bytes(n_rows: int) -> int:
    return n_rows * padded_bytes(n_rows, np.dtype(np.float64))


def _tiles(
    counts: Indices, pairs: Indices, cache_bytes: int
) -> Iterator[tuple[NDArray[np.bool_], Indices]]:
    """Sets of classes whose matrix fits the cache, each with the numbers of the pairs it serves."""
    if _matrix_bytes(int(counts.sum())) <= cache_bytes:
        yield np.ones(len(counts), bool), np.arange(len(pairs))
        return
    # A block may run over by one class.
    blocks = np.cumsum(counts) // max(_MOST_ROWS, math.isqrt(cache_bytes // 8) // 2 - _MOST_ROWS)
    keys = blocks[pairs] @ [blocks[-1] + 1, 1]
    order = np.argsort(keys, kind="stable")
    for numbers in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
        yield np.isin(blocks, blocks[pairs[numbers[0]]]), numbers


def _rows_of_classes(sizes: Indices, classes: Indices) -> Indices:
    """The rows of these classes, one class after another, among rows that are sorted by class."""
    lengths = sizes[classes]
    shifts = np.cumsum(sizes)[classes] - np.cumsum(lengths)
    return np.arange(lengths.sum()) + shifts.repeat(lengths)
