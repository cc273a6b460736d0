"""A PyTorch device: its memory, transfers to and from it, and products at full precision.

Only a fit that names a device imports this. No setting of PyTorch is ever changed here.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute.memory import memory_limit
from hingemix._compute.threads import checkpoint

try:
    import torch
    from torch import Tensor
except ImportError as error:
    raise ImportError('Fitting on a device needs PyTorch: pip install "hingemix[torch]"') from error

# Enough values to fill a large card, and few enough to stay near a CPU's caches.
_BLOCK_VALUES = {"cuda": 1 << 26, "cpu": 1 << 20}
# The multiplications of one block, which Ctrl-C may have to wait for.
_BLOCK_WORK = {"cuda": 1 << 35, "cpu": 1 << 31}
# A block and its temporaries take up to 32 bytes a value, and may use a quarter of the memory.
_FREE_BYTES_PER_VALUE = 128


def torch_type(dtype: DTypeLike) -> torch.dtype:
    return getattr(torch, np.dtype(dtype).name)


class Device:
    """A device that is present, by the name that the caller gave."""

    def __init__(self, name: str) -> None:
        self.name, self._place = name, _find(name)
        #: Held while a block exists, so that the memory for blocks does not grow with the threads.
        self.lock = threading.Lock()
        with self.reporting_exhaustion():
            #: What was free when the fit began.
            self.free_bytes = _free_bytes(self._place)
        # A power of two, so that blocks and their rounding seldom follow what else is running.
        affordable = 1 << (max(self.free_bytes // _FREE_BYTES_PER_VALUE, 1).bit_length() - 1)
        self._block_values = min(affordable, _BLOCK_VALUES[self._place.type])

    def block_values(self, work_per_value: int = 1) -> int:
        """How many values to compute at once, if each takes so many multiplications."""
        return max(1, min(self._block_values, _BLOCK_WORK[self._place.type] // work_per_value))

    def upload(self, array: NDArray) -> Tensor:
        """A copy on the device. Pageable memory is read at once, with no wait for queued work."""
        plain = np.require(array, requirements=["C", "A", "W"])
        if min(plain.strides) < 0:
            plain = plain.copy()
        return torch.from_numpy(plain).to(self._place, non_blocking=True, copy=True)

    def download(self, tensor: Tensor) -> NDArray:
        """Waits for the device. The array may share the tensor's memory, so copy what is kept."""
        return tensor.cpu().numpy()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Tensor:
        return torch.empty(shape, dtype=torch_type(dtype), device=self._place)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=torch.float64, device=self._place)

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        """``left @ right``, for matrices or stacks of them, to the full precision of their type."""
        if left.dtype == torch.float32 and self._shortens_float32():
            return self.product(left.double(), right.double()).float()
        stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
        # Autocast leaves alone a call that is given its output.
        out = left.new_empty((*stack, left.shape[-2], right.shape[-1]))
        return torch.matmul(left, right, out=out)

    def _shortens_float32(self) -> bool:
        """Whether the process lets float32 products run in TF32 or bfloat16."""
        # NVIDIA's libraries read this variable behind PyTorch's back.
        if self._place.type == "cuda" and os.environ.get("NVIDIA_TF32_OVERRIDE") == "1":
            return True
        backend = torch.backends.cuda if self._place.type == "cuda" else torch.backends.mkldnn
        return backend.matmul.fp32_precision not in ("none", "ieee")

    def wait(self) -> None:
        """Finish this thread's queued work. Between blocks, this lets Ctrl-C through."""
        if self._place.type == "cuda":
            torch.cuda.current_stream(self._place).synchronize()
        checkpoint()

    @contextmanager
    def reporting_exhaustion(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            # Only PyTorch's own allocator has a class for this; the driver and cuBLAS have words.
            if not re.search("out of memory|ALLOC_FAILED|can't allocate memory", str(error)):
                raise
            raise MemoryError(
                f"device={self.name!r} ran out of memory. Free some, or fit without a device."
            ) from error


def _find(name: str) -> torch.device:
    if not (match := re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", name)):
        raise ValueError(f"device must be None, 'cpu', 'cuda' or 'cuda:N'; got {name!r}.")
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.backends.cuda.is_built() else "was built without CUDA"
        raise ValueError(f"device={name!r} is absent: PyTorch {torch.__version__} {cause}.")
    # Each thread has a current card of its own, so the number is fixed now.
    index = torch.cuda.current_device() if match[1] is None else int(match[1])
    if index >= (count := torch.cuda.device_count()):
        raise ValueError(f"device={name!r} is absent: PyTorch finds {count}, numbered from 0.")
    return torch.device("cuda", index)


def _free_bytes(place: torch.device) -> int:
    if place.type == "cpu":
        return memory_limit() // 2
    held_in_reserve = torch.cuda.memory_reserved(place) - torch.cuda.memory_allocated(place)
    return torch.cuda.mem_get_info(place)[0] + held_in_reserve
