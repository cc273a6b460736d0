"""Finds the few rows that lie far outside a sample.

A handful of very distant rows can deserve a component, or ruin one, and a sample misses them.
"""

import numpy as np
from numpy.typing import NDArray

from hingemix._compute import em_pass
from hingemix._compute.em_pass import DIAGONAL, Densities
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, spans

_MOST_ROWS = 256
# A remote row is this many times as far from the centre as 99% of the sample.
_REACH = 3
_VALUES_PER_TASK = 1 << 18
_ROWS_PER_TASK = 1 << 14


class Yardstick:
    """Measures rows in a sample's deviations. It keeps none of the sample's rows."""

    def __init__(self, sample: NDArray) -> None:
        self._centre, deviations = _centre_and_deviations(sample[:: 1 + len(sample) // 1024])
        self._densities = Densities(DIAGONAL, np.zeros(1), self._centre[None], 1 / deviations[None])
        self._limit = _REACH**2 * np.quantile(self.squared_distances(sample), 0.99)

    def squared_distances(self, rows: NDArray) -> Floats:
        if np.isnan(rows.min()):
            rows = np.where(np.isnan(rows), self._centre, rows)
        found = em_pass.scores(rows, self._densities, Workers(1))
        return -2 * found.log_density

    def remote_rows(self, X: NDArray, weights: Floats | None, workers: Workers) -> Indices:
        """The positions of the farthest rows of ``X``. Often none."""

        def search(span: slice) -> tuple[Indices, Floats]:
            distances = self.squared_distances(X[span])
            found = np.flatnonzero(distances > self._limit)
            if weights is not None:
                found = found[weights[span][found] > 0]
            return _farthest(span.start + found, distances[found])

        size = max(1, min(_ROWS_PER_TASK, _VALUES_PER_TASK // X.shape[1]))
        positions, distances = zip(*workers.map(search, spans(len(X), size)), strict=True)
        return _farthest(np.concatenate(positions), np.concatenate(distances))[0]


def _farthest(positions: Indices, distances: Floats) -> tuple[Indices, Floats]:
    order = np.argsort(-distances, kind="stable")[:_MOST_ROWS]
    return positions[order], distances[order]


def _centre_and_deviations(rows: NDArray) -> tuple[Floats, Floats]:
    seen = ~np.isnan(rows)
    counts = np.maximum(seen.sum(axis=0), 1)
    centre = np.sum(rows, axis=0, where=seen, dtype=np.float64) / counts
    deviations = np.sqrt(np.sum((rows - centre) ** 2, axis=0, where=seen) / counts)
    return centre, np.where(deviations > 0, deviations, deviations.max() or 1)
