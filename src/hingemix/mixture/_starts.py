"""Starting points for EM: partitions of a sample of the rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist

from hingemix._compute import em_pass
from hingemix._compute.em_pass import DIAGONAL, LARGEST, LINEAR, Densities
from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._inputs import invert
from hingemix.mixture._layouts import as_matrices, diagonals, log_determinants
from hingemix.mixture._rows import Rows
from hingemix.mixture._statistics import Statistics

_MOST_AMPLE_VALUES = 1 << 20
_MOST_LLOYD_STEPS = 300
# Lloyd's steps end when the centres' squared movement is this part of the mean variance.
_LLOYD_TOLERANCE = 1e-4
# A squared distance under this part of ‖x‖² loses its digits in ‖x‖² + ‖z‖² − 2x·z.
_CANCELLATION = 1e-10


def sample_size(n_components: int, d: int) -> int:
    """Enough rows to place the components, however many rows there are."""
    # With fewer rows for each coordinate of a centre, k-means fits noise and EM ends lower.
    ample = min(16 * n_components * d, _MOST_AMPLE_VALUES // d)
    return max(8192, ample, n_components * max(64, 2 * d))


def first_statistics(
    n_components: int,
    method: str,
    means: Floats | None,
    diagonal: bool,
    fixed: dict[str, Floats],
    standardise: bool,
    rows: Rows,
    random: np.random.RandomState,
) -> Statistics:
    """Of the rows grouped by the nearest of ``means`` or, without those, by ``method``."""
    sample = Sample(rows)
    units = sample.deviations if standardise else 1.0
    points = sample.points / units if standardise else sample.points
    if means is None:
        groups = sample.partition(points, method, n_components, random)
    else:
        groups = sample.nearest(points, (means - sample.origin) / units)
    found = sample.statistics(groups, n_components, diagonal=diagonal)
    if rows.has_gaps:
        extra = sample.missing_variances(groups, n_components)
        found.spreads += extra if diagonal else as_matrices(extra, n_components)
    is_order_free = means is None and (rows.labels is None or (rows.labels < 0).all())
    return _matched(found, **fixed) if fixed and is_order_free else found


def _matched(
    groups: Statistics, weights: Floats | None = None, covariances: Floats | None = None
) -> Statistics:
    """The groups in the order that is likeliest under fixed parameters. EM could not swap them."""
    n_groups = len(groups.counts)
    costs = np.zeros((n_groups, n_groups))
    if weights is not None:
        costs -= np.log(np.maximum(weights, 1e-300))[:, None]
    if covariances is not None and len(covariances) == n_groups:
        precisions, spreads = invert(covariances), groups.spreads
        if precisions.ndim != spreads.ndim:
            precisions, spreads = diagonals(precisions), diagonals(spreads)
        traces = precisions.reshape(n_groups, -1) @ spreads.reshape(n_groups, -1).T
        costs += (log_determinants(covariances)[:, None] + traces) / 2
    return groups.take(linear_sum_assignment(costs * groups.weights)[1])


class Sample:
    """Rows to start from, centred and with each gap filled by its column's mean."""

    def __init__(self, rows: Rows) -> None:
        if rows.weights is not None and not rows.weights.all():
            rows = rows.take(np.flatnonzero(rows.weights))
        self.weights = np.ones(len(rows.X)) if rows.weights is None else rows.weights
        self.shares = self.weights / self.weights.sum()
        X = np.array(rows.X, dtype=np.float64, order="C")
        self._is_missing = np.isnan(X) if rows.has_gaps else None
        if rows.has_gaps:
            _fill_gaps(X, self.shares)
        self.origin = X[0] + self.shares @ (X - X[0])
        self.points = X - self.origin
        self.rows = replace(rows, X=X, precision=np.float64, has_gaps=False)

    @cached_property
    def deviations(self) -> Floats:
        """Each column's standard deviation, or 1 if it is constant to within rounding."""
        deviations = np.sqrt(self.shares @ self.points**2)
        return np.where(deviations > 4e-16 * np.abs(self.origin), deviations, 1)

    def missing_variances(self, groups: Indices, n_groups: int) -> Floats:
        """What each group's variances lack, if a missing value varies as its column does."""
        assert self._is_missing is not None
        missing = np.array(
            [np.bincount(groups, self.shares * one, n_groups) for one in self._is_missing.T]
        )
        variances = (
            self.shares @ self.points**2 / np.maximum(self.shares @ ~self._is_missing, 1e-300)
        )
        return (
            missing.T
            / np.maximum(np.bincount(groups, self.shares, n_groups), 1e-300)[:, None]
            * variances
        )

    def statistics(self, groups: Indices, n_groups: int, *, diagonal: bool) -> Statistics:
        """The statistics of a partition."""
        members = np.zeros(n_groups, dtype=np.int64)
        members[groups] = np.arange(len(groups))
        return self.rows.partition(groups, self.rows.X[members], diagonal=diagonal)

    def partition(
        self, points: Floats, method: str, n_groups: int, random: np.random.RandomState
    ) -> Indices:
        """Groups by one of the methods that ``init_params`` names."""
        if method == "random_from_data" and self.rows.labels is None:
            enough = np.count_nonzero(self.shares) >= n_groups
            chosen = random.choice(len(points), n_groups, replace=not enough, p=self.shares)
            return self.nearest(points, points[chosen])
        if method == "kmeans":
            return self.k_means(points, n_groups, random)
        return self.nearest(points, self._separated_centres(points, n_groups, random))

    def k_means(self, points: Floats, n_groups: int, random: np.random.RandomState) -> Indices:
        """Lloyd's algorithm, on ``self.points`` or on a linear image of them."""
        rows, centres = self.rows, self._separated_centres(points, n_groups, random)
        tolerance = _LLOYD_TOLERANCE * (self.shares @ (points * points)).mean()
        directly = _would_cancel(centres)
        for _ in range(_MOST_LLOYD_STEPS):
            sums = em_pass.moments(
                points,
                rows.weights,
                rows.labels,
                LARGEST,
                _closeness(centres, directly),
                centres,
                rows.workers,
            ).sums
            moves = sums[:, 1 : 1 + points.shape[1]] / np.maximum(sums[:, :1], 1e-300)
            centres = centres + moves
            if np.vdot(moves, moves) <= tolerance:
                break
        return self.nearest(points, centres)

    def nearest(self, points: Floats, centres: Floats) -> Indices:
        """Each point's nearest centre, or its label if that is known."""
        rows = self.rows
        found = em_pass.scores(points, _closeness(centres, _would_cancel(centres)), rows.workers)
        if rows.labels is None:
            return found.labels
        return np.where(rows.labels < 0, found.labels, rows.labels)

    def _separated_centres(
        self, points: Floats, n_groups: int, random: np.random.RandomState
    ) -> Floats:
        """Greedy k-means++ (Arthur and Vassilvitskii 2007), after the means of known labels."""
        centres, placed = self._labelled_centres(points, n_groups)
        if not placed.any():
            centres[0], placed[0] = points[_draw(self.shares, 1, random)[0]], True
        norms = np.einsum("ij,ij->i", points, points)

        unresolved, directly = _CANCELLATION * (self.shares @ norms), False

        def distances(candidates: Floats) -> Floats:
            if directly:
                return cdist(candidates, points, "sqeuclidean")
            squares = (-2 * candidates) @ points.T
            squares += norms
            squares += np.einsum("ij,ij->i", candidates, candidates)[:, None]
            return np.maximum(squares, 0, out=squares)

        closest = distances(centres[placed]).min(axis=0)
        for k in np.flatnonzero(~placed):
            if not directly and self.shares @ closest < unresolved:
                directly = True
                closest = distances(centres[placed]).min(axis=0)
            candidates = points[_draw(self.shares * closest, 2 + int(np.log(n_groups)), random)]
            outcomes = np.minimum(distances(candidates), closest)
            best = (outcomes @ self.shares).argmin()
            centres[k], placed[k], closest = candidates[best], True, outcomes[best]
        return centres

    def _labelled_centres(self, points: Floats, n_groups: int) -> tuple[Floats, NDArray[np.bool_]]:
        centres, placed = np.zeros((n_groups, points.shape[1])), np.zeros(n_groups, dtype=bool)
        if (labels := self.rows.labels) is not None:
            for k in np.unique(labels[labels >= 0]):
                centres[k] = np.average(points[labels == k], 0, self.weights[labels == k])
                placed[k] = True
        return centres, placed


