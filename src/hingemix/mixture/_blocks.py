"""Rows in blocks as a source of statistics: a pass adds those of each block's ``Rows``."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array

from hingemix._compute.blocks import Block, Blocks, Largest, comes_in_blocks, unchanged
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._streaming import block_matrix, block_weights, check_blocks, require_weight
from hingemix._validation import check_largest_weight
from hingemix.mixture import _inputs
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._rows import Rows, constants_among
from hingemix.mixture._sampling import Picked, Tally, draw_sample
from hingemix.mixture._statistics import Statistics


@dataclass(frozen=True)
class _Form:
    """What holds for the rows of every block."""

    precision: DTypeLike
    has_gaps: bool
    #: The columns that are used, if not all.
    columns: Indices | None = None

    def rows(self, block: Block) -> Rows:
        X = block_matrix(block)
        if self.columns is not None:
            X = X.take(self.columns, axis=1)
        weights = None if block.weights is None else block_weights(block)
        labels = None if block.y is None else np.array(block.y, np.int64)
        has_gaps = self.has_gaps and bool(np.isnan(X.min()))
        return Rows(X, weights, labels, self.precision, has_gaps, Workers(1))

    def statistics(self, mixture: Mixture, reg_covar: float, block: Block) -> Statistics | None:
        if block.weights is not None and not block.weights.any():
            return None
        return self.rows(block).statistics(mixture, reg_covar)

    def column_ranges(self, block: Block) -> list[Floats]:
        return [self.rows(block).column_ranges()]

    def visit(self, function: Callable[[Rows, int], Any], block: Block) -> Any:
        return function(self.rows(block), block.start)

    def summarise(self, function: Callable, random: np.random.RandomState, sample: Picked) -> tuple:
        """Also the generator's state, because on a worker it is a copy."""
        rows = Rows.of_sample(sample, self.precision, self.has_gaps, Workers(1))
        return function(rows, random), random.get_state(legacy=False)


@dataclass
class BlockRows:
    """A ``Source`` on a file or a Dask array."""

    blocks: Blocks
    form: _Form
    tallies: list[Tally]

    @property
    def shape(self) -> tuple[int, int]:
        n_rows, d = self.blocks.shape
        return n_rows, d if self.form.columns is None else len(self.form.columns)

    @property
    def precision(self) -> DTypeLike:
        return self.form.precision

    @property
    def has_gaps(self) -> bool:
        return self.form.has_gaps

    def statistics(self, mixture: Mixture, reg_covar: float = 0.0) -> Statistics:
        return self.blocks.sum(partial(self.form.statistics, mixture, reg_covar))

    def with_columns(self, columns: Indices) -> "BlockRows":
        return replace(self, form=replace(self.form, columns=columns))

    def constants(self) -> Floats:
        return constants_among(np.concatenate(self.blocks.sum(self.form.column_ranges)))

    def sample(self, size: int, random: np.random.RandomState) -> Rows:
        sample = draw_sample(self._visit, self.tallies, size, random, unchanged)
        return Rows.of_sample(sample, self.precision, self.form.has_gaps, Workers(1))

    def summarise_sample(self, size: int, random: np.random.RandomState, function: Callable) -> Any:
        then = partial(self.form.summarise, function, random)
        summary, state = draw_sample(self._visit, self.tallies, size, random, then)
        random.set_state(state)
        return summary

    def _visit(self, function: Callable[[Rows, int], Any], then: Callable[[Any], Any]) -> Any:
        return self.blocks.sum(partial(self.form.visit, function), then)


def check_source(
    estimator: BaseEstimator,
    X: Any,
    workers: Workers,
    sample_weight: ArrayLike | None,
    known_labels: ArrayLike | None = None,
    *,
    reset: bool,
    min_rows: int = 1,
) -> Rows | BlockRows:
    """Checked data to fit, in memory or in blocks."""
    n_components = 0 if known_labels is None else estimator.n_components
    if not comes_in_blocks(X):
        rows = _inputs.check_rows(
            estimator, X, workers, sample_weight, reset=reset, min_rows=min_rows
        )
        rows.labels = _inputs.check_labels(known_labels, len(rows.X), n_components)
        if reset:
            _inputs.require_observed(_inputs.observed_columns(rows))
        return rows
    blocks = check_blocks(estimator, X, known_labels, sample_weight, workers, reset=reset)
    if blocks.shape[0] < min_rows:
        raise ValueError(f"X has {blocks.shape[0]} sample; a mixture needs {min_rows} or more.")
    tallies, largest, heaviest, has_gaps, observed = blocks.sum(partial(_survey, n_components))
    require_weight(heaviest)
    check_largest_weight(heaviest)
    if reset:
        _inputs.require_observed(observed)
    precision = _inputs.choose_precision(estimator, blocks.dtype, largest, reset=reset)
    return BlockRows(blocks, _Form(precision, bool(has_gaps)), tallies)


def _survey(n_components: int, block: Block) -> tuple:
    X = check_array(block.X, dtype=[np.float64, np.float32, np.uint8], ensure_all_finite=False)
    largest, has_gaps = _inputs.check_values(X)
    labels = _inputs.check_labels(block.y, len(X), n_components)
    weights = block_weights(block)
    rows = Rows(X, weights, labels, np.float64, has_gaps, Workers(1))
    observed = _inputs.observed_columns(rows) & weights.any()
    return [Tally.of(rows)], Largest(largest), Largest(weights.max()), has_gaps, observed


def totals_in_blocks(model: Any, with_doubt: bool, block: Block) -> tuple[float, float, float]:
    """One block's part of the sums behind ``score`` and the information criteria."""
    if block.weights is not None and not block.weights.any():
        return 0.0, 0.0, 0.0
    return model._totals(block.X, block.weights, with_doubt=with_doubt)
