"""The pass of ``_em_pass.moments`` on a PyTorch device. It sends one array and fetches one.

As in the native pass, a mean is subtracted before anything is multiplied, and sums are formed in
the working precision within a tile of rows and in float64 across tiles. Tiles also turn each
component's one long, thin product into many, which keeps a large card busy.

Tensors have the axes (tile, component, feature, row in the tile), or some of them.
"""

import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import spans
from hingemix._compute.torch_device import Device
from hingemix.mixture._em_pass import DIAGONAL, EVENLY, LINEAR, TRIANGULAR, Densities, Moments

_TILE_ROWS = 512
# Waiting now and then keeps the queue short enough for Ctrl-C.
_BLOCKS_BETWEEN_WAITS = 4
# Smaller responsibilities are far below the rounding of a row's largest, and count as zero.
_NEGLIGIBLE = {torch.float32: 1e-9, torch.float64: 1e-19}


class _Tiles(NamedTuple):
    """Rows with their weights and labels. Copies of the last row, of no weight, fill its tile."""

    X: Tensor
    weights: Tensor
    labels: Tensor


class _Model(NamedTuple):
    """``Densities`` and the centres of the moments, on the device."""

    form: int
    offsets: Tensor
    means: Tensor
    factors: Tensor
    centres: Tensor


