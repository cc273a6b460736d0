"""The parameters of a mixture, and the forms in which they are stored.

The covariances of K components in d dimensions have one of three layouts. The estimator's
attributes have scikit-learn's shapes instead, and the native pass takes ``Densities``.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute.rows import Floats
from hingemix.mixture._em_pass import DIAGONAL, LINEAR, TRANSPOSED, TRIANGULAR, Densities, whiten

SCIKIT_LEARN_CODES = {"full": "VVV", "tied": "EEE", "diag": "VVI", "spherical": "VII"}

LOG_TWO_PI = math.log(2 * math.pi)
_ZERO, _ONE = np.zeros(1), np.ones(1)


class Layout(Enum):
    """How covariances are stored. The pass over the rows has a loop for each."""

    #: Shape (K, d).
    DIAGONAL = auto()
    #: Shape (1, d, d): one matrix for all components.
    SHARED = auto()
    #: Shape (K, d, d).
    FULL = auto()

    def shape(self, n_components: int, d: int) -> tuple[int, ...]:
        if self is Layout.DIAGONAL:
            return n_components, d
        return 1 if self is Layout.SHARED else n_components, d, d


def diagonals(covariances: Floats) -> Floats:
    """The variances, one row for each matrix."""
    return covariances if covariances.ndim == 2 else covariances.diagonal(0, 1, 2)


def log_determinants(covariances: Floats) -> Floats:
    """NaN for a matrix that is not positive definite."""
    return np.log(covariances).sum(axis=1) if covariances.ndim == 2 else whiten(covariances)[1]


def all_definite(covariances: Floats) -> bool:
    """Whether every covariance is positive definite."""
    if covariances.ndim == 2:
        return bool(covariances.min() > 0)
    return math.isfinite(sum(whiten(covariances)[1].tolist()))


def as_matrices(covariances: Floats, n_components: int) -> Floats:
    """The full layout. Whiteners and precisions are expanded in the same way."""
    if covariances.ndim == 2:
        return covariances[:, :, None] * np.eye(covariances.shape[1], dtype=covariances.dtype)
    return covariances if len(covariances) == n_components else covariances.repeat(n_components, 0)


def compact(matrices: Floats) -> Floats:
    """The cheapest layout that holds these matrices exactly."""
    if np.count_nonzero(matrices) == np.count_nonzero(diagonals(matrices)):
        return diagonals(matrices).copy()
    return matrices[:1] if (matrices == matrices[0]).all() else matrices


def pool(covariances: Floats, weights: Floats) -> Floats:
    """The weighted sum, as a stack of one."""
    flat = weights @ covariances.reshape(len(weights), -1)
    return flat.reshape(1, *covariances.shape[1:])


def outer_products(vectors: Floats, weights: Floats, like: Floats) -> Floats:
    """Each vector times its own transpose, in the layout of ``like``; ``weights`` pool them."""
    if like.ndim == 2:
        return vectors * vectors
    if len(like) < len(vectors):
        scaled = vectors * np.sqrt(weights)[:, None]
        return (scaled.T @ scaled)[None]
    return vectors[:, :, None] * vectors[:, None, :]


def cancellation_limit(precision: DTypeLike) -> float:
    """The largest ratio of a squared distance to a variance that may be subtracted from it.

    At the limit a variance has a relative error of 1e-4 in float32 and 1e-10 in float64.
    """
    return 1e3 if precision == np.float32 else 1e6


@dataclass(slots=True)
class Mixture:
    """Parameters in float64. ``covariances`` and ``whiteners`` have the same layout."""

    weights: Floats
    means: Floats
    covariances: Floats
    #: Inverses of the covariances' lower Cholesky factors.
    whiteners: Floats
    log_determinants: Floats
    #: The eigenvectors as rows, where a family makes the components share them.
    axes: Floats | None = None
    #: What a component's log-density gains in the E-step, where that is not ``log(weights)``.
    log_weights: Floats | None = None

    @classmethod
    def from_covariances(
        cls, weights: Floats, means: Floats, covariances: Floats, axes: Floats | None = None
    ) -> Self:
        """Raises ``LinAlgError`` unless every covariance is positive definite."""
        if covariances.ndim == 3:
            whiteners, log_determinants = whiten(covariances)
        else:
            whiteners, log_determinants = covariances**-0.5, np.log(covariances).sum(axis=1)
        if not math.isfinite(sum(log_determinants.tolist())):
            raise np.linalg.LinAlgError("A covariance is not positive definite.")
        return cls(weights, means, covariances, whiteners, log_determinants, axes)

    def attributes(self, covariance_type: str, dtype: DTypeLike) -> dict[str, Any]:
        """scikit-learn's attributes, in ``dtype`` if it can hold them."""

        def attribute(values: Floats) -> NDArray:
            shaped = to_attribute(values, covariance_type, len(self.weights))
            return np.array(shaped, dtype, order="C")

        factors = self.whiteners if self.is_diagonal else self.whiteners.transpose(0, 2, 1)
        precisions = factors * factors if self.is_diagonal else factors @ self.whiteners
        if dtype != np.float64 and max(diagonals(precisions).max(), self.variances.max()) > 1e36:
            dtype = np.float64
        return {
            "weights_": self.weights.astype(dtype),
            "means_": self.means.astype(dtype, order="C"),
            "covariances_": attribute(self.covariances),
            "precisions_cholesky_": attribute(factors),
            "precisions_": attribute(precisions),
        }

    @property
    def is_diagonal(self) -> bool:
        return self.covariances.ndim == 2

    @property
    def is_shared(self) -> bool:
        return len(self.covariances) < len(self.weights)

    @property
    def matrices(self) -> Floats:
        """The covariances with the shape (K, d, d)."""
        return as_matrices(self.covariances, len(self.weights))

    @property
    def variances(self) -> Floats:
        """The diagonals of the covariances: one row if they are shared, and otherwise K."""
        return diagonals(self.covariances)

    def in_layout(self, layout: Layout) -> Self:
        """The same mixture, in the full layout unless ``layout`` holds it already."""
        n_components = len(self.weights)
        if self.is_diagonal:
            if layout is Layout.DIAGONAL:
                return self
        elif not self.is_shared or layout is Layout.SHARED:
            return self
        return replace(
            self,
            covariances=as_matrices(self.covariances, n_components),
            whiteners=as_matrices(self.whiteners, n_components),
            log_determinants=np.broadcast_to(self.log_determinants, n_components),
        )

    def densities(self, precision: DTypeLike, *, for_few_rows: bool = False) -> Densities:
        """The components' weighted log-densities.

        For the scores of few rows, the factors are read in the order that a model's attribute has.
        """
        form, factors = TRIANGULAR, self.whiteners
        if self.is_diagonal:
            form = DIAGONAL
        elif for_few_rows:
            form, factors = TRANSPOSED, factors.transpose(0, 2, 1)
        if self.is_shared:
            factors = as_matrices(factors, len(self.weights))
        constant = self.log_determinants + self.means.shape[1] * LOG_TWO_PI
        offsets = self._log_weights() - 0.5 * constant
        return _densities(form, offsets, self.means, factors.reshape(len(factors), -1), precision)

    def linear_densities(self, origin: Floats, precision: DTypeLike) -> Densities | None:
        """For a shared covariance: the log-densities less that of ``centred_at(origin)``.

        None if a mean is too far from ``origin`` for that difference to be accurate.
        """
        whitened = (self.means - origin) @ self.whiteners[0].T
        distances = np.add.reduce(whitened * whitened, 1)
        if max(distances.tolist()) > cancellation_limit(precision):
            return None
        offsets = self._log_weights() - 0.5 * distances
        return _densities(LINEAR, offsets, origin[None], whitened @ self.whiteners[0], precision)

    def centred_at(self, origin: Floats) -> "Mixture":
        """For a shared covariance: the single Gaussian with that covariance and this mean."""
        gaussian = self.covariances, self.whiteners, self.log_determinants
        return Mixture(_ONE, origin[None], *gaussian, log_weights=_ZERO)

    def _log_weights(self) -> Floats:
        if self.log_weights is not None:
            return self.log_weights
        return np.log(np.maximum(self.weights, 1e-300))


