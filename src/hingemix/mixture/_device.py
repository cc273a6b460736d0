"""Rows whose passes run on a PyTorch device."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.blocks import comes_in_blocks
from hingemix._compute.em_pass import Densities, Moments
from hingemix._compute.rows import Indices
from hingemix.mixture._em import Source
from hingemix.mixture._rows import Rows

if TYPE_CHECKING:
    from hingemix._compute.torch_device import Device
    from hingemix._compute.torch_em import DevicePass


@dataclass
class _DeviceRows(Rows):
    """Samples, from which starts are made, stay on the host."""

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
    """Comes before the data are checked, since that may read a large file."""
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
    from hingemix._compute.torch_em import DevicePass

    assert isinstance(rows, Rows)
    if rows.has_gaps:
        raise ValueError(
            f"X contains NaN, and device={device.name!r} takes complete rows only. For missing "
            "values, leave device=None."
        )
    passes = DevicePass(device, rows.X, rows.weights, rows.labels)
    return _DeviceRows(
        rows.X, rows.weights, rows.labels, rows.precision, False, rows.workers, rows, passes
    )
