"""Starting points for EM. Each is the statistics of a partition of a sample of the rows.

Problem. EM finds a local optimum, so it needs a start whose groups are near the true clusters.

Method. ``start_statistics`` gives the starts of one fit: k-means, seeded by greedy k-means++.
``search_starts`` gives several for each size of a search, because k-means cuts across long, thin
clusters. It also divides the rows into many small Gaussians, and merges those in the order that
loses the least likelihood. Parts of one long cluster merge cheaply, and separate clusters do not.

Stopping rule. k-means ends when the centres' squared movement is 1e-4 of the mean variance, or
after 300 steps. Merging ends at the smallest size that is asked for.

Papers. Lloyd (1982), "Least squares quantization in PCM". Arthur and Vassilvitskii (2007),
"k-means++: the advantages of careful seeding". Hamerly (2010), "Making k-means even faster". Fraley
(1998), "Algorithms for model-based Gaussian hierarchical clustering".
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from hingemix._compute.rows import Floats, Indices
from hingemix._random import random_generator
from hingemix.mixture import _em_pass
from hingemix.mixture._em import MStep, Source
from hingemix.mixture._em_pass import Partition, whiten
from hingemix.mixture._families import Family
from hingemix.mixture._parameters import (
    Layout,
    Mixture,
    as_matrices,
    diagonals,
    invert,
    log_determinants,
    pool,
)
from hingemix.mixture._sources import Rows
from hingemix.mixture._statistics import Statistics

_MOST_SAMPLE_VALUES = 1 << 20
_MOST_LLOYD_STEPS = 300
# Lloyd's steps end when the centres' squared movement is this part of the mean variance.
_LLOYD_TOLERANCE = 1e-4
# If a group has less than this share of the weight, all sums are computed again.
_LEAST_UPDATED_WEIGHT = 1e-7

# The agglomerative start begins with this many small Gaussians, after this many steps of EM.
_SMALL_GROUPS_PER_COMPONENT = 3
_LEAST_SMALL_GROUPS = 24
_SMALL_GROUP_EM_STEPS = 8
# Beyond this, a small Gaussian has too few rows for a whole matrix, and merging two takes too long.
_MOST_FEATURES_FOR_MATRICES = 100


def _sample_size(n_components: int, n_rows: int, d: int) -> int:
    """Enough rows to place the components, however many rows there are."""
    # With fewer rows for each coordinate of a centre, k-means fits noise and EM ends lower.
    wanted = min(16 * n_components * d, _MOST_SAMPLE_VALUES // d)
    size = max(8192, wanted, n_components * max(64, 2 * d))
    # Drawing half of the rows or more would take about as long as it saves.
    return n_rows if n_rows <= 2 * size else size


def start_statistics(
    source: Source,
    model: Any,
    means: Floats | None = None,
    fixed: dict[str, Floats] | None = None,
) -> Iterator[Statistics]:
    """The ``n_init`` starts that the parameters of ``model`` ask for, each made when needed."""
    random = random_generator(model.random_state)
    diagonal = Family.named(model.covariance_type).layout is Layout.DIAGONAL
    summary = partial(
        _first_statistics, model.n_components, model.init_params, means, diagonal, fixed or {}
    )
    size = _sample_size(model.n_components, *source.shape)
    for number in range(model.n_init):
        # Distances depend on the columns' units, so every second start standardises them.
        yield source.summarise_sample(size, random, partial(summary, number % 2 == 1))


def _first_statistics(
    n_components: int,
    method: str,
    means: Floats | None,
    diagonal: bool,
    fixed: dict[str, Floats],
    standardise: bool,
    rows: Rows,
    random: np.random.RandomState,
) -> Statistics:
    """The statistics of groups formed by the nearest of ``means`` or else by ``method``."""
    sample = Sample(rows)
    points = sample.points / sample.deviations if standardise else sample.rows.X
    if means is None:
        groups = sample.partition(points, method, n_components, random)
    else:
        centres = (means - sample.origin) / sample.deviations if standardise else means
        groups = sample.nearest(points, centres)
    found = sample.statistics(groups, n_components, diagonal=diagonal)
    if rows.has_missing:
        extra = sample.missing_variances(groups, n_components)
        found.scatters += extra if diagonal else as_matrices(extra, n_components)
    is_order_free = means is None and (rows.labels is None or (rows.labels < 0).all())
    return _match_to_fixed(found, **fixed) if fixed and is_order_free else found


def _match_to_fixed(
    groups: Statistics, weights: Floats | None = None, covariances: Floats | None = None
) -> Statistics:
    """The groups in the order that suits the fixed parameters best. EM cannot reorder them."""
    n_groups = len(groups.counts)
    costs = np.zeros((n_groups, n_groups))
    if weights is not None:
        costs -= np.log(np.maximum(weights, 1e-300))[:, None]
    if covariances is not None and len(covariances) == n_groups:
        precisions, scatters = invert(covariances), groups.scatters
        if precisions.ndim != scatters.ndim:
            precisions, scatters = diagonals(precisions), diagonals(scatters)
        traces = precisions.reshape(n_groups, -1) @ scatters.reshape(n_groups, -1).T
        costs += (log_determinants(covariances)[:, None] + traces) / 2
    return groups.take(linear_sum_assignment(costs * groups.weights)[1])


class Sample:
    """Rows to start from, in float64 and with each missing value set to its column's mean."""

    def __init__(self, rows: Rows) -> None:
        if rows.weights is not None and not rows.weights.all():
            rows = rows.take(np.flatnonzero(rows.weights))
        self.weights = np.ones(len(rows.X)) if rows.weights is None else rows.weights
        self.fractions = self.weights / self.weights.sum()
        X = np.array(rows.X, np.float64, order="C", copy=rows.has_missing or None)
        self._is_missing = np.isnan(X) if rows.has_missing else None
        if rows.has_missing:
            _fill_with_means(X, self.fractions)
        self.rows = replace(rows, X=X, precision=np.float64, has_missing=False)

    @cached_property
    def origin(self) -> Floats:
        """The mean of the rows."""
        X = self.rows.X
        return X[0] + self.fractions @ (X - X[0])

    @cached_property
    def points(self) -> Floats:
        """The rows less their mean."""
        return self.rows.X - self.origin

    @cached_property
    def deviations(self) -> Floats:
        """Each column's standard deviation, or 1 if it is constant to within rounding."""
        deviations = np.sqrt(self.fractions @ self.points**2)
        return np.where(deviations > 4e-16 * np.abs(self.origin), deviations, 1)

    def missing_variances(self, groups: Indices, n_groups: int) -> Floats:
        """What each group's variances lack, if a missing value varies as its column does."""
        assert self._is_missing is not None
        missing = np.array(
            [np.bincount(groups, self.fractions * one, n_groups) for one in self._is_missing.T]
        )
        variances = (
            self.fractions @ self.points**2 / np.maximum(self.fractions @ ~self._is_missing, 1e-300)
        )
        return (
            missing.T
            / np.maximum(np.bincount(groups, self.fractions, n_groups), 1e-300)[:, None]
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
            enough = np.count_nonzero(self.fractions) >= n_groups
            chosen = random.choice(len(points), n_groups, replace=not enough, p=self.fractions)
            return self.nearest(points, points[chosen])
        if method == "kmeans":
            return self.k_means(points, n_groups, random)
        return self.nearest(points, self._k_means_plus_plus(points, n_groups, random))

    def k_means(self, points: Floats, n_groups: int, random: np.random.RandomState) -> Indices:
        """Lloyd's algorithm, on the rows or on a linear image of them.

        A step skips the rows whose nearest centre cannot have changed, by the triangle inequality.
        """
        found = self._assign(points, self._k_means_plus_plus(points, n_groups, random))
        tolerance = _LLOYD_TOLERANCE * _mean_variance(found)
        for _ in range(_MOST_LLOYD_STEPS):
            if found.step() <= tolerance:
                break
            # Rows that leave a group leave their rounding errors, which matter if little remains.
            if found.least_weight() < _LEAST_UPDATED_WEIGHT:
                found = self._assign(points, found.centres)
        return found.groups

    def nearest(self, points: Floats, centres: Floats) -> Indices:
        """Each point's nearest centre, or its label if that is known."""
        return self._assign(points, centres).groups

    def _assign(self, points: Floats, centres: Floats) -> Partition:
        return Partition(points, self.fractions, self.rows.labels, centres, self.rows.workers)

    def _k_means_plus_plus(
        self, points: Floats, n_groups: int, random: np.random.RandomState
    ) -> Floats:
        """Greedy k-means++. A group with known labels starts at the mean of their rows."""
        centres, placed = self._labelled_centres(points, n_groups)
        if not placed.any():
            centres[0], placed[0] = points[_draw(self.fractions, 1, random)[0]], True
        fractions, n_candidates = self.fractions, 2 + int(math.log(n_groups))
        closest = np.full(len(points), np.inf)
        for centre in centres[placed]:
            _em_pass.add_best_centre(points, fractions, centre[None], closest)
        for k in (~placed).nonzero()[0]:
            candidates = points[_draw(fractions * closest, n_candidates, random)]
            centres[k] = _em_pass.add_best_centre(points, fractions, candidates, closest)
        return centres

    def _labelled_centres(self, points: Floats, n_groups: int) -> tuple[Floats, NDArray[np.bool_]]:
        centres, placed = np.zeros((n_groups, points.shape[1])), np.zeros(n_groups, dtype=bool)
        if (labels := self.rows.labels) is not None:
            for k in np.unique(labels[labels >= 0]):
                centres[k] = np.average(points[labels == k], 0, self.weights[labels == k])
                placed[k] = True
        return centres, placed


def _mean_variance(first: Partition) -> float:
    """Of the features: the variance within the groups plus that between their means."""
    shares, centres = first.sums[:, 0], first.centres
    moves = first.sums[:, 1:] / np.maximum(first.sums[:, :1], 1e-300)
    means = centres - centres[0] + moves
    means -= shares @ means
    between_less_moves = (shares @ (means * means - moves * moves)).sum()
    return float(first.first_inertia + between_less_moves) / centres.shape[1]


def _fill_with_means(X: Floats, fractions: Floats) -> None:
    is_missing = np.isnan(X)
    # The mean is taken about an observed value, so that a constant column stays exactly constant.
    first = np.nan_to_num(X[is_missing.argmin(axis=0), np.arange(X.shape[1])])
    np.copyto(X, first, where=is_missing)
    np.copyto(
        X,
        first + (fractions @ (X - first)) / np.maximum(fractions @ ~is_missing, 1e-300),
        where=is_missing,
    )


def _draw(masses: Floats, count: int, random: np.random.RandomState) -> Indices:
    """Draws by the inverse distribution function, so a weight of 2 acts as a repeated row."""
    ends = masses.cumsum()
    return ends[:-1].searchsorted(random.random_sample(count) * ends[-1])


def search_starts(
    sample: Sample, sizes: Sequence[int], random: np.random.RandomState, *, diagonal: bool
) -> dict[int, list[Statistics]]:
    """For each size, the statistics of several different partitions of the rows."""
    n_rows, d = sample.points.shape
    deviations = sample.deviations
    standardised = sample.points / deviations
    use_diagonals = diagonal or d > _MOST_FEATURES_FOR_MATRICES
    spaces = (
        [standardised]
        if use_diagonals
        else [standardised, _whitened(standardised, sample.fractions)]
    )

    found: dict[int, list[Statistics]] = {size: [] for size in sizes}
    n_small = max(_LEAST_SMALL_GROUPS, _SMALL_GROUPS_PER_COMPONENT * max(sizes))
    n_small = max(min(n_small, n_rows // 4), max(sizes))
    floor = 1e-6 * deviations**2
    for points in spaces:
        groups = sample.k_means(points, n_small, random)
        small = _after_em_steps(
            sample, sample.statistics(groups, n_small, diagonal=use_diagonals), floor
        )
        for size, merged in _agglomerate(small, _Prior(small, n_rows, floor), set(sizes)).items():
            if use_diagonals and not diagonal:
                mixture = _shrunk_mixture(merged, n_rows, floor).in_layout(Layout.FULL)
                merged = sample.rows.statistics(mixture)
            found[size].append(merged)
    for size in sizes:
        for points in (standardised, sample.points):
            groups = sample.k_means(points, size, random)
            found[size].append(sample.statistics(groups, size, diagonal=diagonal))
    return {size: distinct(starts) for size, starts in found.items()}


def _whitened(points: Floats, fractions: Floats) -> Floats:
    correlations = (points.T * fractions) @ points + 1e-6 * np.eye(points.shape[1])
    return points @ whiten(correlations[None])[0][0].T


def distinct(starts: list[Statistics]) -> list[Statistics]:
    """The starts without near repeats, in whatever order a repeat has its components."""
    kept: list[Statistics] = []
    for start in starts:
        if not any(_alike(start, other) for other in kept):
            kept.append(start)
    return kept


def _alike(one: Statistics, other: Statistics) -> bool:
    squares = (one.means[:, None] - other.means) ** 2
    close = (squares - 0.01 * diagonals(one.scatters)[:, None]).max(axis=2) <= 0
    return bool(close.any(axis=0).all() and close.any(axis=1).all())


def _after_em_steps(sample: Sample, small: Statistics, floor: Floats) -> Statistics:
    """A few steps of EM, which give the small Gaussians the local shape of the data."""
    for _ in range(_SMALL_GROUP_EM_STEPS):
        small = sample.rows.statistics(_shrunk_mixture(small, len(sample.points), floor))
    return small


def _shrunk_mixture(small: Statistics, n_rows: int, floor: Floats) -> Mixture:
    scatters = _shrunk(small.scatters, small.weights, _Prior(small, n_rows, floor))
    family = Family.named("VVI" if scatters.ndim == 2 else "VVV")
    return MStep(family, 0.0)(replace(small, scatters=scatters))


class _Prior:
    """The average scatter matrix, with the weight of d + 1 rows. Small groups shrink towards it."""

    def __init__(self, small: Statistics, n_rows: int, floor: Floats) -> None:
        typical = pool(small.scatters, small.weights)
        variances = diagonals(typical)
        self.weight = (len(floor) + 1) / n_rows
        # With few rows for each feature, the correlations are mostly noise.
        shrinkage = min(1, 2 * self.weight)
        extra = shrinkage * variances + floor
        self.scatter = (1 - shrinkage) * typical + (
            extra if typical.ndim == 2 else as_matrices(extra, 1)
        )


def _shrunk(scatters: Floats, weights: Floats, prior: _Prior) -> Floats:
    own = (weights / (weights + prior.weight)).reshape(-1, *[1] * (scatters.ndim - 1))
    return own * scatters + (1 - own) * prior.scatter


def _agglomerate(small: Statistics, prior: _Prior, sizes: set[int]) -> dict[int, Statistics]:
    """The groups at each of ``sizes``, from always merging the pair that loses least likelihood."""
    total = small.counts.sum()

    def costs(groups: Statistics) -> Floats:
        weights = groups.counts / total
        return weights * log_determinants(_shrunk(groups.scatters, weights, prior))

    def merge_costs(one: int, others: Indices) -> Floats:
        both = small.take(np.full(len(others), one)) + small.take(others)
        return np.nan_to_num(costs(both) - own[one] - own[others], nan=1e300)

    small = small.take(unmerged := np.arange(len(small.counts)))
    own, table = costs(small), np.full((len(unmerged), len(unmerged)), np.inf)
    for one in range(1, len(unmerged)):
        table[one, :one] = merge_costs(one, unmerged[:one])
    found = {}
    while True:
        if len(unmerged) in sizes:
            found[len(unmerged)] = small.take(unmerged)
        if len(unmerged) == min(sizes):
            return found
        one, other = divmod(int(table.argmin()), len(table))
        both = small.take(np.array([one])) + small.take(np.array([other]))
        small.counts[one], small.means[one] = both.counts[0], both.means[0]
        small.scatters[one], own[one] = both.scatters[0], costs(both)[0]
        unmerged = unmerged[unmerged != other]
        table[[one, other]] = table[:, [one, other]] = np.inf
        if len(others := unmerged[unmerged != one]):
            table[one, others] = merge_costs(one, others)
