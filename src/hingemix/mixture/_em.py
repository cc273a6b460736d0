"""The EM algorithm for a Gaussian mixture. It sees the data only through their statistics.

Problem. Maximise Σᵢ vᵢ ln Σₖ πₖ N(xᵢ | μₖ, Σₖ), where vᵢ is a row's weight and the Σₖ belong to a
covariance family. A row with missing values counts by its marginal density.

Method. The E-step is a source's ``statistics``: counts, means and scatter matrices under the
responsibilities wᵢₖ ∝ πₖ N(xᵢ | μₖ, Σₖ). ``MStep`` then maximises
Σᵢ Σₖ vᵢ wᵢₖ ln(πₖ N(xᵢ | μₖ, Σₖ)). ``Run`` alternates the two. ``OverrelaxedRun`` takes longer
steps, and ``IncrementalSource`` keeps the statistics of earlier batches.

Stopping rule. The mean log-likelihood changes by less than ``tol``, or ``max_iter`` is reached.

Papers. Dempster, Laird and Rubin (1977), "Maximum likelihood from incomplete data via the EM
algorithm". Salakhutdinov and Roweis (2003), "Adaptive overrelaxed bound optimization methods".
Neal and Hinton (1998), "A view of the EM algorithm that justifies incremental, sparse, and other
variants".
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._families import Family
from hingemix.mixture._parameters import (
    Layout,
    Mixture,
    diagonals,
    log_determinants,
    outer_products,
)
from hingemix.mixture._statistics import Statistics

if TYPE_CHECKING:
    from hingemix.mixture._sources import Rows

# Keeps an empty component's weight above zero.
_LEAST_WEIGHT = 1e-18
# The inverse of a smaller variance could overflow.
_LEAST_RIDGE = 1e-300
# Parts of a column's variance: what rounding its values can leave, and what counts as none.
_ROUNDING_VARIANCE, _ZERO_VARIANCE = 1e-32, 1e-28
# Only a variance under this part of its column's can count as collapsed.
_SMALL_VARIANCE = 1e-4
# Beyond this part of a variance, reg_covar can merge clusters that are clearly apart.
_LARGE_REGULARISATION = 0.25
# Fractions of each variance that are added, in turn, until rounding leaves a matrix definite.
_JITTERS = (0.0, *np.logspace(-14, 0, 8))

# Over-relaxed steps are this many times as long as EM's. Any factor below 2 converges.
_RELAXATION = 1.8
# Steps are over-relaxed only once the mean log-likelihood changes by less than this.
_SLOW_CHANGE = 0.02
# With missing values, the test for a collapse runs this many more iterations at most. It stops
# when no log-determinant falls by this much.
_MOST_EXTRA_STEPS = 100
_LEAST_SHRINKAGE = 0.02


class MStep:
    """The M-step of one family.

    ``reg_covar`` is added to the scatter matrices before the family sees them, so that its
    constraint holds exactly. Parameters named in ``fixed`` keep their current values.
    """

    def __init__(self, family: Family, reg_covar: float, fixed: Collection[str] = ()) -> None:
        self.family, self.reg_covar, self.fixed = family, reg_covar, fixed
        self._ridge: Floats | None = None

    def __call__(self, statistics: Statistics, current: Mixture | None = None) -> Mixture:
        proportions = statistics.weights + _LEAST_WEIGHT
        weights, means, scatters = (
            proportions,
            statistics.means,
            statistics.in_layout(self.family.layout).scatters,
        )
        if self.fixed and current is not None:
            if "weights" in self.fixed:
                weights = current.weights
            if "means" in self.fixed:
                means = current.means
                scatters = scatters + outer_products(
                    statistics.means - means, proportions, scatters
                )
            if "covariances" in self.fixed:
                return replace(current, weights=weights, means=means)
        ridge = self._ridge_for(statistics)
        return self._constrained(weights, means, scatters, ridge, proportions, current)

    def _constrained(
        self,
        weights: Floats,
        means: Floats,
        scatters: Floats,
        ridge: Floats,
        proportions: Floats,
        current: Mixture | None,
    ) -> Mixture:
        """The mixture whose covariances are the family's best for ``scatters + ridge``."""
        for jitter in _JITTERS:
            regularised = (_jittered(scatters, jitter) if jitter else scatters) + ridge
            try:
                with np.errstate(all="ignore"):
                    covariances, axes = self.family.covariances(regularised, proportions, current)
                    return Mixture.from_covariances(weights, means, covariances, axes)
            except np.linalg.LinAlgError:
                continue
        raise ValueError("The covariances are out of floating-point range. Rescale the data.")

    def collapsed(
        self,
        statistics: Statistics,
        precision: DTypeLike,
        fitted: Mixture | None = None,
        *,
        has_missing: bool = False,
    ) -> NDArray[np.bool_]:
        """Which components are empty, or have a variance that is zero but for regularisation."""
        weights, scatters = statistics.weights, statistics.in_layout(self.family.layout).scatters
        empty = weights < 1e-12
        if "covariances" in self.fixed:
            return empty
        variances = statistics.column_variances()
        rounding = 1e-6 if precision == np.float32 else 1e-11
        # A variance under reg_covar counts only if it is also small for its column.
        floors = np.maximum(
            np.minimum(self.reg_covar, _SMALL_VARIANCE * variances),
            self._zero_variances(statistics, variances, has_missing),
        )
        floors = np.maximum(floors, rounding * diagonals(scatters))
        if fitted is not None:
            # A large component counts little in a common shape. So one that grows without bound
            # can take every row that varies in some direction, while the common shape collapses.
            sizes = fitted.log_determinants
            weights = weights * np.exp((sizes.min() - sizes) / len(variances))
        return empty | self.family.collapsed(scatters, weights, floors)

    def weakened(self, statistics: Statistics) -> "MStep | None":
        """An M-step with far less ``reg_covar``, if this much would mislead ``collapsed``.

        A missing value brings its component's variance, less ``reg_covar``, into the statistics.
        Where the family rescales ``reg_covar``, that leaves an error of either sign.
        """
        if not self.family.rescales_scatters or "covariances" in self.fixed:
            return None
        small = _SMALL_VARIANCE * statistics.column_variances().min()
        return MStep(self.family, small / 100, self.fixed) if 0 < small < self.reg_covar else None

    def has_variance_under_reg_covar(self, statistics: Statistics) -> bool:
        """Whether ``reg_covar`` is more than some variance that the family estimates."""
        if not self.reg_covar or "covariances" in self.fixed:
            return False
        scatters = statistics.in_layout(self.family.layout).scatters
        floors = np.full(scatters.shape[:2], float(self.reg_covar))
        return bool(self.family.collapsed(scatters, statistics.weights, floors).any())

    def swamped_columns(self, statistics: Statistics, *, has_missing: bool) -> Indices:
        """The columns that vary within the components, but little beside ``reg_covar``."""
        within = statistics.within_variances()
        # A sphere has one variance for all columns.
        fitted = np.full_like(within, within.mean()) if self.family.is_spherical else within
        is_small = self.reg_covar > _LARGE_REGULARISATION * fitted
        if "covariances" in self.fixed or not is_small.any():
            return np.empty(0, np.int64)
        zero = self._zero_variances(statistics, statistics.column_variances(), has_missing)
        return np.flatnonzero(is_small & (within > zero))

    def _zero_variances(
        self, statistics: Statistics, variances: Floats, has_missing: bool
    ) -> Floats:
        """For each column, the variance up to which rounding alone may be the cause."""
        zero = 1e-18 * statistics.within_variances() + _ZERO_VARIANCE * variances
        zero += (4e-16 * statistics.means[statistics.counts.argmax()]) ** 2
        if has_missing and self._ridge is not None:
            # Missing values return the rounding error of reg_covar, or the ridge used without it.
            ridge = self._ridge if self._ridge.ndim == 1 else self._ridge.diagonal()
            zero += ridge * (1e4 if self.reg_covar < _LEAST_RIDGE else 1e-13)
        return zero

    def n_parameters(self, n_components: int, d: int) -> int:
        """The number of parameters that are estimated."""
        counts = {
            "weights": n_components - 1,
            "means": n_components * d,
            "covariances": self.family.n_parameters(n_components, d),
        }
        return sum(count for name, count in counts.items() if name not in self.fixed)

    def _ridge_for(self, statistics: Statistics) -> Floats:
        """What is added to every scatter matrix, in the family's layout. It is chosen once."""
        if self._ridge is not None:
            return self._ridge
        ridge = np.full(statistics.means.shape[1], float(self.reg_covar))
        if self.reg_covar < _LEAST_RIDGE:
            # Too small to change a valid fit, but it keeps a collapsed one finite.
            variances = statistics.column_variances()
            varies = variances > 1e-270
            ridge = _ROUNDING_VARIANCE * np.where(
                varies, variances, variances.max() if varies.any() else 1.0
            )
        self._ridge = ridge if self.family.layout is Layout.DIAGONAL else np.diag(ridge)
        return self._ridge


