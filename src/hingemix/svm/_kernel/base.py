"""What the five kernel machines share: their parameters, the course of a fit, and Σ βᵢ K(xᵢ, x)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.executor import chosen_client
from hingemix._compute.kernel_features import Kernel
from hingemix._compute.memory import ALWAYS_AVAILABLE, memory_limit
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, spans
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._streaming import load_together
from hingemix._validation import check_weights, finite_scores
from hingemix.svm._certificate import worst_certificate
from hingemix.svm._kernel.expansion import Term, kernel_sums, merge_terms
from hingemix.svm._kernel.fitting import (
    Bench,
    BinaryFit,
    Job,
    Settings,
    deadline_after,
    run_jobs,
    warn_unless_converged,
)
from hingemix.svm._kernel.samples import Training, check_samples
from hingemix.svm._kernel.solver import Solver
from hingemix.svm._kernel.spreading import spread_jobs
from hingemix.svm._kernel.stopping import Goal

POSITIVE = Interval(Real, 0, None, closed="neither")
UP_TO_INFINITY = Interval(Real, 0, math.inf, closed="right")
FRACTION = Interval(Real, 0, 1, closed="right")
#: Takes machines, their weights, a source, the targets, workers and a progress bar's ``advance``.
#: Gives each machine's fit of each problem, with None for those that are left to do.
BatchFitter: TypeAlias = Callable[..., list[list[BinaryFit | None]]]


class KernelMachine(BaseEstimator, ABC):
    """A subclass says how its targets split into binary problems, and formulates each."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "kernel": [StrOptions({"linear", "poly", "rbf", "sigmoid", "precomputed"}), callable],
        "degree": [Interval(Integral, 0, 2**31, closed="left")],
        "gamma": [StrOptions({"scale", "auto"}), Interval(Real, 0, None, closed="left")],
        "coef0": [Interval(Real, None, None, closed="neither")],
        "tol": [POSITIVE],
        "shrinking": ["boolean"],
        "cache_size": [POSITIVE],
        "verbose": ["verbose"],
        "max_iter": [Interval(Integral, -1, None, closed="left")],
        "max_gap": [UP_TO_INFINITY, None],
        "max_time": [POSITIVE, None],
        "warm_start": ["boolean"],
        "n_jobs": [Integral, None],
        "device": [str, None],
    }
    #: Dual variables for each row.
    _copies: ClassVar[int] = 1
    #: What makes the problem easier, besides scaling.
    _remedy: ClassVar[str] = "lower C"

    kernel: Any
    degree: int
    gamma: float | str
    coef0: float
    tol: float
    shrinking: bool
    cache_size: float
    verbose: bool | int
    max_iter: int
    max_gap: float | None
    max_time: float | None
    warm_start: bool
    n_jobs: int | None
    device: str | None

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's ``locals()``, each under its own name."""
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def fit(self, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and set ``certificate_``.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            With ``kernel="precomputed"``, the kernel matrix of the training rows.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            A weight of 2 counts as two copies of the row.
        """
        X, y, sample_weight = load_together(X, y, sample_weight)
        fit_together([self], X, y, [sample_weight], sample_weight)
        return self

    @abstractmethod
    def _read_target(self, X: Any, y: ArrayLike | None) -> NDArray:
        """The checked targets; for a classifier, each row's position in ``classes_``."""

    @abstractmethod
    def _fit_binary(
        self, y: NDArray, weights: Floats, start: Floats | None, index: int, bench: Bench
    ) -> BinaryFit:
        """Fit problem number ``index``. ``start`` is what ``_warm_coefficients`` returned."""

    def _batch_fitter(self, y: NDArray) -> BatchFitter | None:
        """A quicker way than one by one, if rows with these targets make many small problems."""
        return None

    def _prepare(self, y: NDArray, weights: Floats) -> Floats:
        """Each row's final weight."""
        return weights

    def _row_sets(self, y: NDArray, used: NDArray[np.bool_]) -> list[Indices]:
        """The rows of each binary problem."""
        return [np.flatnonzero(used)]

    def _assemble(self, y: NDArray, fits: list[BinaryFit]) -> Floats:
        """Set the fitted attributes that depend on the layout, and return the dual coefficients."""
        (fit,) = fits
        self.support_ = fit.rows.astype(np.int32)
        self.n_support_ = np.array([len(fit.rows)], np.int32)
        self.intercept_ = np.array([fit.intercept])
        self.n_iter_: Any = fit.steps
        return fit.coefficients[None]

    def _settings(self) -> Settings:
        cache_bytes = int(min(float(self.cache_size) * 2**20, 2**62))
        if cache_bytes > ALWAYS_AVAILABLE:
            cache_bytes = min(cache_bytes, memory_limit() // 2)
        return Settings(
            Goal(float(self.tol), float(self.max_gap or math.inf)),
            Solver.within(cache_bytes, shrinking=self.shrinking),
            cache_bytes,
            math.inf if self.max_iter == -1 else self.max_iter,
            deadline_after(self.max_time),
            self._copies,
        )

    def _warm_coefficients(self, n_rows: int) -> Floats | None:
        """The last fit's ``dual_coef_`` with a column for every row, if it had as many rows."""
        if not (self.warm_start and hasattr(self, "dual_coef_") and self.shape_fit_[0] == n_rows):
            return None
        coefficients = np.zeros((self.dual_coef_.shape[0], n_rows))
        coefficients[:, self.support_] = self._coefficients()
        return coefficients

    def _finish(self, data: Training, y: NDArray, fits: list[BinaryFit]) -> None:
        coefficients = self._assemble(y, fits)
        self.dual_coef_: Any = (
            type(data.X)(coefficients) if sparse.issparse(data.X) else coefficients
        )
        self.shape_fit_: tuple[int, ...] = data.shape
        self._gamma = data.gamma
        certificate = worst_certificate(fit.certificate for fit in fits)
        self.certificate_ = replace(certificate, stationarity_only=not data.is_convex)
        self.fit_status_ = int(not certificate.converged)

    def _coefficients(self) -> Floats:
        return self.dual_coef_.toarray() if sparse.issparse(self.dual_coef_) else self.dual_coef_

    def _resolved_kernel(self) -> Any:
        if callable(self.kernel) or self.kernel == "precomputed":
            return self.kernel
        return Kernel(self.kernel, self._gamma, self.coef0, self.degree)

    @property
    def support_vectors_(self) -> Any:
        """The support vectors in float64; empty for a precomputed or callable kernel."""
        check_is_fitted(self)
        if not isinstance(self._resolved_kernel(), Kernel):
            return np.empty((0, 0))
        return self._pool[self._pool_rows].astype(np.float64, copy=False)

    @property
    def coef_(self) -> Any:
        """The weights of the features, for the linear kernel only."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self)
        weights = self._pair_matrix() @ self.support_vectors_
        weights = type(self._pool)(weights) if sparse.issparse(weights) else weights
        # Predictions do not use this copy, so changing it must not seem to work.
        (weights.data if sparse.issparse(weights) else weights).flags.writeable = False
        return weights

    def _pair_matrix(self) -> Any:
        """Each binary problem's coefficient of each support vector, as a sparse matrix."""
        return sparse.csr_array(self._coefficients())

    def _terms(self) -> list[Term]:
        """The sums of kernel values that make up the decisions, with rows of ``_pool``."""
        return [Term(self._pool_rows, self._coefficients(), np.zeros(1, np.int64))]

    def _decisions(self, X: Any) -> Floats:
        """One column for each binary problem."""
        return decide_together([self], X)[0]

    # The support vectors are the rows `_pool_rows` of `_pool`, which machines that were fitted
    # together share. For a precomputed kernel, `_pool` holds their numbers in the training set.
    _pool: Any
    _pool_rows: Indices


def fit_together(
    machines: Sequence[KernelMachine],
    X: Any,
    y: ArrayLike | None,
    sample_weights: Sequence[ArrayLike | None],
    gamma_weight: ArrayLike | None = None,
) -> None:
    """Fit clones of one machine, each with its own weights, over one kernel source and cache.

    ``gamma="scale"`` is resolved once, with the weights ``gamma_weight``.
    """
    first = machines[0]
    first._validate_params()
    settings = first._settings()
    X = check_samples(first, X, reset=True)
    y = first._read_target(X, y)
    for machine in machines[1:]:
        for name in vars(first).keys() & {"n_features_in_", "feature_names_in_", "classes_"}:
            setattr(machine, name, getattr(first, name))
    weights = [
        machine._prepare(y, check_weights(given, len(y)))
        for machine, given in zip(machines, sample_weights, strict=True)
    ]
    used = sum(weights, np.zeros(len(y))) > 0
    row_sets = first._row_sets(y, used)
    jobs = [
        partial(machine._fit_binary, y, own, machine._warm_coefficients(len(y)))
        for machine, own in zip(machines, weights, strict=True)
    ]
    with Workers(first.n_jobs) as workers:
        data = Training(first, X, gamma_weight, workers)
        source = partial(data.source, max(map(len, row_sets)), y)
        if chosen_client() and len(jobs) * len(row_sets) > 1 and first.device is None:
            run = partial(spread_jobs, source, settings=settings, verbose=first.verbose)
        else:
            run = partial(
                run_jobs, source(), settings=settings, workers=workers, verbose=first.verbose
            )
        in_batches = first._batch_fitter(y[used])
        if in_batches and (kernel := source()).dtype == np.float64:
            with progress_bar(first.verbose, "Fitting", len(jobs) * len(row_sets)) as advance:
                found = in_batches(machines, weights, kernel, y, workers, advance)
            fits = _run_the_rest(run, row_sets, jobs, found)
        else:
            fits = _run_shared_or_apart(run, row_sets, jobs, weights)
    for machine, own_fits in zip(machines, fits, strict=True):
        machine._finish(data, y, own_fits)
    _share_support_vectors(machines, data)
    every_fit = [fit for own_fits in fits for fit in own_fits]
    warn_unless_converged(type(first).__name__, every_fit, data.longest_row, first._remedy)


def _run_shared_or_apart(
    run: Callable[..., list[list[BinaryFit]]],
    row_sets: list[Indices],
    jobs: Sequence[Job],
    weights: list[Floats],
) -> list[list[BinaryFit]]:
    """Small samples hardly overlap, and their own kernel matrices hold less than a shared one."""
    used = np.count_nonzero(sum(weights))
    if sum(np.count_nonzero(own) ** 2 for own in weights) >= used**2:
        return run(row_sets, jobs)
    own_sets, count = [rows[own[rows] > 0] for own in weights for rows in row_sets], len(row_sets)
    (fits,) = run(own_sets, [lambda index, bench: jobs[index // count](index % count, bench)])
    return [fits[span] for span in spans(len(fits), count)]


def _run_the_rest(
    run: Callable[..., list[list[BinaryFit]]],
    row_sets: list[Indices],
    jobs: Sequence[Job],
    fits: list[list[BinaryFit | None]],
) -> list[list[BinaryFit]]:
    left = [
        (job, index)
        for job, own in zip(jobs, fits, strict=True)
        for index, fit in enumerate(own)
        if fit is None
    ]
    sets = [row_sets[index] for _, index in left]
    found = iter(run(sets, [lambda at, bench: left[at][0](left[at][1], bench)])[0] if left else ())
    return [[fit or next(found) for fit in own] for own in fits]


def _share_support_vectors(machines: Sequence[KernelMachine], data: Training) -> None:
    union = np.unique(np.concatenate([machine.support_ for machine in machines])).astype(np.int64)
    pool = data.take(union)
    for machine in machines:
        machine._pool, machine._pool_rows = pool, np.searchsorted(union, machine.support_)


def decide_together(machines: Sequence[KernelMachine], X: Any) -> list[Floats]:
    """Each machine's binary decisions. They were fitted together, so one kernel pass serves all."""
    first = machines[0]
    check_is_fitted(first)
    X = check_samples(first, X, reset=False)
    n_problems = len(first.intercept_)
    terms = merge_terms([machine._terms() for machine in machines], n_problems)
    with Workers(first.n_jobs) as workers:
        sums = kernel_sums(
            first._resolved_kernel(), first._pool, X, terms, n_problems * len(machines), workers
        )
    if not callable(first.kernel):
        finite_scores(sums, X)
    return [
        np.ascontiguousarray(part.T) + machine.intercept_
        for machine, part in zip(machines, np.split(sums, len(machines)), strict=True)
    ]
