"""Kernel blocks, the row cache and the residual updates on a PyTorch device.

The data are sent once, in their most compact type. A round of the solver then waits for the device
twice: for the newcomers' rows of the working set's matrix, and for the change in the residuals.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers, spans
from hingemix._compute.torch_device import Device, torch_type
from hingemix.svm._kernel.arithmetic import DeviceSource, Features
from hingemix.svm._kernel.cache import Arena, RowCache
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.sources import Columns
from hingemix.svm._kernel.views import LEAST_COST_TO_CACHE, KernelView

_VALUES_PER_UPLOAD = 1 << 23
_EPSILON = float(np.finfo(np.float64).eps)


def device_source(kernel: Kernel, features: Features, device: Device) -> DeviceSource:
    """The kernel of one matrix in float64. Data may take half the memory, caches a quarter."""
    features.refuse_overflow(kernel)
    # Bytes are sent only if they are the data to the precision of float64.
    features = features.without_bytes() if features.byte_error > _EPSILON else features
    width = features.X.shape[1]
    with device.reporting_exhaustion():
        values = upload_dense(features.values, device)
        # Only now, because the centre too needs dense rows, and the upload refuses too wide ones.
        centre = features.centre if kernel.definition.takes_distances else None
        origin = np.zeros(width) if centre is None else centre
        origin = np.rint(origin / features.scale) if features.is_bytes else origin
        table = _Table(device, values, device.upload(origin), features.scale)
        # Other threads may be on another stream.
        device.wait()
    source = _TorchSource(
        kernel, features, "Device", table, table, None, centre, by_differences=False,
        cost=width, depth=width, most_cache_bytes=device.free_bytes // 4,
    )  # fmt: skip
    return replace(source, centre=None, by_differences=True) if source.cancels() else source


def upload_dense(X: Matrix, device: Device) -> Tensor:
    if (size := X.shape[0] * X.shape[1] * X.dtype.itemsize) > device.free_bytes // 2:
        raise MemoryError(
            f"As a dense matrix the data take {size / 1e6:,.0f} MB, and device={device.name!r} "
            f"has room for {device.free_bytes / 2e6:,.0f} MB of data. Fit without a device."
        )
    values = device.empty(X.shape, X.dtype)
    for span in spans(X.shape[0], min(_VALUES_PER_UPLOAD, device.block_values()) // X.shape[1] + 1):
        values[span] = device.upload(X[span].toarray() if sparse.issparse(X) else X[span])
    return values


class _Table(NamedTuple):
    """The data, which are ``values * scale``."""

    device: Device
    values: Tensor
    #: Where distances are taken from, in the units of ``values``. It consists of such values.
    origin: Tensor
    scale: float


@dataclass(frozen=True)
class _TorchSource(DeviceSource):
    def pack(self, columns: Indices) -> Columns:
        return _Columns(self, columns)

    def open_view(self, *arguments: Any) -> KernelView:
        return _View(self, *arguments)


class _Columns:
    """A list of columns. Gathering them costs little beside a product, so each block does it."""

    def __init__(self, source: _TorchSource, columns: Indices) -> None:
        self._source, self._table, self._dtype = source, source.left, torch_type(source.dtype)
        self._device, self._width = self._table.device, len(columns)
        with self._device.reporting_exhaustion():
            self._columns = self._device.upload(columns)

    def fill(self, rows: Indices, out: NDArray, slots: Indices, offset: int) -> None:
        def fetch(run: slice, span: slice, block: Tensor) -> None:
            out[slots[run], offset + span.start : offset + span.stop] = self._device.download(block)

        with self._device.reporting_exhaustion():
            self.for_each_block(rows, fetch)

    def accumulate(self, rows: Indices, weights: Floats, out: Floats, offset: int) -> None:
        with self._device.reporting_exhaustion():
            sums = self._device.zeros(len(weights), self._width)
            self.add_products(rows, weights, sums)
            out[:, offset : offset + self._width] += self._device.download(sums)

    def add_products(self, rows: Indices, weights: Floats, sums: Tensor) -> None:
        """``accumulate``, into sums that stay on the device."""
        factors = self._device.upload(weights)

        def add(run: slice, span: slice, block: Tensor) -> None:
            sums[:, span].add_(self._device.product(factors[:, run], block.double()))

        self.for_each_block(rows, add)

    def for_each_block(self, rows: Indices, visit: Callable[[slice, slice, Tensor], None]) -> None:
        """Call ``visit(run, span, K(rows[run], columns[span]))`` until the matrix is covered."""
        device, depth = self._device, self._table.values.shape[1]
        n_values, longest = device.block_values(depth), max(1, device.block_values() // 2 // depth)
        height = max(1, min(len(rows), longest, max(n_values // self._width, int(n_values**0.5))))
        chosen, columns = device.upload(rows), spans(self._width, min(longest, n_values // height))
        for run in spans(len(rows), height):
            for span in columns:
                if run.start or span.start:
                    device.wait()
                with device.lock:
                    visit(run, span, self._block(chosen[run], self._columns[span]))

    def _block(self, rows: Tensor, columns: Tensor) -> Tensor:
        left, right, source = self._gather(rows), self._gather(columns), self._source
        return kernel_values(
            self._device, source.kernel, left, right, source.by_differences, self._table.scale
        )

    def _gather(self, rows: Tensor) -> Tensor:
        values = self._table.values.index_select(0, rows)
        if self._source.centre is not None:
            values = values - self._table.origin.to(torch.promote_types(values.dtype, self._dtype))
        return values.to(self._dtype)


def kernel_values(
    device: Device,
    kernel: Kernel,
    left: Tensor,
    right: Tensor,
    by_differences: bool,
    scale: float = 1.0,
) -> Tensor:
    """The kernel between two sets of rows, which were divided by ``scale``."""
    if by_differences:
        values = torch.cdist(left, right, compute_mode="donot_use_mm_for_euclid_dist").square_()
    else:
        values = device.product(left, right.T)
        if kernel.definition.takes_distances:
            values = _squared_distances(left, right, values)
    values.mul_(scale**2 * kernel.gain)
    for operation, operands in kernel.steps():
        getattr(values, f"{operation}_")(*operands)
    return values


def _squared_distances(left: Tensor, right: Tensor, products: Tensor) -> Tensor:
    """They take the place of the dot products."""
    norms = (left * left).sum(1, keepdim=True) + (right * right).sum(1)
    distances = products.mul_(-2).add_(norms)
    if distances.dtype == torch.float32:
        return distances.clamp_(min=0)
    # Rounding must not part a row from its copy, however far both are from the centre.
    return distances.masked_fill_(distances <= norms.mul_(_EPSILON * (4 + left.shape[1] ** 0.5)), 0)


class _MirroredArena(Arena):
    """Hands out device memory. It counts against a host arena, whose pages stay untouched."""

    def __init__(self, host: Arena, device: Device) -> None:
        self._host, self._device = host, device

    @property
    def free_bytes(self) -> int:
        return self._host.free_bytes

    def remainder(self) -> Arena:
        return self._host.remainder()

    def take(self, n_rows: int, n_columns: int, dtype: np.dtype) -> Any:
        self._host.take(n_rows, n_columns, dtype)
        return self._device.empty((n_rows, n_columns), dtype)


class _View(KernelView):
    """A view whose cached rows lie on the device, while the host keeps track of them."""

    def __init__(
        self,
        source: _TorchSource,
        rows: Indices,
        workers: Workers,
        arena: Arena,
        copies: int,
        spare_bytes: int,
    ) -> None:
        super().__init__(source, rows, workers, None, copies)
        self._table: _Table = source.left
        self._device = self._table.device
        self._blocks = _Columns(source, rows)
        if source.cost >= LEAST_COST_TO_CACHE:
            with self._device.reporting_exhaustion():
                mirror = _MirroredArena(arena, self._device)
                self._cache = RowCache(len(rows), source.dtype, mirror, spare_bytes)

    def _write_quick_rows(self, members: Indices, slots: Indices, gram: NDArray) -> Indices:
        """The device computes them all in one block, which the host's threads then mirror."""
        self.source.pack(self.rows[members]).fill(self.rows[members[slots]], gram, slots, 0)
        return slots[:0]

    def _add_distinct(
        self, positions: Indices, weights: Floats, out: Floats, recurs: NDArray
    ) -> None:
        # Rows beyond what the cache holds go round it in large blocks, not through it in small.
        n_cached = 0 if self._cache is None else min(len(positions), self._cache.capacity)
        with self._device.reporting_exhaustion():
            sums = self._device.zeros(1, len(out))
            if self._cache is not None:
                for run, slots in self._cache.fetch(positions[:n_cached], self._store):
                    self._add_cached(self._cache.values, slots, weights[:n_cached][run], sums)
            if n_cached < len(positions):
                rest = self._distinct[positions[n_cached:]]
                self._blocks.add_products(rest, weights[None, n_cached:], sums)
            out += self._device.download(sums)[0]

    def _store(self, positions: Indices, values: Any, slots: Indices) -> None:
        places = self._device.upload(slots)

        def write(run: slice, span: slice, block: Tensor) -> None:
            # The slots are distinct, so the order in which they are written does not matter.
            values[:, span].index_copy_(0, places[run], block)

        self._blocks.for_each_block(self._distinct[positions], write)

    def _add_cached(self, values: Any, slots: Indices, weights: Floats, sums: Tensor) -> None:
        device = self._device
        places, factors = device.upload(slots), device.upload(weights[None])
        for run in spans(len(slots), device.block_values() // values.shape[1] + 1):
            with device.lock:
                sums += device.product(
                    factors[:, run], values.index_select(0, places[run]).double()
                )
