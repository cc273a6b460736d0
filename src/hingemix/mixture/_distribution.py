"""A fitted mixture as a probability distribution: scores, samples, marginals and conditionals."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import cycle
from numbers import Integral, Real
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.blocks import Block, add, comes_in_blocks
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas, spans
from hingemix._random import random_generator
from hingemix._sklearn_private import num_samples, safe_indexing
from hingemix._streaming import by_blocks, check_blocks, for_one_block, require_weight
from hingemix._validation import check_weights
from hingemix.mixture import _em_pass, _inputs
from hingemix.mixture._em import MStep
from hingemix.mixture._em_pass import Densities, Scores
from hingemix.mixture._families import COVARIANCE_TYPES, Family
from hingemix.mixture._parameters import (
    SCIKIT_LEARN_CODES,
    Mixture,
    as_matrices,
    attribute_shape,
    diagonals,
    from_attribute,
    read_mixture,
)
from hingemix.mixture._sources import Rows, blocks_of, is_native, split_by_missing

# The temporary arrays of one block hold about this many values.
_VALUES_PER_SCORED_BLOCK = 1 << 21
# Up to this many rows are scored with no threads, and with no copy of the model.
_FEW_ROWS = 8

Result = TypeVar("Result")


class Scorer:
    """Scores rows block by block, so that a method needs only its output and one block.

    A row with missing values is scored by the marginal distribution of its other features.
    """

    def __init__(self, rows: Rows, mixture: Mixture) -> None:
        self._rows, self._mixture, precision = rows, mixture, rows.precision
        self._has_few_rows = len(rows.X) <= _FEW_ROWS
        # With a shared covariance, the quadratic term is computed once for all components.
        self._linear = None
        if mixture.is_shared:
            self._origin = (mixture.weights @ mixture.means).astype(precision).astype(np.float64)
            self._linear = mixture.linear_densities(self._origin, precision)
        self._densities = self._linear or self._densities_of(mixture)

    def labels(self) -> Indices:
        """The most probable component of each row."""
        labels = np.empty(len(self._rows.X), np.int64)
        for span, block in self._blocks():
            labels[span] = self._score(block).labels
        return labels

    def responsibilities(self) -> NDArray:
        responsibilities = self._empty_responsibilities(len(self._rows.X))
        for span, block in self._blocks():
            self._score(block, responsibilities[span])
        return responsibilities

    def log_densities(self) -> NDArray:
        """In the working precision, and never minus infinity."""
        values = np.empty(len(self._rows.X), self._rows.precision)
        for span, block in self._blocks():
            np.maximum(self._log_densities(block)[0], np.finfo(values.dtype).min, out=values[span])
        return values

    def imputed(self) -> NDArray:
        """A copy of the rows in which a missing value is its expectation, given the row."""
        X = self._rows.X
        filled = X.astype(np.float32 if X.dtype == np.float32 else np.float64)
        for span, block in self._blocks() if self._rows.has_missing else []:
            positions, _, values = self._score_incomplete(block)
            filled[span][positions] = values
        return filled

    def totals(self, *, with_entropy: bool) -> tuple[float, float, float]:
        """The total weight, the log-likelihood, and if asked for the classification entropy."""
        weight = likelihood = entropy = 0.0
        for _, block in self._blocks(with_responsibilities=with_entropy):
            weights = np.ones(len(block.X)) if block.weights is None else block.weights
            responsibilities = self._empty_responsibilities(len(block.X)) if with_entropy else None
            log_density, labels = self._log_densities(block, responsibilities)
            weight += float(weights.sum())
            likelihood += float((weights * log_density).sum())
            if responsibilities is not None:
                entropy -= float(
                    (weights * np.log(responsibilities[np.arange(len(labels)), labels])).sum()
                )
        return weight, likelihood, entropy

    def _blocks(self, *, with_responsibilities: bool = False) -> Iterable[tuple[slice, Rows]]:
        rows = self._rows
        needs_copy = not is_native(rows.X)
        width = 8 + rows.shape[1] * (needs_copy or rows.has_missing)
        width += len(self._mixture.weights) * (with_responsibilities or rows.has_missing)
        size = max(1, _VALUES_PER_SCORED_BLOCK // width)
        if len(rows.X) <= size and not needs_copy:
            return [(slice(None), rows)]
        blocks = ((span, rows.take(span)) for span in spans(len(rows.X), size))
        if needs_copy:
            return ((span, replace(one, X=one.X.astype(np.float64))) for span, one in blocks)
        return blocks

    def _densities_of(self, mixture: Mixture) -> Densities:
        return mixture.densities(self._rows.precision, for_few_rows=self._has_few_rows)

    def _empty_responsibilities(self, n_rows: int) -> NDArray:
        offsets = self._densities.offsets
        return np.empty((n_rows, len(offsets)), offsets.dtype)

    def _log_densities(
        self, block: Rows, responsibilities: NDArray | None = None
    ) -> tuple[Floats, Indices]:
        """The log-densities and the labels."""
        if self._linear is None:
            return self._score(block, responsibilities)[:2]
        densities = self._densities_of(self._mixture.centred_at(self._origin))
        quadratic = _em_pass.scores(block.X, densities, block.workers).log_density
        return self._score(block, responsibilities, quadratic)[:2]

    def _score(
        self, block: Rows, responsibilities: NDArray | None = None, quadratic: Floats | None = None
    ) -> Scores:
        """With a shared covariance, the log-densities are complete only given ``quadratic``."""
        found = _em_pass.scores(block.X, self._densities, block.workers, responsibilities)
        if quadratic is not None:
            np.add(found.log_density, quadratic, out=found.log_density)
        if block.has_missing:
            positions, part, _ = self._score_incomplete(block)
            found.log_density[positions], found.labels[positions] = part.log_density, part.labels
            if responsibilities is not None:
                responsibilities[positions] = part.responsibilities
        return found

    def _score_incomplete(self, block: Rows) -> tuple[Indices, Scores, Floats]:
        """The positions of the incomplete rows, their scores, and their imputed values."""
        positions = split_by_missing(block.X)[1]
        values = np.ascontiguousarray(block.X[positions], np.float64)
        densities = self._mixture.densities(np.float64)
        return positions, _em_pass.score_and_fill(values, densities, block.workers), values


class FittedMixture(DensityMixin, BaseEstimator):
    """What both mixture estimators do with their fitted parameters."""

    weights_: NDArray
    means_: NDArray
    covariances_: NDArray
    n_components: int
    covariance_type: str
    random_state: Any
    n_jobs: int | None

    @by_blocks
    def predict(self, X: ArrayLike) -> Indices:
        """Find the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.

        Returns
        -------
        ndarray of int, of shape (n_samples,)
            The number of each row's component.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> model.predict([[-1], [2]]).tolist()
        [0, 1]
        """
        return self._for_each_row(Scorer.labels, X)

    @by_blocks
    def predict_proba(self, X: ArrayLike) -> NDArray:
        """Compute the responsibilities: each component's probability, given the row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            Each row adds up to 1.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> model.predict_proba([[0]]).round(4).tolist()
        [[0.6225, 0.3775]]
        """
        return self._for_each_row(Scorer.responsibilities, X)

    @by_blocks
    def score_samples(self, X: ArrayLike) -> NDArray:
        """Compute the log-density of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.

        Returns
        -------
        ndarray of shape (n_samples,)
            A row with missing values gets the log-density of its other features.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> model.score_samples([[0]]).round(3).tolist()
        [-1.138]
        """
        return self._for_each_row(Scorer.log_densities, X)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the mean log-density of the rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row. By default every row has the weight 1.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> round(model.score([[0], [1]]), 3)
        -1.138
        """
        weight, likelihood, _ = self._totals(X, sample_weight)
        return likelihood / weight

    def sample(self, n_samples: int = 1) -> tuple[Floats, Indices]:
        """Draw rows from the mixture, using ``random_state``.

        Parameters
        ----------
        n_samples : int, default=1
            How many rows to draw.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
            The rows, sorted by component.
        labels : ndarray of int, of shape (n_samples,)
            The component of each.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> model.sample(5)[0].shape
        (5, 1)
        """
        check_is_fitted(self)
        if not isinstance(n_samples, Real) or n_samples % 1 or n_samples < 1:
            raise ValueError(f"n_samples must be a whole number of at least 1; got {n_samples!r}.")
        # As in scikit-learn, only these three attributes count, so that they can be set by hand.
        weights, means = np.asarray(self.weights_, np.float64), np.asarray(self.means_, np.float64)
        covariances = self._covariances()
        random = random_generator(self.random_state)
        counts = random.multinomial(int(n_samples), weights / weights.sum())
        X = random.standard_normal((counts.sum(), means.shape[1]))
        roots = [_root(covariance) for covariance in covariances]
        for part, mean, root in zip(np.split(X, np.cumsum(counts)[:-1]), means, cycle(roots)):
            for block in (part[span] for span in blocks_of(part)):
                block[:] = mean + (block * root if root.ndim == 1 else block @ root)
        return X, np.repeat(np.arange(len(counts)), counts)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _store(self, mixture: Mixture, dtype: DTypeLike) -> None:
        """Sets the attributes that hold the parameters."""
        self._covariance_type = self.covariance_type
        self.__dict__.update(mixture.attributes(self.covariance_type, dtype))

    def _fitted_type(self) -> str:
        """The type of the attributes. A new ``covariance_type`` waits for the next fit."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        # Attributes that were set by hand go with the parameter.
        shape, sizes = np.asarray(self.covariances_).shape, np.asarray(self.means_).shape
        for name in getattr(self, "_covariance_type", self.covariance_type), self.covariance_type:
            if shape == attribute_shape(name, *sizes):
                return name
        raise ValueError(
            f"covariances_ has the shape {np.shape(self.covariances_)}, which does not go with "
            f"means_ and covariance_type={self.covariance_type!r}."
        )

    def _covariances(self) -> Floats:
        d = np.shape(self.means_)[1]
        return from_attribute(self.covariances_, self._fitted_type(), d)

    def _mixture(self, *, to_score: bool = False) -> Mixture:
        """The attributes as parameters."""
        return read_mixture(self, self._fitted_type(), to_score=to_score)

    def _resumed(self, family: Family) -> Mixture:
        mixture = self._mixture()
        if len(mixture.weights) != self.n_components:
            raise ValueError("n_components has changed since the model was fitted; fit it anew.")
        # Sizes that differ, so that only types with the same attributes have the same shape.
        before, now = self._fitted_type(), self.covariance_type
        if attribute_shape(before, 2, 3) != attribute_shape(now, 2, 3):
            raise ValueError("covariance_type has changed since the model was fitted; fit it anew.")
        return mixture.in_layout(family.layout)

    def _scored(
        self, method: Callable[[Scorer], Result], X: ArrayLike, weights: Floats | None = None
    ) -> Result:
        """Nothing is kept between calls, so they may overlap, and the attributes may change."""
        mixture = self._mixture(to_score=True)
        rows = _inputs.check_rows(self, X, Workers(1), reset=False, to_score=True)
        rows.weights = weights
        if len(rows.X) <= _FEW_ROWS:
            return method(Scorer(rows, mixture))
        with Workers(self.n_jobs) as rows.workers, single_threaded_blas():
            return method(Scorer(rows, mixture))

    def _for_each_row(self, method: Callable[[Scorer], NDArray], X: Any) -> NDArray:
        if not (pieces := self._pieces(X)):
            return self._scored(method, X)
        results = None
        for span in pieces:
            part = self._scored(method, safe_indexing(X, span))
            if results is None:
                results = np.empty((X.shape[0], *part.shape[1:]), part.dtype)
            # Values beyond the range of float32 widen the results of their piece.
            results = results.astype(np.result_type(results, part), copy=False)
            results[span] = part
        assert results is not None
        return results

    def _pieces(self, X: Any) -> list[slice]:
        """Runs of rows of a large data frame or masked array, whose conversion copies them."""
        if not (isinstance(X, np.ma.MaskedArray) or hasattr(type(X), "columns")) or len(X) < 2:
            return []
        n_rows, *others = X.shape
        # A piece, its conversion and its results share the room of one block.
        size = _VALUES_PER_SCORED_BLOCK // (2 * math.prod(others) + self.n_components + 8)
        return spans(n_rows, max(1, size)) if n_rows > size else []

    def _totals(
        self, X: ArrayLike, sample_weight: ArrayLike | None, *, with_entropy: bool = False
    ) -> tuple[float, float, float]:
        check_is_fitted(self)
        if not comes_in_blocks(X):
            totals = partial(Scorer.totals, with_entropy=with_entropy)
            weights = (
                None if sample_weight is None else check_weights(sample_weight, num_samples(X))
            )
            parts = [
                self._scored(
                    totals, safe_indexing(X, span), weights if weights is None else weights[span]
                )
                for span in self._pieces(X)
            ]
            return reduce(add, parts) if parts else self._scored(totals, X, weights)
        with Workers(self.n_jobs) as workers:
            blocks = check_blocks(self, X, None, sample_weight, workers, reset=False)
            totals = blocks.sum(partial(_totals_of_block, for_one_block(self), with_entropy))
        require_weight(totals[0])
        return totals


def _totals_of_block(model: Any, with_entropy: bool, block: Block) -> tuple[float, float, float]:
    """One block's part of the sums behind ``score`` and the information criteria."""
    if block.weights is not None and not block.weights.any():
        return 0.0, 0.0, 0.0
    return model._totals(block.X, block.weights, with_entropy=with_entropy)


