"""Chooses a mixture's size and covariance family by an information criterion."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._validation import all_or_nothing
from hingemix.mixture._blocks import check_source
from hingemix.mixture._device import open_device, placed_on
from hingemix.mixture._distribution import COVARIANCE_TYPES
from hingemix.mixture._em import Run
from hingemix.mixture._estimator import GaussianMixture, name_columns, warn_of_swamped_columns
from hingemix.mixture._families import CODES, Family
from hingemix.mixture._grid import Candidate, Grid
from hingemix.mixture._inputs import check_room
from hingemix.mixture._maximiser import Maximiser
from hingemix.mixture._mixture import Mixture
from hingemix.mixture._rows import Rows

# With this variance a constant column has the density 1, and so changes no score.
_CONSTANT_VARIANCE = 1 / (2 * math.pi)


class AllCollapsed(ValueError):
    """The search has no model to choose."""


class GaussianMixtureSearch(DensityMixin, BaseEstimator):
    """Fits Gaussian mixtures of several sizes and families, and keeps the best by BIC or ICL.

    A model with a collapsed component is never chosen. The methods that take ``X`` are those of
    ``best_estimator_``.

    Parameters
    ----------
    n_components : int or iterable of int, default=None
        The sizes to try; by default 1 to 9. Sizes above the number of rows are left out.
    covariance_types : str or iterable of str, default=None
        The families to try, named as in ``GaussianMixture``; by default mclust's 14 codes.
    criterion : {"bic", "icl"}, default="bic"
        ICL also penalises overlap between the components.
    tol : float, default=1e-4
        EM stops when the mean log-likelihood changes by less than this. The leading models go
        on to a hundredth of it or less.
    reg_covar : float, default=0.0
        As in ``GaussianMixture``. With 0, the choice does not depend on the data's unit.
    max_iter : int, default=1000
    n_init : int, default=1
        How many sets of starts to draw. A set has up to four for each size.
    random_state : int, RandomState or None, default=None
    verbose : int or bool, default=0
        Whether to show a progress bar.
    n_jobs : int, default=None
        Threads; by default all usable cores. The result does not depend on it.
    device : str, default=None
        Run EM through PyTorch on "cuda", "cuda:N" or "cpu". The fitted model does not need it.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
    best_params_ : dict
        Its ``n_components`` and ``covariance_type``.
    best_score_ : float
        Its criterion. Lower is better.
    best_index_ : int
        Its row in ``results_``.
    results_ : dict of columns
        One row for each size and family: "n_components", "covariance_type", "bic", "icl",
        "log_likelihood", "n_parameters", "converged" and "degenerate". The criteria and the
        likelihood of a degenerate model are NaN.
    n_iter_ : int
        The iterations of ``best_estimator_``.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Only if ``X`` had column names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> GaussianMixtureSearch(random_state=0).fit(load_iris().data).best_params_
    {'n_components': 2, 'covariance_type': 'VEV'}
    """

    _parameter_constraints: ClassVar[dict] = {
        "n_components": [None, Integral, Iterable],
        "covariance_types": [None, Iterable],
        "criterion": [StrOptions({"bic", "icl"})],
        "tol": [Interval(Real, 0, None, closed="left")],
        "reg_covar": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
        "n_jobs": [None, Integral],
        "device": [None, str],
    }

    def __init__(
        self,
        n_components: int | Iterable[int] | None = None,
        covariance_types: str | Iterable[str] | None = None,
        *,
        criterion: str = "bic",
        tol: float = 1e-4,
        reg_covar: float = 0.0,
        max_iter: int = 1000,
        n_init: int = 1,
        random_state: Any = None,
        verbose: int = 0,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_types = covariance_types
        self.criterion = criterion
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Run the search.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            NaN marks a value that is missing at random.
        y : ignored
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row, in the criterion's sample size too.

        Returns
        -------
        self
        """
        self._validate_params()
        device = open_device(self.device, X)
        with Workers(self.n_jobs) as workers, single_threaded_blas():
            rows = check_source(self, X, workers, sample_weight, reset=True, min_rows=2)
            if isinstance(rows, Rows):
                _warn_of_small_weights(rows.weights)
            constants = rows.constants()
            if not np.isnan(constants).any():
                constants[:] = np.nan  # No column would be left, so every model must collapse.
            if not (varies := np.isnan(constants)).all():
                rows = rows.with_columns(np.flatnonzero(varies))
            # Families that coincide, as they do for one component, are fitted once.
            table = {
                (size, name): (size, Family.named(name).simplest_equal(size, rows.shape[1]))
                for size in self._sizes(rows.shape[0])
                for name in self._names()
            }
            for size, name in table:
                check_room(name, size, self.n_features_in_)
            cells = list(dict.fromkeys(table.values()))
            with progress_bar(self.verbose, "Mixtures", 2 * len(cells)) as advance:
                settings = self.criterion, self.tol, self.reg_covar, self.max_iter, self.n_init
                grid = Grid(cells, *settings, workers, advance)
                found = grid.fit(placed_on(device, rows), check_random_state(self.random_state))
            run = self._choose({key: found[cell] for key, cell in table.items()}, constants)
        warn_of_swamped_columns(self.best_estimator_, run)
        self._warn(np.flatnonzero(~varies))
        return self

    @all_or_nothing
    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """``fit``, then ``predict``."""
        return self.fit(X, y, sample_weight).predict(X)

    def predict(self, X: ArrayLike) -> Indices:
        """The most probable component of each row."""
        return self._best().predict(X)

    def predict_proba(self, X: ArrayLike) -> NDArray:
        """The responsibilities, of shape (n_samples, n_components)."""
        return self._best().predict_proba(X)

    def score_samples(self, X: ArrayLike) -> NDArray:
        """The log-density of each row."""
        return self._best().score_samples(X)

    def score(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean log-density of the rows. ``y`` is ignored."""
        return self._best().score(X, y, sample_weight)

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        return self._best().bic(X, sample_weight)

    def icl(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The integrated completed likelihood. Lower is better."""
        return self._best().icl(X, sample_weight)

    def impute(self, X: ArrayLike) -> NDArray:
        """A copy of ``X`` with each NaN replaced by its expectation."""
        return self._best().impute(X)

    def sample(self, n_samples: int = 1) -> tuple[Floats, Indices]:
        """Draw rows; returns them and their components."""
        return self._best().sample(n_samples)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _best(self) -> GaussianMixture:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _sizes(self, n_rows: int) -> list[int]:
        given: Any = range(1, 10) if self.n_components is None else self.n_components
        sizes: list[Any] = [given] if isinstance(given, Integral) else list(given)
        if not sizes or not all(isinstance(size, Integral) and int(size) >= 1 for size in sizes):
            raise ValueError(f"n_components must hold whole numbers of at least 1; got {given!r}.")
        if min(sizes) > n_rows:
            raise ValueError(f"n_components is at least {min(sizes)}, but X has {n_rows} rows.")
        return sorted({int(size) for size in sizes if int(size) <= n_rows})

    def _names(self) -> list[str]:
        given = CODES if self.covariance_types is None else self.covariance_types
        names = [given] if isinstance(given, str) else list(given)
        if not names or not all(name in COVARIANCE_TYPES for name in names):
            raise ValueError(
                f"covariance_types must be among {', '.join(COVARIANCE_TYPES)}; got {given!r}."
            )
        return [str(name) for name in names]

    def _choose(self, table: dict[tuple[int, str], Candidate], constants: Floats) -> Run:
        self.results_ = _columns(table)
        if self.results_["degenerate"].all():
            raise AllCollapsed(
                "Every model has a collapsed component. Look for constant columns and repeated "
                "rows, or try fewer components or simpler families."
            )
        self.best_index_ = int(np.nanargmin(self.results_[self.criterion]))
        self.best_score_ = float(self.results_[self.criterion][self.best_index_])
        (size, name), best = list(table.items())[self.best_index_]
        self.best_params_ = {"n_components": size, "covariance_type": name}
        run = best.as_scored()
        if not np.isnan(constants).all():
            run = _with_constants(run, constants)
            if (wider := Family.named(name).with_constant_feature()) != Family.named(name):
                name = "diag" if name == "spherical" else wider.code
        shared = ("tol", "reg_covar", "max_iter", "random_state", "n_jobs", "device")
        model = GaussianMixture(size, covariance_type=name, **{k: getattr(self, k) for k in shared})
        for attribute in ("n_features_in_", "feature_names_in_"):
            if hasattr(self, attribute):
                setattr(model, attribute, getattr(self, attribute))
        model._adopt(run, np.zeros(size, dtype=bool))
        model.n_parameters_ = best.n_parameters
        self.best_estimator_, self.n_iter_ = model, model.n_iter_
        return run

    def _warn(self, constant_columns: Indices) -> None:
        results = self.results_
        if len(constant_columns):
            warnings.warn(
                "A constant column says nothing about clusters, so the search left out "
                f"{name_columns(self, constant_columns)}.",
                stacklevel=4,
            )
        if (results["degenerate"] & (results["n_components"] == 1)).any():
            warnings.warn(
                "Even one component collapses in some families, which were left out: X has "
                "columns that determine one another, or too few rows. The other families may need "
                "many components for one cluster.",
                stacklevel=4,
            )
        if not self.best_estimator_.converged_:
            warnings.warn(
                f"The chosen model did not converge in max_iter={self.max_iter} iterations.",
                ConvergenceWarning,
                stacklevel=4,
            )


def _with_constants(run: Run, constants: Floats) -> Run:
    """The run with the constant columns put back, alike in every component."""
    varies, mixture, statistics = np.isnan(constants), run.mixture, run.statistics
    assert statistics is not None

    def widen_means(means: Floats) -> Floats:
        wide = np.tile(constants, (len(means), 1))
        wide[:, varies] = means
        return wide

    def widen(covariances: Floats, variance: float) -> Floats:
        diagonal = np.full(len(varies), variance)
        one = diagonal if covariances.ndim == 2 else np.diag(diagonal)
        wide = one[None].repeat(len(covariances), axis=0)
        wide[:, *np.ix_(*[varies] * one.ndim)] = covariances
        return wide

    return replace(
        run,
        maximise=Maximiser(run.maximise.family, run.maximise.reg_covar),
        mixture=Mixture.from_covariances(
            mixture.weights,
            widen_means(mixture.means),
            widen(mixture.covariances, _CONSTANT_VARIANCE),
        ),
        statistics=replace(
            statistics, means=widen_means(statistics.means), spreads=widen(statistics.spreads, 0.0)
        ),
    )


def _warn_of_small_weights(weights: Floats | None) -> None:
    if weights is not None and weights.sum() < 0.1 * np.count_nonzero(weights):
        warnings.warn(
            f"The weights sum to {weights.sum():g}, which the criterion takes as the number of "
            "rows. Unless that is meant, scale them to a mean of 1.",
            stacklevel=4,
        )


def _columns(table: dict[tuple[int, str], Candidate]) -> dict[str, Any]:
    found = table.values()
    degenerate = np.array([one.degenerate for one in found])
    return {
        "n_components": np.array([size for size, _ in table]),
        "covariance_type": [name for _, name in table],
        "bic": np.where(degenerate, np.nan, [one.score("bic") for one in found]),
        "icl": np.where(degenerate, np.nan, [one.score("icl") for one in found]),
        "log_likelihood": np.where(
            degenerate, np.nan, [one.statistics.log_likelihood for one in found]
        ),
        "n_parameters": np.array([one.n_parameters for one in found]),
        "converged": np.array([one.converged for one in found]),
        "degenerate": degenerate,
    }
