"""scikit-learn's parameters of a mixture, in the form that our pass over the rows takes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from hingemix._compute.rows import Floats
from hingemix.mixture import Mixture


@dataclass(slots=True)
class LogWeightedMixture(Mixture):
    """Weights by their logarithms, which for a variational mixture can be far below −700."""

    log_weights: Any = None

    @classmethod
    def of(cls, log_weights: Floats, means: Floats, whiteners: Floats) -> Self:
        scales = whiteners if whiteners.ndim == 2 else whiteners.diagonal(axis1=1, axis2=2)
        weights = np.exp(log_weights - log_weights.max())
        # A pass reads only the shape of the covariances.
        covariances = np.full(whiteners.shape[:1] + (0,) * (whiteners.ndim - 1), np.nan)
        log_determinants = -2 * np.log(scales).sum(axis=1)
        parts = weights / weights.sum(), means, covariances, whiteners, log_determinants
        return cls(*parts, log_weights=log_weights)

    def centred_at(self, origin: Floats) -> Self:
        return replace(self, weights=np.ones(1), means=origin[None], log_weights=np.zeros(1))

    def _log_weights(self) -> Floats:
        return self.log_weights

    @property
    def is_triangular(self) -> bool:
        """A pass reads one triangle of each whitener. One that was set by hand may have two."""
        return self.is_diagonal or not np.triu(self.whiteners, 1).any()

    def expected_log_likelihood(self, statistics: Any) -> float:
        """Σᵢ Σₖ rᵢₖ (ln weightₖ + ln N(xᵢ | μₖ, Σₖ)), from the statistics under r."""
        shifts, whiteners = statistics.means - self.means, self.whiteners
        if self.is_diagonal:
            distances = (whiteners**2 * (statistics.scatters + shifts**2)).sum(axis=1)
        else:
            traces = ((whiteners @ statistics.scatters) * whiteners).sum(axis=(1, 2))
            distances = traces + np.square(whiteners @ shifts[:, :, None]).sum(axis=(1, 2))
        constants = self.log_determinants + self.means.shape[1] * np.log(2 * np.pi)
        return float(statistics.counts @ (self.log_weights - (constants + distances) / 2))
