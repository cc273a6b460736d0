"""Kernel SVMs on centres: their parameters, and the course of a fit."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from hingemix._compute.blocks import Block, Blocks, comes_in_blocks, is_dask
from hingemix._compute.rows import Floats
from hingemix._compute.threads import Workers, single_threaded_blas
from hingemix._progress import gap_bar
from hingemix._random import random_generator
from hingemix._sklearn_private import Interval, StrOptions
from hingemix._streaming import (
    BlockClassifierMixin,
    BlockRegressorMixin,
    by_blocks,
    check_blocks,
    load_together,
)
from hingemix._validation import (
    WEIGHT_RANGE,
    all_or_nothing,
    check_features,
    check_parameters,
    check_target,
    check_weights,
    class_multipliers,
    encode_classes,
)
from hingemix.svm._certificate import Certificate, worst_certificate
from hingemix.svm._kernel.base import POSITIVE, KernelMachine
from hingemix.svm._kernel.classifiers import (
    OneVsOneClassifier,
    has_probability,
    may_follow_probabilities,
)
from hingemix.svm._kernel.kernels import KERNELS
from hingemix.svm._kernel.model import KernelModel, OneVsOneModel
from hingemix.svm._kernel.regressors import KernelRegressor
from hingemix.svm._kernel.samples import resolve_kernel
from hingemix.svm._linear.base import check_size
from hingemix.svm._linear.limits import Limits
from hingemix.svm._nystroem.centres import (
    Centres,
    check_room,
    choose_centres,
    count_directions,
    distinct_candidates,
    problem_groups,
    share_out,
)
from hingemix.svm._nystroem.passes import Function, native_pass, rows_per_task
from hingemix.svm._nystroem.probability import calibrate
from hingemix.svm._nystroem.rows import (
    Census,
    MemoryBlocks,
    Reader,
    Rows,
    TrainingRows,
    take_census,
)
from hingemix.svm._nystroem.solver import Outcome, Solver, Span, find_spans, sample_sizes

_SHARED = ("degree", "gamma", "coef0", "tol", "verbose", "max_time", "warm_start", "n_jobs")


class NystroemMachine(KernelMachine):
    """What `NystroemSVC` and `NystroemSVR` share."""

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **{name: KernelMachine._parameter_constraints[name] for name in (*_SHARED, "device")},
        "n_components": [Interval(Integral, 1, None, closed="left")],
        "C": [POSITIVE],
        "kernel": [StrOptions(set(KERNELS)), callable],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }
    n_components: int
    C: float
    random_state: Any
    certificate_: Certificate

    @all_or_nothing
    def fit(self, X: Any, y: ArrayLike | None, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the centres, fit the model on them, and set ``certificate_``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows. Dask data, streamed files and memory maps too large to load are read in
            blocks, once for each pass.
        y : array-like of shape (n_samples,)
            Their classes, or their targets in regression.
        sample_weight : array-like of shape (n_samples,), default=None
            In the loss, a weight of 2 counts as two copies of the row.

        Returns
        -------
        self
            The fitted estimator. If the fit is refused, the estimator stays as it was.
        """
        check_parameters(self)
        deadline = time.monotonic() + (self.max_time or math.inf)
        limits = Limits(float(self.tol), int(self.max_iter), deadline)
        open_pass, earlier = self._choose_pass(X), vars(self).copy()
        with Workers(self.n_jobs) as workers, single_threaded_blas():
            blocks, classes = self._check_data(X, y, sample_weight, workers)
            if not isinstance(blocks, MemoryBlocks):
                # The census of a large file would delay the refusal.
                check_room(min(int(self.n_components), blocks.shape[0]))
            census = take_census(
                blocks, has_classes=is_classifier(self), with_variance=self.gamma == "scale"
            )
            costs = self._group_costs(census, classes)
            reader = Reader(census.classes if classes is None else None, costs, self._seed())
            rows = TrainingRows(blocks, reader, census.counts * (costs > 0), census.weights)
            chosen, sample, sizes = self._draw_centres(
                rows, census, workers, is_on_cluster=is_dask(X)
            )
            centres, spans = find_spans(chosen, workers)
            self._warn_of_lost_directions(chosen, spans)
            start = self._cold_start(centres, rows, census)
            is_warm = self._move_to_earlier_fit(start, earlier, centres, spans)
            solver = Solver(centres, self._epsilon, sizes, limits, workers, open_pass)
            with gap_bar(self.verbose, type(self).__name__, limits.tol) as report:
                function, outcomes = solver.solve(
                    rows, sample, spans, start, report, is_warm=is_warm
                )
            self._store(centres, function, outcomes, rows)
            if getattr(self, "probability", False):
                model, of_folds = calibrate(self._model, solver, rows, sample, spans, self.verbose)
                follows = may_follow_probabilities(self, len(model.slopes))
                self._model = replace(model, may_follow_probabilities=follows)
                outcomes += of_folds
        unfinished = [one for one in outcomes if not one.certificate.converged]
        self.certificate_ = replace(self.certificate_, converged=not unfinished)
        self.fit_status_ = int(bool(unfinished))
        if unfinished:
            self._warn(unfinished, is_late=limits.out_of_time())
        return self

    @property
    def _epsilon(self) -> float:
        return float(getattr(self, "epsilon", 0))

    def _seed(self) -> int:
        if self.random_state is None or isinstance(self.random_state, Integral):
            return int(self.random_state or 0)
        return int(random_generator(self.random_state).randint(2**31))

    def _choose_pass(self, X: Any) -> Callable:
        if self.device is None:
            return native_pass
        if callable(self.kernel) or is_dask(X):
            cause = "a callable kernel" if callable(self.kernel) else "Dask data"
            raise ValueError(f"device={self.device!r} cannot be used with {cause}. Leave it None.")
        from hingemix._compute.torch_device import Device
        from hingemix.svm._nystroem.torch_pass import DevicePass

        return partial(DevicePass, Device(self.device))

    def _check_data(
        self, X: Any, y: Any, weights: Any, workers: Workers
    ) -> tuple[Blocks, NDArray | None]:
        """The blocks, and the classes if the blocks hold positions among them and not labels."""
        if comes_in_blocks(X):
            return check_blocks(self, X, y, weights, workers, reset=True), None
        X, y, weights = load_together(X, y, weights)
        X = check_features(self, X, reset=True)
        y, classes = check_target(self, X, y, numeric=not is_classifier(self)), None
        if is_classifier(self):
            classes, y = encode_classes(y)
        weights = None if weights is None else check_weights(weights, len(y))
        size = rows_per_task(min(int(self.n_components), len(y)), X.size / len(y))
        return MemoryBlocks(Block(0, X, y, weights), size, workers), classes

    def _group_costs(self, census: Census, classes: NDArray | None) -> Floats:
        """The cost of a row of weight 1 in each class, or in regression."""
        raise NotImplementedError

    def _checked_costs(self, census: Census, factors: Floats) -> Floats:
        largest = float(self.C) * census.largest_weight * float(factors.max())
        check_size("C times the weights reaches", largest, "Lower C or the weights.")
        if not largest >= WEIGHT_RANGE[0]:
            raise ValueError(f"C times the weights is at most {largest:g}. Raise C or the weights.")
        return float(self.C) * factors

    def _draw_centres(
        self, rows: TrainingRows, census: Census, workers: Workers, *, is_on_cluster: bool
    ) -> tuple[Centres, Rows, Floats]:
        """The centres, a sample for the preconditioner, and its size for each group."""
        n_centres = min(int(self.n_components), int(rows.counts.sum()))
        importance = rows.weights * rows.reader.costs
        quotas_of = partial(share_out, available=rows.counts, weights=importance)
        check_room(n_centres, quotas_of)
        quotas = quotas_of(n_centres)
        fewest, enough = sample_sizes(rows, quotas)
        # On a cluster the passes are shared out, and the work on the sample is not.
        sizes = fewest if is_on_cluster else enough
        sample = rows.draw(sizes)
        # The centres come from the smallest sample, so they do not depend on where the rows are.
        candidates, own = distinct_candidates(rows, sample, fewest, quotas)
        kernel = resolve_kernel(self.kernel, self._resolve_gamma(census), self.coef0, self.degree)
        centres = choose_centres(kernel, candidates, own, n_centres, importance, workers)
        return centres, sample.rows, sizes

    def _warn_of_lost_directions(self, chosen: Centres, spans: list[Span]) -> None:
        """A model with fewer centres than its rows have directions cannot use all the features."""
        span = max(spans, key=lambda one: len(one.columns))
        own, n_kept = np.flatnonzero(np.isin(chosen.groups, span.groups)), len(span.columns)
        if callable(self.kernel) or n_kept >= min(len(own) / 2, self.n_features_in_):
            return
        if n_kept < count_directions(chosen.vectors[own]):
            advice = "Scale the data, for example with StandardScaler, and check gamma."
            if self.kernel == "sigmoid" or (self.kernel == "poly" and self.coef0 < 0):
                advice = "This kernel is not positive definite. Use 'rbf', or the exact SVM."
            message = f"can use only {n_kept} of {len(own):,} centres, so it ignores some features."
            warnings.warn(f"{type(self).__name__} {message} {advice}", stacklevel=4)

    def _resolve_gamma(self, census: Census) -> float:
        if not isinstance(self.gamma, str):
            return float(self.gamma)
        if self.gamma == "auto":
            return 1 / self.n_features_in_
        return 1 / (self.n_features_in_ * census.variance) if census.variance > 1e-300 else 1.0

    def _cold_start(self, centres: Centres, rows: TrainingRows, census: Census) -> Function:
        """A constant function, which is the best one where it has no loss."""
        n_groups = len(centres.counts)
        if n_groups > 1:
            first, second = (rows.weights * rows.reader.costs)[problem_groups(n_groups)].T
            intercepts = (first - second) / np.where(first + second > 0, first + second, 1)
        else:
            lowest, mean, highest = census.targets
            is_in_tube = highest - lowest <= 2 * self._epsilon
            intercepts = np.array([(lowest + highest) / 2 if is_in_tube else mean])
        return Function(np.zeros((max(1, n_groups - 1), len(centres))), intercepts)

    def _move_to_earlier_fit(
        self, start: Function, earlier: dict[str, Any], centres: Centres, spans: list[Span]
    ) -> bool:
        """With ``warm_start``, give ``start`` the last model's values at the new centres."""
        if not (self.warm_start and "_model" in earlier):
            return False
        names = ("n_features_in_", "classes_")
        if not all(np.array_equal(earlier.get(name, 0), vars(self).get(name, 0)) for name in names):
            return False
        model = earlier["_model"]
        sign, decisions = getattr(model, "sign", 1.0), model.decide(centres.vectors, self.n_jobs)
        for span in spans:
            intercept = model.intercepts[span.number]
            beta = span.coefficients_for(decisions[span.columns, span.number] - intercept)
            span.store(sign * np.append(beta, intercept), start)
        return True

    def _store(
        self, centres: Centres, function: Function, outcomes: list[Outcome], rows: TrainingRows
    ) -> None:
        sign, vectors = -1.0 if len(centres.counts) == 2 else 1.0, centres.vectors
        coefficients = sign * function.coefficients
        parts: tuple = (
            centres.kernel,
            vectors,
            np.arange(len(centres)),
            centres.numbers.astype(np.int32 if rows.blocks.shape[0] < 2**31 else np.int64),
            centres.counts.astype(np.int32),
            type(vectors)(coefficients) if sparse.issparse(vectors) else coefficients,
            sign * function.intercepts,
        )
        n_passes = np.zeros(len(function.intercepts), np.int64)
        n_passes[[one.number for one in outcomes]] = [one.n_passes for one in outcomes]
        if is_classifier(self):
            # Any sigmoids are added later.
            parts += (rows.counts > 0, np.empty(0), np.empty(0), False)
            self._model = OneVsOneModel(*parts)
        else:
            self._model = KernelModel(*parts)
        self.n_iter_ = n_passes if is_classifier(self) else int(n_passes[0])
        self.shape_fit_ = tuple(map(int, rows.blocks.shape))
        self.certificate_ = worst_certificate(one.certificate for one in outcomes)

    def _warn(self, unfinished: list[Outcome], *, is_late: bool) -> None:
        gap = max(one.certificate.gap for one in unfinished)
        advice = "scale the data, for example with StandardScaler, or lower C."
        if all(one.has_stalled for one in unfinished):
            message = f"stalled with a duality gap of {gap:.3g}. Raise tol, {advice}"
        else:
            limit = "max_time" if is_late else "max_iter"
            message = f"reached {limit} with a duality gap of {gap:.3g}. Raise {limit}, {advice}"
        warnings.warn(f"{type(self).__name__} {message}", ConvergenceWarning, stacklevel=4)


