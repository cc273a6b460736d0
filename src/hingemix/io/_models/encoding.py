"""Turns a model into JSON and tensors, and back.

Every JSON object has one key, which names its kind. The only objects of other libraries that can
be stored, "foreign" ones, are random generators and scikit-learn's splitters.
"""

import inspect
import math
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import model_selection
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from hingemix.io._models.schemas import (
    SCHEMAS,
    check_parameters,
    class_named,
    has_schema,
    is_fitted,
)
from hingemix.io._models.state import BOOLEANS, FLOATS, INTEGERS, State
from hingemix.io._models.svm_schemas import restore_attributes, stored_attributes
from hingemix.io._scikit_learn import has_counterpart
from hingemix.svm import Certificate

_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAX_TEXT_BYTES = 2**28
_DTYPE = re.compile(r"b1|[iu][1248]|f[248]|[US]\d{1,8}|T|O|[Mm]8(\[\w{1,12}\])?")
_BYTES_PER_NUMBER = 64
# Each with the largest position that its state may hold.
_BIT_GENERATORS = {"MT19937": 624, "Philox": 4, "PCG64": 0, "PCG64DXSM": 0, "SFC64": 0}
_SPLITTERS = (
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "LeaveOneOut",
    "LeavePGroupsOut",
    "LeavePOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
)


class _TextSizeLimit:
    """NumPy pads text to the longest item, so a small file could ask for any amount of memory."""

    def __init__(self) -> None:
        self._n_bytes = 0

    def add(self, n_bytes: int) -> None:
        self._n_bytes += n_bytes
        if self._n_bytes > _MAX_TEXT_BYTES:
            raise ValueError(f"its values pass the limit of {_MAX_TEXT_BYTES // 2**20} MiB")


