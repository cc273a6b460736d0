"""What the kernel estimators share: their parameters, the course of a fit, and their attributes.

A fit goes one way. The estimator turns its parameters into a formulation and settings. The
scheduler runs the formulation on the solver, and the results become a model, which predicts. No
later step knows the estimator.
"""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from numbers import Integral, Real
from operator import or_
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier, is_outlier_detector
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.memory import ALWAYS_AVAILABLE, memory_limit
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._streaming import load_together
from hingemix._validation import all_or_nothing, check_parameters, check_weights
from hingemix.svm._certificate import Certificate
from hingemix.svm._kernel.batch import INTERCEPT, STEPS, STOP, USABLE_NU, Settings, worst_outcome
from hingemix.svm._kernel.formulations import Formulation
from hingemix.svm._kernel.kernels import KERNELS, Kernel
from hingemix.svm._kernel.model import KernelModel, decide_in_blocks
from hingemix.svm._kernel.samples import TrainingSamples, check_samples, resolve_kernel
from hingemix.svm._kernel.scheduler import Fit, Job, Targets, fit_jobs
from hingemix.svm._kernel.solver import Solver
from hingemix.svm._kernel.stopping import Goal, Stop

POSITIVE = Interval(Real, 0, None, closed="neither")
UP_TO_INFINITY = Interval(Real, 0, math.inf, closed="right")
FRACTION = Interval(Real, 0, 1, closed="right")
_NO_LIMIT = 2**62
_MANY_ROWS = 20_000


def model_attribute(name: str, description: str) -> Any:
    """A fitted attribute that lives in the model. Setting it makes a new model."""

    def read(estimator: Any) -> Any:
        return getattr(estimator._fitted_model(), name)

    def write(estimator: Any, value: Any) -> None:
        value = value if sparse.issparse(value) else np.atleast_1d(value)
        estimator._model = replace(estimator._fitted_model(), **{name: value})

    return property(read, write, doc=description)