class MixtureDistribution(FittedMixture):
    """The further methods of ``GaussianMixture`` that depend only on the fitted parameters."""

    n_parameters_: int

    @classmethod
    def from_parameters(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        covariances: ArrayLike,
        *,
        covariance_type: str = "full",
        **params: Any,
    ) -> Self:
        """Make a fitted mixture from its parameters.

        Parameters
        ----------
        weights : array-like of shape (n_components,)
            The mixing proportions, which add up to 1.
        means : array-like of shape (n_components, n_features)
            In one dimension, means and variances may both be flat.
        covariances : array-like
            In the shape of ``covariances_`` for ``covariance_type``.
        covariance_type : str, default="full"
            The family. The covariances must meet its constraint, to within 1%.
        **params
            Other parameters of the estimator, such as ``random_state``.

        Returns
        -------
        GaussianMixture
            It has no history of a fit, such as ``converged_``.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> model.means_.tolist()
        [[0.0], [1.0]]
        """
        if covariance_type not in COVARIANCE_TYPES:
            raise ValueError(
                f"covariance_type must be one of {', '.join(COVARIANCE_TYPES)}; "
                f"got {covariance_type!r}."
            )
        n_components = np.size(weights)
        weights = _inputs.check_mixing_weights(weights, n_components)
        means = np.reshape(means, (-1, 1)) if np.ndim(means) < 2 else np.asarray(means)
        d = max(1, means.shape[1])
        shape = attribute_shape(covariance_type, n_components, d)
        if d == 1 and np.size(covariances) == math.prod(shape):
            covariances = np.reshape(covariances, shape)
        mixture = Mixture.from_covariances(
            weights,
            _inputs.check_parameter(means, "means", (n_components, d)),
            _inputs.check_definite(covariances, "covariances", covariance_type, n_components, d),
        )
        _inputs.check_family(mixture.covariances, covariance_type)
        return cls._from_mixture(mixture, covariance_type, **params)

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute Akaike's information criterion, −2 ln L + 2 p.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row. By default every row has the weight 1.

        Returns
        -------
        float
            Lower is better. L is the likelihood, and p is ``n_parameters_``.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> round(model.aic([[0], [1]]), 2)
        14.55
        """
        return -2 * self._totals(X, sample_weight)[1] + 2 * self.n_parameters_

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the Bayesian information criterion, −2 ln L + p ln n.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row. By default every row has the weight 1.

        Returns
        -------
        float
            Lower is better. L is the likelihood, p the number of free parameters, and n the total
            weight of the rows.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> round(model.bic([[0], [1]]), 2)
        8.02
        """
        weight, likelihood, _ = self._totals(X, sample_weight)
        return bic(likelihood, self.n_parameters_, weight)

    def icl(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the integrated completed likelihood, which favours separate clusters.

        It is the BIC minus twice the sum of the logarithms of each row's largest responsibility.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row. By default every row has the weight 1.

        Returns
        -------
        float
            Lower is better.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
        >>> round(model.icl([[0], [1]]), 2)
        9.91
        """
        weight, likelihood, entropy = self._totals(X, sample_weight, with_entropy=True)
        return bic(likelihood - entropy, self.n_parameters_, weight)

    @by_blocks
    def impute(self, X: ArrayLike) -> NDArray:
        """Replace each NaN by its expectation, given the rest of its row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            A copy of ``X`` without NaN.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([1], [[0, 5]], [[[1, 0.5], [0.5, 1]]])
        >>> model.impute([[2, float("nan")]]).round(3).tolist()
        [[2.0, 6.0]]
        """
        return self._for_each_row(Scorer.imputed, X)

    def marginal(self, features: Sequence[int | str] | int | str) -> Self:
        """Make the mixture of some features alone.

        Parameters
        ----------
        features : int, str or a sequence of them
            Positions, or names if the model was fitted to a data frame.

        Returns
        -------
        GaussianMixture
            Its features are in the order given.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([1], [[0, 5]], [[[1, 0.5], [0.5, 1]]])
        >>> model.marginal([1]).means_.tolist()
        [[5.0]]
        """
        mixture, kept = self._mixture(), self._positions(features)
        covariances = mixture.covariances[:, kept]
        if not mixture.is_diagonal:
            covariances = covariances[:, :, kept]
        return self._of_features(mixture.weights, mixture.means[:, kept], covariances, kept)

    def conditional(self, features: Sequence[int | str] | int | str, values: ArrayLike) -> Self:
        """Make the mixture of the other features, given the values of some.

        Parameters
        ----------
        features : int, str or a sequence of them
            Positions, or names if the model was fitted to a data frame.
        values : array-like of shape (len(features),)
            A series, a dictionary or a frame of one row is read by name, if it has those names.

        Returns
        -------
        GaussianMixture
            Its features are the others, in their original order.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture.from_parameters([1], [[0, 5]], [[[1, 0.5], [0.5, 1]]])
        >>> model.conditional([0], [2]).means_.round(3).tolist()
        [[6.0]]
        """
        mixture, given = self._mixture(), self._positions(features)
        kept = np.setdiff1d(np.arange(self.n_features_in_), given)
        if not len(kept):
            raise ValueError("Every feature is given, so none is left to have a distribution.")
        values = _inputs.check_parameter(self._by_name(values, given), "values", (len(given),))
        row = np.full((1, self.n_features_in_), np.nan)
        row[0, given] = values
        rows = Rows(row, None, None, np.float64, True, Workers(1))
        weights = Scorer(rows, mixture).responsibilities()[0]
        if mixture.is_diagonal:
            return self._of_features(
                weights, mixture.means[:, kept], mixture.covariances[:, kept], kept
            )
        # The least-squares problem on the whitener's columns avoids a difference of covariances.
        q, r = np.linalg.qr(mixture.whiteners[:, :, kept])
        root = np.linalg.inv(r)
        whitened = mixture.whiteners[:, :, given] @ (values - mixture.means[:, given])[:, :, None]
        means = mixture.means[:, kept] - (root @ q.transpose(0, 2, 1) @ whitened)[:, :, 0]
        return self._of_features(weights, means, root @ root.transpose(0, 2, 1), kept)

    @classmethod
    def _from_mixture(cls, mixture: Mixture, covariance_type: str, **params: Any) -> Self:
        n_components, d = mixture.means.shape
        model = cls(**{**params, "n_components": n_components, "covariance_type": covariance_type})
        model.n_features_in_ = d
        model._store(mixture, np.float64)
        m_step = MStep(Family.named(covariance_type), 0.0)
        model.n_parameters_ = m_step.n_parameters(n_components, d)
        return model

    def _positions(self, features: Sequence[int | str] | int | str) -> Indices:
        d, names = self.n_features_in_, list(getattr(self, "feature_names_in_", []))
        positions = []
        for feature in np.atleast_1d(np.asarray(features, dtype=object)):
            if isinstance(feature, str) and feature in names:
                positions.append(names.index(feature))
            elif (
                isinstance(feature, Integral)
                and not isinstance(feature, bool)
                and -d <= feature < d
            ):
                positions.append(int(feature) % d)
            else:
                raise ValueError(f"{feature!r} is not the name or position of one of {d} features.")
        if not positions or len(set(positions)) < len(positions):
            raise ValueError("Name at least one feature, and none twice.")
        return np.array(positions)

    def _by_name(self, values: Any, positions: Indices) -> NDArray:
        if hasattr(values, "keys") and hasattr(self, "feature_names_in_"):
            names = self.feature_names_in_[positions]
            if all(name in values for name in names):
                return np.ravel([values[name] for name in names])
            if any(isinstance(key, str) for key in values.keys()):  # noqa: SIM118
                raise ValueError(f"values has names, but not all of {', '.join(names)}.")
        return np.atleast_1d(values)

    def _of_features(
        self, weights: Floats, means: Floats, covariances: Floats, kept: Indices
    ) -> Self:
        try:
            mixture = Mixture.from_covariances(weights, means, covariances)
        except np.linalg.LinAlgError:
            # A collapsed covariance may have lost its definiteness when rounded for storage.
            margin = 4 * len(kept) * np.finfo(self.covariances_.dtype).eps * diagonals(covariances)
            covariances = covariances + as_matrices(margin, len(margin))
            mixture = Mixture.from_covariances(weights, means, covariances)
        covariance_type = self._fitted_type()
        if covariance_type not in SCIKIT_LEARN_CODES:
            covariance_type = Family.named(covariance_type).of_fewer_features().code
        model = self._from_mixture(
            mixture, covariance_type, random_state=self.random_state, n_jobs=self.n_jobs
        )
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[kept]
        return model


def _root(covariance: Floats) -> Floats:
    """A square root of the covariance: the one that NumPy's ``multivariate_normal`` uses."""
    if covariance.ndim == 1:
        return np.sqrt(covariance)
    # Singular values are only as exact as the largest, so a feature in tiny units needs scaling.
    deviations = np.sqrt(covariance.diagonal())
    is_uneven = deviations.max() > 1e4 * deviations.min() > 0
    units = deviations if is_uneven else np.ones(len(covariance))
    _, variances, axes = np.linalg.svd(covariance / units / units[:, None])
    return np.sqrt(variances)[:, None] * axes * units


def bic(log_likelihood: float, n_parameters: int, n_rows: float) -> float:
    """Schwarz's criterion, with the sign that makes lower better."""
    return -2 * log_likelihood + n_parameters * math.log(n_rows)
