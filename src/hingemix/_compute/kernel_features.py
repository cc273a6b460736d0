"""Chooses the arithmetic for a built-in kernel on given data: bytes, dense floats or sparse."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from hingemix._compute.kernel_sources import FeatureSource
from hingemix._compute.native import core
from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import Floats, Matrix, linear_scores, native_rows, row_spans
from hingemix._compute.rows import squared_norms as row_norms
from hingemix._compute.threads import Workers

_ROUNDING = float(np.finfo(np.float32).eps) / 2
# Squared lengths and kernel values outside these ranges risk overflow or underflow.
_FLOAT32_RANGE = (1e-18, 1e18)
_LARGEST_KERNEL_VALUE = 1e290
# Below this many features, bytes save less than looking for them costs.
_FEWEST_BYTE_FEATURES = 8
_CENTRE_SAMPLE = 64


@dataclass(frozen=True)
class Kernel:
    """A built-in kernel, with scikit-learn's names and parameters."""

    name: str
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 3

    @property
    def takes_distances(self) -> bool:
        return self.name in ("rbf", "distance")

    def native(self, scale: float = 1.0) -> object:
        """The function of the dot products or distances of rows that were divided by ``scale``."""
        function = core().KernelFunction
        gain = scale**2 * (1.0 if self.name in ("linear", "distance") else self.gamma)
        return function(function.Kind[self.name], gain, self.coef0, self.degree)

    def largest_value(self, squared_length: float) -> float:
        """A bound on the kernel, and on what leads to it, for rows of up to this length."""
        if self.name == "linear":
            return squared_length
        largest = max(squared_length, self.gamma * squared_length)
        if self.name != "poly":
            return largest
        base = np.float64(self.gamma * squared_length + abs(self.coef0))
        with np.errstate(over="ignore"):
            return max(largest, float(base**self.degree))

    def rounding_errors(self, squared_lengths: Floats, product_error: float) -> Floats:
        """Errors in float32, if a dot product is off by ``product_error`` of the lengths."""
        products = squared_lengths * product_error
        if self.name == "linear":
            return products + squared_lengths * _ROUNDING
        if self.name == "poly":
            base = self.gamma * squared_lengths + abs(self.coef0)
            slope = self.degree * base ** max(self.degree - 1, 0)
            return slope * (self.gamma * products + 3 * _ROUNDING * base)
        return 2 * self.gamma * products + _ROUNDING * (4 + abs(self.coef0))


class Features:
    """A matrix, as ``values * scale``, with what the choice of arithmetic needs to know of it."""

    def __init__(self, X: Matrix, workers: Workers, *, try_bytes: bool = True) -> None:
        self.X, self._workers = X, workers
        fits = _FEWEST_BYTE_FEATURES <= X.shape[1] <= core().MAX_BYTE_FEATURES
        found = None
        if try_bytes and fits and not self._is_sparser_than(1 / 16):
            found = as_bytes(X, workers)
        self.is_bytes = found is not None
        self.values, self.scale = found or (X, 1.0)

    def unrounded(self) -> "Features":
        """Bytes match float32 values only to their rounding, and large multipliers magnify that."""
        if self.X.dtype != np.float32 or math.frexp(self.scale)[0] == 0.5:
            return self
        return Features(self.X, self._workers, try_bytes=False)

    def _is_sparser_than(self, share: float) -> bool:
        """Above the share, a dense copy is both faster and not much larger than the matrix."""
        return sparse.issparse(self.X) and self.X.nnz < share * self.X.shape[0] * self.X.shape[1]

    @property
    def is_sparse(self) -> bool:
        return self._is_sparser_than(1 / 4)

    @cached_property
    def squared_norms(self) -> Floats:
        return row_norms(self.values, self._workers) * self.scale**2

    def centre(self) -> Floats:
        """The median of a sample: distances from it lose less to rounding than from the origin."""
        sample = self.X[:: self.X.shape[0] // _CENTRE_SAMPLE + 1]
        sample = sample.toarray() if sparse.issparse(sample) else sample
        return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)

    def squared_distances(self, centre: Floats) -> Floats:
        products = linear_scores(self.X, centre[None], self._workers)[:, 0]
        return np.abs(self.squared_norms - 2 * products + centre @ centre)

    def variance(self, weights: Floats) -> float:
        """The variance of all the values together, each row counted by its weight."""
        self.refuse_overflow(Kernel("linear"))
        width, shares = self.X.shape[1], weights / weights.sum()
        mean_square = float((shares * self.squared_norms).sum()) / width
        if sparse.issparse(self.X):
            # SciPy adds in the matrix's own type, in which float32 can overflow.
            blocks = (self.X[span].astype(np.float64) for span in row_spans(self.X))
            sums = np.concatenate([np.asarray(block.sum(axis=1)).ravel() for block in blocks])
        else:
            sums = linear_scores(self.values, np.full((1, width), self.scale), self._workers)[:, 0]
        mean = float((shares * sums).sum()) / width
        if mean**2 <= 0.99 * mean_square or not mean:
            return mean_square - mean**2
        # The difference of squares would cancel, so take a second pass.
        total = 0.0
        for span in row_spans(self.X):
            block = self.X[span].toarray() if sparse.issparse(self.X) else self.X[span]
            total += float(shares[span] @ np.square(block - np.float64(mean)).sum(axis=1))
        return total / width if total > width * 1e-28 * mean_square else 0.0

    def refuse_overflow(self, kernel: Kernel) -> None:
        if kernel.largest_value(float(self.squared_norms.max())) < _LARGEST_KERNEL_VALUE:
            return
        extreme = max(float(self.X.max()), float(self.X.min()), key=abs)
        raise ValueError(
            f"The kernel overflows on these data, which hold the value {extreme:g}. "
            "Scale the features, or lower gamma or degree."
        )


