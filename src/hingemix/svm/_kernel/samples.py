"""The samples that a kernel machine is given, and the sources of their kernel values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers
from hingemix._sklearn_private import safe_indexing
from hingemix._validation import check_features, check_weights
from hingemix.svm._kernel.arithmetic import Features, feature_source, suits_direct
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.sources import CallableSource, KernelSource, StoredSource

# In fewer values, looking for bytes takes longer than they save.
_FEWEST_BYTE_VALUES = 1 << 17
_MOST_TINY_PRODUCTS = 1 << 21
# Packing more values takes longer than setting up a shared matrix that needs no packing.
_MOST_VALUES_TO_PACK = 50_000


def check_samples(estimator: Any, kernel: Any, X: Any, *, reset: bool) -> Any:
    """Checked features or kernel values. A callable kernel takes any sequence of samples."""
    if callable(kernel):
        if reset:
            vars(estimator).pop("n_features_in_", None)
            vars(estimator).pop("feature_names_in_", None)
        return X.tocsr() if sparse.issparse(X) else X
    if isinstance(kernel, Kernel) or kernel != "precomputed":
        return check_features(estimator, X, reset=reset)
    if sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    X = check_features(estimator, X, reset=reset)
    if reset and X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed kernel must be a square matrix; its shape is {X.shape}.")
    return X.astype(np.float32) if X.dtype == np.uint8 else X


def resolve_kernel(kernel: Any, gamma: float, coef0: float, degree: int) -> Any:
    """The ``Kernel`` for a built-in kernel's name. "precomputed" and functions stay as they are."""
    if callable(kernel) or kernel == "precomputed":
        return kernel
    return Kernel(kernel, gamma, float(coef0), int(degree))


class TrainingSamples:
    """Checked training samples under one kind of kernel, at any γ."""

    def __init__(self, X: Any, kernel: Any, device: str | None, workers: Workers) -> None:
        """``kernel`` is what ``resolve_kernel`` gives."""
        self.X, self.kernel = X, kernel
        self.shape = tuple(getattr(X, "shape", None) or (len(X),))
        self.features = self.device = None
        if isinstance(kernel, Kernel):
            self.features = Features(X, workers, try_bytes=X.size >= _FEWEST_BYTE_VALUES)
        if device is not None:
            if self.features is None:
                raise ValueError(
                    f"device={device!r} computes the built-in kernels only. For a precomputed or "
                    "callable kernel, leave device=None."
                )
            from hingemix._compute.torch_device import Device

            self.device = Device(device)

    def resolve_gamma(self, gamma: float | str, weights: ArrayLike | None) -> float:
        """The number that "auto" or "scale" stands for."""
        if self.features is None:
            return 0.0
        n_rows, n_features = self.shape
        if not isinstance(gamma, str):
            return float(gamma)
        if gamma == "auto":
            return 1 / n_features
        variance = self.features.variance(
            None if weights is None else check_weights(weights, n_rows)
        )
        return 1 / (n_features * variance) if variance > 1e-300 else 1.0

    def kernel_at(self, gamma: float) -> Any:
        kernel = self.kernel
        return (
            kernel
            if self.features is None
            else Kernel(kernel.name, gamma, kernel.coef0, kernel.degree)
        )

    @property
    def is_definite(self) -> bool:
        """Whether the kernel is positive semi-definite by its form. The caller's may not be."""
        return self.features is not None and self.kernel.definition.is_definite(self.kernel)

    @property
    def longest_row(self) -> float | None:
        return None if self.features is None else self.features.longest**0.5

    @property
    def cost(self) -> float:
        """The work of one kernel value, as ``KernelSource.cost`` counts it."""
        if self.features is None:
            return CallableSource.cost if callable(self.kernel) else 0
        return self.features.cost

    def source(self, gamma: float, *, may_round: bool = False) -> KernelSource:
        """The kernel in float64 or, if it ``may_round`` and can, in float32."""
        if (features := self.features) is None:
            is_stored = not callable(self.kernel)
            return (
                StoredSource(self.X) if is_stored else CallableSource(self.kernel, self.X, self.X)
            )
        if self.device is None:
            source = feature_source(self.kernel_at(gamma), features, features, may_be_direct=True)
        else:
            from hingemix.svm._kernel.torch_source import device_source

            source = device_source(self.kernel_at(gamma), features, self.device)
        return (may_round and source.in_float32()) or source.in_float64()

    @property
    def suits_single_rows(self) -> bool:
        """Whether ``source_of_rows`` can be the quickest way for small problems."""
        if (features := self.features) is None or features.is_sparse or self.device:
            return False
        return self.X.size <= _MOST_VALUES_TO_PACK or not suits_direct(features, features)

    def source_of_rows(self, gamma: float) -> KernelSource:
        """The kernel of dense rows in float64, for small problems to compute one row at a time."""
        assert self.features is not None
        features = self.features.without_bytes()
        # On few values, differences take less time than choosing a centre and checking its bound.
        is_tiny = self.shape[0] ** 2 * self.shape[1] <= _MOST_TINY_PRODUCTS
        return feature_source(
            self.kernel_at(gamma), features, features, by_differences=is_tiny, may_pair=False
        )

    def take(self, rows: Indices) -> Any:
        """What prediction needs of these rows."""
        if self.features is not None:
            return self.X[rows]
        return safe_indexing(self.X, rows) if callable(self.kernel) else rows
