"""The pass of passes.py on a PyTorch device.

The rows are sent once if they take at most a quarter of its free memory, and otherwise in each
pass. With the rows there, a pass sends the coefficients and fetches the sums, and nothing else.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from hingemix._compute.blocks import add
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import spans
from hingemix._compute.torch_device import Device
from hingemix.svm._kernel.model import pairs_of_each_class
from hingemix.svm._kernel.torch_source import kernel_values, upload_dense
from hingemix.svm._nystroem.centres import Centres
from hingemix.svm._nystroem.passes import Function, Sums
from hingemix.svm._nystroem.rows import Rows, TrainingRows


class _GroupRows(NamedTuple):
    """Rows of one group, on the device."""

    group: int
    X: Tensor
    y: Tensor
    costs: Tensor


class _Margins(NamedTuple):
    """The conditions on the rows of one group: one for each other class, or two in regression."""

    problems: Indices
    sides: Indices
    #: By condition and centre: the line of the coefficient, and whether the centre takes part.
    lines: Indices
    is_used: np.ndarray

    @classmethod
    def of(cls, group: int, centres: Centres) -> "_Margins":
        n_groups, owners = len(centres.counts), centres.groups
        if n_groups == 1:
            lines = np.zeros((2, len(centres)), np.int64)
            return cls(np.zeros(2, np.int64), np.arange(2), lines, lines == 0)
        others = np.delete(np.arange(n_groups), group)[:, None]
        lines = np.where(owners == group, others - (others > group), group - (group > others))
        is_used = (owners == group) | (owners == others)
        return cls(pairs_of_each_class(n_groups)[group], 1 * (others[:, 0] < group), lines, is_used)


class DevicePass:
    """A `Pass`."""

    def __init__(
        self, device: Device, rows: TrainingRows, centres: Centres, epsilon: float
    ) -> None:
        self._device, self._rows, self._centres, self._epsilon = device, rows, centres, epsilon
        n_rows, width = rows.blocks.shape
        takes_distances = centres.kernel.definition.takes_distances
        self._by_differences = centres.needs_differences
        self._resident: list[_GroupRows] | None = None
        with device.reporting_exhaustion():
            self._vectors = upload_dense(centres.vectors, device)
            is_moved = takes_distances and not self._by_differences
            self._origin = device.upload(centres.features.centre if is_moved else np.zeros(width))
            if n_rows * (width * centres.vectors.dtype.itemsize + 16) <= device.free_bytes // 4:
                self._resident = _join(rows.sum(self._upload))

    def __call__(self, function: Function, in_float32: bool) -> Sums:
        if self._resident is not None:
            return self._sums(self._resident, function, in_float32)

        def send_and_add(rows: Rows) -> Sums:
            with self._device.lock:
                runs = spans(len(rows.y), self._device.block_values() // rows.X.shape[1] + 1)
                parts = (self._upload(rows.take(run)) for run in runs)
                return reduce(add, (self._sums(part, function, in_float32) for part in parts))

        return self._rows.sum(send_and_add)

    def _upload(self, rows: Rows) -> list[_GroupRows]:
        device, parts = self._device, []
        with device.reporting_exhaustion():
            for group in np.unique(rows.groups[rows.costs > 0]).tolist():
                own = rows.take(np.flatnonzero((rows.groups == group) & (rows.costs > 0)))
                X = upload_dense(own.X, device) if sparse.issparse(own.X) else device.upload(own.X)
                parts.append(_GroupRows(group, X, device.upload(own.y), device.upload(own.costs)))
        # Other threads may be on another stream.
        device.wait()
        return parts

    def _sums(self, parts: list[_GroupRows], function: Function, in_float32: bool) -> Sums:
        columns = np.arange(len(self._centres))
        sums = Sums.zeros(function, len(self._centres.counts))
        for part in parts:
            margins = _Margins.of(part.group, self._centres)
            signs = 1.0 - 2 * margins.sides
            beta = signs[:, None] * function.coefficients[margins.lines, columns] * margins.is_used
            intercepts = signs * function.intercepts[margins.problems]
            with self._device.reporting_exhaustion():
                found = self._add_group(part, beta, intercepts, in_float32)
            places = np.broadcast_arrays(margins.sides[:, None], margins.lines, columns)
            np.add.at(sums.pulls, tuple(places), found[:, :-4] * margins.is_used)
            sums.totals[margins.problems, margins.sides] += found[:, -4:-1]
            sums.n_active[part.group] += round(found[0, -1])
        return sums

    def _add_group(
        self, rows: _GroupRows, beta: Floats, intercepts: Floats, in_float32: bool
    ) -> Floats:
        """For each condition: the pulls, the three totals, and the rows that have any loss."""
        device, dtype = self._device, torch.float32 if in_float32 else torch.float64
        n_centres, width = self._vectors.shape
        centres = (self._vectors - self._origin).to(dtype)
        factors, shifts = device.upload(beta.T).to(dtype), device.upload(intercepts)
        sums = device.zeros(len(beta), n_centres + 4)
        height = max(1, device.block_values(width) // max(n_centres, width))
        for run in spans(len(rows.y), height):
            device.wait()
            X, costs = (rows.X[run] - self._origin).to(dtype), rows.costs[run, None]
            kernel = kernel_values(device, self._centres.kernel, X, centres, self._by_differences)
            if len(self._centres.counts) > 1:
                wanted = 1 - shifts
            else:
                wanted = torch.stack([rows.y[run], -rows.y[run]], 1) - shifts - self._epsilon
            excess = (wanted - device.product(kernel, factors)).clamp_(min=0)
            alpha = 2 * costs * excess
            sums[:, :-4].add_(device.product(alpha.T.to(dtype), kernel))
            totals = (alpha * excess / 2, alpha, (excess > 0).double())
            sums[:, -4:-1].add_(torch.stack([each.sum(0) for each in totals], 1))
            sums[:, -1].add_((excess > 0).any(1).sum())
        return device.download(sums)


def _join(parts: list[_GroupRows]) -> list[_GroupRows]:
    """One part for each group, so that blocks can be large enough to fill the device."""
    joined = []
    for group in sorted({part.group for part in parts}):
        own = [part[1:] for part in parts if part.group == group]
        joined.append(_GroupRows(group, *map(torch.cat, zip(*own, strict=True))))
    return joined
