"""The Gaussian mixture estimator: chooses starts, runs EM, and reports how that went."""

import math
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import ConvergenceWarning

from hingemix._compute.blocks import Block, is_dask
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._streaming import check_blocks, for_one_block
from hingemix._validation import all_or_nothing, check_parameters
from hingemix.mixture import _inputs
from hingemix.mixture._distribution import MixtureDistribution
from hingemix.mixture._em import IncrementalSource, MStep, Run, Source
from hingemix.mixture._families import COVARIANCE_TYPES, Family
from hingemix.mixture._parameters import Layout, Mixture, as_matrices
from hingemix.mixture._sources import open_device, placed_on
from hingemix.mixture._starts import start_statistics
from hingemix.mixture._statistics import Statistics

# Starts often reach the same mixture with its components in different orders. A later start must
# be better by this much, so that rounding does not choose among them.
TIE = 1e-7
_INITIAL = {"weights": "weights_init", "means": "means_init", "covariances": "precisions_init"}


class GaussianMixture(MixtureDistribution):
    """A mixture of Gaussians, fitted by expectation-maximisation.

    It replaces scikit-learn's estimator, and adds mclust's covariance families, weights, missing
    values (NaN), known labels, fixed parameters and fitting in batches.

    Parameters
    ----------
    n_components : int, default=1
        The number of Gaussians.
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", or one of mclust's codes: "EII", "VII", "EEI", "VEI",
        "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV". The letters say
        whether volume, shape and orientation are equal, variable or the identity.
    tol : float, default=1e-3
        EM stops when the mean log-likelihood changes by less than this.
    reg_covar : float, default=1e-6
        Added to each component's variances before the family's constraint is applied. The fit
        warns if it is large beside the variance of a column.
    max_iter : int, default=100
        The most iterations from one start. With 0, the start is the result.
    n_init : int, default=1
        The number of starts. The best is kept; one with a collapsed component only if all have.
        Every second start measures distances in standardised units.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How centres are chosen; each row then starts in its nearest. "random" draws them apart,
        as "k-means++" does. Large data are represented by a sample.
    weights_init : array-like of shape (n_components,), default=None
        The initial mixing proportions. By default they come from the start.
    means_init : array-like of shape (n_components, n_features), default=None
        The initial means. They take the place of the centres of ``init_params``.
    precisions_init : array-like, default=None
        Inverse covariances, in the shape of ``covariances_``.
    fixed : collection of {"weights", "means", "covariances"}, default=()
        Parameters that keep their initial values.
    random_state : int, RandomState or None, default=None
        Seeds the starts and ``sample``. None uses NumPy's global generator, so results differ
        from call to call unless ``numpy.random.seed`` is set.
    warm_start : bool, default=False
        Whether ``fit`` starts from the last fit.
    verbose : int or bool, default=0
        Whether to show a progress bar.
    verbose_interval : int, default=10
        Accepted for compatibility; the bar moves at every iteration.
    n_jobs : int, default=None
        Threads; by default all usable cores. The result does not depend on it.
    device : str, default=None
        Run EM through PyTorch on "cuda", "cuda:N" or "cpu". The fitted model does not need it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The mixing proportions.
    means_ : ndarray of shape (n_components, n_features)
        The mean of each component.
    covariances_ : ndarray
        Of shape (n_components, n_features, n_features) for "full" and for every code,
        (n_features, n_features) for "tied", (n_components, n_features) for "diag" and
        (n_components,) for "spherical".
    precisions_ : ndarray
        The inverses of the covariances, in the same shape.
    precisions_cholesky_ : ndarray
        Upper triangular factors U of the precisions U Uᵀ, in the same shape.
    converged_ : bool
        Whether the best start met ``tol``.
    n_iter_ : int
        The number of iterations from the best start.
    lower_bounds_ : list of float
        The mean log-likelihood before each iteration's update.
    lower_bound_ : float
        The last of them.
    collapsed_ : ndarray of bool, of shape (n_components,)
        The components that are empty, or whose rows do not vary in some direction.
    n_parameters_ : int
        The number of free parameters.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of str
        Only if ``X`` had column names.

    See Also
    --------
    GaussianMixtureSearch : Chooses ``n_components`` and ``covariance_type``.

    References
    ----------
    .. [1] A. P. Dempster, N. M. Laird and D. B. Rubin (1977). Maximum likelihood from incomplete
       data via the EM algorithm. Journal of the Royal Statistical Society B, 39(1).
    .. [2] G. Celeux and G. Govaert (1995). Gaussian parsimonious clustering models. Pattern
       Recognition, 28(5).

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import GaussianMixture
    >>> model = GaussianMixture(2, covariance_type="VEV", random_state=0).fit(load_iris().data)
    >>> round(model.bic(load_iris().data))
    562
    """

    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]

    _parameter_constraints: ClassVar[dict] = {
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "covariance_type": [StrOptions(set(COVARIANCE_TYPES))],
        "tol": [Interval(Real, 0, None, closed="left")],
        "reg_covar": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 0, None, closed="left")],
        "n_init": [Interval(Integral, 1, None, closed="left")],
        "init_params": [StrOptions({"kmeans", "k-means++", "random", "random_from_data"})],
        "weights_init": [None, "array-like"],
        "means_init": [None, "array-like"],
        "precisions_init": [None, "array-like"],
        "fixed": [tuple, list, set, frozenset, str],
        "random_state": ["random_state"],
        "warm_start": ["boolean"],
        "verbose": ["verbose"],
        "verbose_interval": [Interval(Integral, 1, None, closed="left")],
        "n_jobs": [None, Integral],
        "device": [None, str],
    }

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-3,
        reg_covar: float = 1e-6,
        max_iter: int = 100,
        n_init: int = 1,
        init_params: str = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        random_state: Any = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.fixed = fixed
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs
        self.device = device

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        known_labels: ArrayLike | None = None,
    ) -> Self:
        """Fit the mixture by EM.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row. By default every row has the weight 1.
        known_labels : array-like of shape (n_samples,), default=None
            The component of each row, or -1 where it is unknown.

        Returns
        -------
        GaussianMixture
            This estimator. If the fit fails, it is left as it was.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture(2, random_state=0).fit([[0], [2], [20], [22]])
        >>> sorted(model.means_.ravel().round(3).tolist())
        [1.0, 21.0]
        """
        check_parameters(self)
        device = open_device(self.device, X)
        resume = self.warm_start and self.__sklearn_is_fitted__()
        with Workers(self.n_jobs) as workers, single_threaded_blas():
            rows = _inputs.check_source_of_model(
                self, X, workers, sample_weight, known_labels, resume=resume, min_rows=2
            )
            run = self._fit_source(placed_on(device, rows), resume=resume)
        warn_of_swamped_columns(self, run)
        self._warn_of_collapse()
        warn_unless_converged(self)
        return self

    @all_or_nothing
    def fit_predict(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        known_labels: ArrayLike | None = None,
    ) -> Indices:
        """Fit the mixture, and label the same rows.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row. By default every row has the weight 1.
        known_labels : array-like of shape (n_samples,), default=None
            The component of each row, or -1 where it is unknown.

        Returns
        -------
        ndarray of int, of shape (n_samples,)
            Each row's known label, or else its most probable component.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> X, known = [[0], [2], [20], [22]], [1, -1, 0, -1]
        >>> GaussianMixture(2).fit_predict(X, known_labels=known).tolist()
        [1, 1, 0, 0]
        """
        self.fit(X, y, sample_weight, known_labels=known_labels)
        if not (is_dask(X) and is_dask(known_labels)):
            return _known_or_predicted(self, X, known_labels)
        # A shuffle gives another order in each run, so one run must yield the rows and the labels.
        with Workers(self.n_jobs) as workers:
            blocks = check_blocks(self, X, known_labels, None, workers, reset=False)
            return np.concatenate(blocks.sum(partial(_label_block, for_one_block(self))))

    @all_or_nothing
    def partial_fit(
        self,
        X: ArrayLike,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        known_labels: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of rows to those seen so far.

        The first batch is fitted as by ``fit``, so it should hold rows of every component. Later
        batches add their statistics to those kept from before.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row. By default every row has the weight 1.
        known_labels : array-like of shape (n_samples,), default=None
            The component of each row, or -1 where it is unknown.

        Returns
        -------
        GaussianMixture
            This estimator. If the batch is refused, it is left as it was.

        Examples
        --------
        >>> from hingemix import GaussianMixture
        >>> model = GaussianMixture().partial_fit([[0], [2]]).partial_fit([[4], [6]])
        >>> model.means_.round(3).tolist()
        [[3.0]]
        """
        check_parameters(self)
        device = open_device(self.device, X)
        resume = self.__sklearn_is_fitted__()
        with Workers(self.n_jobs) as workers, single_threaded_blas():
            source: Source = _inputs.check_source_of_model(
                self, X, workers, sample_weight, known_labels, resume=resume
            )
            source = placed_on(device, source)
            if resume and getattr(self, "_seen", None):
                counts, means, scatters = self._seen
                past = Statistics(counts, means, scatters)
                if scatters.shape != self._family().layout.shape(*means.shape):
                    raise ValueError("covariance_type has changed since the last fit; fit anew.")
                source = IncrementalSource(source, past, self._family().layout)
            run = self._fit_source(source, resume=resume, same_rows=False)
        warn_of_swamped_columns(self, run)
        self._warn_of_collapse()
        return self

    def _fit_source(self, source: Source, *, resume: bool, same_rows: bool = True) -> Run:
        """Runs EM from each start, and stores and returns the best run."""
        family = self._family()
        m_step = MStep(family, self.reg_covar, self._fixed_names(resume))
        starts = [self._resumed(family)] if resume else self._starts(source, m_step)
        bound = getattr(self, "lower_bound_", -math.inf) if resume and same_rows else -math.inf
        n_steps = self.max_iter * (1 if resume else self.n_init)
        with progress_bar(self.verbose, "EM", n_steps) as advance:
            runs = (
                Run(source, m_step, start, lower_bound=bound).iterate(
                    self.tol, self.max_iter, advance
                )
                for start in starts
            )
            outcomes = ((run, run.collapsed(), n * TIE) for n, run in enumerate(runs))
            best, collapsed, _ = max(
                outcomes, key=lambda one: (not one[1].any(), one[0].lower_bound - one[2])
            )
        if source.has_missing and _has_constant_column(best):
            collapsed = np.ones_like(collapsed)
        self._store_run(best, collapsed)
        return best

    def _store_run(self, run: Run, collapsed: NDArray[np.bool_]) -> None:
        self._store(run.mixture, run.source.precision)
        self.n_parameters_ = run.m_step.n_parameters(*run.mixture.means.shape)
        store_history(self, run)
        self.collapsed_ = collapsed
        # The statistics that partial_fit adds to. Model files hold them under this name.
        self._seen: list[Floats] = []
        if run.statistics is not None:
            seen, layout = run.statistics, self._family().layout
            if layout is not Layout.DIAGONAL and seen.scatters.ndim == 2:
                # For a single feature, the search fits a simpler family that is the same model.
                seen = replace(seen, scatters=as_matrices(seen.scatters, len(seen.counts)))
            seen = seen.in_layout(layout)
            self._seen = [seen.counts.copy(), seen.means.copy(), seen.scatters.copy()]

    def _family(self) -> Family:
        return Family.named(self.covariance_type)

    def _fixed_names(self, resume: bool) -> Collection[str]:
        names = (self.fixed,) if isinstance(self.fixed, str) else self.fixed
        for name in names:
            if name not in _INITIAL:
                raise ValueError(f"fixed may hold {', '.join(_INITIAL)}; got {name!r}.")
            if not resume and getattr(self, _INITIAL[name]) is None:
                raise ValueError(f"To fix the {name}, give their values in {_INITIAL[name]}.")
        return names

    def _starts(self, source: Source, m_step: MStep) -> Iterator[Mixture]:
        given = _inputs.check_initial(self, source.shape[1])
        if "covariances" in m_step.fixed:
            _inputs.check_family(given["covariances"], self.covariance_type)
        if len(given) == len(_INITIAL):
            yield Mixture.from_covariances(**given).in_layout(m_step.family.layout)
            return
        fixed = {name: given[name] for name in m_step.fixed}
        for statistics in start_statistics(source, self, given.get("means"), fixed):
            start = m_step(statistics)
            if "covariances" in given:
                start = Mixture.from_covariances(start.weights, start.means, given["covariances"])
            yield replace(start, **given).in_layout(m_step.family.layout)

    def _warn_of_collapse(self) -> None:
        if self.collapsed_.any():
            numbers = np.flatnonzero(self.collapsed_)
            warnings.warn(
                f"Component{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))} collapsed: "
                "no rows, or rows with no spread in some direction (repeated rows, a constant "
                "column, fewer rows than features), so the likelihood is inflated. Use fewer "
                "components or features, or a simpler covariance_type.",
                stacklevel=4,
            )


def store_history(model: Any, run: Run) -> None:
    """Set the attributes that say how the run went."""
    model.converged_ = bool(run.change < model.tol)
    model.n_iter_ = len(run.lower_bounds)
    model.lower_bound_, model.lower_bounds_ = run.lower_bound, run.lower_bounds


def warn_unless_converged(model: Any) -> None:
    if not model.converged_ and model.max_iter > 0:
        warnings.warn(
            f"EM did not converge in max_iter={model.max_iter} iterations. Raise max_iter or "
            "tol, or try another start.",
            ConvergenceWarning,
            stacklevel=4,
        )


def _has_constant_column(run: Run) -> bool:
    """Whether the family must estimate the variance of a constant column.

    The statistics may not show it, because missing values take their variance from the model.
    """
    m_step = run.m_step
    if run.statistics is None or m_step.family.is_spherical or "covariances" in m_step.fixed:
        return False
    variances = run.statistics.column_variances()
    is_possible = variances.min() < 1e3 * m_step.reg_covar + 1e-10 * variances.max()
    return bool(is_possible) and not np.isnan(run.source.constants()).all()


def warn_of_swamped_columns(model: Any, run: Run) -> None:
    """Say where ``reg_covar`` is too large for the data's units."""
    if run.statistics is None:
        return
    columns = run.m_step.swamped_columns(run.statistics, has_missing=run.source.has_missing)
    if len(columns):
        least = run.statistics.within_variances()[columns].min()
        warnings.warn(
            f"reg_covar={model.reg_covar:g} swamps {name_columns(model, columns)}, where the "
            f"variance within the components is as low as {least:.1g}. Clusters may be missed. "
            "Standardise X, or lower reg_covar.",
            stacklevel=4,
        )


def name_columns(model: Any, columns: Indices) -> str:
    """For a message: the first few, by name if they have names."""
    names = getattr(model, "feature_names_in_", range(model.n_features_in_))
    listed = ", ".join(repr(names[j]) for j in columns[:5])
    more = f" and {len(columns) - 5:,} more" if len(columns) > 5 else ""
    return f"column{'s' * (len(columns) > 1)} {listed}{more}"


def _known_or_predicted(model: GaussianMixture, X: Any, known_labels: ArrayLike | None) -> Indices:
    labels = model.predict(X)
    known = _inputs.check_labels(known_labels, len(labels), model.n_components)
    return labels if known is None else np.where(known < 0, labels, known)


def _label_block(model: GaussianMixture, block: Block) -> list[Indices]:
    return [_known_or_predicted(model, block.X, block.y)]
