"""Chooses the centres among the training rows, and gives the kernel between them and any rows."""

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from hingemix._compute.memory import ALWAYS_AVAILABLE, TooLargeError, memory_limit
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers, spans
from hingemix.svm._kernel.arithmetic import Features, FeatureSource, feature_source
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.model import class_pairs
from hingemix.svm._kernel.sources import FLOAT32, CallableSource, KernelSource
from hingemix.svm._nystroem.rows import Rows

#: A centre is left out if the others span it, up to this share of its squared length.
LEAST_PIVOT = 1e-8
# The factors of the kernel matrix and of the Hessian, their copies while they are made, and room
# for the rest of the process.
_BYTES_PER_PAIR_OF_CENTRES = 48
_ROUNDS_OF_K_MEANS, _ROWS_PER_TASK = 4, 256
# The means are dense. Sparse rows that would make a larger matrix are chosen at random.
_MOST_DENSE_VALUES = 1 << 23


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


def check_room(n_centres: int, quotas: Indices | None = None) -> None:
    """Refuse more centres than the memory can hold. Unequal classes may need more of it."""
    size = _BYTES_PER_PAIR_OF_CENTRES * n_centres**2
    if quotas is not None:
        widths = quotas[problem_groups(len(quotas))].sum(axis=1).astype(float)
        size = max(size, int(_BYTES_PER_PAIR_OF_CENTRES / 2 * (widths @ widths)))
    if size > ALWAYS_AVAILABLE and size > (limit := memory_limit()):
        most = int(n_centres * math.sqrt(limit / size))
        raise TooLargeError(
            f"The matrices of {n_centres:,} centres would take {size / 1e9:,.1f} GB, and "
            f"{limit / 1e9:,.1f} GB are available. Set n_components to at most {most:,}."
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


def choose_centres(
    kernel: Any, candidates: Rows, keys: Floats, n_centres: int, weights: Floats, workers: Workers
) -> Centres:
    """Distinct rows that cover each group. ``keys`` puts the candidates in a random order."""
    order = np.argsort(keys, kind="stable")
    own = [order[candidates.groups[order] == group] for group in range(len(weights))]
    own = [_without_copies(candidates.X, rows) for rows in own]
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


def _without_copies(X: Matrix, rows: Indices) -> Indices:
    def content(i: int) -> bytes:
        if isinstance(X, np.ndarray):
            return X[i].tobytes()
        stored = slice(X.indptr[i], X.indptr[i + 1])
        return X.indices[stored].tobytes() + X.data[stored].tobytes()

    firsts: dict[bytes, int] = {}
    for i in rows.tolist():
        firsts.setdefault(content(i), i)
    return np.array(list(firsts.values()), np.int64)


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
