"""Host memory under a CUDA card's rules, to show the faults that PyTorch's CPU device hides.

Its tensors share nothing with the host, cannot be mixed with host tensors or arrays, and have no
``numpy()``. It rounds float32 products as TF32 does if that is allowed, counts its memory and the
waits for it, and refuses operations whose result on a card depends on timing.
"""

import threading
import weakref
from types import SimpleNamespace

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero"}
UNORDERED = {"index_add", "scatter", "scatter_add", "scatter_reduce", "index_put", "put", "cumsum"}
PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "einsum"}


class OnCard(torch.Tensor):
    card = None

    @property
    def device(self):
        return torch.device("cuda", 1)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name, kwargs, card = function.__name__, kwargs or {}, cls.card
        assert name not in ("numpy", "__array__"), "a card's tensor is not an array"
        assert name.removesuffix("_") not in UNORDERED, f"{name} is not deterministic on a card"
        for value in tree_leaves((args, kwargs)):
            on_host = isinstance(value, np.ndarray | torch.Tensor) and not isinstance(value, cls)
            assert not on_host, f"{name} mixes the host's memory with the card's"
        card.waits += name in READS or name == "cpu"
        with torch._C.DisableTorchFunctionSubclass():
            if name == "cpu":
                card.bytes_fetched += args[0].nbytes
                return args[0].as_subclass(torch.Tensor).clone()
            if name == "index_copy_":
                assert len(args[2].unique()) == len(args[2]), "repeated places race on a card"
            if name in PRODUCTS:
                card.products.append((args[0].dtype, args[0].shape, args[1].shape))
                if torch.backends.cuda.matmul.fp32_precision == "tf32":
                    args = tree_map(_to_tf32, args)
            return tree_map(card.hold, function(*args, **kwargs))


def _to_tf32(value):
    if not isinstance(value, torch.Tensor) or value.dtype != torch.float32:
        return value
    return (value.view(torch.int32) & -(1 << 13)).view(torch.float32)


class PretendCard:
    def __init__(self, monkeypatch):
        #: What the card says is free, and what it can in fact hand out.
        self.free_bytes = self.capacity = 80 << 30
        self.used = self.peak = self.waits = self.bytes_sent = self.bytes_fetched = 0
        self.products, self._storages, self._lock = [], set(), threading.RLock()
        monkeypatch.setattr(OnCard, "card", self)
        for name in ("empty", "zeros", "arange"):
            monkeypatch.setattr(torch, name, self._factory(getattr(torch, name)))
        monkeypatch.setattr(torch.Tensor, "to", self._mover(torch.Tensor.to))
        for name, function in {
            "is_available": lambda: True,
            "device_count": lambda: 2,
            "current_device": lambda: 1,
            "mem_get_info": lambda place: (self.free_bytes, self.capacity),
            "memory_reserved": lambda place: 0,
            "memory_allocated": lambda place: 0,
            "current_stream": lambda place: SimpleNamespace(synchronize=self._wait),
        }.items():
            monkeypatch.setattr(torch.cuda, name, function)

    def hold(self, value):
        if not isinstance(value, torch.Tensor):
            return value
        with torch._C.DisableTorchFunctionSubclass(), self._lock:
            storage = value.untyped_storage()
            if id(storage) not in self._storages:
                self._storages.add(id(storage))
                weakref.finalize(storage, self._release, id(storage), storage.nbytes())
                self.used += storage.nbytes()
                self.peak = max(self.peak, self.used)
                if self.used > self.capacity:
                    raise torch.cuda.OutOfMemoryError("CUDA out of memory.")
            return value if isinstance(value, OnCard) else value.as_subclass(OnCard)

    def _release(self, key, n_bytes):
        with self._lock:
            self._storages.remove(key)
            self.used -= n_bytes

    def _wait(self):
        self.waits += 1

    def _factory(self, make):
        def make_anywhere(*args, device=None, **kwargs):
            if not _is_card(device):
                return make(*args, device=device, **kwargs)
            return self.hold(make(*args, **kwargs))

        return make_anywhere

    def _mover(self, move):
        def to(tensor, target, **kwargs):
            if not _is_card(target):
                return move(tensor, target, **kwargs)
            self.bytes_sent += tensor.nbytes
            self.waits += not kwargs.get("non_blocking")
            return self.hold(tensor.clone())

        return to


def _is_card(place):
    is_card = isinstance(place, torch.device) and place.type == "cuda"
    assert not is_card or place.index == 1, "the work went to another card"
    return is_card
