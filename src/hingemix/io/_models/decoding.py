"""Rebuilds a model from JSON and tensors, trusting neither."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix.io._models.encoding import COLLECTIONS, TextBudget
from hingemix.io._models.foreign import make_foreign
from hingemix.io._models.schemas import SCHEMAS, check_parameters, class_named
from hingemix.io._models.state import BOOLEANS, FLOATS, INTEGERS, State
from hingemix.svm import Certificate

_DTYPE = re.compile(r"b1|[iu][1248]|f[248]|[US]\d{1,8}|T|O|[Mm]8(\[\w{1,12}\])?")
_BYTES_PER_NUMBER = 64


class Decoder:
    """What the file stored once is one object again, however often the document names it."""

    def __init__(self, tensors: dict[str, NDArray]) -> None:
        self._tensors = {name: np.require(one, None, ["A", "W"]) for name, one in tensors.items()}
        self._matrices: dict[str, Any] = {}
        self._extremes: dict[int, Any] = {}
        self._text = TextBudget()
        self._readers: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "bytes": bytes.fromhex,
            "range": self._range,
            "dict": lambda pairs: dict(self.decode(pairs)),
            **{name: partial(self._collection, kind) for name, kind in COLLECTIONS.items()},
            "tensor": self._tensor,
            "array": self._listed,
            "scalar": lambda stored: self._listed(stored).reshape(())[()],
            "masked": self._masked,
            "csr_array": partial(self._csr, sparse.csr_array),
            "csr_matrix": partial(self._csr, sparse.csr_matrix),
            "certificate": self._certificate,
            "foreign": lambda stored: make_foreign(stored["class"], self.decode(stored["state"])),
            "estimator": self._estimator,
        }

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((kind, stored),) = node.items()
        if kind not in self._readers:
            raise ValueError(f"it holds a value of the unknown kind {kind[:40]!r}")
        return self._readers[kind](stored)

    def fields(self, stored: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode(node) for name, node in stored.items()}

    def state(self, stored: dict[str, Any], owner: str) -> State:
        return State(self.fields(stored), owner, self._extremes)

    def _collection(self, kind: type, items: list) -> Any:
        return kind([self.decode(item) for item in items])

    def _range(self, ends: list[int]) -> range:
        # Whoever lists its numbers needs room for them.
        self._text.spend(_BYTES_PER_NUMBER * len(numbers := range(*ends)))
        return numbers

    def _tensor(self, name: str) -> NDArray:
        if name not in self._tensors:
            raise ValueError(f"the array {name[:80]!r} is missing")
        return self._tensors[name]

    def _listed(self, stored: dict[str, Any]) -> NDArray:
        if not _DTYPE.fullmatch(stored["dtype"]):
            raise ValueError(f"it holds an array of the unknown type {stored['dtype'][:40]!r}")
        dtype, items = np.dtype(stored["dtype"]), self._collection(list, stored["items"])
        self._text.spend(len(items) * dtype.itemsize)
        if dtype.kind != "O" and not all(isinstance(x, int | float | str | bytes) for x in items):
            raise ValueError("an array holds something other than numbers or text")
        array = np.fromiter(items, object) if dtype.kind == "O" else np.array(items, dtype)
        return array.reshape(stored["shape"])

    def _masked(self, stored: dict[str, Any]) -> NDArray:
        parts = self.state(stored, "masked array")
        data = parts.instance("data", np.ndarray)
        return np.ma.MaskedArray(data, parts.array("mask", BOOLEANS, data.shape))

    def _csr(self, kind: type, stored: dict[str, Any]) -> Any:
        key = f"{kind.__name__} {stored}"
        if key in self._matrices:
            return self._matrices[key]
        # SciPy's own loops trust these arrays too, and its checks miss some faults.
        parts = self.state(stored, "sparse matrix")
        n_rows, width = parts.items("shape", int, 2)
        parts.require(min(n_rows, width) >= 0, "shape", "is negative")
        data = parts.array("data", ("uint8", *FLOATS), [None])
        indices = parts.array("indices", INTEGERS, [len(data)], low=0, below=width)
        starts = parts.array("indptr", INTEGERS, [n_rows + 1], low=0)
        rises = starts[0] == 0 and starts[-1] == len(data) and (starts[:-1] <= starts[1:]).all()
        parts.require(rises, "indptr", "does not rise from 0 to the number of values")
        self._matrices[key] = kind((data, indices, starts), shape=(n_rows, width))
        return self._matrices[key]

    def _certificate(self, stored: dict[str, Any]) -> Certificate:
        parts = self.state(stored, "certificate")
        for name in ("primal", "dual", "gap", "kkt_violation"):
            parts.instance(name, int | float)
        for name in ("converged", "stationarity_only"):
            parts.flag(name)
        return Certificate(**parts.used)

    def _estimator(self, stored: dict[str, Any]) -> Any:
        name = stored["class"]
        # A parameter that a later release adds takes its default.
        model = class_named(name)(**self.fields(stored["parameters"]))
        if "fitted" not in stored:
            return model
        check_parameters(model)
        state = self.state(stored["fitted"], name)
        SCHEMAS[name](model, state)
        for attribute in stored["fitted"]:
            state.require(attribute in state.used, ascii(attribute[:40]), "is not in the format")
        vars(model).update(state.used)
        return model