def _fill_gaps(X: Floats, shares: Floats) -> None:
    gaps = np.isnan(X)
    # The mean is taken about an observed value, so that a constant column stays exactly constant.
    first = np.nan_to_num(X[gaps.argmin(axis=0), np.arange(X.shape[1])])
    np.copyto(X, first, where=gaps)
    np.copyto(X, first + (shares @ (X - first)) / np.maximum(shares @ ~gaps, 1e-300), where=gaps)


def _draw(masses: Floats, count: int, random: np.random.RandomState) -> Indices:
    """By the inverse distribution function, under which a weight of 2 acts as a repeated row."""
    ends = np.cumsum(masses)
    return np.minimum(np.searchsorted(ends, random.uniform(size=count) * ends[-1]), len(ends) - 1)


def _would_cancel(centres: Floats) -> bool:
    """Whether two centres are too close, for their size, to be told apart by inner products."""
    largest = np.einsum("ij,ij->i", centres, centres).max()
    return len(centres) > 1 and pdist(centres, "sqeuclidean").min() < _CANCELLATION * largest


def _closeness(centres: Floats, directly: bool) -> Densities:
    """Scores that are largest for the nearest centre: from differences, or else linear."""
    if directly:
        return Densities(DIAGONAL, np.zeros(len(centres)), centres, np.ones_like(centres))
    offsets = -0.5 * np.einsum("ij,ij->i", centres, centres)
    return Densities(LINEAR, offsets, np.zeros((1, centres.shape[1])), centres)
