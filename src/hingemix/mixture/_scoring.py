"""What a mixture says about each row: its density, its component and its missing values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hingemix._compute import em_pass
from hingemix._compute.em_pass import Scores
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import spans
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._rows import Rows, is_native, split_by_gaps

# The temporary arrays of one block hold about this many values.
_VALUES_PER_SCORED_BLOCK = 1 << 21


class Scorer:
    """Scores rows block by block, so that a method needs only its output and one block.

    A row with gaps is scored by the marginal distribution of its other features.
    """

    def __init__(self, rows: Rows, mixture: Mixture) -> None:
        self._rows, self._mixture, precision = rows, mixture, rows.precision
        # With a shared covariance, the quadratic term is computed once for all components.
        linear = self._quadratic = None
        if mixture.is_shared:
            origin = (mixture.weights @ mixture.means).astype(precision).astype(np.float64)
            if (linear := mixture.linear_densities(origin, precision)) is not None:
                self._quadratic = mixture.centred_at(origin).densities(precision)
        self._densities = mixture.densities(precision) if linear is None else linear

    def labels(self) -> Indices:
        """The most probable component of each row."""
        labels = np.empty(len(self._rows.X), np.int64)
        for span, block in self._blocks():
            labels[span] = self._score(block).labels
        return labels

    def responsibilities(self) -> NDArray:
        shares = self._empty_responsibilities(len(self._rows.X))
        for span, block in self._blocks():
            self._score(block, shares[span])
        return shares

    def log_densities(self) -> NDArray:
        """In the working precision, and never minus infinity."""
        values = np.empty(len(self._rows.X), self._rows.precision)
        for span, block in self._blocks():
            np.maximum(self._log_densities(block)[0], np.finfo(values.dtype).min, out=values[span])
        return values

    def imputed(self) -> NDArray:
        """A copy of the rows with each gap's expectation, given the rest of its row."""
        X = self._rows.X
        filled = X.astype(np.float32 if X.dtype == np.float32 else np.float64)
        for span, block in self._blocks() if self._rows.has_gaps else []:
            positions, _, values = self._score_incomplete(block)
            filled[span][positions] = values
        return filled

    def totals(self, *, with_doubt: bool) -> tuple[float, float, float]:
        """Sums of the weights, log-densities, and minus the logs of the top responsibilities."""
        weight = likelihood = doubt = 0.0
        for _, block in self._blocks(with_responsibilities=with_doubt):
            weights = np.ones(len(block.X)) if block.weights is None else block.weights
            shares = self._empty_responsibilities(len(block.X)) if with_doubt else None
            log_density, labels = self._log_densities(block, shares)
            weight += float(weights.sum())
            likelihood += float((weights * log_density).sum())
            if shares is not None:
                doubt -= float((weights * np.log(shares[np.arange(len(labels)), labels])).sum())
        return weight, likelihood, doubt

    def _blocks(self, *, with_responsibilities: bool = False) -> Iterator[tuple[slice, Rows]]:
        rows = self._rows
        needs_copy = not is_native(rows.X)
        width = 8 + rows.shape[1] * (needs_copy or rows.has_gaps)
        width += len(self._mixture.weights) * (with_responsibilities or rows.has_gaps)
        for span in spans(len(rows.X), max(1, _VALUES_PER_SCORED_BLOCK // width)):
            block = rows.take(span)
            yield span, replace(block, X=block.X.astype(np.float64)) if needs_copy else block

    def _empty_responsibilities(self, n_rows: int) -> NDArray:
        offsets = self._densities.offsets
        return np.empty((n_rows, len(offsets)), offsets.dtype)

    def _log_densities(self, block: Rows, shares: NDArray | None = None) -> tuple[Floats, Indices]:
        """Also the labels."""
        if self._quadratic is None:
            return self._score(block, shares)[:2]
        quadratic = em_pass.scores(block.X, self._quadratic, block.workers).log_density
        return self._score(block, shares, quadratic)[:2]

    def _score(
        self, block: Rows, shares: NDArray | None = None, quadratic: Floats | None = None
    ) -> Scores:
        found = em_pass.scores(block.X, self._densities, block.workers, shares)
        if quadratic is not None:
            np.add(found.log_density, quadratic, out=found.log_density)
        if block.has_gaps:
            positions, part, _ = self._score_incomplete(block)
            found.log_density[positions], found.labels[positions] = part.log_density, part.labels
            if shares is not None:
                shares[positions] = part.responsibilities
        return found

    def _score_incomplete(self, block: Rows) -> tuple[Indices, Scores, Floats]:
        """The positions of the rows with gaps, their scores, and their imputed values."""
        positions = split_by_gaps(block.X)[1]
        values = np.ascontiguousarray(block.X[positions], np.float64)
        densities = self._mixture.densities(np.float64)
        return positions, em_pass.score_and_fill(values, densities, block.workers), values
