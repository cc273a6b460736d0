"""Turns a model into JSON and tensors. Every JSON object has one key, which names its kind."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator

from hingemix.io._models.foreign import describe_foreign
from hingemix.io._models.schemas import SCHEMAS, check_parameters, has_schema, is_fitted
from hingemix.io._models.state import State
from hingemix.svm import Certificate

COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}
MAX_TEXT_BYTES = 2**28


class TextBudget:
    """NumPy pads text to the longest item, so a small file could ask for any amount of memory."""

    def __init__(self) -> None:
        self._spent = 0

    def spend(self, n_bytes: int) -> None:
        self._spent += n_bytes
        if self._spent > MAX_TEXT_BYTES:
            raise ValueError(f"its values pass the limit of {MAX_TEXT_BYTES // 2**20} MiB")


class Encoder:
    """Collects ``tensors``, each named for where it was first met and stored only once."""

    def __init__(self) -> None:
        self.tensors: dict[str, NDArray] = {}
        # The arrays are kept, so that no other can take their identity.
        self._names: dict[int, tuple[NDArray, str]] = {}
        self._extremes: dict[int, Any] = {}
        self._text = TextBudget()

    def encode(self, value: Any, where: str) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if type(value) is list:
            return [self.encode(item, f"{where}[{k}]") for k, item in enumerate(value)]
        if type(value) in COLLECTIONS.values():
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
        self._text.spend(array.nbytes)
        items = (array.astype(np.int64) if kind in "Mm" else array).ravel().tolist()
        dtype = "T" if kind == "T" else array.dtype.str[1:]
        return {"dtype": dtype, "shape": list(array.shape), "items": self.encode(items, where)}

    def _object(self, value: Any, where: str) -> dict[str, Any]:
        if type(value) is Certificate:
            numbers = {name: np.asarray(part).item() for name, part in asdict(value).items()}
            return {"certificate": self.fields(numbers, where)}
        if has_schema(value):
            return {"estimator": self._estimator(value, where)}
        if described := describe_foreign(value):
            return {"foreign": {"class": described[0], "state": self.encode(described[1], where)}}
        name = f"{type(value).__module__}.{type(value).__qualname__}"
        if isinstance(value, BaseEstimator):
            raise ValueError(f"{where} is a {name}, and only hingemix's own estimators are stored")
        what = "a function" if callable(value) else f"a {name}"
        raise ValueError(f"{where} is {what}, and a model file holds only data, never code")

    def _estimator(self, model: Any, where: str) -> dict[str, Any]:
        name = type(model).__name__
        stored = {"class": name, "parameters": self.fields(model.get_params(deep=False), where)}
        if not is_fitted(model):
            return stored
        check_parameters(model)
        state = State(vars(model), name, self._extremes)
        SCHEMAS[name](model, state)
        return stored | {"fitted": self.fields(state.used, where)}
