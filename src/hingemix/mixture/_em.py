"""The EM loop (Dempster, Laird and Rubin 1977), which sees its data only as statistics.

The E-step is a source's ``statistics``: the rows shared out by the responsibilities
wᵢₖ ∝ πₖ N(xᵢ | μₖ, Σₖ). The M-step maximises Σᵢ Σₖ wᵢₖ ln(πₖ N(xᵢ | μₖ, Σₖ)) given them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix.mixture._layouts import Layout
from hingemix.mixture._maximiser import Maximiser
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._rows import Rows
from hingemix.mixture._statistics import Statistics

# Below 2, steps of this many times their length still converge.
_RELAXATION = 1.8
# Above this change in the mean log-likelihood, EM needs no help and its path is not straight.
_CRAWL = 0.02


class Source(Protocol):
    """All that fitting asks of the data, wherever they are."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def precision(self) -> DTypeLike:
        """The type in which a pass does its arithmetic."""

    def statistics(self, mixture: Mixture) -> Statistics:
        """One E-step, with spreads in the layout of the mixture's covariances."""

    def sample(self, size: int, random: np.random.RandomState) -> Rows:
        """Rows in memory that stand for all, about ``size`` of them at most."""

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        """``function(sample, random)``, computed where the rows are."""


@dataclass
class Run:
    """EM from one start. It can be continued."""

    source: Source
    maximise: Maximiser
    mixture: Mixture
    #: What the last E-step found.
    statistics: Statistics | None = None
    #: The mean log-likelihood that each iteration's E-step found.
    lower_bounds: list[float] = field(default_factory=list)
    lower_bound: float = -math.inf
    change: float = math.inf
    #: The mixture before the last iteration, to which ``lower_bound`` belongs.
    previous: Mixture | None = None

    def step(self) -> None:
        """One iteration."""
        statistics = self.source.statistics(self.mixture)
        self._record(statistics)
        self.mixture = self.maximise(statistics, self.mixture)

    def _record(self, statistics: Statistics) -> None:
        bound = statistics.log_likelihood / statistics.total
        self.statistics, self.previous = statistics, self.mixture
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
        return self.maximise.collapsed(self.statistics, self.source.precision, self.mixture)


@dataclass
class OverrelaxedRun(Run):
    """EM that lengthens its steps where it crawls (Salakhutdinov and Roweis 2003).

    It is the statistics that are extrapolated, so the family's constraint still holds. A step
    that lowers the likelihood is replaced by the plain one.
    """

    #: The statistics that ``mixture`` was in fact computed from.
    target: Statistics | None = None

    def step(self) -> None:
        statistics = self.source.statistics(self.mixture)
        is_lower = statistics.log_likelihood / statistics.total < self.lower_bound
        if is_lower and self.statistics is not None and self.target is not self.statistics:
            self.mixture, self.target = self.maximise(self.statistics, self.previous), None
            statistics = self.source.statistics(self.mixture)
        self._record(statistics)
        if self.target is not None and self.change < _CRAWL:
            self.change /= _RELAXATION
            self.target = statistics.beyond(self.target, _RELAXATION - 1)
        else:
            self.target = statistics
        self.mixture = self.maximise(self.target, self.mixture)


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

    def sample(self, size: int, random: np.random.RandomState) -> Rows:
        return self.batch.sample(size, random)

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        return self.batch.summarise_sample(size, random, function)
