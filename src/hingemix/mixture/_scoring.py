"""What a mixture says about each row: its density, its component and its missing values."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from hingemix._compute import em_pass
from hingemix._compute.em_pass import Scores
from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._rows import Rows, blocks_of, split_by_gaps


def score_rows(rows: Rows, mixture: Mixture, *, responsibilities: bool = False) -> Scores:
    """A row with gaps is scored by the marginal distribution of its other features."""
    found = _score_complete(rows, mixture, responsibilities)
    for positions, part, _ in _score_incomplete(rows, mixture):
        found.log_density[positions], found.labels[positions] = part.log_density, part.labels
        if found.responsibilities is not None:
            found.responsibilities[positions] = part.responsibilities
    return found


def fill_gaps(rows: Rows, mixture: Mixture) -> NDArray:
    """A copy of the rows with each gap's expectation, given the rest of its row."""
    filled = rows.X.astype(np.float32 if rows.X.dtype == np.float32 else np.float64)
    for positions, _, values in _score_incomplete(rows, mixture):
        filled[positions] = values
    return filled


def totals(rows: Rows, mixture: Mixture, *, with_doubt: bool) -> tuple[float, float, float]:
    """Sums of the weights, the log-densities, and minus the logs of the top responsibilities."""
    weight = likelihood = doubt = 0.0
    for block in map(rows.take, blocks_of(rows.X)):
        weights = np.ones(len(block.X)) if block.weights is None else block.weights
        log_density, labels, shares = score_rows(block, mixture, responsibilities=with_doubt)
        weight += float(weights.sum())
        likelihood += float((weights * log_density).sum())
        if shares is not None:
            doubt -= float((weights * np.log(shares[np.arange(len(labels)), labels])).sum())
    return weight, likelihood, doubt


def _score_complete(rows: Rows, mixture: Mixture, responsibilities: bool) -> Scores:
    X, precision, workers = rows.X, rows.precision, rows.workers
    if mixture.is_shared:
        origin = (mixture.weights @ mixture.means).astype(precision).astype(np.float64)
        if (linear := mixture.linear_densities(origin, precision)) is not None:
            found = em_pass.scores(X, linear, workers, responsibilities=responsibilities)
            common = mixture.centred_at(origin).densities(precision)
            quadratic = em_pass.scores(X, common, workers, responsibilities=False).log_density
            return found._replace(log_density=found.log_density + quadratic)
    densities = mixture.densities(precision)
    return em_pass.scores(X, densities, workers, responsibilities=responsibilities)


def _score_incomplete(rows: Rows, mixture: Mixture) -> Iterator[tuple[Indices, Scores, Floats]]:
    for block in blocks_of(rows.X) if rows.has_gaps else []:
        positions = block.start + split_by_gaps(rows.X[block])[1]
        values = np.ascontiguousarray(rows.X[positions], np.float64)
        densities = mixture.densities(np.float64)
        yield positions, em_pass.score_and_fill(values, densities, rows.workers), values
