"""Several starts for each size of a search, each good where another is misled.

k-means cuts long, thin clusters across. So the rows are also cut into many small Gaussians, which
are merged in the order that costs the least likelihood, as in model-based agglomerative
clustering (Fraley 1998). Pieces of one long cluster merge cheaply, and neighbours do not.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hingemix._compute.em_pass import whiten
from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._families import Family
from hingemix.mixture._layouts import Layout, as_matrices, diagonals, log_determinants, pool
from hingemix.mixture._maximiser import Maximiser
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._starts import Sample
from hingemix.mixture._statistics import Statistics

_PIECES_PER_COMPONENT = 3
_LEAST_PIECES = 24
_SHAPING_STEPS = 8
# Beyond this, a piece has too few rows for a whole matrix, and merging two takes too long.
_MOST_FEATURES_FOR_MATRICES = 100


def propose(
    sample: Sample, sizes: Sequence[int], random: np.random.RandomState, *, diagonal: bool
) -> dict[int, list[Statistics]]:
    """For each size, the statistics of some different ways to share out the rows."""
    n_rows, d = sample.points.shape
    deviations = sample.deviations
    standardised = sample.points / deviations
    plain_pieces = diagonal or d > _MOST_FEATURES_FOR_MATRICES
    views = (
        [standardised] if plain_pieces else [standardised, _sphered(standardised, sample.shares)]
    )

    found: dict[int, list[Statistics]] = {size: [] for size in sizes}
    n_pieces = max(_LEAST_PIECES, _PIECES_PER_COMPONENT * max(sizes))
    n_pieces = max(min(n_pieces, n_rows // 4), max(sizes))
    floor = 1e-6 * deviations**2
    for points in views:
        groups = sample.k_means(points, n_pieces, random)
        pieces = _shaped(sample, sample.statistics(groups, n_pieces, diagonal=plain_pieces), floor)
        for size, merged in _agglomerate(pieces, _Prior(pieces, n_rows, floor), set(sizes)).items():
            if plain_pieces and not diagonal:
                mixture = _smoothed(merged, n_rows, floor).in_layout(Layout.FULL)
                merged = sample.rows.statistics(mixture)
            found[size].append(merged)
    for size in sizes:
        for points in (standardised, sample.points):
            groups = sample.k_means(points, size, random)
            found[size].append(sample.statistics(groups, size, diagonal=diagonal))
    return {size: distinct(starts) for size, starts in found.items()}


def _sphered(points: Floats, shares: Floats) -> Floats:
    correlations = (points.T * shares) @ points + 1e-6 * np.eye(points.shape[1])
    return points @ whiten(correlations[None])[0][0].T


def distinct(starts: list[Statistics]) -> list[Statistics]:
    """Without those that repeat an earlier one, closely and in any order of components."""
    kept: list[Statistics] = []
    for start in starts:
        if not any(_alike(start, other) for other in kept):
            kept.append(start)
    return kept


def _alike(one: Statistics, other: Statistics) -> bool:
    gaps = (one.means[:, None] - other.means) ** 2
    close = (gaps - 0.01 * diagonals(one.spreads)[:, None]).max(axis=2) <= 0
    return bool(close.any(axis=0).all() and close.any(axis=1).all())


def _shaped(sample: Sample, pieces: Statistics, floor: Floats) -> Statistics:
    """Lets the pieces take the local shape of the data, by a few steps of EM."""
    for _ in range(_SHAPING_STEPS):
        pieces = sample.rows.statistics(_smoothed(pieces, len(sample.points), floor))
    return pieces


def _smoothed(pieces: Statistics, n_rows: int, floor: Floats) -> Mixture:
    spreads = _shrunk(pieces.spreads, pieces.weights, _Prior(pieces, n_rows, floor))
    family = Family("VVI" if spreads.ndim == 2 else "VVV")
    return Maximiser(family, 0.0)(replace(pieces, spreads=spreads))


class _Prior:
    """The typical piece, worth a few rows. It gives a shape to pieces too small to have one."""

    def __init__(self, pieces: Statistics, n_rows: int, floor: Floats) -> None:
        typical = pool(pieces.spreads, pieces.weights)
        variances = diagonals(typical)
        self.weight = (len(floor) + 1) / n_rows
        # With few rows for each feature, the correlations are mostly noise.
        doubt = min(1, 2 * self.weight)
        extra = doubt * variances + floor
        self.spread = (1 - doubt) * typical + (
            extra if typical.ndim == 2 else as_matrices(extra, 1)
        )


def _shrunk(spreads: Floats, weights: Floats, prior: _Prior) -> Floats:
    own = (weights / (weights + prior.weight)).reshape(-1, *[1] * (spreads.ndim - 1))
    return own * spreads + (1 - own) * prior.spread


def _agglomerate(pieces: Statistics, prior: _Prior, sizes: set[int]) -> dict[int, Statistics]:
    """Merges the cheapest pair until the least of ``sizes`` is reached."""
    total = pieces.counts.sum()

    def costs(groups: Statistics) -> Floats:
        weights = groups.counts / total
        return weights * log_determinants(_shrunk(groups.spreads, weights, prior))

    def merge_costs(one: int, others: Indices) -> Floats:
        both = pieces.take(np.full(len(others), one)) + pieces.take(others)
        return np.nan_to_num(costs(both) - own[one] - own[others], nan=1e300)

    pieces = pieces.take(alive := np.arange(len(pieces.counts)))
    own, table = costs(pieces), np.full((len(alive), len(alive)), np.inf)
    for one in range(1, len(alive)):
        table[one, :one] = merge_costs(one, alive[:one])
    found = {}
    while True:
        if len(alive) in sizes:
            found[len(alive)] = pieces.take(alive)
        if len(alive) == min(sizes):
            return found
        one, other = divmod(int(table.argmin()), len(table))
        both = pieces.take(np.array([one])) + pieces.take(np.array([other]))
        pieces.counts[one], pieces.means[one] = both.counts[0], both.means[0]
        pieces.spreads[one], own[one] = both.spreads[0], costs(both)[0]
        alive = alive[alive != other]
        table[[one, other]] = table[:, [one, other]] = np.inf
        if len(others := alive[alive != one]):
            table[one, others] = merge_costs(one, others)