class Encoder:
    """Collects ``tensors``, each stored once and named after its first place in the model."""

    def __init__(self) -> None:
        self.tensors: dict[str, NDArray] = {}
        # The arrays are kept, so that no other can take their identity.
        self._names: dict[int, tuple[NDArray, str]] = {}
        self._extremes: dict[int, Any] = {}
        self._text = _TextSizeLimit()

    def encode(self, value: Any, where: str) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if type(value) is list:
            return [self.encode(item, f"{where}[{k}]") for k, item in enumerate(value)]
        if type(value) in _COLLECTIONS.values():
            items = list(value) if type(value) is tuple else sorted(value, key=repr)
            return {type(value).__name__: self.encode(items, where)}
        if type(value) is range:
            return {"range": [value.start, value.stop, value.step]}
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if isinstance(value, dict):
            return {"dict": self.encode([list(pair) for pair in value.items()], where)}
        return self._numeric(value, where) or self._object(value, where)

    def fields(self, values: dict[str, Any], where: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{where}.{name}") for name, value in values.items()}

    def _numeric(self, value: Any, where: str) -> dict[str, Any] | None:
        if isinstance(value, np.generic):
            return {"scalar": self._listed(np.asarray(value), where)}
        if isinstance(value, np.ma.MaskedArray):
            mask = np.ma.getmaskarray(value)
            # What lies under a mask is whatever the memory held.
            data = np.where(mask, np.zeros((), value.dtype), value.data)
            return {"masked": self.fields({"data": data, "mask": mask}, where)}
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "biuf" and value.itemsize <= 8:
                return {"tensor": self._tensor(value, where)}
            return {"array": self._listed(value, where)}
        if type(value) in (sparse.csr_array, sparse.csr_matrix):
            parts = {name: getattr(value, name) for name in ("data", "indices", "indptr")}
            parts["shape"] = [int(length) for length in value.shape]
            return {type(value).__name__: self.fields(parts, where)}
        return self.encode(value.to_numpy(), where) if hasattr(value, "to_numpy") else None

    def _tensor(self, array: NDArray, where: str) -> str:
        if id(array) not in self._names:
            self._names[id(array)] = array, where
            self.tensors[where] = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        return self._names[id(array)][1]

    def _listed(self, array: NDArray, where: str) -> dict[str, Any]:
        kind = array.dtype.kind
        if kind not in "biufUSTOMm" or (kind == "f" and array.itemsize > 8):
            raise ValueError(f"{where} holds {array.dtype}, which a model file cannot store")
        self._text.add(array.nbytes)
        items = (array.astype(np.int64) if kind in "Mm" else array).ravel().tolist()
        dtype = "T" if kind == "T" else array.dtype.str[1:]
        return {"dtype": dtype, "shape": list(array.shape), "items": self.encode(items, where)}

    def _object(self, value: Any, where: str) -> dict[str, Any]:
        if type(value) is Certificate:
            numbers = {name: np.asarray(part).item() for name, part in asdict(value).items()}
            if not value.restricted:
                del numbers["restricted"]
            return {"certificate": self.fields(numbers, where)}
        if has_schema(value):
            return {"estimator": self._estimator(value, where)}
        if described := _describe_foreign(value):
            return {"foreign": {"class": described[0], "state": self.encode(described[1], where)}}
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        if isinstance(value, BaseEstimator):
            raise ValueError(
                f"{where} is a {name}, and only hingemix's own estimators are stored. "
                + _what_to_use(value)
            )
        what = "a function" if callable(value) else f"a {name}"
        raise ValueError(f"{where} is {what}, and a model file holds only data, never code")

    def _estimator(self, model: Any, where: str) -> dict[str, Any]:
        name = type(model).__name__
        stored = {"class": name, "parameters": self.fields(model.get_params(deep=False), where)}
        if not is_fitted(model):
            return stored
        check_parameters(model)
        state = State(stored_attributes(model), name, self._extremes)
        SCHEMAS[name](model, state)
        return stored | {"fitted": self.fields(state.used, where)}


def _what_to_use(estimator: BaseEstimator) -> str:
    """For an estimator that a model file cannot hold."""
    pickles = "joblib.dump or skops, whose files last only for these versions of the libraries"
    if has_counterpart(estimator):
        return "Convert it with hingemix.from_sklearn(model), and save the result"
    if isinstance(estimator, Pipeline):
        return (
            "hingemix.TableModel prepares columns and can be saved. To keep the pipeline, "
            f"use {pickles}"
        )
    if hasattr(estimator, "best_estimator_"):
        return f"Save its best_estimator_, or use {pickles}"
    return f"Use {pickles}"


class Decoder:
    """Rebuilds values, trusting nothing. An array that was stored once is one object again."""

    def __init__(self, tensors: dict[str, NDArray], version: int) -> None:
        self._version = version
        self._tensors = {name: np.require(one, None, ["A", "W"]) for name, one in tensors.items()}
        self._matrices: dict[str, Any] = {}
        self._extremes: dict[int, Any] = {}
        self._text = _TextSizeLimit()
        self._readers: dict[str, Callable[[Any], Any]] = {
            "float": float,
            "bytes": bytes.fromhex,
            "range": self._range,
            "dict": lambda pairs: dict(self.decode(pairs)),
            **{name: partial(self._collection, kind) for name, kind in _COLLECTIONS.items()},
            "tensor": self._tensor,
            "array": self._listed,
            "scalar": lambda stored: self._listed(stored).reshape(())[()],
            "masked": self._masked,
            "csr_array": partial(self._csr, sparse.csr_array),
            "csr_matrix": partial(self._csr, sparse.csr_matrix),
            "certificate": self._certificate,
            "foreign": lambda stored: _make_foreign(stored["class"], self.decode(stored["state"])),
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
        # A range is short in the file, but its numbers may be listed in memory later.
        self._text.add(_BYTES_PER_NUMBER * len(numbers := range(*ends)))
        return numbers

    def _tensor(self, name: str) -> NDArray:
        if name not in self._tensors:
            raise ValueError(f"the array {name[:80]!r} is missing")
        return self._tensors[name]

    def _listed(self, stored: dict[str, Any]) -> NDArray:
        if not _DTYPE.fullmatch(stored["dtype"]):
            raise ValueError(f"it holds an array of the unknown type {stored['dtype'][:40]!r}")
        dtype, items = np.dtype(stored["dtype"]), self._collection(list, stored["items"])
        self._text.add(len(items) * dtype.itemsize)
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
        if parts.has("restricted"):
            parts.flag("restricted")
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
        restore_attributes(model, state.used, self._version)
        return model


def _describe_foreign(value: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and the state from which ``make_foreign`` rebuilds ``value``, if it can."""
    name = type(value).__name__
    if name in _SPLITTERS and type(value) is getattr(model_selection, name):
        known = vars(value) | getattr(value, "cvargs", {})
        return name, {key: known[key] for key in inspect.signature(type(value)).parameters}
    state: Any = {}
    if type(value) is np.random.RandomState:
        state = value.get_state(legacy=False)
    elif type(value) is np.random.Generator:
        state = value.bit_generator.state
    return (name, state) if state.get("bit_generator") in _BIT_GENERATORS else None


def _make_foreign(name: str, state: Any) -> Any:
    if name in _SPLITTERS:
        return getattr(model_selection, name)(**state)
    if name not in ("RandomState", "Generator") or state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"it names the unknown class {name[:40]!r}")
    # NumPy reads its buffer at this position without checking it.
    for position in state["state"].get("pos", 0), state.get("buffer_pos", 0):
        if not 0 <= position <= _BIT_GENERATORS[state["bit_generator"]]:
            raise ValueError("a random generator's position is out of range")
    bits = getattr(np.random, state["bit_generator"])(0)
    if name == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    legacy = np.random.RandomState(bits)
    legacy.set_state(state)
    return legacy