class NystroemSVC(BlockClassifierMixin, NystroemMachine, OneVsOneClassifier):
    """A kernel classifier on a fixed number of centres, in time linear in the rows.

    For each pair of classes it minimises ½‖w‖² + C Σ max(0, 1 − y f(x))², where f is a sum of
    kernels at the centres of those two classes. With every row as a centre, it is
    ``SVC(loss="squared_hinge")``.

    Parameters
    ----------
    n_components : int, default=1000
        The most centres, for all classes together. They are training rows, and each class gets at
        least one. More centres come nearer to the exact SVM. A pass takes time in proportion to
        them, and memory grows with their square.
    C : float, default=1.0
        The price of a margin violation.
    kernel : {"rbf", "linear", "poly", "sigmoid"} or callable, default="rbf"
        A callable takes two matrices of rows and returns their kernel matrix. Of an indefinite
        kernel, such as the sigmoid, only centres on which it is definite are kept.
    degree : int, default=3
        The power of the polynomial kernel, (γ x·z + coef0) ** degree.
    gamma : float, "scale" or "auto", default="scale"
        The factor γ of the dot product or squared distance. "scale" is 1 / (n_features × the
        weighted variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    probability : bool, default=False
        Calibrate probabilities on held-out rows. Without ``class_weight``, ``predict`` then gives
        the most probable class.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows. ``predict`` then follows the decisions, and the
        probabilities stay calibrated to the data as they are.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        A score for each class, or for each pair of classes.
    break_ties : bool, default=False
        Settle tied votes by the decisions, and not by the order of the classes.
    tol : float, default=1e-3
        The largest relative duality gap at which the fit has converged.
    max_iter : int, default=1000
        The most passes over the rows.
    max_time : float, default=None
        Seconds after which the fit returns the best model so far, and warns.
    warm_start : bool, default=False
        Start from the last fit, if it had the same features and classes.
    random_state : int or RandomState, default=None
        Draws the centres and the samples. None is the same as 0, so fits repeat exactly.
    n_jobs : int, default=None
        Threads; by default, the cores that the process may use. The model does not depend on it.
    verbose : bool, default=False
        Show the falling gap on a terminal.
    device : str, default=None
        Make the passes through PyTorch on "cuda", "cuda:N" or "cpu". The model does not need it.

    Attributes
    ----------
    certificate_ : Certificate
        How far the fit is from the best function on its centres. It says nothing of the exact SVM.
    classes_ : ndarray of shape (n_classes,)
        The classes in order.
    class_weight_ : ndarray of shape (n_classes,)
        The multiplier of each class's weight.
    support_ : ndarray of shape (n_centres,)
        The centres' rows in the training data, class by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_centres, n_features)
        The centres; empty for a callable kernel. One that the others span is left out.
    n_support_ : ndarray of shape (n_classes,)
        The number of centres of each class.
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_centres)
        Their coefficients, in the layout of `SVC`.
    intercept_ : ndarray of shape (n_pairs,)
        The constant of each pair's decision function.
    coef_ : ndarray or sparse matrix of shape (n_pairs, n_features)
        The weights of the features, for the linear kernel only.
    probA_, probB_ : ndarray of shape (n_pairs,)
        The slope and the offset of each pair's sigmoid; empty without ``probability``.
    n_iter_ : ndarray of shape (n_pairs,)
        The passes over the rows that each pair needed.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.

    See Also
    --------
    SVC : The exact machine, for up to about 100,000 rows.

    References
    ----------
    Williams and Seeger, "Using the Nyström method to speed up kernel machines", NIPS 2001.

    Rudi, Carratino and Rosasco, "FALKON: an optimal large scale kernel method", NIPS 2017.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from hingemix import NystroemSVC
    >>> X, y = make_moons(20_000, noise=0.2, random_state=0)
    >>> model = NystroemSVC(n_components=50).fit(X, y)
    >>> bool(model.score(X, y) > 0.96), model.certificate_.converged
    (True, True)
    """

    # Each pair of classes takes some Python in every pass.
    _most_classes = 200
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **NystroemMachine._parameter_constraints,
        **{
            name: OneVsOneClassifier._parameter_constraints[name]
            for name in ("probability", "class_weight", "decision_function_shape", "break_ties")
        },
    }

    def __init__(
        self,
        n_components: int = 1000,
        *,
        C: float = 1.0,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        probability: bool = False,
        class_weight: dict | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _group_costs(self, census: Census, classes: NDArray | None) -> Floats:
        classes = census.classes if classes is None else classes
        assert classes is not None
        self.classes_ = classes
        if len(classes) > (most := self._most_classes):
            raise ValueError(
                f"y has {len(classes):,} classes, and NystroemSVC takes at most {most:,}. "
                "Use LinearSVC, or a regressor if the target is continuous."
            )
        codes = np.arange(len(classes))
        self.class_weight_ = class_multipliers(self.class_weight, classes, codes, census.weights)
        if np.count_nonzero(self.class_weight_ * census.weights) < 2:
            raise ValueError("Only one class has any weight; a classifier needs two or more.")
        return self._checked_costs(census, self.class_weight_)

    decision_function = by_blocks(OneVsOneClassifier.decision_function)
    predict = by_blocks(OneVsOneClassifier.predict)

    @available_if(has_probability)
    @by_blocks
    @wraps(OneVsOneClassifier.predict_proba, assigned=["__doc__"])
    def predict_proba(self, X: Any) -> Floats:
        return super().predict_proba(X)

    @available_if(has_probability)
    @by_blocks
    @wraps(OneVsOneClassifier.predict_log_proba, assigned=["__doc__"])
    def predict_log_proba(self, X: Any) -> Floats:
        return super().predict_log_proba(X)


class NystroemSVR(BlockRegressorMixin, NystroemMachine, KernelRegressor):
    """Kernel regression on a fixed number of centres, in time linear in the rows.

    It minimises ½‖w‖² + C Σ max(0, abs(y − f(x)) − ε)², where f is a sum of kernels at the centres.
    With ε = 0 that is kernel ridge regression, with α = 1 / (2C) and a free intercept.

    Parameters
    ----------
    n_components : int, default=1000
        The most centres. They are training rows. More centres come nearer to the exact model. A
        pass takes time in proportion to them, and memory grows with their square.
    C : float, default=1.0
        The price of a squared error beyond the tube.
    epsilon : float, default=0.1
        The half-width of the tube within which errors are free.
    kernel : {"rbf", "linear", "poly", "sigmoid"} or callable, default="rbf"
        A callable takes two matrices of rows and returns their kernel matrix. Of an indefinite
        kernel, such as the sigmoid, only centres on which it is definite are kept.
    degree : int, default=3
        The power of the polynomial kernel, (γ x·z + coef0) ** degree.
    gamma : float, "scale" or "auto", default="scale"
        The factor γ of the dot product or squared distance. "scale" is 1 / (n_features × the
        weighted variance of X), and "auto" is 1 / n_features.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    tol : float, default=1e-3
        The largest relative duality gap at which the fit has converged.
    max_iter : int, default=1000
        The most passes over the rows.
    max_time : float, default=None
        Seconds after which the fit returns the best model so far, and warns.
    warm_start : bool, default=False
        Start from the last fit, if it had the same features and classes.
    random_state : int or RandomState, default=None
        Draws the centres and the samples. None is the same as 0, so fits repeat exactly.
    n_jobs : int, default=None
        Threads; by default, the cores that the process may use. The model does not depend on it.
    verbose : bool, default=False
        Show the falling gap on a terminal.
    device : str, default=None
        Make the passes through PyTorch on "cuda", "cuda:N" or "cpu". The model does not need it.

    Attributes
    ----------
    certificate_ : Certificate
        How far the fit is from the best function on its centres. It says nothing of the exact SVM.
    support_ : ndarray of shape (n_centres,)
        The centres' rows in the training data.
    support_vectors_ : ndarray or sparse matrix of shape (n_centres, n_features)
        The centres; empty for a callable kernel. One that the others span is left out.
    n_support_ : ndarray of shape (1,)
        The number of centres.
    dual_coef_ : ndarray or sparse matrix of shape (1, n_centres)
        Their coefficients.
    intercept_ : ndarray of shape (1,)
        The constant of the function.
    coef_ : ndarray or sparse matrix of shape (1, n_features)
        The weights of the features, for the linear kernel only.
    n_iter_ : int
        The passes over the rows.
    fit_status_ : int
        0 if the fit converged, and otherwise 1.
    shape_fit_ : tuple of int
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.

    See Also
    --------
    SVR : The exact machine, whose loss is not squared.

    References
    ----------
    Williams and Seeger, "Using the Nyström method to speed up kernel machines", NIPS 2001.

    Rudi, Carratino and Rosasco, "FALKON: an optimal large scale kernel method", NIPS 2017.

    Examples
    --------
    >>> import numpy as np
    >>> from hingemix import NystroemSVR
    >>> X = np.linspace(0, 6, 20_000)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.1, 20_000)
    >>> model = NystroemSVR(n_components=20).fit(X, y)
    >>> bool(model.score(X, y) > 0.97), model.certificate_.converged
    (True, True)
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **NystroemMachine._parameter_constraints,
        "epsilon": [Interval(Real, 0, None, closed="left")],
    }
    epsilon: float

    def __init__(
        self,
        n_components: int = 1000,
        *,
        C: float = 1.0,
        epsilon: float = 0.1,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        max_iter: int = 1000,
        max_time: float | None = None,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        device: str | None = None,
    ) -> None:
        self._keep(locals())

    def _group_costs(self, census: Census, classes: NDArray | None) -> Floats:
        check_size("y holds the value", max(census.targets, key=abs), "Scale it.")
        return self._checked_costs(census, np.ones(1))

    predict = by_blocks(KernelRegressor.predict)
