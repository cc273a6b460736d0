"""Chooses the arithmetic for a built-in kernel on given data, by a bound on its error.

Storage decides between exact integer products of bytes, dense floats and sparse floats. A distance
is then quickest as ‖x‖² + ‖z‖² − 2x·z, but this cancels for rows that are far from the origin. So
dense rows are centred first, and where the bound is still too large, distances come from direct
differences. On some CPUs, dense distances take the features in pairs; see
cpp/kernel/paired_columns.hpp. A few long rows are read where they are stored; see
cpp/kernel/direct_columns.hpp. Last, a fit may try float32; see precision.py.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.native import adds_beside_products, core, level
from hingemix._compute.quantise import as_bytes
from hingemix._compute.rows import Floats, Indices, Matrix, linear_scores, native_rows, row_spans
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.sources import FLOAT32, FLOAT64, Columns, WrittenColumns

_ROUNDOFF = {dtype: float(np.finfo(dtype).eps) / 2 for dtype in (FLOAT32, FLOAT64)}
#: If distances by products could leave a larger error in a kernel value, differences are taken.
LARGEST_ERROR = 1e-10
# Float32 is not tried if its usual error is a larger share of some row's kernel values.
_LARGEST_FLOAT32_ERROR = 1e-2
# Squared lengths and kernel values outside this range risk overflow or underflow.
_FLOAT32_RANGE = (1e-18, 1e18)
_LARGEST_KERNEL_VALUE = 1e290
# Below this many features, bytes save less than looking for them costs.
_FEWEST_BYTE_FEATURES = 8
_CENTRE_SAMPLE = 32
_SMALL_SIZE = 1 << 17
# A variance under this share of the mean square is only rounding.
_CONSTANT = 1e-28
# The dense loops restart their sums after this many terms.
_STRETCH = 64
# They skip a feature that equals the centre in all rows of a tile. A sample shows how often.
_ROWS_PER_TILE, _TILE_SAMPLE = 6, 128
# With this many features, of which tiles use under this share, the rows of a block are sorted.
_FEWEST_FEATURES_TO_SORT, _SHARE_TO_SORT = 128, 0.97
# A row alone is bound by loads. Beyond this many features that it cannot skip, tiles are quicker.
_MOST_FEATURES_OF_CHEAP_ROW = 28
# Pairs skip no feature, but take this share of the time, from this many features on. They gain less
# with AVX2's few registers.
_PAIRS_WITH_AVX512, _PAIRS_WITH_AVX2 = (0.75, 12), (0.9, 48)
# Rows of this many features are not packed if one side has few. A square matrix may have more rows,
# since without packing it can be cut finely along its diagonal, and only half is computed.
_FEWEST_DIRECT_FEATURES, _MOST_DIRECT_ROWS, _MOST_DIRECT_ROWS_OF_SQUARE = 256, 48, 255


class Features:
    """A matrix, as ``values * scale``, with what the choice of arithmetic needs to know of it."""

    def __init__(self, X: Matrix, workers: Workers, *, try_bytes: bool = True) -> None:
        self.X, self._workers = X, workers
        self._density = X.nnz / max(1, X.shape[0] * X.shape[1]) if sparse.issparse(X) else 1.0
        # From these densities on, a dense copy is both faster and not much larger than the matrix.
        self.is_sparse, could_be_bytes = self._density < 1 / 4, self._density >= 1 / 16
        found = None
        if try_bytes and could_be_bytes:
            fits = _FEWEST_BYTE_FEATURES <= X.shape[1] <= core().MAX_BYTE_FEATURES
            found = as_bytes(X, workers) if fits else None
        self.is_bytes = found is not None
        self.values, self.scale = found or (X, 1.0)
        self._views: dict[tuple, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Native views cannot travel to another process."""
        return vars(self) | {"_views": {}}

    def native(self, *, as_bytes: bool = False) -> Any:
        """The native view of ``X``, or of its bytes."""
        key = (core(), as_bytes)
        if key not in self._views:
            self._views[key] = native_rows(self.values if as_bytes else self.X)
        return self._views[key]

    def without_bytes(self) -> "Features":
        return Features(self.X, self._workers, try_bytes=False) if self.is_bytes else self

    @property
    def byte_error(self) -> float:
        """How far ``values * scale`` may be from ``X``, relative to each value."""
        if math.frexp(self.scale)[0] == 0.5:
            return 0.0
        return 2 * _ROUNDOFF[self.X.dtype]

    @property
    def cost(self) -> float:
        """The work of one dot product with a row, in float32 multiplications."""
        if self.is_bytes:
            return self.X.shape[1] / 4
        return 4 * self.X.size / self.X.shape[0] + 1 if self.is_sparse else self.X.shape[1]

    @property
    def most_stored(self) -> int:
        """The most values that are stored for one row."""
        return int(np.diff(self.X.indptr).max()) if sparse.issparse(self.X) else self.X.shape[1]

    @cached_property
    def squared_norms(self) -> Floats:
        norms = self._for_each_row(self.native(as_bytes=self.is_bytes).squared_norms)
        return norms * self.scale**2 if self.is_bytes else norms

    @cached_property
    def longest(self) -> float:
        """The largest squared length of a row."""
        return float(self.squared_norms.max())

    def sample(self, most: int) -> NDArray:
        """Up to ``most`` evenly spaced rows, as a dense array."""
        rows = self.X[:: self.X.shape[0] // most + 1]
        return rows.toarray() if sparse.issparse(rows) else rows

    @cached_property
    def centre(self) -> Floats:
        """The median of a sample: distances from it lose less to rounding than from the origin."""
        sample = self.sample(_CENTRE_SAMPLE)
        return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)

    @cached_property
    def centred_norms(self) -> Floats:
        """Each row's squared distance from ``centre``."""
        return self._for_each_row(partial(core().squared_distances, self.native(), self.centre))

    def used_in_tiles(self, origin: Floats, n_rows: int = _ROWS_PER_TILE) -> float:
        """The mean number of features that a tile cannot skip, as it does most one-hot columns."""
        sample = self.sample(_TILE_SAMPLE)
        return float((1 - (sample == origin).mean(axis=0) ** n_rows).sum())

    @cached_property
    def is_mostly_constant(self) -> bool:
        """Whether a few rows agree in most features. This test needs no centre."""
        sample = self.sample(_ROWS_PER_TILE)
        return bool((sample == sample[0]).all(axis=0).mean() > 1 / 2)

    def count_differences(self, origin: Floats) -> Floats:
        """For each row, the number of features in which it differs from ``origin``."""
        return self._for_each_row(partial(core().count_differences, self.native(), origin))

    @cached_property
    def suits_pairs(self) -> bool:
        """Whether distances are quicker in pairs of features than by skipping some."""
        width = self.X.shape[1]
        share, fewest = _PAIRS_WITH_AVX512 if level() == "avx512" else _PAIRS_WITH_AVX2
        return width >= fewest and self.used_in_tiles(self.centre) > share * width

    def _for_each_row(self, compute: Callable[[int, Floats], None]) -> Floats:
        """``compute(first, out)`` writes a number for each row from ``first`` on."""
        values = np.empty(self.X.shape[0])
        if self.X.size <= _SMALL_SIZE:
            compute(0, values)
        else:
            self._workers.map(lambda span: compute(span.start, values[span]), row_spans(self.X))
        return values

    def variance(self, weights: Floats | None) -> float:
        """The variance of all the values together, each row counted by its weight."""
        self._refuse_beyond_range(self.longest)
        n_rows, width = self.X.shape
        if weights is None and not sparse.issparse(self.X) and self.X.size <= _SMALL_SIZE:
            mean = float(self.X.sum(dtype=np.float64)) / self.X.size
            core().squared_distances(
                self.native(), np.full(width, mean), 0, norms := np.empty(n_rows)
            )
            variance = float(norms.sum()) / self.X.size
            return variance if variance > _CONSTANT * mean**2 else 0.0
        shares = np.full(n_rows, 1 / n_rows) if weights is None else weights / weights.sum()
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
        return total / width if total > width * _CONSTANT * mean_square else 0.0

    def refuse_overflow(self, kernel: Kernel) -> None:
        self._refuse_beyond_range(_largest_value(kernel, self.longest))

    def _refuse_beyond_range(self, largest: float) -> None:
        if largest < _LARGEST_KERNEL_VALUE:
            return
        extreme = max(float(self.X.max()), float(self.X.min()), key=abs)
        raise ValueError(
            f"The kernel overflows on these data, which hold the value {extreme:g}. "
            "Scale the features, or lower gamma or degree."
        )


