"""Chooses a mixture's size and covariance family by an information criterion.

Problem. Among sizes and families, minimise BIC = −2 ln L + p ln n, where L is the largest
likelihood and p the number of free parameters. ICL adds twice the classification entropy. A model
with a collapsed component has no largest likelihood, and is left out.

Method. Most of the work goes to the models that could be chosen.

1. On a sample, each model runs a few iterations from every start, and the best start continues.
   The solution of one family is a start for the next.
2. Each model continues on all rows.
3. The best models start again from every solution of their size, and from that of the next size
   without each of its components in turn.

Stopping rule. EM's, at ``tol``, and in stage 3 at a hundredth of it or less. Stage 3 repeats until
all of the best models have been through it.

Papers. Schwarz (1978), "Estimating the dimension of a model". Biernacki, Celeux and Govaert (2000),
"Assessing a mixture model for clustering with the integrated completed likelihood". Fraley and
Raftery (2002), "Model-based clustering, discriminant analysis, and density estimation".
"""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.executor import Executor, open_executor
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._progress import progress_bar
from hingemix._random import random_generator
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._validation import all_or_nothing
from hingemix.mixture._distribution import bic
from hingemix.mixture._em import MStep, OverrelaxedRun, Run, Source
from hingemix.mixture._estimator import GaussianMixture, name_columns, warn_of_swamped_columns
from hingemix.mixture._families import CODES, COVARIANCE_TYPES, Family
from hingemix.mixture._inputs import check_room, check_source
from hingemix.mixture._parameters import Layout, Mixture
from hingemix.mixture._sources import Rows, open_device, placed_on
from hingemix.mixture._starts import Sample, distinct, search_starts
from hingemix.mixture._statistics import Statistics

# With this variance a constant column has the density 1, and so changes no score.
_CONSTANT_VARIANCE = 1 / (2 * math.pi)

#: A size and a family.
Cell: TypeAlias = tuple[int, Family]
#: Pairs of a number of iterations, and how many of the best starts continue after it.
Schedule: TypeAlias = tuple[tuple[int, int], ...]

# These families are fitted first, and their solutions start the others.
_BASE_FAMILIES = [Family.named(code) for code in ("VVV", "EEE", "VVI", "VII")]
_SHORT_SCHEDULE = ((3, 1),)
_LONG_SCHEDULE = ((4, 3), (10, 1))
# Multiples of tol for a fit that will continue on more rows, and for one of the best models.
_LOOSE, _TIGHT = 10, 0.01
_MOST_REFINED = 5
# Below this many operations in a pass, threads would only wait for each other's Python.
_OPERATIONS_FOR_THREADS = 1_000_000


@dataclass
class Candidate:
    """One size and family, as far as it has been fitted."""

    run: Run
    degenerate: bool
    converged: bool

    @property
    def n_parameters(self) -> int:
        return self.run.m_step.n_parameters(*self.run.mixture.means.shape)

    @property
    def statistics(self) -> Statistics:
        assert self.run.statistics is not None
        return self.run.statistics

    def as_scored(self) -> Run:
        """The run without its last M-step, so that its mixture has exactly these scores."""
        assert self.run.previous is not None
        return replace(self.run, mixture=self.run.previous)

    def score(self, criterion: str) -> float:
        """Its "bic" or "icl"."""
        found = self.statistics
        likelihood = found.log_likelihood - (found.entropy if criterion == "icl" else 0)
        return bic(likelihood, self.n_parameters, found.total)


