"""Chooses the centres among the training rows, and gives the kernel between them and any rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.linalg import lapack
from sklearn.preprocessing import maxabs_scale
from sklearn.utils.extmath import safe_sparse_dot

from hingemix._compute.memory import ALWAYS_AVAILABLE, TooLargeError, memory_limit
from hingemix._compute.rows import Floats, Indices, Matrix, row_spans
from hingemix._compute.threads import Workers, spans
from hingemix.svm._kernel.arithmetic import Features, FeatureSource, feature_source
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.model import class_pairs
from hingemix.svm._kernel.sources import FLOAT32, CallableSource, KernelSource
from hingemix.svm._nystroem.rows import Rows, Sample, TrainingRows

#: A centre is left out if the others span it, up to this share of its squared length.
LEAST_PIVOT = 1e-8
# The factors of the kernel matrix and of the Hessian, their copies while they are made, and room
# for the rest of the process.
_BYTES_PER_PAIR_OF_CENTRES = 48
_ROUNDS_OF_K_MEANS, _ROWS_PER_TASK = 4, 256
# The means are dense. Sparse rows that would make a larger matrix are chosen at random.
_MOST_DENSE_VALUES = 1 << 23
# An odd number whose bits follow no pattern: 2⁶⁴ over the golden ratio.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, eq=False)
class Centres:
    """The centres, group by group."""

    #: A `Kernel` or the caller's function.
    kernel: Any
    vectors: Matrix
    #: Their positions among the training rows.
    numbers: Indices
    #: The number in each group.
    counts: Indices

    def __getstate__(self) -> dict[str, Any]:
        """What is cached holds native objects, and is made again when it is needed."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def edges(self) -> Indices:
        return np.append(0, self.counts.cumsum())

    @cached_property
    def groups(self) -> Indices:
        return np.arange(len(self.counts)).repeat(self.counts)

    def only(self, positions: Indices) -> "Centres":
        """``positions`` must be in order."""
        counts = np.bincount(self.groups[positions], minlength=len(self.counts))
        return Centres(self.kernel, self.vectors[positions], self.numbers[positions], counts)

    @cached_property
    def features(self) -> Features:
        return Features(self.vectors, Workers(1))

    @cached_property
    def _plain_features(self) -> Features:
        return self.features.without_bytes()

    @cached_property
    def allows_float32(self) -> bool:
        if not (isinstance(self.kernel, Kernel) and len(self)):
            return False
        return feature_source(self.kernel, self.features, self.features).in_float32() is not None

    @property
    def needs_differences(self) -> bool:
        """Whether distances by products would cancel too much."""
        plain = self._plain_features
        return feature_source(self.kernel, plain, plain).by_differences

    def source(self, X: Matrix, *, in_float32: bool = False) -> KernelSource:
        """The kernel with a row for each row of ``X``, and a column for each centre."""
        if not isinstance(self.kernel, Kernel):
            return CallableSource(self.kernel, X, self.vectors)
        # Bytes match float32 data only to their rounding.
        is_close = in_float32 or self.features.byte_error < 1e-15
        rows = Features(X, Workers(1), try_bytes=self.features.is_bytes and is_close)
        # The centres choose the arithmetic. Its error bounds hold however long the rows are.
        own = self.features if rows.is_bytes else self._plain_features
        source: FeatureSource = feature_source(self.kernel, own, rows)
        source = replace(source, left=source.right, right=source.left)
        return replace(source, dtype=FLOAT32) if in_float32 else source


def kernel_block(source: KernelSource, rows: Indices, columns: Indices, spare: int = 0) -> Floats:
    """The kernel between rows and centres, followed by ``spare`` columns that are not set."""
    block = np.empty((len(rows), len(columns) + spare), source.dtype)
    if len(rows) and len(columns):
        source.pack(columns).fill(rows, block, np.arange(len(rows)), 0)
    return block


def problem_groups(n_groups: int) -> Indices:
    """For each binary problem, its two classes, or the one group of regression."""
    return class_pairs(n_groups) if n_groups > 1 else np.zeros((1, 1), np.int64)


