"""Centred sufficient statistics. Those of two blocks of rows add to those of both.

Blocks are merged by the pairwise update of Chan, Golub and LeVeque (1983), which never forms a
moment about a distant origin.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._layouts import Layout, all_definite, diagonals, outer_squares, pool

_TINY = 1e-300


@dataclass(slots=True)
class Statistics:
    """Each component's share of the rows' weight, and the mean and covariance of that share."""

    counts: Floats
    means: Floats
    #: Covariances about ``means``, in one of the layouts. A shared one is the weighted average.
    spreads: Floats
    #: Weighted sums over the rows, as in ``em_pass.Moments``.
    log_likelihood: float = 0.0
    doubt: float = 0.0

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
        ours, gaps = 1 - theirs, other.means - self.means
        means = self.means + theirs[:, None] * gaps
        total = max(counts.sum(), _TINY)
        between = outer_squares(
            gaps * np.sqrt(ours * theirs)[:, None], counts / total, self.spreads
        )
        if len(self.spreads) < len(counts):
            theirs = other.counts.sum(keepdims=True) / total
        theirs = theirs.reshape(-1, *[1] * (self.spreads.ndim - 1))
        return Statistics(
            counts,
            means,
            (1 - theirs) * self.spreads + theirs * other.spreads + between,
            self.log_likelihood + other.log_likelihood,
            self.doubt + other.doubt,
        )

    def take(self, components: Indices) -> "Statistics":
        """A copy of some components' statistics. They must not share a spread."""
        return Statistics(self.counts[components], self.means[components], self.spreads[components])

    def beyond(self, start: "Statistics", fraction: float) -> "Statistics":
        """Further along the line from ``start``; or these, if no rows could give the result."""
        counts = self.counts + fraction * (self.counts - start.counts)
        spreads = self.spreads + fraction * (self.spreads - start.spreads)
        if min(counts.tolist()) <= 0 or not all_definite(spreads):
            return self
        return Statistics(counts, self.means + fraction * (self.means - start.means), spreads)

    def in_layout(self, layout: Layout) -> "Statistics":
        """The same, less what a cheaper layout does not hold."""
        if layout is Layout.DIAGONAL and self.spreads.ndim == 3:
            return replace(self, spreads=diagonals(self.spreads))
        if layout is Layout.SHARED and len(self.spreads) > 1:
            return replace(self, spreads=pool(self.spreads, self.weights))
        return self

    def within_variances(self) -> Floats:
        """The variance of each feature within the components, on average."""
        variances = np.maximum(diagonals(self.spreads), 0)
        return variances[0] if len(variances) == 1 else self.weights @ variances

    def column_variances(self) -> Floats:
        """The variance of each feature over all components together."""
        weights = self.weights
        gaps = self.means - self.means[weights.argmax()]
        gaps -= weights @ gaps
        return self.within_variances() + weights @ (gaps * gaps)