@dataclass
class Grid:
    """Fits every size and family of a search, in the stages that this module describes."""

    cells: list[Cell]
    criterion: str
    tol: float
    reg_covar: float
    max_iter: int
    n_init: int
    workers: Workers
    #: Called with 1 when a model has finished one of the first two stages.
    advance: Callable[[float], None]

    def fit(self, source: Source, random: np.random.RandomState) -> dict[Cell, Candidate]:
        """The best fit found for each size and family."""
        n_rows, d = source.shape
        sizes = sorted({size for size, _ in self.cells}, reverse=True)
        n_wanted = max(min(max(n_rows // 4, 2048), 16384), 20 * sizes[0] * d)
        rows = _sorted_distinct(source.sample(n_wanted, random))
        sample = Sample(rows)
        rounds = [
            search_starts(sample, sizes, random, diagonal=self._is_diagonal)
            for _ in range(self.n_init)
        ]
        starts = {size: distinct([s for one in rounds for s in one[size]]) for size in sizes}
        all_rows = rows if n_rows <= n_wanted else source
        # Rows in blocks or on a device already run elsewhere.
        can_spread = type(source) is Rows and len(self.cells) > 1
        with open_executor(
            self.workers, [rows, all_rows], self.advance, can_spread=can_spread
        ) as executor:
            return self._fit_cells(executor, rows, all_rows, starts)

    def _fit_cells(
        self, executor: Executor, rows: Rows, all_rows: Source, starts: dict[int, list[Statistics]]
    ) -> dict[Cell, Candidate]:
        sizes, d = list(starts), rows.shape[1]
        work = len(rows.X) * sizes[0] * (d * d + 32) * (4 if rows.has_missing else 1)
        is_large = work > _OPERATIONS_FOR_THREADS or executor is not self.workers
        workers = executor if is_large else Workers(1)
        tol = self.tol * (1 if all_rows is rows else _LOOSE)
        by_size = workers.map(
            lambda size: self._fit_on_sample(rows, size, starts[size], tol), sizes
        )
        on_sample = {cell: one for part in by_size for cell, one in part.items()}
        finished = executor.map(
            lambda one: self._fit_on_all_rows(one, all_rows), list(on_sample.values())
        )
        found = dict(zip(on_sample, finished, strict=True))
        self._refine_best(executor, found, rows, all_rows)
        return found

    def _fit_on_sample(
        self, rows: Rows, size: int, starts: list[Statistics], tol: float
    ) -> dict[Cell, Candidate]:
        """Stage 1, for every family of one size."""
        families = [family for other, family in self.cells if other == size]
        base_families = [family for family in _BASE_FAMILIES if family in families]
        found: dict[Cell, Candidate] = {}
        solutions: list[Statistics] = []
        for family in base_families:
            one = self._best_of_starts(
                rows, family, distinct([*solutions, *starts]), _LONG_SCHEDULE, tol
            )
            found[size, family] = one
            if not one.degenerate:
                solutions.append(self._as_start(one, rows))
        solutions = distinct(
            solutions if len(solutions) == len(_BASE_FAMILIES) else solutions + starts
        )
        for family in families:
            if family not in base_families:
                found[size, family] = self._best_of_starts(
                    rows, family, solutions, _SHORT_SCHEDULE, tol
                )
        self.advance(len(families))
        return found

    def _best_of_starts(
        self,
        source: Source,
        family: Family,
        starts: Sequence[Statistics],
        schedule: Schedule,
        tol: float,
    ) -> Candidate:
        """Continues the start that is best after a few steps, or the next if that collapses."""
        m_step = MStep(family, self.reg_covar)
        valid = [start for start in starts if not m_step.collapsed(start, source.precision).any()]
        runs: list[Run] = [
            OverrelaxedRun(source, m_step, m_step(start)) for start in valid or starts[:1]
        ]
        # A start that has collapsed recovers at once or never.
        if not valid and runs[0].iterate(tol, min(2, self.max_iter)).collapsed().any():
            return Candidate(runs[0], True, False)
        n_active = len(runs)
        for n_steps, n_kept in schedule:
            active = [run.iterate(tol, min(n_steps, self.max_iter)) for run in runs[:n_active]]
            runs[:n_active] = sorted(active, key=lambda run: -run.lower_bound)
            n_active = n_kept
        for run in runs:
            if not (one := self._converge(run, tol)).degenerate:
                return one
        return Candidate(runs[0], True, False)

    def _converge(self, run: Run, tol: float) -> Candidate:
        """Runs EM to ``tol``. Every 20 iterations it checks for a collapse, and stops at one."""
        while True:
            run.iterate(tol, min(len(run.lower_bounds) + 20, self.max_iter))
            degenerate = bool(run.collapsed().any())
            if degenerate or run.change < tol or len(run.lower_bounds) >= self.max_iter:
                return Candidate(run, degenerate, run.change < self.tol)

    def _fit_on_all_rows(self, one: Candidate, source: Source) -> Candidate:
        """Stage 2."""
        if one.run.source is not source:
            one = self._converge(OverrelaxedRun(source, one.run.m_step, one.run.mixture), self.tol)
        self.advance(1)
        return one

    def _refine_best(
        self, executor: Executor, found: dict[Cell, Candidate], rows: Rows, source: Source
    ) -> None:
        """Stage 3. It replaces the best models in ``found``."""
        refined: set[Cell] = set()

        def refine(cell: Cell) -> Candidate:
            same_size = [
                one for key, one in found.items() if key[0] == cell[0] and not one.degenerate
            ]
            starts = [self._as_start(one, rows) for one in same_size]
            if (larger := found.get((cell[0] + 1, cell[1]))) is not None:
                whole, components = self._as_start(larger, rows), np.arange(cell[0] + 1)
                starts += [whole.take(components[components != k]) for k in components]
            starts = distinct(starts)
            restarted = self._best_of_starts(rows, cell[1], starts, _LONG_SCHEDULE, self.tol)
            if source is not rows:
                restarted = self._converge(
                    OverrelaxedRun(source, restarted.run.m_step, restarted.run.mixture), self.tol
                )
            pair = [found[cell]] if restarted.degenerate else [found[cell], restarted]
            best = min(pair, key=lambda one: one.score(self.criterion))
            # A copy, because other tasks are starting from this run.
            run = replace(best.run, lower_bounds=[*best.run.lower_bounds])
            # On few rows, further digits are almost free.
            return self._converge(run, self.tol * (_TIGHT**2 if source is rows else _TIGHT))

        # One of the best may collapse when it is fitted further, and then another takes its place.
        while cells := [cell for cell in self._best_cells(found) if cell not in refined]:
            found.update(zip(cells, executor.map(refine, cells), strict=True))
            refined.update(cells)

    def _as_start(self, one: Candidate, rows: Rows) -> Statistics:
        """Statistics in a layout that every family can start from."""
        if self._is_diagonal or one.run.m_step.family.layout is Layout.FULL:
            return one.statistics
        return rows.statistics(one.run.mixture.in_layout(Layout.FULL), self.reg_covar)

    @cached_property
    def _is_diagonal(self) -> bool:
        return all(family.layout is Layout.DIAGONAL for _, family in self.cells)

    def _best_cells(self, found: dict[Cell, Candidate]) -> list[Cell]:
        """The best model, and those so near that a better fit might make them the best."""
        scores = {
            cell: one.score(self.criterion) for cell, one in found.items() if not one.degenerate
        }
        ranked = sorted(scores, key=scores.__getitem__)[:_MOST_REFINED]
        near = [
            cell
            for cell in ranked
            if scores[cell] - scores[ranked[0]] < 30 + 0.02 * found[cell].statistics.total
        ]
        # The best may have one component too many, if the next smaller model had only poor starts.
        smaller = [(size - 1, family) for size, family in ranked[:1]]
        return near + [cell for cell in smaller if cell in scores and cell not in near]


def _sorted_distinct(rows: Rows) -> Rows:
    """Distinct rows in sorted order, so that neither order nor repetition changes the starts."""
    if rows.weights is not None:
        rows = rows.take(np.flatnonzero(rows.weights))
    # NaN is never equal to itself, and infinity is not in the data.
    X, which = np.unique(np.nan_to_num(rows.X, nan=np.inf), axis=0, return_inverse=True)
    weights = np.bincount(which.ravel(), rows.weights).astype(np.float64)
    if rows.has_missing:
        X[np.isinf(X)] = np.nan
    return replace(rows, X=X, weights=None if (weights == 1).all() else weights)


class AllCollapsed(ValueError):
    """The search has no model to choose."""


class GaussianMixtureSearch(DensityMixin, BaseEstimator):
    """Fits Gaussian mixtures of several sizes and families, and keeps the best by BIC or ICL.

    A model with a collapsed component is never chosen, and constant columns are left out. The
    methods that score or draw rows use ``best_estimator_``.

    Parameters
    ----------
    n_components : int or iterable of int, default=None
        The sizes to try; by default 1 to 9. Sizes above the number of rows are left out.
    covariance_types : str or iterable of str, default=None
        The families to try: "full", "tied", "diag", "spherical", or mclust's codes "EII", "VII",
        "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV" and "VVV". By
        default, all 14 codes.
    criterion : {"bic", "icl"}, default="bic"
        ICL also penalises overlap between the components.
    tol : float, default=1e-4
        EM stops when the mean log-likelihood changes by less than this. The best models go on
        to a hundredth of it or less.
    reg_covar : float, default=0.0
        Added to each component's variances. With 0, the choice does not depend on the unit.
    max_iter : int, default=1000
        The most iterations of one run of EM.
    n_init : int, default=1
        How many sets of starts to draw. A set has up to four for each size.
    random_state : int, RandomState or None, default=None
        Seeds the starts and ``sample``. None uses NumPy's global generator, so results differ
        from call to call unless ``numpy.random.seed`` is set.
    verbose : int or bool, default=0
        Whether to show a progress bar.
    n_jobs : int, default=None
        Threads; by default all usable cores. The result does not depend on it.
    device : str, default=None
        Run EM through PyTorch on "cuda", "cuda:N" or "cpu". The fitted model does not need it.

    Attributes
    ----------
    best_estimator_ : GaussianMixture
        The chosen model. If ``X`` has constant columns, it gives them the variance 1/2π, and has
        the smallest family that can hold that.
    best_params_ : dict
        The ``n_components`` and ``covariance_type`` that were chosen.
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
        The number of columns of ``X``.
    feature_names_in_ : ndarray of str
        Only if ``X`` had column names.

    See Also
    --------
    GaussianMixture : Fits one size and family.

    References
    ----------
    .. [1] C. Fraley and A. E. Raftery (2002). Model-based clustering, discriminant analysis, and
       density estimation. Journal of the American Statistical Association, 97(458).
    .. [2] C. Biernacki, G. Celeux and G. Govaert (2000). Assessing a mixture model for clustering
       with the integrated completed likelihood. IEEE Transactions on Pattern Analysis and Machine
       Intelligence, 22(7).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import GaussianMixtureSearch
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
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row, in the criterion's sample size too.

        Returns
        -------
        GaussianMixtureSearch
            This estimator. If the search fails, it is left as it was.

        Examples
        --------
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> search.best_params_["n_components"]
        2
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
                found = grid.fit(placed_on(device, rows), random_generator(self.random_state))
            run = self._choose({key: found[cell] for key, cell in table.items()}, constants)
        warn_of_swamped_columns(self.best_estimator_, run)
        self._warn(np.flatnonzero(~varies))
        return self

    @all_or_nothing
    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """Run the search, and label the same rows by the best model.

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
        ndarray of int, of shape (n_samples,)
            The number of each row's component.

        Examples
        --------
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> len(set(GaussianMixtureSearch([1, 2], random_state=0).fit_predict(X)))
        2
        """
        return self.fit(X, y, sample_weight).predict(X)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> len(set(search.predict(X)))
        2
        """
        return self._best().predict(X)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> search.predict_proba([[11]]).round(2).tolist()
        [[0.5, 0.5]]
        """
        return self._best().predict_proba(X)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> search.score_samples([[1]]).round(2).tolist()
        [-1.41]
        """
        return self._best().score_samples(X)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> round(search.score(X), 2)
        -1.91
        """
        return self._best().score(X, y, sample_weight)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> round(search.bic(X), 1)
        30.1
        """
        return self._best().bic(X, sample_weight)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> round(search.icl(X), 1)
        30.1
        """
        return self._best().icl(X, sample_weight)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> search.impute([[float("nan")]]).round(2).tolist()
        [[11.0]]
        """
        return self._best().impute(X)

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
        >>> from hingemix import GaussianMixtureSearch
        >>> X = [[0], [1], [2], [20], [21], [22]]
        >>> search = GaussianMixtureSearch([1, 2], random_state=0).fit(X)
        >>> search.sample(5)[0].shape
        (5, 1)
        """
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
        """Stores the results and the best model, and returns that model's run."""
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
        model._store_run(run, np.zeros(size, dtype=bool))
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
        kept = varies if one.ndim == 1 else np.outer(varies, varies)
        wide[:, kept] = covariances.reshape(len(covariances), -1)
        return wide

    return replace(
        run,
        m_step=MStep(run.m_step.family, run.m_step.reg_covar),
        mixture=Mixture.from_covariances(
            mixture.weights,
            widen_means(mixture.means),
            widen(mixture.covariances, _CONSTANT_VARIANCE),
        ),
        statistics=replace(
            statistics,
            means=widen_means(statistics.means),
            scatters=widen(statistics.scatters, 0.0),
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
