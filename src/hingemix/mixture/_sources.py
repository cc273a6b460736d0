"""The sources of statistics: rows in memory, in blocks, or on a PyTorch device.

Each does the E-step in one pass, and draws the sample from which starts are made. ``Rows`` does the
arithmetic. ``BlockRows`` adds up the results of each block's ``Rows``, and ``_DeviceRows`` replaces
the native pass by PyTorch's.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute.blocks import Block, Blocks, comes_in_blocks, unchanged
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, spans
from hingemix._streaming import block_matrix, block_weights
from hingemix.mixture import _em_pass
from hingemix.mixture._em import Source
from hingemix.mixture._em_pass import DIAGONAL, EVENLY, POSTERIOR, TRIANGULAR, Densities, Moments
from hingemix.mixture._parameters import (
    Layout,
    Mixture,
    cancellation_limit,
    diagonals,
    outer_products,
)
from hingemix.mixture._sampling import BlockTotals, RowCopies, draw_sample
from hingemix.mixture._statistics import Statistics

if TYPE_CHECKING:
    from hingemix._compute.torch_device import Device
    from hingemix.mixture._torch_pass import DevicePass

# Rows are grouped by which features they lack, within blocks of this many values.
_VALUES_PER_BLOCK = 1 << 21
_NATIVE_TYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.uint8)))


def blocks_of(X: NDArray) -> list[slice]:
    """Runs of rows that are small enough to copy."""
    return spans(len(X), max(1, _VALUES_PER_BLOCK // X.shape[1]))


def is_native(X: NDArray) -> bool:
    """Whether the native pass can read ``X`` where it lies."""
    down, across = X.strides
    is_aligned = X.flags.aligned and not (down % X.itemsize or across % X.itemsize)
    return is_aligned and X.dtype in _NATIVE_TYPES


def constants_among(values: Floats) -> Floats:
    """The value of each column that is constant to within rounding, and NaN for the others."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.where(high - low <= 4e-16 * np.abs(high), low, np.nan)


def split_by_missing(X: NDArray) -> tuple[Indices, Indices]:
    """The positions of the complete rows, and of the others, sorted by what they lack."""
    is_missing = np.isnan(X)
    incomplete = is_missing.any(axis=1)
    positions = np.flatnonzero(incomplete)
    order = np.lexsort(np.packbits(is_missing[positions], axis=1).T)
    return np.flatnonzero(~incomplete), positions[order]