def _jittered(scatters: Floats, jitter: float) -> Floats:
    sizes = np.abs(diagonals(scatters))
    # The second term is for eigenvalues, whose error follows the largest variance.
    extra = 2 * jitter * sizes + jitter**2 * sizes.max(axis=1, keepdims=True)
    if scatters.ndim == 3:
        extra = extra[:, :, None] * np.eye(scatters.shape[1])
    return scatters + extra


class Source(Protocol):
    """What EM needs of the data, whether they are in memory, in blocks or on a device."""

    @property
    def shape(self) -> tuple[int, int]: ...

    @property
    def precision(self) -> DTypeLike:
        """The type in which a pass does its arithmetic."""

    @property
    def has_missing(self) -> bool:
        """Whether some values may be missing."""

    def statistics(self, mixture: Mixture, reg_covar: float = 0.0) -> Statistics:
        """One E-step, with scatter matrices in the layout of the mixture's covariances.

        A missing value takes its variance from the mixture, which already includes ``reg_covar``.
        That part is left out, because the M-step adds it again.
        """

    def constants(self) -> Floats:
        """The value of each column that is constant to within rounding, and NaN for the others."""

    def sample(self, size: int, random: np.random.RandomState) -> "Rows":
        """A representative sample in memory, of about ``size`` rows at most."""

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        """``function(sample, random)``, computed where the rows are."""