def _largest_value(kernel: Kernel, squared_length: float) -> float:
    """A bound on the kernel, and on what leads to it, for rows of up to this length."""
    try:
        magnitude = kernel.definition.magnitudes(kernel, squared_length)  # type: ignore[arg-type]
    except OverflowError:
        return math.inf
    return max(squared_length, float(kernel.gain) * squared_length, float(magnitude))


@dataclass(frozen=True)
class FeatureSource:
    """A built-in kernel between the rows of two matrices, in one arithmetic."""

    kernel: Kernel
    #: The left matrix. Error bounds are for its rows.
    features: Features
    #: "Byte", "Float", "Paired", "Direct", "Sparse" or "Device".
    arithmetic: str
    #: The two matrices as the loops read them, and the function that they apply.
    left: Any
    right: Any
    function: Any
    #: Is subtracted from all rows, if it is not None.
    centre: Floats | None
    by_differences: bool
    cost: float
    #: The most roundings that a term of a dot product goes through.
    depth: int
    dtype: np.dtype = field(default=FLOAT64, kw_only=True)

    def pack(self, columns: Indices) -> Columns:
        packer = getattr(core(), f"{self.arithmetic}Columns{8 * self.dtype.itemsize}")
        packed = packer(self.right, columns, self.origin, self.function)
        return _FeatureColumns(self.left, packed, self._features_used)

    @cached_property
    def _features_used(self) -> Floats | None:
        """For each row, the features that it cannot skip; None if their order gains nothing."""
        if self.cost < _FEWEST_FEATURES_TO_SORT or self.cost_in_tiles > _SHARE_TO_SORT * self.cost:
            return None
        return self.features.count_differences(self.origin)

    @cached_property
    def origin(self) -> Floats:
        return np.zeros(self.left.n_columns) if self.centre is None else self.centre

    @cached_property
    def cost_in_tiles(self) -> float:
        """``cost`` without the features that a tile skips."""
        if self.arithmetic != "Float" or self.by_differences:
            return self.cost
        return self.features.used_in_tiles(self.origin)

    @cached_property
    def has_cheap_rows(self) -> bool:
        """Whether a row alone is computed sooner than it is written to a symmetric matrix."""
        if self.arithmetic not in ("Float", "Paired"):
            return False
        return self.cost <= _MOST_FEATURES_OF_CHEAP_ROW or (
            not self.by_differences
            and self.features.used_in_tiles(self.origin, 1) <= _MOST_FEATURES_OF_CHEAP_ROW
        )

    @cached_property
    def rounding(self) -> Floats:
        magnitudes = self.kernel.definition.magnitudes(self.kernel, self._lengths)
        return np.sqrt((self._errors(self._lengths, self._n_roundings), magnitudes))

    @property
    def _n_roundings(self) -> int:
        """Besides the sum's own, centring and norms take 12 roundings.

        In pairs, the terms of a product add up to at most ½(‖x‖ + ‖z‖)², and a norm to twice its
        usual size. The norms are summed in float64.

        In float32, an RBF value and its weight may go through 13 more (cpp/kernel/rbf_sums.hpp).
        Seven cover those, since that kernel's bound counts each twice.
        """
        is_dense_rbf = self.kernel.name == "rbf" and self.arithmetic in ("Float", "Paired")
        in_sums = 7 if is_dense_rbf and self.dtype == FLOAT32 else 0
        if self.arithmetic != "Paired":
            return self.depth + 12 + in_sums
        return (3 if self.dtype == FLOAT64 else 1) * (self.depth + 2) + 28 + in_sums

    @cached_property
    def usual_errors(self) -> Floats:
        """Not a bound: the errors of a sum of n terms usually grow as the root of n."""
        return self._errors(self._lengths, 1 + self.cost**0.5 / 4)

    @property
    def _lengths(self) -> Floats:
        return self.features.squared_norms if self.centre is None else self.features.centred_norms

    def _errors(self, lengths: Any, n_roundings: float) -> Floats:
        """The e(x) of kernels.py."""
        roundoff, definition = _ROUNDOFF[self.dtype], self.kernel.definition
        kappa, has_no_cancellation = n_roundings * roundoff, self.by_differences
        if self.arithmetic == "Byte":
            kappa = roundoff + 2 * self.features.byte_error
            has_no_cancellation = definition.takes_distances and not self.features.byte_error
        # Without cancellation, a distance is as exact as one from the origin.
        lengths = 0 * lengths if has_no_cancellation else lengths
        return definition.errors(self.kernel, lengths, kappa, roundoff)

    @property
    def is_dense_linear(self) -> bool:
        return self.kernel.name == "linear" and not sparse.issparse(self.features.X)

    def cancels(self) -> bool:
        """Whether distances by products could leave too large an error."""
        if not self.kernel.definition.takes_distances:
            return False
        return self._errors(float(self._lengths.max()), self._n_roundings) > LARGEST_ERROR  # type: ignore[return-value]

    def in_float32(self) -> Self | None:
        """The same source in float32, unless that would leave its range or be far off."""
        longest = float(self._lengths.max())
        sizes = (longest, _largest_value(self.kernel, longest), max(self.kernel.gamma, 1.0))
        is_in_range = all(_FLOAT32_RANGE[0] < one < _FLOAT32_RANGE[1] for one in sizes)
        if self.by_differences or self.arithmetic == "Direct" or not is_in_range:
            return None
        narrow = replace(self, dtype=FLOAT32)
        is_close = narrow.usual_errors <= _LARGEST_FLOAT32_ERROR * narrow.rounding[1] ** 2
        return narrow if is_close.all() else None

    def in_float64(self) -> "FeatureSource":
        """For a kernel of one matrix: the source that a fit ends with if float32 fails.

        Bytes match float32 data only to their rounding, and large multipliers magnify that.
        """
        if self.arithmetic == "Byte" and self.features.byte_error > 2 * _ROUNDOFF[FLOAT64]:
            return self._in_floats
        return self if self.dtype == FLOAT64 else replace(self, dtype=FLOAT64)

    @cached_property
    def _in_floats(self) -> "FeatureSource":
        plain = self.features.without_bytes()
        return feature_source(self.kernel, plain, plain)

    @cached_property
    def reference(self) -> "FeatureSource":
        """For a kernel of one matrix: in float64 on the host, by direct differences.

        Integer distances are exact, and so equal those.
        """
        if self.arithmetic == "Byte" and self.features.byte_error <= 2 * _ROUNDOFF[FLOAT64]:
            return self.in_float64()
        plain = self.features.without_bytes()
        return feature_source(self.kernel, plain, plain, by_differences=True, may_be_direct=True)

    def products(self) -> "FeatureSource":
        """The source of the dot products or distances that ``function`` is applied to."""
        takes_distances = self.kernel.definition.takes_distances
        identity = core().KernelFunction("linear", takes_distances, self.by_differences, 1, 0, 1)
        return replace(self, function=identity)


