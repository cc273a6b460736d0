"""The methods of a fitted mixture, which depend only on its parameters."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix.mixture import _inputs
from hingemix.mixture._families import CODES, SCIKIT_LEARN_CODES, Family
from hingemix.mixture._layouts import as_matrices, compact, diagonals
from hingemix.mixture._maximiser import Maximiser
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._rows import Rows, blocks_of
from hingemix.mixture._scoring import Scorer

COVARIANCE_TYPES = (*SCIKIT_LEARN_CODES, *CODES)

# Constraints on volume and on eigenvectors do not survive the removal of features.
_AFTER_REMOVAL = {"EVI": "VVI"} | dict.fromkeys(("EVE", "VVE", "EEV", "VEV", "EVV"), "VVV")


class MixtureDistribution(DensityMixin, BaseEstimator):
    """The half of ``GaussianMixture`` that does not fit."""

    covariance_type: str
    random_state: Any
    n_jobs: int | None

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
        means : array-like of shape (n_components, n_features)
            In one dimension, means and variances may both be flat.
        covariances : array-like
            In the shape of ``covariances_`` for ``covariance_type``.
        covariance_type : str, default="full"
        **params
            Other parameters of the estimator, such as ``random_state``.

        Returns
        -------
        GaussianMixture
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
        shape = _inputs.attribute_shape(covariance_type, n_components, d)
        if d == 1 and np.size(covariances) == math.prod(shape):
            covariances = np.reshape(covariances, shape)
        mixture = Mixture.from_covariances(
            weights,
            _inputs.check_parameter(means, "means", (n_components, d)),
            _inputs.check_definite(covariances, "covariances", covariance_type, n_components, d),
        )
        _inputs.check_family(mixture.covariances, covariance_type)
        return cls._holding(mixture, covariance_type, **params)

    def predict(self, X: ArrayLike) -> Indices:
        """The most probable component of each row."""
        with self._scoring(X) as scorer:
            return scorer.labels()

    def predict_proba(self, X: ArrayLike) -> NDArray:
        """The responsibilities, of shape (n_samples, n_components)."""
        with self._scoring(X) as scorer:
            return scorer.responsibilities()

    def score_samples(self, X: ArrayLike) -> NDArray:
        """The log-density of each row; of its observed features, if it has NaN."""
        with self._scoring(X) as scorer:
            return scorer.log_densities()

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density of the rows. ``y`` is ignored."""
        weight, likelihood, _ = self._totals(X, sample_weight)
        return likelihood / weight

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion. Lower is better."""
        return -2 * self._totals(X, sample_weight)[1] + 2 * self.n_parameters_

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion. Lower is better; weights count as repeats."""
        weight, likelihood, _ = self._totals(X, sample_weight)
        return bic(likelihood, self.n_parameters_, weight)

    def icl(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The integrated completed likelihood, which favours separate clusters. Lower is better.

        It is the BIC less twice the sum of the logarithm of each row's largest responsibility.
        """
        weight, likelihood, doubt = self._totals(X, sample_weight, with_doubt=True)
        return bic(likelihood - doubt, self.n_parameters_, weight)

    def impute(self, X: ArrayLike) -> NDArray:
        """A copy of ``X`` with each NaN replaced by its expectation, given the rest of its row."""
        with self._scoring(X) as scorer:
            return scorer.imputed()

    def sample(self, n_samples: int = 1) -> tuple[Floats, Indices]:
        """Draw rows by ``random_state``; returns them and their components, sorted by component."""
        check_is_fitted(self)
        if not isinstance(n_samples, Real) or n_samples % 1 or n_samples < 1:
            raise ValueError(f"n_samples must be a whole number of at least 1; got {n_samples!r}.")
        # As in scikit-learn, only these three attributes count, so that they can be set by hand.
        weights, means = np.asarray(self.weights_, np.float64), np.asarray(self.means_, np.float64)
        covariances = self._covariances()
        random = check_random_state(self.random_state)
        counts = random.multinomial(int(n_samples), weights / weights.sum())
        X = random.standard_normal((counts.sum(), means.shape[1]))
        roots = [_root(covariance) for covariance in covariances]
        for part, mean, root in zip(np.split(X, np.cumsum(counts)[:-1]), means, cycle(roots)):
            for block in (part[span] for span in blocks_of(part)):
                block[:] = mean + (block * root if root.ndim == 1 else block @ root)
        return X, np.repeat(np.arange(len(counts)), counts)

    def marginal(self, features: Sequence[int | str] | int | str) -> Self:
        """The mixture of some features alone.

        Parameters
        ----------
        features : sequence of int or str
            Positions, or names if the model was fitted to a data frame.

        Returns
        -------
        GaussianMixture
            Its features are in the order given.
        """
        mixture, kept = self._mixture(), self._positions(features)
        covariances = mixture.covariances[:, kept]
        if not mixture.is_diagonal:
            covariances = covariances[:, :, kept]
        return self._reduced(mixture.weights, mixture.means[:, kept], covariances, kept)

    def conditional(self, features: Sequence[int | str] | int | str, values: ArrayLike) -> Self:
        """The mixture of the other features, given the values of some.

        Parameters
        ----------
        features : sequence of int or str
            Positions, or names if the model was fitted to a data frame.
        values : array-like of shape (len(features),)
            A series, a dictionary or a frame of one row is read by name, if it has those names.

        Returns
        -------
        GaussianMixture
            Its features are the others, in their original order.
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
            return self._reduced(
                weights, mixture.means[:, kept], mixture.covariances[:, kept], kept
            )
        # The least-squares problem on the whitener's columns avoids a difference of covariances.
        q, r = np.linalg.qr(mixture.whiteners[:, :, kept])
        root = np.linalg.inv(r)
        whitened = mixture.whiteners[:, :, given] @ (values - mixture.means[:, given])[:, :, None]
        means = mixture.means[:, kept] - (root @ q.transpose(0, 2, 1) @ whitened)[:, :, 0]
        return self._reduced(weights, means, root @ root.transpose(0, 2, 1), kept)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "means_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @classmethod
    def _holding(cls, mixture: Mixture, covariance_type: str, **params: Any) -> Self:
        n_components, d = mixture.means.shape
        model = cls(**{**params, "n_components": n_components, "covariance_type": covariance_type})
        model.n_features_in_ = d
        model._store(mixture, Maximiser(Family.named(covariance_type), 0.0), np.float64)
        return model

    def _store(self, mixture: Mixture, maximiser: Maximiser, dtype: DTypeLike) -> None:
        def attribute(values: Floats) -> NDArray:
            shaped = _inputs.to_attribute(values, self.covariance_type, len(mixture.weights))
            return np.array(shaped, dtype, order="C")

        whiteners = mixture.whiteners
        factors = whiteners if mixture.is_diagonal else whiteners.transpose(0, 2, 1)
        precisions = factors * factors if mixture.is_diagonal else factors @ whiteners
        if max(diagonals(precisions).max(), diagonals(mixture.covariances).max()) > 1e36:
            dtype = np.float64
        self._covariance_type = self.covariance_type
        self.weights_ = mixture.weights.astype(dtype)
        self.means_ = mixture.means.astype(dtype, order="C")
        self.covariances_ = attribute(mixture.covariances)
        self.precisions_cholesky_ = attribute(factors)
        self.precisions_ = attribute(precisions)
        self.n_parameters_ = maximiser.n_parameters(*mixture.means.shape)

    def _fitted_type(self) -> str:
        """The type of the attributes. A new ``covariance_type`` waits for the next fit."""
        # Attributes that were set by hand go with the parameter.
        for name in getattr(self, "_covariance_type", self.covariance_type), self.covariance_type:
            if np.shape(self.covariances_) == _inputs.attribute_shape(name, *np.shape(self.means_)):
                return name
        raise ValueError(
            f"covariances_ has the shape {np.shape(self.covariances_)}, which does not go with "
            f"means_ and covariance_type={self.covariance_type!r}."
        )

    def _covariances(self) -> Floats:
        d = np.shape(self.means_)[1]
        return _inputs.from_attribute(self.covariances_, self._fitted_type(), d)

    def _mixture(self) -> Mixture:
        """The attributes as parameters."""
        check_is_fitted(self)
        covariances, d = self._covariances(), self.means_.shape[1]
        covariance_type = self._fitted_type()
        whiteners = _inputs.from_attribute(self.precisions_cholesky_, covariance_type, d)
        if whiteners.ndim == 3:
            whiteners = whiteners.transpose(0, 2, 1)
        if covariance_type in CODES:
            whiteners = compact(whiteners)
            covariances = diagonals(covariances) if whiteners.ndim == 2 else covariances
        return Mixture(
            np.asarray(self.weights_, np.float64),
            np.asarray(self.means_, np.float64),
            covariances[: len(whiteners)],
            whiteners,
            -2 * np.log(diagonals(whiteners)).sum(axis=1),
        )

    @contextmanager
    def _scoring(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Iterator[Scorer]:
        mixture = self._mixture()
        with Workers(self.n_jobs) as workers, single_threaded_blas():
            rows = _inputs.check_rows(self, X, workers, sample_weight, reset=False, to_score=True)
            yield Scorer(rows, mixture)

    def _totals(
        self, X: ArrayLike, sample_weight: ArrayLike | None, *, with_doubt: bool = False
    ) -> tuple[float, float, float]:
        with self._scoring(X, sample_weight) as scorer:
            return scorer.totals(with_doubt=with_doubt)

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

    def _reduced(self, weights: Floats, means: Floats, covariances: Floats, kept: Indices) -> Self:
        try:
            mixture = Mixture.from_covariances(weights, means, covariances)
        except np.linalg.LinAlgError:
            # A collapsed covariance may have lost its definiteness when rounded for storage.
            margin = 4 * len(kept) * np.finfo(self.covariances_.dtype).eps * diagonals(covariances)
            covariances = covariances + as_matrices(margin, len(margin))
            mixture = Mixture.from_covariances(weights, means, covariances)
        covariance_type = _AFTER_REMOVAL.get(self._fitted_type(), self._fitted_type())
        model = self._holding(
            mixture, covariance_type, random_state=self.random_state, n_jobs=self.n_jobs
        )
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_[kept]
        return model


def _root(covariance: Floats) -> Floats:
    """Turns standard normal rows into the draws of NumPy's ``multivariate_normal``."""
    if covariance.ndim == 1:
        return np.sqrt(covariance)
    # Singular values are only as exact as the largest, which would swamp a feature in tiny units.
    deviations = np.sqrt(covariance.diagonal())
    is_uneven = deviations.max() > 1e4 * deviations.min() > 0
    units = deviations if is_uneven else np.ones(len(covariance))
    _, variances, axes = np.linalg.svd(covariance / units / units[:, None])
    return np.sqrt(variances)[:, None] * axes * units


def bic(log_likelihood: float, n_parameters: int, n_rows: float) -> float:
    """Schwarz's criterion, with the sign that makes lower better."""
    return -2 * log_likelihood + n_parameters * math.log(n_rows)