@dataclass
class Run:
    """EM from one start. It can be continued."""

    source: Source
    m_step: MStep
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
        statistics = self.source.statistics(self.mixture, self.m_step.reg_covar)
        self._record(statistics, statistics.log_likelihood / statistics.total)
        self.mixture = self.m_step(statistics, self.mixture)

    def _record(self, statistics: Statistics, bound: float) -> None:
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
        """For each component, whether it has collapsed."""
        if self.statistics is None:
            return np.zeros(len(self.mixture.weights), dtype=bool)
        if self.source.has_missing and (weaker := self.m_step.weakened(self.statistics)):
            return self._collapsed_under(weaker)
        flags = self._collapsed_now()
        if self.source.has_missing and not flags.any():
            return self._collapsed_in_the_limit()
        return flags

    def _collapsed_now(self) -> NDArray[np.bool_]:
        assert self.statistics is not None
        return self.m_step.collapsed(
            self.statistics,
            self.source.precision,
            self.mixture,
            has_missing=self.source.has_missing,
        )

    def _collapsed_in_the_limit(self) -> NDArray[np.bool_]:
        """Continues a copy of the run while a variance under ``reg_covar`` is shrinking.

        Missing values make a collapse gradual, and the likelihood stops showing it there.
        """
        run = replace(self, lower_bounds=[])
        for _ in range(_MOST_EXTRA_STEPS):
            assert run.statistics is not None
            if not self.m_step.has_variance_under_reg_covar(run.statistics):
                break
            if not run._step_shrinks() or run._collapsed_now().any():
                break
        return run._collapsed_now()

    def _collapsed_under(self, weaker: MStep) -> NDArray[np.bool_]:
        """Continues a copy of the run by another M-step, while any variance is shrinking."""
        run = replace(self, m_step=weaker, lower_bounds=[])
        run.step()
        flags = np.zeros(len(self.mixture.weights), dtype=bool)
        for _ in range(_MOST_EXTRA_STEPS):
            shrinks = run._step_shrinks()
            flags |= replace(run, m_step=self.m_step)._collapsed_now()
            if flags.all() or not shrinks:
                break
        return flags

    def _step_shrinks(self) -> bool:
        """Takes one more step, and says whether the determinant of a scatter matrix fell."""
        assert self.statistics is not None
        before = self.statistics.scatters
        self.step()
        with np.errstate(all="ignore"):
            fall = log_determinants(before) - log_determinants(self.statistics.scatters)
        return bool((fall > _LEAST_SHRINKAGE).any())


@dataclass
class OverrelaxedRun(Run):
    """EM with longer steps where it is slow.

    The statistics are extrapolated, not the parameters, so the family's constraint still holds.
    A step that lowers the likelihood is replaced by the plain one.
    """

    #: The statistics that ``mixture`` was in fact computed from.
    target: Statistics | None = None

    def step(self) -> None:
        statistics = self.source.statistics(self.mixture, self.m_step.reg_covar)
        is_lower = statistics.log_likelihood / statistics.total < self.lower_bound
        if is_lower and self.statistics is not None and self.target is not self.statistics:
            self.mixture, self.target = self.m_step(self.statistics, self.previous), None
            statistics = self.source.statistics(self.mixture, self.m_step.reg_covar)
        self._record(statistics, statistics.log_likelihood / statistics.total)
        if self.target is not None and self.change < _SLOW_CHANGE:
            self.change /= _RELAXATION
            self.target = statistics.extrapolated(self.target, _RELAXATION - 1)
        else:
            self.target = statistics
        self.mixture = self.m_step(self.target, self.mixture)


@dataclass
class IncrementalSource:
    """A batch together with the statistics of earlier ones, for ``partial_fit``.

    Its log-likelihood is that of the batch, scaled to the weight of all rows so far.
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
    def has_missing(self) -> bool:
        return self.batch.has_missing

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

    def sample(self, size: int, random: np.random.RandomState) -> "Rows":
        return self.batch.sample(size, random)

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        return self.batch.summarise_sample(size, random, function)