@dataclass(frozen=True)
class RoundedSource(FeatureSource):
    """Values that are computed in float64 and kept in float32, which leaves only one rounding."""

    exact: FeatureSource = field(kw_only=True)

    @classmethod
    def of(cls, exact: FeatureSource) -> Self:
        given = {each.name: getattr(exact, each.name) for each in fields(FeatureSource)}
        given["dtype"] = FLOAT32
        return cls(**given, exact=exact)

    def pack(self, columns: Indices) -> Columns:
        packed = self.exact.pack(columns)
        return WrittenColumns(lambda rows, _, *place: packed.fill(rows, *place), columns, FLOAT32)

    def _errors(self, lengths: Any, n_roundings: float) -> Floats:
        magnitudes = self.kernel.definition.magnitudes(self.kernel, lengths)
        return self.exact._errors(lengths, n_roundings) + _ROUNDOFF[FLOAT32] * magnitudes

    @property
    def _n_roundings(self) -> int:
        return self.exact._n_roundings

    def in_float64(self) -> FeatureSource:
        return self.exact


@dataclass(frozen=True)
class _FeatureColumns:
    left: Any
    packed: Any
    features_used: Floats | None

    def fill(self, rows: Indices, out: NDArray, slots: Indices, offset: int) -> None:
        if self.features_used is not None:
            # Rows that skip equally many features often skip the same ones.
            order = self.features_used[rows].argsort()
            rows, slots = rows[order], slots[order]
        self.packed.fill(self.left, rows, out, slots, offset)

    def accumulate(self, rows: Indices, weights: Floats, out: Floats, offset: int) -> None:
        self.packed.accumulate(self.left, rows, weights, out, offset)