def check_room(n_centres: int, quotas_of: Callable[[int], Indices] | None = None) -> None:
    """Refuse more centres than the memory can hold. Unequal classes may need more of it."""
    limit = cache(memory_limit)

    def fits(size: int) -> bool:
        return size <= ALWAYS_AVAILABLE or size <= limit()

    def bytes_for(count: int) -> int:
        size = _BYTES_PER_PAIR_OF_CENTRES * count**2
        if quotas_of is None or not fits(size):
            return size
        quotas = quotas_of(count)
        widths = quotas[problem_groups(len(quotas))].sum(axis=1).astype(float)
        return max(size, int(_BYTES_PER_PAIR_OF_CENTRES / 2 * (widths @ widths)))

    if not fits(size := bytes_for(n_centres)):
        most = n_centres
        while most > 1 and (needed := bytes_for(most)) > limit():
            most = int(most * math.sqrt(limit() / needed))
        raise TooLargeError(
            f"The matrices of {n_centres:,} centres would take {size / 1e9:,.1f} GB, and "
            f"{limit() / 1e9:,.1f} GB are available. Set n_components to at most {most:,}."
        )


def share_out(n_centres: int, available: Indices, weights: Floats) -> Indices:
    """How many centres each group gets: by the root of its weight, so a rare class has its share.

    A group gets at least one and at most ``available``. The rule is that of Sainte-Laguë.
    """
    extra = np.minimum(available, n_centres).clip(1) - 1
    groups = np.arange(len(available)).repeat(extra)
    ranks = np.arange(len(groups)) - (extra.cumsum() - extra)[groups]
    order = np.argsort(-np.sqrt(weights[groups]) / (ranks + 1.5), kind="stable")
    chosen = groups[order[: max(0, n_centres - np.count_nonzero(available))]]
    return (available > 0) + np.bincount(chosen, minlength=len(available))


def distinct_candidates(
    rows: TrainingRows, sample: Sample, sizes: Floats, quotas: Indices
) -> tuple[Rows, list[Indices]]:
    """Random rows, and for each group the positions of its distinct ones, in a random order.

    They are the first ``sizes`` of the sample. If too many are copies, a larger sample is drawn.
    """
    is_in = sample.keys < rows.key_limits(sizes)[sample.rows.groups]
    candidates, keys, first_sizes = sample.rows.take(is_in), sample.keys[is_in], sizes
    while True:
        order = np.argsort(keys, kind="stable")
        known, firsts = np.unique(_row_hashes(candidates)[order], return_index=True)
        order = order[np.sort(firsts)]
        own = [order[candidates.groups[order] == group] for group in range(len(sizes))]
        counts = np.array([len(each) for each in own])
        is_short = (counts < quotas) & (sizes < rows.counts)
        if not is_short.any():
            return candidates, own
        # Rows of a new kind are about as rare as the distinct ones were, so few are drawn.
        sizes = np.where(is_short, sizes * first_sizes / (counts + 1), sizes)
        more = rows.draw(sizes, partial(_is_new, known))
        candidates = Rows.joined([candidates.take(order), more.rows])
        keys = np.append(keys[order], more.keys)


def _row_hashes(rows: Rows) -> NDArray[np.uint64]:
    """Equal rows of one group have the same hash."""

    def terms(values: NDArray, columns: Indices) -> NDArray[np.uint64]:
        bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)
        for factor in (2 * columns.astype(np.uint64) + 1, _MIXER, _MIXER):
            bits = (bits ^ (bits >> 32)) * factor
        return bits

    X, hashes = rows.X, rows.groups.astype(np.uint64)
    if sparse.issparse(X):
        sums = np.insert(terms(X.data, X.indices).cumsum(), 0, 0)
        return hashes + np.diff(sums[X.indptr])
    for span in row_spans(X):
        hashes[span] += terms(X[span], np.arange(X.shape[1])).sum(axis=1)
    return hashes