@dataclass
class Rows:
    """A table with optional weights and labels. A label of -1 is unknown."""

    X: NDArray
    weights: Floats | None
    labels: Indices | None
    precision: DTypeLike
    #: Whether ``X`` may hold NaN.
    has_missing: bool
    workers: Workers

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.X), self.X.shape[1]

    def take(self, positions: Indices | slice) -> "Rows":
        """Some of the rows."""
        return replace(
            self,
            X=self.X[positions],
            weights=None if self.weights is None else self.weights[positions],
            labels=None if self.labels is None else self.labels[positions],
        )

    def with_columns(self, columns: Indices) -> "Rows":
        """A copy of some of the columns."""
        return replace(self, X=self.X.take(columns, axis=1))

    def in_float64(self) -> "Rows":
        """The same rows, not copied, with passes in float64."""
        return replace(self, precision=np.float64)

    def constants(self) -> Floats:
        return constants_among(self.column_ranges())

    def column_ranges(self) -> Floats:
        """The least and the largest value of each column, among the rows that have weight."""
        ranges = np.full((2, self.shape[1]), np.nan)
        for block in map(self.take, blocks_of(self.X)):
            X = block.X if block.weights is None else block.X[block.weights > 0]
            if len(X):
                ranges = np.array(
                    [np.fmin(ranges[0], np.fmin.reduce(X)), np.fmax(ranges[1], np.fmax.reduce(X))]
                )
        return ranges

    @classmethod
    def of_sample(
        cls, sample: RowCopies, precision: DTypeLike, has_missing: bool, workers: Workers
    ) -> "Rows":
        weights = None if (sample.weights == 1).all() else sample.weights
        labels = None if (sample.labels < 0).all() else sample.labels
        return cls(sample.X, weights, labels, precision, has_missing, workers)

    def sample(self, size: int, random: np.random.RandomState) -> "Rows":
        """All rows if they are few, and otherwise a representative sample of about ``size``."""
        if len(self.X) <= size:
            return self
        sample = draw_sample(self._over_blocks, [BlockTotals.of(self)], size, random, unchanged)
        return self.of_sample(sample, self.precision, self.has_missing, self.workers)

    def _over_blocks(
        self, function: Callable[["Rows", int], Any], then: Callable[[Any], Any]
    ) -> Any:
        return then(function(self, 0))

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        return function(self.sample(size, random), random)

    def statistics(self, mixture: Mixture, reg_covar: float = 0.0) -> Statistics:
        """One E-step."""
        if self.has_missing:
            return self._statistics_with_missing(mixture, reg_covar)
        if mixture.is_shared and (found := self._statistics_from_total(mixture)) is not None:
            return found
        densities = mixture.densities(self.precision)
        found = self._centred_pass(self.labels, POSTERIOR, densities, densities.means, reg_covar)
        return found.in_layout(Layout.SHARED) if mixture.is_shared else found

    def partition(self, labels: Indices | None, centres: Floats, *, diagonal: bool) -> Statistics:
        """The statistics of complete rows in given groups, whose means are near ``centres``."""
        n_groups, d = centres.shape
        centres = np.ascontiguousarray(centres, self.precision)
        unused = np.zeros((n_groups, d if diagonal else d * d), self.precision)
        form = DIAGONAL if diagonal else TRIANGULAR
        densities = Densities(form, np.zeros(n_groups, self.precision), centres, unused)
        found = self._centred_pass(labels, EVENLY, densities, centres)
        found.log_likelihood = found.entropy = 0.0
        return found

    def _centred_pass(
        self,
        labels: Indices | None,
        rule: int,
        densities: Densities,
        centres: NDArray,
        reg_covar: float = 0.0,
    ) -> Statistics:
        """A pass, repeated about the new means if they prove to be far from ``centres``."""
        # A variance of zero needs no second pass if its rounding error vanishes beside reg_covar.
        harmless = self._limit * reg_covar if self.precision == np.float64 else 0.0
        for _ in range(2):
            moments = self._moments(labels, rule, densities, centres)
            found, is_accurate = self._centred(moments, densities.form, centres, harmless)
            if is_accurate:
                break
            centres = found.means.astype(centres.dtype)
        return found

    def _moments(
        self, labels: Indices | None, rule: int, densities: Densities, centres: NDArray
    ) -> Moments:
        return _em_pass.moments(
            self.X, self.weights, labels, rule, densities, centres, self.workers
        )

    def _centred(
        self, moments: Moments, form: int, centres: NDArray, harmless: float = 0.0
    ) -> tuple[Statistics, bool]:
        counts, means, scatters, is_accurate = _em_pass.centre(
            moments.sums, centres, self._limit, harmless
        )
        if form == TRIANGULAR:
            scatters = scatters.reshape(*centres.shape, -1)
        return Statistics(counts, means, scatters, *moments[1:]), is_accurate

    @cached_property
    def _limit(self) -> float:
        return cancellation_limit(self.precision)

    @cached_property
    def _total(self) -> Statistics:
        """All rows as one group."""
        some = self.X[:: 1 + len(self.X) // 64].astype(np.float64)
        centre = some[0] + (some - some[0]).mean(axis=0)
        return self.partition(None, centre[None], diagonal=False)

    def _statistics_from_total(self, mixture: Mixture) -> Statistics | None:
        """With a shared covariance, a pass needs no second moments and no quadratic terms.

        Both follow from the total scatter. None if too much would cancel on the way.
        """
        total = self._total
        origin = total.means[0].astype(self.precision).astype(np.float64)
        if (densities := mixture.linear_densities(origin, self.precision)) is None:
            return None
        centres = mixture.means.astype(densities.means.dtype, order="C")
        sums, likelihood, entropy = self._moments(self.labels, POSTERIOR, densities, centres)
        counts = sums[:, 0]
        if not (weight := counts.sum()) > 0:
            return None
        moves, weights = sums[:, 1:] / np.maximum(counts, 1e-300)[:, None], counts / weight
        # The means themselves are rounded at their own size, which may be far above the scatter.
        differences = (centres - origin) + moves
        differences -= weights @ differences
        within = total.scatters - outer_products(differences, weights, total.scatters)
        if (diagonals(total.scatters) > self._limit * diagonals(within)).any():
            return None
        whitener, offset = mixture.whiteners[0], total.means[0] - origin
        distance = np.vdot(whitener @ (total.scatters[0] + offset * offset[:, None]), whitener)
        constant = mixture.log_determinants[0] + len(origin) * np.log(2 * np.pi)
        likelihood -= float(weight * (distance + constant)) / 2
        return Statistics(counts, centres + moves, within, likelihood, entropy)

    def _statistics_with_missing(self, mixture: Mixture, reg_covar: float) -> Statistics:
        blocks = blocks_of(self.X)
        groups = [self._groups] if len(blocks) == 1 else (self.take(b)._groups for b in blocks)
        parts = (
            rows._expected_statistics(mixture, reg_covar)
            if rows.has_missing
            else rows.statistics(mixture)
            for group in groups
            for rows in group
        )
        return reduce(operator.add, parts)

    @cached_property
    def _groups(self) -> list["Rows"]:
        """Copies of the complete rows and of the others, where there are any."""
        complete, incomplete = (self.take(positions) for positions in split_by_missing(self.X))
        complete.has_missing = False
        incomplete.X = np.ascontiguousarray(incomplete.X, np.float64)
        return [rows for rows in (complete, incomplete) if len(rows.X)]

    def _expected_statistics(self, mixture: Mixture, reg_covar: float) -> Statistics:
        """The E-step for rows that all have missing values."""
        weights = np.ones(len(self.X)) if self.weights is None else self.weights
        labels = np.full(len(self.X), -1) if self.labels is None else self.labels
        densities = mixture.densities(np.float64)
        moments = _em_pass.incomplete_moments(
            self.X, weights, labels, densities, reg_covar, self.workers
        )
        found = self._centred(moments, densities.form, mixture.means)[0]
        return found.in_layout(Layout.SHARED) if mixture.is_shared else found


@dataclass(frozen=True)
class BlockSettings:
    """What all blocks have in common. Its methods run on one block, wherever that is."""

    precision: DTypeLike
    has_missing: bool
    #: The columns that are used, if not all.
    columns: Indices | None = None

    def rows(self, block: Block) -> Rows:
        X = block_matrix(block)
        if self.columns is not None:
            X = X.take(self.columns, axis=1)
        weights = None if block.weights is None else block_weights(block)
        labels = None if block.y is None else np.array(block.y, np.int64)
        has_missing = self.has_missing and bool(np.isnan(X.min()))
        return Rows(X, weights, labels, self.precision, has_missing, Workers(1))

    def statistics(self, mixture: Mixture, reg_covar: float, block: Block) -> Statistics | None:
        if block.weights is not None and not block.weights.any():
            return None
        return self.rows(block).statistics(mixture, reg_covar)

    def column_ranges(self, block: Block) -> list[Floats]:
        return [self.rows(block).column_ranges()]

    def visit(self, function: Callable[[Rows, int], Any], block: Block) -> Any:
        return function(self.rows(block), block.start)

    def summarise(
        self, function: Callable, random: np.random.RandomState, sample: RowCopies
    ) -> tuple:
        """Also the generator's state, because on a worker it is a copy."""
        rows = Rows.of_sample(sample, self.precision, self.has_missing, Workers(1))
        return function(rows, random), random.get_state(legacy=False)


@dataclass
class BlockRows:
    """A ``Source`` on a file or a Dask array."""

    blocks: Blocks
    settings: BlockSettings
    #: One for each block.
    block_totals: list[BlockTotals]

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, d = self.blocks.shape
        return n_rows, d if self.settings.columns is None else len(self.settings.columns)

    @property
    def precision(self) -> DTypeLike:
        return self.settings.precision

    @property
    def has_missing(self) -> bool:
        return self.settings.has_missing

    def statistics(self, mixture: Mixture, reg_covar: float = 0.0) -> Statistics:
        return self.blocks.sum(partial(self.settings.statistics, mixture, reg_covar))

    def with_columns(self, columns: Indices) -> "BlockRows":
        return replace(self, settings=replace(self.settings, columns=columns))

    def in_float64(self) -> "BlockRows":
        return replace(self, settings=replace(self.settings, precision=np.float64))

    def constants(self) -> Floats:
        return constants_among(np.concatenate(self.blocks.sum(self.settings.column_ranges)))

    def sample(self, size: int, random: np.random.RandomState) -> Rows:
        sample = draw_sample(self._over_blocks, self.block_totals, size, random, unchanged)
        return Rows.of_sample(sample, self.precision, self.settings.has_missing, Workers(1))

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        then = partial(self.settings.summarise, function, random)
        summary, state = draw_sample(self._over_blocks, self.block_totals, size, random, then)
        random.set_state(state)
        return summary

    def _over_blocks(self, function: Callable[[Rows, int], Any], then: Callable[[Any], Any]) -> Any:
        return self.blocks.sum(partial(self.settings.visit, function), then)


@dataclass
class _DeviceRows(Rows):
    """Rows whose passes run on a device. The samples for starts stay on the host."""

    on_host: Rows
    passes: "DevicePass"

    def take(self, positions: Indices | slice) -> Rows:
        return self.on_host.take(positions)

    def sample(self, size: int, random: np.random.RandomState) -> Rows:
        return self.on_host.sample(size, random)

    def _moments(
        self, labels: Indices | None, rule: int, densities: Densities, centres: NDArray
    ) -> Moments:
        assert labels is None or labels is self.labels
        return self.passes.moments(rule, densities, centres, with_labels=labels is not None)


def open_device(name: str | None, X: Any) -> "Device | None":
    """The named device. Call it before the data are checked, which may read a large file."""
    if name is None:
        return None
    if comes_in_blocks(X):
        raise ValueError(
            f"device={name!r} takes data in memory, not a Dask array, a streamed file or a memory "
            "map too large to load. Leave device=None, or give partial_fit one block at a time."
        )
    from hingemix._compute.torch_device import Device

    return Device(name)


def placed_on(device: "Device | None", rows: Source) -> Source:
    """The same source, with its passes on the device if there is one."""
    if device is None:
        return rows
    from hingemix.mixture._torch_pass import DevicePass

    assert isinstance(rows, Rows)
    if rows.has_missing:
        raise ValueError(
            f"X contains NaN, and device={device.name!r} takes complete rows only. For missing "
            "values, leave device=None."
        )
    passes = DevicePass(device, rows.X, rows.weights, rows.labels)
    return _DeviceRows(
        rows.X, rows.weights, rows.labels, rows.precision, False, rows.workers, rows, passes
    )
