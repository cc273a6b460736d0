"""The parameters of a mixture, and the log-densities that the native pass takes."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from hingemix._compute.em_pass import DIAGONAL, LINEAR, TRIANGULAR, Densities, whiten
from hingemix._compute.rows import Floats
from hingemix.mixture._layouts import Layout, as_matrices

_LOG_TWO_PI = math.log(2 * math.pi)


def cancellation_limit(precision: DTypeLike) -> float:
    """How many variances a squared distance may span before subtracting it costs digits.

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

    @property
    def is_diagonal(self) -> bool:
        return self.covariances.ndim == 2

    @property
    def is_shared(self) -> bool:
        return len(self.covariances) < len(self.weights)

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

    def densities(self, precision: DTypeLike) -> Densities:
        """The components' weighted log-densities."""
        whiteners = self.whiteners
        if self.is_shared:
            whiteners = as_matrices(whiteners, len(self.weights))
        constant = self.log_determinants + self.means.shape[1] * _LOG_TWO_PI
        return _densities(
            DIAGONAL if self.is_diagonal else TRIANGULAR,
            self._log_weights() - 0.5 * constant,
            self.means,
            whiteners.reshape(len(whiteners), -1),
            precision,
        )

    def linear_densities(self, origin: Floats, precision: DTypeLike) -> Densities | None:
        """For a shared covariance: the log-densities less that of ``centred_at(origin)``.

        None if a mean is too far from ``origin`` for that difference to be accurate.
        """
        whitened = (self.means - origin) @ self.whiteners[0].T
        distances = (whitened * whitened).sum(axis=1)
        if distances.max() > cancellation_limit(precision):
            return None
        offsets = self._log_weights() - 0.5 * distances
        return _densities(LINEAR, offsets, origin[None], whitened @ self.whiteners[0], precision)

    def centred_at(self, origin: Floats) -> Self:
        """For a shared covariance: the single Gaussian with that covariance and this mean."""
        return replace(self, weights=np.ones(1), means=origin[None])

    def _log_weights(self) -> Floats:
        return np.log(np.maximum(self.weights, 1e-300))


def _densities(
    form: int, offsets: Floats, means: Floats, factors: Floats, precision: DTypeLike
) -> Densities:
    if not np.abs(factors).max() < np.finfo(np.float32).max / 2:
        precision = np.float64
    return Densities(
        form,
        np.ascontiguousarray(offsets, precision),
        np.ascontiguousarray(means, precision),
        np.ascontiguousarray(factors, precision),
    )