def feature_source(
    kernel: Kernel,
    left: Features,
    right: Features,
    *,
    by_differences: bool = False,
    may_pair: bool = True,
    may_be_direct: bool = False,
) -> FeatureSource:
    """The quickest source in float64 whose distances are right."""
    takes_distances, width = kernel.definition.takes_distances, left.X.shape[1]
    by_differences &= takes_distances
    if not (right.is_bytes and takes_distances):
        right.refuse_overflow(kernel)
    if left.is_bytes and right.is_bytes and left.scale == right.scale and not by_differences:
        rows, columns = left.native(as_bytes=True), right.native(as_bytes=True)
        function = kernel.native(left.scale)
        return FeatureSource(
            kernel, left, "Byte", rows, columns, function, None, False, width / 4, 0
        )
    is_direct = may_be_direct and suits_direct(left, right, by_differences=by_differences)
    by_differences |= is_direct and takes_distances
    function, centre = kernel.native(by_differences=by_differences), None
    if left.is_sparse or right.is_sparse:
        arithmetic, cost = "Sparse", 4 * left.X.size / left.X.shape[0] + 1
        depth = left.most_stored + right.most_stored
        rows, columns = _sparse_views(left, right)
    else:
        arithmetic = "Direct" if is_direct else "Float"
        cost, depth = width, min(width, _STRETCH) + width // _STRETCH
        rows, columns = left.native(), right.native()
        centre = left.centre if takes_distances and not by_differences else None
        if centre is not None and may_pair and adds_beside_products() and left.suits_pairs:
            arithmetic = "Paired"
    source = FeatureSource(
        kernel, left, arithmetic, rows, columns, function, centre, by_differences, cost, depth
    )
    if not by_differences and source.cancels():
        is_paired = arithmetic == "Paired"
        return feature_source(kernel, left, right, by_differences=not is_paired, may_pair=False)
    return source


