"""The variational mixture estimator: chooses the prior and the starts, and keeps the best run."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._validation import all_or_nothing, check_parameters
from hingemix.mixture import _inputs
from hingemix.mixture._distribution import FittedMixture
from hingemix.mixture._em import MStep, Run, Source
from hingemix.mixture._estimator import (
    TIE,
    GaussianMixture,
    store_history,
    warn_of_swamped_columns,
    warn_unless_converged,
)
from hingemix.mixture._families import Family
from hingemix.mixture._parameters import SCIKIT_LEARN_CODES, Layout
from hingemix.mixture._sources import open_device, placed_on
from hingemix.mixture._starts import start_statistics
from hingemix.mixture._statistics import Statistics
from hingemix.mixture._variational import (
    Posterior,
    Prior,
    VariationalMStep,
    VariationalRun,
    read_posterior,
)

_POSITIVE = Interval(Real, 0, None, closed="neither")
_ONLY_OF_EM = ("weights_init", "means_init", "precisions_init", "fixed")
# With missing values, the mean and the covariance of all rows need EM too.
_TOTAL_TOLERANCE, _MOST_TOTAL_STEPS = 1e-6, 100


class BayesianGaussianMixture(FittedMixture):
    """A mixture of Gaussians, fitted by variational Bayes. Needless components lose their weight.

    It replaces scikit-learn's estimator, and adds weights, missing values (NaN) and data in blocks.

    Parameters
    ----------
    n_components : int, default=1
        The most Gaussians that the fit may use.
    covariance_type : {"full", "tied", "diag", "spherical"}, default="full"
        A matrix for each component, one matrix for all, a variance for each component and feature,
        or one variance for each component.
    tol : float, default=1e-3
        The fit stops when the lower bound changes by less than this. The bound is a sum over the
        rows, so many rows need many iterations.
    reg_covar : float, default=1e-6
        Added to the variances of each component's rows. The fit warns if it is large beside the
        variance of a column.
    max_iter : int, default=100
        The most iterations from one start. With 0, the start is the result.
    n_init : int, default=1
        The number of starts. The best is kept. Every second start measures distances in
        standardised units.
    init_params : {"kmeans", "k-means++", "random", "random_from_data"}, default="kmeans"
        How centres are chosen; each row then starts in its nearest. "random" draws them apart,
        as "k-means++" does. Large data are represented by a sample.
    weight_concentration_prior_type : str, default="dirichlet_process"
        The prior of the weights: "dirichlet_process" for stick-breaking, which favours the first
        components, or "dirichlet_distribution", which treats all alike.
    weight_concentration_prior : float, default=None
        A lower value leaves fewer components with weight. By default it is ``1 / n_components``.
    mean_precision_prior : float, default=None
        How many rows ``mean_prior`` counts as. By default it is 1.
    mean_prior : array-like of shape (n_features,), default=None
        The point towards which the means are drawn. By default it is the mean of ``X``.
    degrees_of_freedom_prior : float, default=None
        Of the Wishart prior; above ``n_features - 1``. By default it is ``n_features``.
    covariance_prior : float or array-like, default=None
        The inverse of the Wishart prior's scale: a matrix for "full" and "tied", a vector for
        "diag" and a number for "spherical". By default it is the covariance of ``X``.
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
        Run the passes through PyTorch on "cuda", "cuda:N" or "cpu". The fitted model does not
        need it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
        The expected mixing proportions.
    means_ : ndarray of shape (n_components, n_features)
        The expected mean of each component.
    covariances_ : ndarray
        The inverses of ``precisions_``. Their shape is (n_components, n_features, n_features) for
        "full", (n_features, n_features) for "tied", (n_components, n_features) for "diag" and
        (n_components,) for "spherical".
    precisions_ : ndarray
        The expected precisions, in the same shape.
    precisions_cholesky_ : ndarray
        Upper triangular factors U of the precisions U Uᵀ, in the same shape.
    converged_ : bool
        Whether the best start met ``tol``.
    n_iter_ : int
        The number of iterations from the best start.
    lower_bounds_ : list of float
        The lower bound on the evidence after each iteration, without its constant terms.
    lower_bound_ : float
        The last of them.
    weight_concentration_ : ndarray of shape (n_components,), or a tuple of two
        The parameters of the weights' Dirichlet distribution, or of each stick's beta distribution.
    mean_precision_ : ndarray of shape (n_components,)
        How many rows each mean counts as.
    degrees_of_freedom_ : ndarray of shape (n_components,), or float for "tied"
        Of each precision's Wishart distribution.
    weight_concentration_prior_ : float
        The value that was used.
    mean_precision_prior_ : float
        The value that was used.
    mean_prior_ : ndarray of shape (n_features,)
        The value that was used.
    degrees_of_freedom_prior_ : float
        The value that was used.
    covariance_prior_ : float or ndarray
        The value that was used.
    n_features_in_ : int
        The number of columns of ``X``.
    feature_names_in_ : ndarray of str
        Only if ``X`` had column names.

    See Also
    --------
    GaussianMixture : Maximum likelihood, with more covariance families.
    GaussianMixtureSearch : Chooses the number of components by BIC.

    Notes
    -----
    As in scikit-learn, ``score_samples`` is a lower bound on the logarithm of the predictive
    density. It is a little below the log-density of ``weights_``, ``means_`` and ``covariances_``.

    References
    ----------
    .. [1] C. M. Bishop (2006). Pattern Recognition and Machine Learning, section 10.2. Springer.
    .. [2] D. M. Blei and M. I. Jordan (2006). Variational inference for Dirichlet process
       mixtures. Bayesian Analysis, 1(1).

    Examples
    --------
    >>> import numpy as np
    >>> from hingemix import BayesianGaussianMixture
    >>> X = np.random.default_rng(0).normal([0, 10], size=(100, 2)).reshape(-1, 1)
    >>> model = BayesianGaussianMixture(n_components=6, random_state=0).fit(X)
    >>> int((model.weights_ > 0.05).sum())
    2
    """

    _parameter_constraints: ClassVar[dict] = {
        **{
            name: constraint
            for name, constraint in GaussianMixture._parameter_constraints.items()
            if name not in _ONLY_OF_EM
        },
        "covariance_type": [StrOptions(set(SCIKIT_LEARN_CODES))],
        "weight_concentration_prior_type": [
            StrOptions({"dirichlet_process", "dirichlet_distribution"})
        ],
        "weight_concentration_prior": [None, _POSITIVE],
        "mean_precision_prior": [None, _POSITIVE],
        "mean_prior": [None, "array-like"],
        "degrees_of_freedom_prior": [None, _POSITIVE],
        "covariance_prior": [None, "array-like", _POSITIVE],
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
        weight_concentration_prior_type: str = "dirichlet_process",
        weight_concentration_prior: float | None = None,
        mean_precision_prior: float | None = None,
        mean_prior: ArrayLike | None = None,
        degrees_of_freedom_prior: float | None = None,
        covariance_prior: ArrayLike | None = None,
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
        self.weight_concentration_prior_type = weight_concentration_prior_type
        self.weight_concentration_prior = weight_concentration_prior
        self.mean_precision_prior = mean_precision_prior
        self.mean_prior = mean_prior
        self.degrees_of_freedom_prior = degrees_of_freedom_prior
        self.covariance_prior = covariance_prior
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.n_jobs = n_jobs
        self.device = device

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the posterior.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows. NaN marks a missing value. Dask arrays, streamed files and memory maps too
            large to load are read in blocks.
        y : None
            Ignored. It is there for scikit-learn's pipelines.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as a repeated row, so larger weights leave less to the prior.
            By default every row has the weight 1.

        Returns
        -------
        BayesianGaussianMixture
            This estimator. If the fit fails, it is left as it was.

        Examples
        --------
        >>> from hingemix import BayesianGaussianMixture
        >>> model = BayesianGaussianMixture(mean_prior=[0]).fit([[2], [4]], sample_weight=[2, 1])
        >>> model.means_.round(3).tolist()
        [[2.0]]
        """
        check_parameters(self)
        device = open_device(self.device, X)
        resume = self.warm_start and self.__sklearn_is_fitted__()
        with Workers(self.n_jobs) as workers, single_threaded_blas():
            rows = _inputs.check_source_of_model(
                self, X, workers, sample_weight, resume=resume, min_rows=2
            )
            # tol applies to a sum over all rows, whose changes float32 cannot resolve.
            run = self._best_run(placed_on(device, rows.in_float64()), resume=resume)
            self._store(run.mixture, np.float64)
        store_history(self, run)
        warn_of_swamped_columns(self, run)
        warn_unless_converged(self)
        return self

    @all_or_nothing
    def fit_predict(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """Fit the posterior, and label the same rows.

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
            Each row's most probable component.

        Examples
        --------
        >>> from hingemix import BayesianGaussianMixture
        >>> BayesianGaussianMixture().fit_predict([[0], [2], [3]]).tolist()
        [0, 0, 0]
        """
        return self.fit(X, y, sample_weight).predict(X)

    def _mixture(self, *, to_score: bool = False) -> Posterior:
        return read_posterior(self, self._fitted_type(), to_score=to_score)

    def _best_run(self, source: Source, *, resume: bool) -> Run:
        """Also sets the attributes of the prior."""
        family = Family.named(self.covariance_type)
        self._store_given_prior(source.shape[1])
        starts: Iterator[Any]
        if resume:
            last = self._resumed(family)
            first = Statistics(last.weights, last.means, last.covariances)
        else:
            partitions = start_statistics(source, self)
            first = next(partitions)
        total = _total(source, family, first)
        self._store_default_prior(total)
        m_step = VariationalMStep(family, self.reg_covar, Prior.of(self))
        if resume:
            starts = iter([last])
        else:
            # A start may come from a sample, and must weigh against the prior as all rows do.
            starts = (
                m_step(replace(groups, counts=groups.weights * total.total))
                for groups in chain([first], partitions)
            )
        bound = getattr(self, "lower_bound_", -math.inf) if resume else -math.inf
        n_steps = self.max_iter * (1 if resume else self.n_init)
        with progress_bar(self.verbose, "EM", n_steps) as advance:
            runs = (
                VariationalRun(source, m_step, start, lower_bound=bound).iterate(
                    self.tol, self.max_iter, advance
                )
                for start in starts
            )
            tie = TIE * total.total
            return max(enumerate(runs), key=lambda one: one[1].lower_bound - one[0] * tie)[1]

    def _store_given_prior(self, d: int) -> None:
        """The part of the prior that needs no pass, so that a mistake in it is reported at once."""
        self.weight_concentration_prior_ = self.weight_concentration_prior or 1 / self.n_components
        self.mean_precision_prior_ = self.mean_precision_prior or 1.0
        self.degrees_of_freedom_prior_ = self.degrees_of_freedom_prior or d
        if self.degrees_of_freedom_prior_ <= d - 1:
            raise ValueError(
                f"The parameter 'degrees_of_freedom_prior' should be greater than {d - 1}, "
                f"but got {self.degrees_of_freedom_prior:g}."
            )
        if self.mean_prior is not None:
            self.mean_prior_ = _inputs.check_parameter(self.mean_prior, "mean_prior", (d,))
        if self.covariance_prior is not None:
            shape = {"diag": (d,), "spherical": ()}.get(self.covariance_type, (d, d))
            given = _inputs.check_parameter(self.covariance_prior, "covariance_prior", shape)
            kind = self.covariance_type.replace("tied", "full")
            self._store_covariance_prior(
                _inputs.check_definite(given[None], "covariance_prior", kind, 1, d)
            )

    def _store_default_prior(self, total: Statistics) -> None:
        if self.mean_prior is None:
            self.mean_prior_ = total.means[0]
        if self.covariance_prior is None:
            # The unbiased estimate, with the correction for two rows if the weights add up to less.
            self._store_covariance_prior(total.scatters / (1 - 1 / max(total.total, 2)))

    def _store_covariance_prior(self, covariance: Floats) -> None:
        """From a stack of one matrix or one diagonal."""
        is_number = self.covariance_type == "spherical"
        self.covariance_prior_ = float(covariance.mean()) if is_number else covariance[0]


def _total(source: Source, family: Family, groups: Statistics) -> Statistics:
    """All rows as one group. The pass is centred on ``groups``, which must lie among the rows."""
    single = Family.named("diag" if family.layout is Layout.DIAGONAL else "full")
    variances = groups.column_variances()
    guess = Statistics(
        np.ones(1),
        (groups.weights @ groups.means)[None],
        (variances if single.layout is Layout.DIAGONAL else np.diag(variances))[None],
    )
    m_step = MStep(single, 0.0)
    run = Run(source, m_step, m_step(guess))
    run.iterate(_TOTAL_TOLERANCE, _MOST_TOTAL_STEPS if source.has_missing else 1)
    assert run.statistics is not None
    return run.statistics
