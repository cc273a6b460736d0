"""The checks from which each class's schema is written."""

import math
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from hingemix._validation import MAX_FEATURES

FLOAT64 = ("float64",)
FLOATS = ("float32", "float64")
INTEGERS = ("int32", "int64")
BOOLEANS = ("bool",)
#: In a shape, None stands for any length.
Shape = Sequence[int | None]


class State:
    """A model's attributes. Each method checks one and returns it; ``used`` collects them.

    A schema runs on saving, where what it used is stored, and on loading, where nothing else may
    be present.
    """

    def __init__(self, values: Mapping[str, Any], owner: str, extremes: dict[int, Any]) -> None:
        self._values, self._owner = values, owner
        # By the array's identity, so that one which many members share is read once.
        self._extremes = extremes
        self.used: dict[str, Any] = {}

    def require(self, holds: object, name: str, fault: str) -> None:
        if not holds:
            raise ValueError(f"{self._owner}.{name} {fault}")

    def has(self, name: str) -> bool:
        return name in self._values

    def instance(self, name: str, kind: Any) -> Any:
        self.require(self.has(name), name, "is missing")
        value = self.used[name] = self._values[name]
        self.require(isinstance(value, kind), name, f"has the wrong type, {type(value).__name__}")
        return value

    def is_none(self, name: str) -> bool:
        return self.instance(name, object) is None

    def flag(self, name: str) -> bool:
        return bool(self.instance(name, bool | np.bool_))

    def integer(self, name: str, low: int = 0, high: int = 2**63 - 1) -> int:
        value = self.instance(name, Integral)
        self.require(low <= value <= high, name, f"is not from {low:,} to {high:,}")
        return int(value)

    def number(self, name: str, low: float = -math.inf) -> float:
        value = self.instance(name, Real)
        self.require(math.isfinite(value) and value >= low, name, f"cannot be {value}")
        return float(value)

    def items(self, name: str, kind: Any, length: int | None = None) -> Any:
        """A list or tuple of values of one kind."""
        values = self.instance(name, list | tuple)
        self.require(length in (None, len(values)), name, f"does not have {length} items")
        self.require(all(isinstance(one, kind) for one in values), name, "has a wrong item")
        return values

    def array(
        self,
        name: str,
        dtypes: Collection[str],
        shape: Shape,
        *,
        low: float = -math.inf,
        below: float = math.inf,
        finite: bool = True,
        or_sparse: bool = False,
    ) -> Any:
        """An array, or if allowed a CSR matrix, of finite values from ``low`` up to ``below``."""
        kinds = (np.ndarray, sparse.csr_array, sparse.csr_matrix) if or_sparse else np.ndarray
        array = self.instance(name, kinds)
        self.require(not np.ma.isMaskedArray(array), name, "is masked")
        wanted = " or ".join(dtypes)
        self.require(array.dtype.name in dtypes, name, f"holds {array.dtype}, not {wanted}")
        self.require_shape(name, array, shape)
        values = array.data if sparse.issparse(array) else array
        if finite and values.size:
            if id(values) not in self._extremes:
                self._extremes[id(values)] = values, float(values.min()), float(values.max())
            _, least, most = self._extremes[id(values)]
            self.require(np.isfinite([least, most]).all(), name, "holds NaN or infinity")
            self.require(least >= low, name, f"holds {least:g}, which is out of range")
            self.require(most < below, name, f"holds {most:g}, which is out of range")
        return array

    def require_shape(self, name: str, array: Any, shape: Shape) -> None:
        fits = array.ndim == len(shape) and all(
            wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
        )
        expected = ", ".join("any" if length is None else str(length) for length in shape)
        self.require(fits, name, f"has the shape {array.shape}, not ({expected})")

    def part(self, name: str, keys: Sequence[str] | None = None) -> "State":
        """The entries of a dictionary, or the items of a list under ``keys``."""
        if keys is None:
            values = self.instance(name, dict)
        else:
            values = dict(zip(keys, self.items(name, object, len(keys)), strict=True))
        return State(values, f"{self._owner}.{name}", self._extremes)

    def fitted(self, name: str, kind: Any, n_features: int) -> Any:
        """An estimator within this one. Its own schema checks the rest of it."""
        model = self.instance(name, kind)
        width = getattr(model, "n_features_in_", None)
        self.require(width == n_features, name, f"is not fitted to {n_features:,} features")
        return model

    def features(self) -> int:
        """The number of features, and their names if there are any."""
        count = self.integer("n_features_in_", 1, MAX_FEATURES)
        if self.has("feature_names_in_"):
            names = self.array("feature_names_in_", ["object"], [count], finite=False)
            self.require(all(isinstance(n, str) for n in names), "feature_names_in_", "is not text")
        return count

    def classes(self, fewest: int = 2) -> int:
        """The number of classes, which are distinct and in order."""
        classes = self.instance("classes_", np.ndarray)
        self.require_shape("classes_", classes, [None])
        self.require(len(classes) >= fewest, "classes_", "has too few classes")
        self.require((classes[:-1] < classes[1:]).all(), "classes_", "is not in order")
        return len(classes)
