"""The EM loop (Dempster, Laird and Rubin 1977), which sees its data only as statistics.

The E-step is a source's ``statistics``: the rows shared out by the responsibilities
wᵢₖ ∝ πₖ N(xᵢ | μₖ, Σₖ). The M-step maximises Σᵢ Σₖ wᵢₖ ln(πₖ N(xᵢ | μₖ, Σₖ)) given them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute.rows import Floats
from hingemix.mixture._layouts import Layout, log_determinants
from hingemix.mixture._maximiser import Maximiser
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._rows import Rows
from hingemix.mixture._statistics import Statistics

# Below 2, steps of this many times their length still converge.
_RELAXATION = 1.8
# Above this change in the mean log-likelihood, EM needs no help and its path is not straight.
_CRAWL = 0.02
# A collapse behind missing values is followed for this many iterations at most, and only while
# each takes this much off a log-determinant.
_MOST_STEPS_AHEAD = 100
_LEAST_SHRINKAGE = 0.02


class Source(Protocol):
    """All that fitting asks of the data, wherever they are."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def precision(self) -> DTypeLike:
        """The type in which a pass does its arithmetic."""

    @property
    def has_gaps(self) -> bool:
        """Whether some values may be missing."""

    def statistics(self, mixture: Mixture, reg_covar: float = 0.0) -> Statistics:
        """One E-step, with spreads in the layout of the mixture's covariances.

        A missing value takes its variance from the mixture, which already includes ``reg_covar``.
        That part is left out, because the M-step adds it again.
        """

    def constants(self) -> Floats:
        """The value of each column that is constant to within rounding, and NaN for the others."""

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
        statistics = self.source.statistics(self.mixture, self.maximise.reg_covar)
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
        flags = self._collapsed_now()
        if self.source.has_gaps and not flags.any():
            return self._collapsed_ahead()
        return flags

    def _collapsed_now(self) -> NDArray[np.bool_]:
        assert self.statistics is not None
        return self.maximise.collapsed(
            self.statistics, self.source.precision, self.mixture, has_gaps=self.source.has_gaps
        )

    def _collapsed_ahead(self) -> NDArray[np.bool_]:
        """Missing values make a variance shrink gradually, and under ``reg_covar`` the likelihood
        no longer shows it. So a copy of the run goes on while such a variance shrinks."""
        run = replace(self, lower_bounds=[])
        for _ in range(_MOST_STEPS_AHEAD):
            assert run.statistics is not None
            if not self.maximise.has_variance_under_reg_covar(run.statistics):
                break
            before = run.statistics.spreads
            run.step()
            with np.errstate(all="ignore"):
                fall = log_determinants(before) - log_determinants(run.statistics.spreads)
            if run._collapsed_now().any() or not (fall > _LEAST_SHRINKAGE).any():
                break
        return run._collapsed_now()


@dataclass
class OverrelaxedRun(Run):
    """EM that lengthens its steps where it crawls (Salakhutdinov and Roweis 2003).

    It is the statistics that are extrapolated, so the family's constraint still holds. A step
    that lowers the likelihood is replaced by the plain one.
    """

    #: The statistics that ``mixture`` was in fact computed from.
    target: Statistics | None = None

    def step(self) -> None:
        statistics = self.source.statistics(self.mixture, self.maximise.reg_covar)
        is_lower = statistics.log_likelihood / statistics.total < self.lower_bound
        if is_lower and self.statistics is not None and self.target is not self.statistics:
            self.mixture, self.target = self.maximise(self.statistics, self.previous), None
            statistics = self.source.statistics(self.mixture, self.maximise.reg_covar)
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

    @property
    def has_gaps(self) -> bool:
        return self.batch.has_gaps

    def statistics(self, mixture: Mixture, reg_covar: float = 0.0) -> Statistics:
        new = self.batch.statistics(mixture, reg_covar)
        both = self.past + new.in_layout(self.layout)
        both.log_likelihood = new.log_likelihood * both.total / new.total
        return both

    def constants(self) -> Floats:
        values, past = self.batch.constants(), self.past
        was_constant = np.sqrt(past.column_variances()) <= 4e-16 * np.abs(values)
        return np.where(
            was_constant & np.isclose(past.weights @ past.means, values, 1e-15, 0), values, np.nan
        )

    def sample(self, size: int, random: np.random.RandomState) -> Rows:
        return self.batch.sample(size, random)

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        return self.batch.summarise_sample(size, random, function)