def read_mixture(model: Any, covariance_type: str, *, to_score: bool = False) -> Mixture:
    """The mixture that an estimator's attributes hold now. It may share their memory.

    A mixture ``to_score`` keeps float32 matrices, whose widening would outlast a few rows' scores.
    """
    means = np.asarray(model.means_, np.float64)
    factors, d = np.asarray(model.precisions_cholesky_), means.shape[1]
    dtype = np.float32 if to_score and factors.dtype == np.float32 else np.float64
    covariances = from_attribute(model.covariances_, covariance_type, d, dtype)
    whiteners = from_attribute(factors, covariance_type, d, dtype)
    if whiteners.ndim == 3:
        whiteners = whiteners.transpose(0, 2, 1)
    if covariance_type not in SCIKIT_LEARN_CODES:
        whiteners = compact(whiteners)
        covariances = diagonals(covariances) if whiteners.ndim == 2 else covariances
    return Mixture(
        np.asarray(model.weights_, np.float64),
        means,
        covariances[: len(whiteners)],
        whiteners,
        -2.0 * np.add.reduce(np.log(diagonals(whiteners), dtype=np.float64), 1),
    )


def _densities(
    form: int, offsets: Floats, means: Floats, factors: Floats, precision: DTypeLike
) -> Densities:
    if (
        precision is not np.float64
        and factors.dtype != precision
        and not np.abs(factors).max() < np.finfo(np.float32).max / 2
    ):
        precision = np.float64
    return Densities(
        form,
        np.ascontiguousarray(offsets, precision),
        np.ascontiguousarray(means, precision),
        np.ascontiguousarray(factors, precision),
    )


def attribute_shape(covariance_type: str, n_components: int, d: int) -> tuple[int, ...]:
    """The shape of ``covariances_``: scikit-learn's for its names, and matrices for the codes."""
    shapes = {"tied": (d, d), "diag": (n_components, d), "spherical": (n_components,)}
    return shapes.get(covariance_type, (n_components, d, d))


def from_attribute(
    values: NDArray, covariance_type: str, d: int, dtype: DTypeLike = np.float64
) -> Floats:
    """From the shape of ``covariances_`` to a layout."""
    values = np.asarray(values, dtype)
    if values.ndim == 1:
        return values[:, None].repeat(d, axis=1)
    return values[None] if covariance_type == "tied" else values


def to_attribute(values: Floats, covariance_type: str, n_components: int) -> Floats:
    """From a layout to the shape of ``covariances_``."""
    if covariance_type == "spherical":
        return diagonals(values)[:, 0]
    if covariance_type == "diag":
        return diagonals(values)
    matrices = as_matrices(values, 1 if covariance_type == "tied" else n_components)
    return matrices[0] if covariance_type == "tied" else matrices


def invert(values: Floats) -> Floats:
    """The inverses of definite matrices or of diagonals."""
    if values.ndim == 2:
        return 1 / values
    whiteners = whiten(values)[0]
    return whiteners.transpose(0, 2, 1) @ whiteners