class DevicePass:
    """Passes over complete rows.

    The rows stay on the device if they fit in half of its memory. Otherwise every pass sends them
    again, block by block.
    """

    def __init__(
        self, device: Device, X: NDArray, weights: Floats | None, labels: Indices | None
    ) -> None:
        self._device, self._X, self._weights, self._labels = device, X, weights, labels
        # Weights are scaled to at most 1, which the working precision can hold.
        self._unit = 1.0 if weights is None else float(weights.max()) or 1.0
        self._fits_on_device = X.nbytes + 16 * len(X) <= device.free_bytes // 2
        self._kept: dict[int, _Tiles] = {}
        # One pass at a time, so that the memory for blocks does not grow with the threads.
        self._lock = threading.Lock()

    def moments(
        self, rule: int, densities: Densities, centres: NDArray, *, with_labels: bool
    ) -> Moments:
        """The rule is ``POSTERIOR`` or ``EVENLY``."""
        device, (n_components, d) = self._device, centres.shape
        width = 1 + d + (0 if densities.form == LINEAR else densities.factors.shape[1])
        # The widest temporary has a value for each component and feature, or their products.
        per_row = n_components + d if densities.form == LINEAR else n_components * d
        work = d if densities.form == TRIANGULAR else 1
        n_tiles = max(1, device.block_values(2 * work) // (per_row * max(_TILE_ROWS, work)))
        with self._lock, device.reporting_exhaustion():
            model = self._send_model(densities, centres)
            totals = device.zeros(n_components * width + 2)
            sums, likelihood = totals[:-2].view(n_components, width), totals[-2:]
            for count, tiles in enumerate(self._blocks(n_tiles), 1):
                labels = tiles.labels if with_labels and self._labels is not None else None
                _add_block(device, model, rule, tiles, labels, sums, likelihood)
                if count % _BLOCKS_BETWEEN_WAITS == 0:
                    device.wait()
            found = self._unit * device.download(totals)
        largest, entropy = found[-2:].tolist()
        return Moments(found[:-2].reshape(n_components, width), largest + entropy, entropy)

    def _send_model(self, densities: Densities, centres: NDArray) -> _Model:
        """In one transfer."""
        arrays, (n_components, d) = (*densities[1:], centres), centres.shape
        flat = self._device.upload(np.concatenate([array.ravel() for array in arrays]))
        offsets, means, factors, centred_at = flat.split([array.size for array in arrays])
        shape = (n_components, d) if densities.form == LINEAR else (n_components, d, -1)
        return _Model(
            densities.form,
            offsets.view(-1, 1),
            means.view(-1, d, 1),
            factors.view(shape),
            centred_at.view(-1, d, 1),
        )

    def _blocks(self, n_tiles: int) -> Iterator[_Tiles]:
        """Runs of up to ``n_tiles`` tiles."""
        n_rows, d = self._X.shape
        size = _TILE_ROWS * max(1, self._device.block_values() // ((d + 4) * _TILE_ROWS))
        for span in spans(n_rows, size):
            tiles = self._kept.get(span.start) or self._send_rows(span)
            if self._fits_on_device:
                self._kept[span.start] = tiles
            for run in spans(len(tiles.X), n_tiles):
                yield _Tiles(*(part[run] for part in tiles))

    def _send_rows(self, span: slice) -> _Tiles:
        n_rows, d = span.stop - span.start, self._X.shape[1]
        n_padded = -(-n_rows // _TILE_ROWS) * _TILE_ROWS
        weights, labels = np.zeros(n_padded), np.full(n_padded, -1)
        weights[:n_rows] = 1.0 if self._weights is None else self._weights[span] / self._unit
        if self._labels is not None:
            labels[:n_rows] = self._labels[span]
        X = self._device.upload(self._X[span])
        X = torch.cat([X, X[-1:].expand(n_padded - n_rows, d)])
        return _Tiles(
            X.view(-1, 1, _TILE_ROWS, d).mT.contiguous(),
            self._device.upload(weights).view(-1, 1, _TILE_ROWS),
            self._device.upload(labels).view(-1, 1, _TILE_ROWS),
        )


def _add_block(
    device: Device,
    model: _Model,
    rule: int,
    tiles: _Tiles,
    labels: Tensor | None,
    sums: Tensor,
    likelihood: Tensor,
) -> None:
    centred = tiles.X - model.means
    if rule == EVENLY:
        values = centred.new_zeros((len(centred), len(model.centres), _TILE_ROWS))
    else:
        values = _log_densities(device, model, centred)
    if labels is not None:
        components = torch.arange(len(model.centres), device=labels.device).view(-1, 1)
        values.masked_fill_((labels >= 0) & (labels != components), -torch.inf)

    largest = values.amax(1, keepdim=True)
    responsibilities = values.sub_(largest).exp_()
    total = responsibilities.sum(1, keepdim=True)
    likelihood += (torch.stack([largest, total.log()]) * tiles.weights).sum((1, 2, 3))
    responsibilities.masked_fill_(responsibilities <= _NEGLIGIBLE[responsibilities.dtype], 0)
    responsibilities *= tiles.weights.to(responsibilities.dtype) / total

    d, counts = model.centres.shape[1], _across_tiles(responsibilities.sum(-1, dtype=torch.float64))
    sums[:, 0].add_(counts)
    if model.form == LINEAR:
        # One product serves all components, in float64 because it is about another centre.
        first = _across_tiles(device.product(responsibilities.double(), centred[:, 0].double().mT))
        shifts = (model.centres.double() - model.means.double())[..., 0]
        sums[:, 1:].add_(first - counts[:, None] * shifts)
        return
    torch.sub(tiles.X, model.centres, out=centred)
    weighted = centred * responsibilities[:, :, None]
    sums[:, 1 : 1 + d].add_(_across_tiles(weighted.sum(-1)))
    if model.form == DIAGONAL:
        sums[:, 1 + d :].add_(_across_tiles(weighted.mul_(centred).sum(-1)))
    else:
        second = _across_tiles(device.product(weighted, centred.mT))
        sums[:, 1 + d :].add_((second + second.mT).flatten(1), alpha=0.5)


def _log_densities(device: Device, model: _Model, centred: Tensor) -> Tensor:
    if model.form == LINEAR:
        values = device.product(model.factors, centred[:, 0])
    else:
        is_diagonal = model.form == DIAGONAL
        whitened = (
            centred * model.factors if is_diagonal else device.product(model.factors, centred)
        )
        values = whitened.square_().sum(2).mul_(-0.5)
    # A distance that overflows gives this log-density rather than NaN.
    floor = torch.finfo(values.dtype).min / 4
    return values.add_(model.offsets).nan_to_num_(floor).clamp_(min=floor)


def _across_tiles(sums: Tensor) -> Tensor:
    return sums.sum(0, dtype=torch.float64)
