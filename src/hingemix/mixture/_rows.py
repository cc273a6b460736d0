"""Rows in memory as a source of statistics."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hingemix._compute import em_pass
from hingemix._compute.blocks import unchanged
from hingemix._compute.em_pass import DIAGONAL, EVENLY, POSTERIOR, TRIANGULAR, Densities, Moments
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, spans
from hingemix.mixture._layouts import Layout, diagonals, outer_squares
from hingemix.mixture._mixture import Mixture, cancellation_limit
from hingemix.mixture._sampling import Picked, Tally, draw_sample
from hingemix.mixture._statistics import Statistics

# Rows are grouped by their gaps within blocks of this many values.
_VALUES_PER_BLOCK = 1 << 21


def blocks_of(X: NDArray) -> list[slice]:
    """Runs of rows that are small enough to copy."""
    return spans(len(X), max(1, _VALUES_PER_BLOCK // X.shape[1]))


def is_native(X: NDArray) -> bool:
    """Whether the native pass can read ``X`` where it lies."""
    is_aligned = X.flags.aligned and not any(stride % X.itemsize for stride in X.strides)
    return is_aligned and X.dtype in (np.float64, np.float32, np.uint8)


def constants_among(values: Floats) -> Floats:
    """The value of each column that is constant to within rounding, and NaN for the others."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    return np.where(high - low <= 4e-16 * np.abs(high), low, np.nan)


def split_by_gaps(X: NDArray) -> tuple[Indices, Indices]:
    """The positions of the complete rows, and of the others with equal gaps side by side."""
    gaps = np.isnan(X)
    incomplete = gaps.any(axis=1)
    positions = np.flatnonzero(incomplete)
    order = np.lexsort(np.packbits(gaps[positions], axis=1).T)
    return np.flatnonzero(~incomplete), positions[order]


