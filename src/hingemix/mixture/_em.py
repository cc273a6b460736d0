"""The EM loop (Dempster, Laird and Rubin 1977), which sees its data only as statistics.

The E-step is a source's ``statistics``: the rows shared out by the responsibilities
wᵢₖ ∝ πₖ N(xᵢ | μₖ, Σₖ). The M-step maximises Σᵢ Σₖ wᵢₖ ln(πₖ N(xᵢ | μₖ, Σₖ)) given them.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute.rows import Floats
from hingemix.mixture._families import Family
from hingemix.mixture._layouts import Layout, diagonals, outer_squares
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._statistics import Statistics

if TYPE_CHECKING:
    from hingemix.mixture._rows import Rows

# Keeps an empty component's weight above zero.
_LEAST_WEIGHT = 1e-18
# Fractions of each variance that are added, in turn, until rounding leaves a matrix definite.
_JITTERS = (0.0, *np.logspace(-14, 0, 8))


class Source(Protocol):
    """All that fitting asks of the data, wherever they are."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def precision(self) -> DTypeLike:
        """The type in which a pass does its arithmetic."""

    def statistics(self, mixture: Mixture) -> Statistics:
        """One E-step, with spreads in the layout of the mixture's covariances."""

    def sample(self, size: int, random: np.random.RandomState) -> "Rows":
        """Rows in memory that stand for all, about ``size`` of them at most."""


class Maximiser:
    """The M-step of one family.

    ``reg_covar`` is added to the spreads before the family sees them, so that its constraint
    holds exactly. Parameters named in ``fixed`` keep their current values.
    """

    def __init__(self, family: Family, reg_covar: float, fixed: Collection[str] = ()) -> None:
        self.family, self.reg_covar, self.fixed = family, reg_covar, fixed
        self._ridge: Floats | None = None

    def __call__(self, statistics: Statistics, current: Mixture | None = None) -> Mixture:
        shares = statistics.weights + _LEAST_WEIGHT
        weights, means, spreads = (
            shares,
            statistics.means,
            statistics.in_layout(self.family.layout).spreads,
        )
        if self.fixed and current is not None:
            if "weights" in self.fixed:
                weights = current.weights
            if "means" in self.fixed:
                means = current.means
                spreads = spreads + outer_squares(statistics.means - means, shares, spreads)
            if "covariances" in self.fixed:
                return replace(current, weights=weights, means=means)
        if self._ridge is None:
            self._ridge = self._choose_ridge(statistics)
        for jitter in _JITTERS:
            padded = spreads + self._ridge if jitter == 0 else self._jittered(spreads, jitter)
            try:
                with np.errstate(all="ignore"):
                    covariances, axes = self.family.covariances(padded, shares, current)
                    return Mixture.from_covariances(weights, means, covariances, axes)
            except np.linalg.LinAlgError:
                continue
        raise ValueError("The covariances are out of floating-point range. Rescale the data.")

    def collapsed(self, statistics: Statistics, precision: DTypeLike) -> NDArray[np.bool_]:
        """Which components are empty, or have a variance that only regularisation keeps up."""
        weights, spreads = statistics.weights, statistics.in_layout(self.family.layout).spreads
        empty = weights < 1e-12
        if "covariances" in self.fixed:
            return empty
        variances = statistics.column_variances()
        rounding = 1e-6 if precision == np.float32 else 1e-11
        # A variance under reg_covar counts only if it is also small for its column.
        floors = np.clip(self.reg_covar, 1e-18 * variances, 1e-4 * variances)
        floors = floors + (4e-16 * statistics.means[weights.argmax()]) ** 2
        floors = np.maximum(floors, rounding * diagonals(spreads))
        return empty | self.family.unsupported(spreads, weights, floors)

    def n_parameters(self, n_components: int, d: int) -> int:
        """The number of parameters that are estimated."""
        counts = {
            "weights": n_components - 1,
            "means": n_components * d,
            "covariances": self.family.n_parameters(n_components, d),
        }
        return sum(count for name, count in counts.items() if name not in self.fixed)

    def _choose_ridge(self, statistics: Statistics) -> Floats:
        ridge = np.full(statistics.means.shape[1], float(self.reg_covar))
        if self.reg_covar == 0:
            # Too small to change a sound fit, but it keeps a collapsed one finite.
            variances = statistics.column_variances()
            ridge = 1e-22 * np.where(variances > 1e-280, variances, 1.0)
        return ridge if self.family.layout is Layout.DIAGONAL else np.diag(ridge)

    def _jittered(self, spreads: Floats, jitter: float) -> Floats:
        sizes = np.abs(diagonals(spreads))
        # The second term is for eigenvalues, whose error follows the largest variance.
        extra = 2 * jitter * sizes + jitter**2 * sizes.max(axis=1, keepdims=True)
        if spreads.ndim == 3:
            extra = extra[:, :, None] * np.eye(spreads.shape[1])
        return spreads + extra + self._ridge


@dataclass
class Run:
    """EM from one start. It can be continued."""

    source: Source
    maximise: Maximiser
    mixture: Mixture
    #: Those from which ``mixture`` was computed.
    statistics: Statistics | None = None
    #: The mean log-likelihood that each iteration's E-step found.
    lower_bounds: list[float] = field(default_factory=list)
    lower_bound: float = -math.inf
    change: float = math.inf
    #: The mixture before the last iteration, to which ``lower_bound`` belongs.
    previous: Mixture | None = None

    def step(self) -> None:
        """One iteration."""
        self.statistics = statistics = self.source.statistics(self.mixture)
        self.previous, self.mixture = self.mixture, self.maximise(statistics, self.mixture)
        bound = statistics.log_likelihood / statistics.total
        self.change, self.lower_bound = abs(bound - self.lower_bound), bound
        self.lower_bounds.append(bound)

    def iterate(
        self, tol: float, max_iter: int, advance: Callable[[float], None] | None = None
    ) -> "Run":
        """Go on until the lower bound changes by less than ``tol``, or ``max_iter`` in all."""
        while self.change >= tol and len(self.lower_bounds) < max_iter:
            self.step()
            if advance is not None:
                advance(1)
        return self

    def collapsed(self) -> NDArray[np.bool_]:
        """A flag for each component."""
        if self.statistics is None:
            return np.zeros(len(self.mixture.weights), dtype=bool)
        return self.maximise.collapsed(self.statistics, self.source.precision)


@dataclass
class AfterPast:
    """A batch together with the statistics of earlier ones (Neal and Hinton 1998).

    The likelihood that it reports is the batch's, scaled to the whole weight.
    """

    batch: Source
    past: Statistics
    layout: Layout

    @property
    def shape(self) -> tuple[int, int]:
        return self.batch.shape

    @property
    def precision(self) -> DTypeLike:
        return self.batch.precision

    def statistics(self, mixture: Mixture) -> Statistics:
        new = self.batch.statistics(mixture)
        both = self.past + new.in_layout(self.layout)
        both.log_likelihood = new.log_likelihood * both.total / new.total
        return both

    def sample(self, size: int, random: np.random.RandomState) -> "Rows":
        return self.batch.sample(size, random)