class KernelMachine(BaseEstimator):
    """A subclass reads its targets and names its formulation."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "kernel": [StrOptions({*KERNELS, "precomputed"}), callable],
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
    certificate_: Certificate
    _model: Any

    support_ = model_attribute("support", "The support vectors' rows in the training data.")
    n_support_ = model_attribute("counts", "The number of support vectors of each class.")
    dual_coef_ = model_attribute("coefficients", "The support vectors' signed multipliers.")
    intercept_ = model_attribute("intercepts", "The constant of each decision function.")

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's ``locals()``, each under its own name."""
        self.__dict__.update(arguments)
        del self.__dict__["self"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model, and set ``certificate_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. With ``kernel="precomputed"``, their kernel matrix.
        y : array-like of shape (n_samples,)
            Their classes, or their targets in regression.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row.

        Returns
        -------
        self
            The fitted estimator. If the fit is refused, the estimator stays as it was.
        """
        X, y, sample_weight = load_together(X, y, sample_weight)
        fit_together([self], X, y, [sample_weight], sample_weight)
        return self

    def _read_targets(self, X: Any, y: ArrayLike | None) -> Targets:
        raise NotImplementedError

    def _formulation(self) -> Formulation:
        raise NotImplementedError

    def _job(self, targets: Targets, weights: Floats, gamma: float) -> Job:
        return Job(
            [self._formulation()],
            weights,
            targets.has_weight(weights),
            gamma,
            self._warm_start(targets),
        )

    def _warm_start(self, targets: Targets) -> Floats | None:
        """The last fit's coefficients with a column for every row, if it had this layout."""
        if not (
            self.warm_start and hasattr(self, "_model") and self.shape_fit_[0] == len(targets.y)
        ):
            return None
        model = self._model
        if len(model.intercepts) != len(targets):
            return None
        coefficients = np.zeros((model.coefficients.shape[0], len(targets.y)))
        coefficients[:, model.support] = getattr(model, "sign", 1.0) * model.dense_coefficients
        return coefficients

    def _settings(self) -> Settings:
        cache_bytes = int(min(float(self.cache_size) * 2**20, _NO_LIMIT))
        if cache_bytes > ALWAYS_AVAILABLE:
            cache_bytes = min(cache_bytes, memory_limit() // 2)
        return Settings(
            Goal(float(self.tol), float(self.max_gap or math.inf)),
            Solver.within(cache_bytes, shrinking=self.shrinking),
            cache_bytes,
            _NO_LIMIT if self.max_iter == -1 else min(int(self.max_iter), _NO_LIMIT),
            math.inf if self.max_time is None else time.monotonic() + self.max_time,
        )

    def _training_samples(self, X: Any, workers: Workers) -> TrainingSamples:
        kernel = resolve_kernel(self.kernel, 1.0, self.coef0, self.degree)
        return TrainingSamples(X, kernel, self.device, workers)

    def _make_model(self, parts: tuple, targets: Targets, job: Job, fit: Fit) -> KernelModel:
        """``parts`` are the fields of `KernelModel`."""
        self.n_iter_: Any = int(fit.outcomes[0, STEPS])
        return KernelModel(*parts)

    def _fitted_model(self) -> Any:
        if "_model" not in vars(self):
            check_is_fitted(self, "_model")
        return self._model

    def _decide(self, X: Any, finish: Callable[[Floats], NDArray] = np.asarray) -> NDArray:
        """``finish`` of the decisions, which have a column for each binary problem."""
        model = self._fitted_model()
        return model.decide(check_samples(self, model.kernel, X, reset=False), self.n_jobs, finish)

    @property
    def _gamma(self) -> float:
        """scikit-learn's name for the value of γ in use, which other libraries read."""
        return self._fitted_model().gamma

    @property
    def support_vectors_(self) -> Any:
        """The support vectors in float64; empty for a precomputed or callable kernel."""
        model = self._fitted_model()
        if not isinstance(model.kernel, Kernel):
            return np.empty((0, 0))
        return model.vectors[model.vector_rows].astype(np.float64, copy=False)

    @property
    def coef_(self) -> Any:
        """The weights of the features, for the linear kernel only."""
        kernel = self._model.kernel if "_model" in vars(self) else self.kernel
        if getattr(kernel, "name", kernel) != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        weights = self._fitted_model().coefficient_matrix() @ self.support_vectors_
        weights = type(self._model.vectors)(weights) if sparse.issparse(weights) else weights
        # Predictions do not use this copy, so changing it must not seem to work.
        (weights.data if sparse.issparse(weights) else weights).flags.writeable = False
        return weights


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
    check_parameters(first)
    settings = first._settings()
    X = check_samples(first, first.kernel, X, reset=True)
    targets = first._read_targets(X, y)
    for machine in machines[1:]:
        for name in vars(first).keys() & {"n_features_in_", "feature_names_in_", "classes_"}:
            setattr(machine, name, getattr(first, name))
    weights = [check_weights(given, len(targets.y)) for given in sample_weights]
    advice = _advice_on_centres(first, len(targets.y))
    with (
        Workers(first.n_jobs) as workers,
        progress_bar(first.verbose, "Fitting", len(machines) * len(targets), advice) as advance,
    ):
        samples = first._training_samples(X, workers)
        gamma = samples.resolve_gamma(first.gamma, gamma_weight)
        jobs = [
            machine._job(targets, own, gamma)
            for machine, own in zip(machines, weights, strict=True)
        ]
        require_two_weighted_classes(targets, jobs)
        fits = [fit for (fit,) in fit_jobs(samples, targets, jobs, settings, workers, advance)]
    store_models(machines, samples, targets, jobs, fits)
    if any(machine.fit_status_ for machine in machines):
        outcomes = np.concatenate([fit.outcomes for fit in fits])
        warn_unless_converged(type(first).__name__, outcomes, samples.longest_row, first._remedy)


def _advice_on_centres(machine: KernelMachine, n_rows: int) -> str:
    """What to say if the fit takes long."""
    if n_rows < _MANY_ROWS or machine.kernel == "precomputed" or is_outlier_detector(machine):
        return ""
    kind = "svc" if is_classifier(machine) else "svr"
    return (
        "Note: The time of an exact fit grows about as the square of the rows. That of "
        f"Nystroem{kind.upper()} (--model nystroem-{kind}) grows in proportion to them."
    )


def require_two_weighted_classes(targets: Targets, jobs: Sequence[Job]) -> None:
    """A single job may have one class, as a bootstrap sample can, but not all jobs together."""
    if not targets.n_classes:
        return
    if np.count_nonzero(reduce(or_, (job.has_weight for job in jobs))) < 2:
        raise ValueError("Only one class has any weight; a classifier needs two or more.")


def store_models(
    machines: Sequence[KernelMachine],
    samples: TrainingSamples,
    targets: Targets,
    jobs: Sequence[Job],
    fits: Sequence[Fit],
) -> None:
    """Give each machine its fitted attributes. The models share their support vectors."""
    layouts = [_lay_out(targets, fit) for fit in fits]
    shared = layouts[0][0]
    if len(layouts) > 1:
        shared = np.unique(np.concatenate([support for support, _, _ in layouts]))
    vectors, sign = samples.take(shared), -1.0 if targets.n_classes == 2 else 1.0
    for machine, job, fit, (support, counts, coefficients) in zip(
        machines, jobs, fits, layouts, strict=True
    ):
        parts = (
            samples.kernel_at(job.gamma),
            vectors,
            np.arange(len(support)) if len(layouts) == 1 else shared.searchsorted(support),
            support.astype(np.int32),
            counts.astype(np.int32),
            type(samples.X)(coefficients) if sparse.issparse(samples.X) else coefficients,
            sign * fit.outcomes[:, INTERCEPT],
        )
        machine._model = machine._make_model(parts, targets, job, fit)
        machine.shape_fit_ = samples.shape
        machine.certificate_ = worst_outcome(fit.outcomes, is_definite=samples.is_definite)
        machine.fit_status_ = int(not machine.certificate_.converged)


def _lay_out(targets: Targets, fit: Fit) -> tuple[Indices, Indices, Floats]:
    """The support vectors' rows, their number in each class, and the lines of coefficients."""
    pieces = fit.pieces or [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
    lines, rows, beta = (
        pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces, strict=True))
    )
    support, counts = targets.group(np.bincount(rows, minlength=len(targets.y)))
    column_of = np.empty(len(targets.y), np.int64)
    column_of[support] = np.arange(len(support))
    coefficients = np.zeros((max(1, targets.n_classes - 1), len(support)))
    coefficients[lines, column_of[rows]] = -beta if targets.n_classes == 2 else beta
    return support, counts, coefficients


def decide_together(machines: Sequence[KernelMachine], X: Any) -> list[Floats]:
    """Each machine's binary decisions. They were fitted together, so one kernel pass serves all."""
    first, models = machines[0], [machine._fitted_model() for machine in machines]
    X = check_samples(first, models[0].kernel, X, reset=False)
    decisions = decide_in_blocks(models, X, first.n_jobs, np.asarray)
    return np.split(decisions, len(models), axis=1)


def warn_unless_converged(
    name: str, outcomes: Floats, longest_row: float | None, remedy: str = "lower C"
) -> None:
    """Say how far the binary problems got, and what would help."""
    unfinished = outcomes[outcomes[:, STOP] > 0]
    if not len(unfinished):
        return
    worst, stop = worst_outcome(unfinished), Stop(int(unfinished[:, STOP].max()))
    state = f"a duality gap of {worst.gap:.3g} and a KKT violation of {worst.kkt_violation:.3g}"
    length = "" if longest_row is None else f" (the longest row has length {longest_row:.3g})"
    scale = f"the data{length}, for example with StandardScaler, or {remedy}"
    if stop in (Stop.MAX_ITER, Stop.MAX_TIME):
        limit = stop.name.lower()
        message = f"reached {limit} with {state}. Raise {limit}, scale {scale}."
    elif stop == Stop.NO_MARGIN:
        usable = math.ceil(100 * unfinished[:, USABLE_NU].max()) / 100
        how_far = f" to about {usable:g}" if 0 < usable < 1 else ""
        message = (
            f"found no margin that tol can resolve, and ended with {state}. If the features are "
            f"scaled already, the classes overlap too much for this nu, so raise nu{how_far}. "
            "Where that gave fewer training errors, the model is that of the larger nu. "
            "If tol is over 1e-9, a lower one may find a narrower margin with this nu."
        )
    elif stop == Stop.NEAR_ZERO:
        message = (
            f"met tol, but its objective is too near zero to certify: it ended with {state}. "
            f"Pass max_gap=None to accept this, lower tol to go on, or {remedy}."
        )
    else:
        message = f"stalled with {state}. Scale {scale}."
    warnings.warn(f"{name} {message}", ConvergenceWarning, stacklevel=5)