@dataclass
class Rows:
    """A table with optional weights and labels. A label of -1 is unknown."""

    X: NDArray
    weights: Floats | None
    labels: Indices | None
    precision: DTypeLike
    #: Whether ``X`` may hold NaN.
    has_gaps: bool
    workers: Workers

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.X), self.X.shape[1]

    def take(self, positions: Indices | slice) -> "Rows":
        """Some of the rows."""
        return replace(
            self,
            X=self.X[positions],
            weights=None if self.weights is None else self.weights[positions],
            labels=None if self.labels is None else self.labels[positions],
        )

    def with_columns(self, columns: Indices) -> "Rows":
        """A copy of some of the columns."""
        return replace(self, X=self.X.take(columns, axis=1))

    def constants(self) -> Floats:
        return constants_among(self.column_ranges())

    def column_ranges(self) -> Floats:
        """The least and the largest value of each column, among the rows that have weight."""
        ranges = np.full((2, self.shape[1]), np.nan)
        for block in map(self.take, blocks_of(self.X)):
            X = block.X if block.weights is None else block.X[block.weights > 0]
            if len(X):
                ranges = np.array(
                    [np.fmin(ranges[0], np.fmin.reduce(X)), np.fmax(ranges[1], np.fmax.reduce(X))]
                )
        return ranges

    @classmethod
    def of_sample(
        cls, sample: Picked, precision: DTypeLike, has_gaps: bool, workers: Workers
    ) -> "Rows":
        weights = None if (sample.weights == 1).all() else sample.weights
        labels = None if (sample.labels < 0).all() else sample.labels
        return cls(sample.X, weights, labels, precision, has_gaps, workers)

    def sample(self, size: int, random: np.random.RandomState) -> "Rows":
        """All rows if they are few, and otherwise about ``size`` that stand for them."""
        if len(self.X) <= size:
            return self
        sample = draw_sample(self._visit, [Tally.of(self)], size, random, unchanged)
        return self.of_sample(sample, self.precision, self.has_gaps, self.workers)

    def _visit(self, function: Callable[["Rows", int], Any], then: Callable[[Any], Any]) -> Any:
        return then(function(self, 0))

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        return function(self.sample(size, random), random)

    def statistics(self, mixture: Mixture, reg_covar: float = 0.0) -> Statistics:
        """One E-step."""
        if self.has_gaps:
            return self._statistics_with_gaps(mixture, reg_covar)
        if mixture.is_shared and (found := self._statistics_from_total(mixture)) is not None:
            return found
        densities = mixture.densities(self.precision)
        found = self._centred_pass(self.labels, POSTERIOR, densities, densities.means)
        return found.in_layout(Layout.SHARED) if mixture.is_shared else found

    def partition(self, labels: Indices | None, centres: Floats, *, diagonal: bool) -> Statistics:
        """The statistics of complete rows in given groups, whose means are near ``centres``."""
        n_groups, d = centres.shape
        centres = np.ascontiguousarray(centres, self.precision)
        unused = np.zeros((n_groups, d if diagonal else d * d), self.precision)
        form = DIAGONAL if diagonal else TRIANGULAR
        densities = Densities(form, np.zeros(n_groups, self.precision), centres, unused)
        found = self._centred_pass(labels, EVENLY, densities, centres)
        found.log_likelihood = found.doubt = 0.0
        return found

    def _centred_pass(
        self, labels: Indices | None, rule: int, densities: Densities, centres: NDArray
    ) -> Statistics:
        """A pass, repeated about the new means if they prove to be far from ``centres``."""
        for _ in range(2):
            moments = self._moments(labels, rule, densities, centres)
            found, is_accurate = self._centred(moments, densities.form, centres)
            if is_accurate:
                break
            centres = found.means.astype(centres.dtype)
        return found

    def _moments(
        self, labels: Indices | None, rule: int, densities: Densities, centres: NDArray
    ) -> Moments:
        return em_pass.moments(self.X, self.weights, labels, rule, densities, centres, self.workers)

    def _centred(self, moments: Moments, form: int, centres: NDArray) -> tuple[Statistics, bool]:
        counts, means, spreads, is_accurate = em_pass.centre(moments.sums, centres, self._limit)
        if form == TRIANGULAR:
            spreads = spreads.reshape(*centres.shape, -1)
        return Statistics(counts, means, spreads, *moments[1:]), is_accurate

    @cached_property
    def _limit(self) -> float:
        return cancellation_limit(self.precision)

    @cached_property
    def _total(self) -> Statistics:
        """All rows as one group."""
        glimpse = self.X[:: 1 + len(self.X) // 64].astype(np.float64)
        centre = glimpse[0] + (glimpse - glimpse[0]).mean(axis=0)
        return self.partition(None, centre[None], diagonal=False)

    def _statistics_from_total(self, mixture: Mixture) -> Statistics | None:
        """With a shared covariance, a pass needs no second moments and no quadratic terms.

        Both follow from the total spread. None if too much would cancel on the way.
        """
        total = self._total
        origin = total.means[0].astype(self.precision).astype(np.float64)
        if (densities := mixture.linear_densities(origin, self.precision)) is None:
            return None
        centres = mixture.means.astype(densities.means.dtype, order="C")
        sums, likelihood, doubt = self._moments(self.labels, POSTERIOR, densities, centres)
        counts = sums[:, 0]
        if not (weight := counts.sum()) > 0:
            return None
        means = centres + sums[:, 1:] / np.maximum(counts, 1e-300)[:, None]
        within = total.spreads - outer_squares(means - total.means, counts / weight, total.spreads)
        if (diagonals(total.spreads) > self._limit * diagonals(within)).any():
            return None
        whitener, offset = mixture.whiteners[0], total.means[0] - origin
        distance = np.vdot(whitener @ (total.spreads[0] + offset * offset[:, None]), whitener)
        constant = mixture.log_determinants[0] + len(origin) * np.log(2 * np.pi)
        likelihood -= float(weight * (distance + constant)) / 2
        return Statistics(counts, means, within, likelihood, doubt)

    def _statistics_with_gaps(self, mixture: Mixture, reg_covar: float) -> Statistics:
        blocks = blocks_of(self.X)
        groups = [self._groups] if len(blocks) == 1 else (self.take(b)._groups for b in blocks)
        parts = (
            rows._expected_statistics(mixture, reg_covar)
            if rows.has_gaps
            else rows.statistics(mixture)
            for group in groups
            for rows in group
        )
        return reduce(operator.add, parts)

    @cached_property
    def _groups(self) -> list["Rows"]:
        """Copies of the complete rows and of the others, where there are any."""
        complete, incomplete = (self.take(positions) for positions in split_by_gaps(self.X))
        complete.has_gaps = False
        incomplete.X = np.ascontiguousarray(incomplete.X, np.float64)
        return [rows for rows in (complete, incomplete) if len(rows.X)]

    def _expected_statistics(self, mixture: Mixture, reg_covar: float) -> Statistics:
        weights = np.ones(len(self.X)) if self.weights is None else self.weights
        labels = np.full(len(self.X), -1) if self.labels is None else self.labels
        densities = mixture.densities(np.float64)
        moments = em_pass.incomplete_moments(
            self.X, weights, labels, densities, reg_covar, self.workers
        )
        found = self._centred(moments, densities.form, mixture.means)[0]
        return found.in_layout(Layout.SHARED) if mixture.is_shared else found
