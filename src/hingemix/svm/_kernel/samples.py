"""The samples that a kernel machine is given, for each kind of kernel."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from hingemix._compute.kernel_features import Features, Kernel, in_float32, training_source
from hingemix._compute.kernel_sources import CallableSource, KernelSource, StoredSource
from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers
from hingemix._sklearn_private import safe_indexing
from hingemix._validation import check_features, check_weights

# Float32 saves nothing on problems with fewer rows, and cannot reach a smaller `tol`.
_FEWEST_FLOAT32_ROWS = 256
_LEAST_FLOAT32_TOL = 1e-5
_LARGEST_FLOAT32_TARGET = 1e9


def check_samples(machine: Any, X: Any, *, reset: bool) -> Any:
    """Checked features or kernel values. A callable kernel takes any sequence of samples."""
    if callable(machine.kernel):
        return X.tocsr() if sparse.issparse(X) else X
    if machine.kernel != "precomputed":
        return check_features(machine, X, reset=reset)
    if sparse.issparse(X):
        raise TypeError("Sparse precomputed kernels are not supported.")
    X = check_features(machine, X, reset=reset)
    if reset and X.shape[0] != X.shape[1]:
        raise ValueError(f"A precomputed kernel must be a square matrix; its shape is {X.shape}.")
    return X.astype(np.float32) if X.dtype == np.uint8 else X


def count_samples(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


class Training:
    """Checked training samples under a machine's kernel, with γ resolved."""

    def __init__(self, machine: Any, X: Any, weights: ArrayLike | None, workers: Workers) -> None:
        self.X, self._kernel, self._tol = X, machine.kernel, machine.tol
        self.shape = tuple(getattr(X, "shape", None) or (len(X),))
        self.gamma, self.features, self._device = 0.0, None, _open_device(machine)
        if callable(self._kernel) or self._kernel == "precomputed":
            return
        self.features = Features(X, workers, try_bytes=X.shape[0] >= _FEWEST_FLOAT32_ROWS)
        self.gamma = resolve_gamma(machine.gamma, self.features, weights)
        self._kernel = Kernel(machine.kernel, self.gamma, machine.coef0, machine.degree)

    @property
    def is_convex(self) -> bool:
        """Whether the kernel is positive semi-definite by its form. The caller's may not be."""
        kernel = self._kernel
        if not isinstance(kernel, Kernel) or kernel.name == "sigmoid":
            return False
        return kernel.name != "poly" or kernel.coef0 >= 0 or kernel.degree <= 1

    @property
    def longest_row(self) -> float | None:
        return None if self.features is None else float(self.features.squared_norms.max()) ** 0.5

    def source(self, most_rows: int, y: NDArray) -> KernelSource:
        """The fastest source that can serve problems of this size, with these targets."""
        if self.features is None:
            if callable(self._kernel):
                return CallableSource(self._kernel, self.X, self.X)
            return StoredSource(self.X)
        if self._device is None:
            source = training_source(self._kernel, self.features)
        else:
            from hingemix._compute.torch_kernel import device_source

            source = device_source(self._kernel, self.features, self._device)
        if (
            most_rows < _FEWEST_FLOAT32_ROWS
            or self._tol < _LEAST_FLOAT32_TOL
            or np.abs(y).max() > _LARGEST_FLOAT32_TARGET
        ):
            return source.in_float64()
        return in_float32(source, self._kernel, self.features)

    def take(self, rows: Indices) -> Any:
        """What prediction needs of these rows."""
        if self.features is not None:
            return self.X[rows]
        return safe_indexing(self.X, rows) if callable(self._kernel) else rows


def _open_device(machine: Any) -> Any:
    if machine.device is None:
        return None
    if callable(machine.kernel) or machine.kernel == "precomputed":
        raise ValueError(
            f"device={machine.device!r} computes the built-in kernels only. For a precomputed or "
            "callable kernel, leave device=None."
        )
    from hingemix._compute.torch_device import Device

    return Device(machine.device)


def resolve_gamma(gamma: float | str, features: Features, weights: ArrayLike | None) -> float:
    """The number that "auto" or "scale" stands for."""
    n_rows, n_features = features.X.shape
    if gamma == "auto":
        return 1 / n_features
    if gamma != "scale":
        return float(gamma)
    variance = features.variance(check_weights(weights, n_rows))
    return 1 / (n_features * variance) if variance > 1e-300 else 1.0