def suits_direct(left: Features, right: Features, *, by_differences: bool = False) -> bool:
    """Whether dense rows are so long, and those of one side so few, that packing does not pay.

    Nor does it pay with more rows, if their distances are differences anyway.
    """
    A, B = left.X, right.X
    if A.shape[1] < _FEWEST_DIRECT_FEATURES or sparse.issparse(A) or sparse.issparse(B):
        return False
    most = _MOST_DIRECT_ROWS_OF_SQUARE if left is right else _MOST_DIRECT_ROWS
    if (n_rows := min(len(A), len(B))) <= most < 2 * n_rows and left.is_mostly_constant:
        # Only packed tiles skip features, such as one-hot columns.
        most //= 2
    return A.dtype == B.dtype and (by_differences or n_rows <= most)


def _sparse_views(left: Features, right: Features) -> tuple[Any, Any]:
    """Hashed features can number billions, and the sparse product keeps a table of them."""
    A, B = left.X, right.X
    if not (A.shape[1] > A.size + B.size and sparse.issparse(A) and sparse.issparse(B)):
        return left.native(), right.native()
    used = np.union1d(np.append(A.indices, 0), B.indices)

    def narrow(X: Matrix) -> Any:
        columns = np.searchsorted(used, X.indices)
        return native_rows(sparse.csr_array((X.data, columns, X.indptr), (X.shape[0], len(used))))

    return (narrow(A),) * 2 if A is B else (narrow(A), narrow(B))


@dataclass(frozen=True)
class DeviceSource(FeatureSource):
    """A built-in kernel on another device, which cuts up its own work and holds its own caches."""

    #: What the device can spare for all caches together.
    most_cache_bytes: int = 0

    def open_view(self, *arguments: Any) -> Any:
        """Takes the arguments of ``KernelView`` that follow the source."""
        raise NotImplementedError
