"""The sufficient statistics of a mixture. Those of two blocks of rows add to those of both.

Blocks are merged by a pairwise update that never forms a moment about a distant origin: Chan, Golub
and LeVeque (1983), "Algorithms for computing the sample variance: analysis and recommendations".
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._parameters import Layout, all_definite, diagonals, outer_products, pool

_TINY = 1e-300


@dataclass(slots=True)
class Statistics:
    """The rows' total weight, mean and scatter matrix under each component's responsibilities."""

    counts: Floats
    means: Floats
    #: Scatter matrices about ``means``, divided by the counts. A shared one is their average.
    scatters: Floats
    #: Weighted sums over the rows, as in ``_em_pass.Moments``.
    log_likelihood: float = 0.0
    entropy: float = 0.0

    @property
    def total(self) -> float:
        """The weight of all rows."""
        return math.fsum(self.counts.tolist())

    @property
    def weights(self) -> Floats:
        """The counts as fractions of their sum."""
        return self.counts / max(self.total, _TINY)

    def __add__(self, other: "Statistics") -> "Statistics":
        counts = self.counts + other.counts
        theirs = other.counts / np.maximum(counts, _TINY)
        ours, differences = 1 - theirs, other.means - self.means
        means = self.means + theirs[:, None] * differences
        total = max(counts.sum(), _TINY)
        between = outer_products(
            differences * np.sqrt(ours * theirs)[:, None], counts / total, self.scatters
        )
        if len(self.scatters) < len(counts):
            theirs = other.counts.sum(keepdims=True) / total
        theirs = theirs.reshape(-1, *[1] * (self.scatters.ndim - 1))
        return Statistics(
            counts,
            means,
            (1 - theirs) * self.scatters + theirs * other.scatters + between,
            self.log_likelihood + other.log_likelihood,
            self.entropy + other.entropy,
        )

    def take(self, components: Indices) -> "Statistics":
        """A copy of some components' statistics. The layout must not be the shared one."""
        return Statistics(
            self.counts[components], self.means[components], self.scatters[components]
        )

    def extrapolated(self, start: "Statistics", fraction: float) -> "Statistics":
        """Further along the line from ``start``; or unchanged, if that would not be valid."""
        counts = self.counts + fraction * (self.counts - start.counts)
        scatters = self.scatters + fraction * (self.scatters - start.scatters)
        if min(counts.tolist()) <= 0 or not all_definite(scatters):
            return self
        return Statistics(counts, self.means + fraction * (self.means - start.means), scatters)

    def in_layout(self, layout: Layout) -> "Statistics":
        """The same statistics, without what a cheaper layout does not hold."""
        if layout is Layout.DIAGONAL and self.scatters.ndim == 3:
            return replace(self, scatters=diagonals(self.scatters))
        if layout is Layout.SHARED and len(self.scatters) > 1:
            return replace(self, scatters=pool(self.scatters, self.weights))
        return self

    def within_variances(self) -> Floats:
        """The variance of each feature within the components, on average."""
        variances = np.maximum(diagonals(self.scatters), 0)
        return variances[0] if len(variances) == 1 else self.weights @ variances

    def column_variances(self) -> Floats:
        """The variance of each feature over all components together."""
        weights = self.weights
        differences = self.means - self.means[weights.argmax()]
        differences -= weights @ differences
        return self.within_variances() + weights @ (differences * differences)