def exact_source(kernel: Kernel, left: Features, right: Features) -> FeatureSource:
    """The kernel between two matrices, to the precision of float64."""
    if not (right.is_bytes and kernel.name == "rbf"):
        right.refuse_overflow(kernel)
    A, B, scale, width = left.X, right.X, 1.0, left.X.shape[1]
    if left.is_bytes and right.is_bytes and left.scale == right.scale:
        A, B, scale = left.values, right.values, left.scale
        arithmetic, cost = "Byte", width / 4
    elif left.is_sparse or right.is_sparse:
        if width > A.size + B.size and sparse.issparse(A) and sparse.issparse(B):
            A, B = _without_unused_features(A, B)
        arithmetic, cost = "Sparse", 4 * A.size / A.shape[0] + 1
    else:
        arithmetic, cost = "Float", width
    centred = arithmetic == "Float" and kernel.takes_distances
    centre = left.centre() if centred else np.zeros(A.shape[1])
    rows = native_rows(A)
    columns = rows if A is B else native_rows(B)
    function = kernel.native(scale)
    return FeatureSource(rows, columns, arithmetic, centre, function, cost, np.dtype(np.float64))


def training_source(kernel: Kernel, features: Features) -> FeatureSource:
    """The kernel of one matrix. Its ``in_float64`` is exact even where its bytes are not."""
    source = exact_source(kernel, features, features)
    if (plain := features.unrounded()) is features:
        return source
    return replace(source, unrounded=exact_source(kernel, plain, plain))


def fast_source(kernel: Kernel, features: Features) -> FeatureSource:
    """The native kernel of one matrix, in float32 if it can be."""
    return in_float32(training_source(kernel, features), kernel, features)


def in_float32(source: FeatureSource, kernel: Kernel, features: Features) -> FeatureSource:
    """The source in float32 with its errors, unless that would leave the range."""
    lengths = features.squared_norms
    if source.centre.any():
        lengths = features.squared_distances(source.centre)
    longest = float(lengths.max())
    sizes = (longest, kernel.largest_value(longest), max(kernel.gamma, 1.0))
    if not all(_FLOAT32_RANGE[0] < size < _FLOAT32_RANGE[1] for size in sizes):
        return source.in_float64()
    # The errors of a sum of n products grow about as the root of n.
    product_error = _ROUNDING * (2 + source.cost**0.5 / 2)
    if source.arithmetic == "Byte":
        product_error = _ROUNDING if source.unrounded else 0.0
    errors = kernel.rounding_errors(lengths, product_error)
    return replace(source, dtype=np.dtype(np.float32), errors=errors)


def _without_unused_features(A: Matrix, B: Matrix) -> tuple[Matrix, Matrix]:
    """Hashed features can number billions, and the sparse product keeps a table of them."""
    used = np.union1d(np.append(A.indices, 0), B.indices)

    def narrow(X: Matrix) -> Matrix:
        columns = np.searchsorted(used, X.indices)
        return sparse.csr_array((X.data, columns, X.indptr), shape=(X.shape[0], len(used)))

    return (narrow(A),) * 2 if A is B else (narrow(A), narrow(B))