def _is_new(known: NDArray[np.uint64], rows: Rows) -> NDArray[np.bool_]:
    return ~np.isin(_row_hashes(rows), known)


def choose_centres(
    kernel: Any,
    candidates: Rows,
    own: list[Indices],
    n_centres: int,
    weights: Floats,
    workers: Workers,
) -> Centres:
    """Rows that cover each group, out of those that ``distinct_candidates`` gave."""
    quotas = share_out(n_centres, np.array([len(rows) for rows in own]), weights)
    chosen = np.concatenate(
        [
            np.sort(rows[_spread_out(candidates.X[rows], quota, workers)])
            for rows, quota in zip(own, quotas, strict=True)
        ]
    )
    return Centres(kernel, candidates.X[chosen], candidates.numbers[chosen], quotas)


def _spread_out(X: Matrix, count: int, workers: Workers) -> Indices:
    """The rows nearest to the means of k-means, which starts from the first rows.

    They span the kernel better than random rows do (Zhang, Tsang and Kwok, "Improved Nyström
    low-rank approximation and error analysis", ICML 2008).
    """
    n_rows = X.shape[0]
    if count == n_rows or (sparse.issparse(X) and n_rows * X.shape[1] > _MOST_DENSE_VALUES):
        return np.arange(count)
    X = X.toarray() if sparse.issparse(X) else X
    # Moved and scaled, the rows keep their digits in float32.
    X = np.subtract(X, np.median(X[:_ROWS_PER_TASK], axis=0), dtype=np.float64)
    X = np.divide(X, max(X.max(), -X.min()) or 1, out=X).astype(np.float32)
    means, ones = X[:count].copy(), np.ones(n_rows, np.float32)

    def nearest_means(halved_norms: Floats, rows: slice) -> Indices:
        closeness = X[rows] @ means.T
        return np.subtract(closeness, halved_norms, out=closeness).argmax(axis=1)

    for _ in range(_ROUNDS_OF_K_MEANS):
        assign = partial(nearest_means, np.square(means).sum(axis=1) / 2)
        labels = np.concatenate(workers.map(assign, spans(n_rows, _ROWS_PER_TASK)))
        sizes = np.bincount(labels, minlength=count)[:, None]
        sums = sparse.csc_array((ones, labels, np.arange(n_rows + 1)), (count, n_rows)) @ X
        np.divide(sums, sizes, out=means, where=sizes > 0, casting="unsafe")
    order = np.lexsort((np.square(X - means[labels]).sum(axis=1), labels))
    nearest = order[np.unique(labels[order], return_index=True)[1]]
    # A mean that has no rows leaves its place to a random row.
    return np.append(nearest, np.setdiff1d(np.arange(count), nearest))[:count]


def independent_centres(matrix: Floats) -> tuple[Indices, Floats]:
    """Centres that span the others, and the Cholesky factor L of their kernel matrix.

    Pivoting takes next the centre that is farthest from the span of those before it. So a singular
    matrix only leaves fewer centres, and an indefinite one leaves a part that is definite.
    """
    diagonal = matrix.diagonal().copy()
    if not (diagonal > 0).any():
        return np.empty(0, np.int64), np.empty((0, 0))
    lengths = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    matrix /= lengths
    matrix /= lengths[:, None]
    # Rounding must not choose the first centre.
    np.fill_diagonal(matrix, diagonal > 0)
    factor, order, rank, _ = lapack.dpstrf(matrix.T, tol=LEAST_PIVOT, lower=1, overwrite_a=1)
    kept, factor = order[:rank].astype(np.int64) - 1, np.tril(factor[:rank, :rank])
    factor *= lengths[kept, None]
    return kept, factor


def count_directions(vectors: Matrix) -> int:
    """The rank of some rows, once all their columns have the same size."""
    scaled = maxabs_scale(vectors.astype(np.float64))
    return len(independent_centres(safe_sparse_dot(scaled, scaled.T, dense_output=True))[0])
