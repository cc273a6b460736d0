"""A support vector classifier that chooses its own C and γ by cross-validation."""

import math
import time
import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from itertools import product
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.executor import open_executor, split_grid, without_cluster
from hingemix._compute.rows import Floats
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, RealNotInt, StrOptions
from hingemix._streaming import load_together
from hingemix._validation import all_or_nothing, check_parameters, check_weights
from hingemix.svm._kernel.base import (
    require_two_weighted_classes,
    store_models,
    warn_unless_converged,
)
from hingemix.svm._kernel.batch import STOP
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.kernels import KERNELS
from hingemix.svm._kernel.samples import TrainingSamples, check_samples
from hingemix.svm._kernel.scheduler import Plan, Targets, fit_jobs
from hingemix.svm._linear import LinearSVC
from hingemix.svm._tuning.linear_paths import as_linear_svc, fit_linear_paths
from hingemix.svm._tuning.paths import Fold, Path
from hingemix.svm._tuning.scoring import PathScorer, named_scorers, results_table, takes_weights

_DEFAULT_COUNT = 5
_COUNT = Interval(Integral, 1, 1000, closed="both")
_VALUE = Interval(RealNotInt, 0, None, closed="neither")
#: The parameters that go to every `SVC` unchanged.
_PASSED_ON = tuple(SVC._parameter_constraints.keys() - {"C", "gamma", "warm_start", "device"})


def _refits(search: Any) -> bool:
    if not search.refit:
        raise AttributeError("SVCCV has no model to predict with when refit=False")
    return True


def _has_probability(search: Any) -> bool:
    return _refits(search) and bool(search.probability)


class SVCCV(ClassifierMixin, BaseEstimator):
    """``GridSearchCV(SVC(), {"C": Cs, "gamma": gammas})``, with shared kernel work.

    Parameters
    ----------
    Cs : sequence of float or int, optional
        The values to try, or how many to take from 0.1 to 1000; five by default. For the linear
        kernel that range moves with the scale of the data.
    gammas : sequence of float, "scale" and "auto", or int, optional
        The values to try, or how many to take from 1/16 to 16 times "scale"; five by default. For
        "poly" and "sigmoid", three that end at "scale". Other kernels ignore it.
    cv : int, splitter or iterable of (train, test), optional
        As in scikit-learn; five stratified folds by default.
    scoring : str, callable, list or dict, optional
        As in ``GridSearchCV``; accuracy by default.
    refit : bool, str or callable, default=True
        Fit the best candidate to all rows. With several metrics, the name of the one that decides.
        A callable takes ``cv_results_`` and returns ``best_index_``.
    return_train_score : bool, default=False
        Also score each fit on its training rows.
    kernel : {"rbf", "linear", "poly", "sigmoid", "precomputed"} or callable, default="rbf"
        A callable takes two sets of samples and returns their kernel matrix.
    degree : int, default=3
        The power of the polynomial kernel, (γ x·z + coef0) ** degree.
    coef0 : float, default=0.0
        The constant of the polynomial and sigmoid kernels.
    loss : {"hinge", "squared_hinge"}, default="hinge"
        The loss of a row is max(0, 1 − y f(x)), or its square.
    class_weight : dict or "balanced", default=None
        Multiplies the weight of each class's rows. ``predict`` then follows the decisions, and the
        probabilities stay calibrated to the data as they are.
    probability : bool, default=False
        Calibrate probabilities by five-fold cross-validation. Without ``class_weight``, ``predict``
        then gives the most probable class.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        A score for each class, or for each pair of classes.
    break_ties : bool, default=False
        Settle tied votes by the margins, and not by the order of the classes.
    random_state : int or RandomState, default=None
        Draws the folds for ``probability``; ``cv`` has its own. None takes NumPy's global
        generator, so the probabilities differ a little from fit to fit.
    tol : float, default=1e-3
        The largest violation of the optimality (KKT) conditions to accept, as in LIBSVM.
    max_gap : float or None, default=0.01
        The largest relative duality gap to accept. The fit goes on until this and ``tol`` hold.
    max_iter : int, default=-1
        The most steps of the solver for each binary problem of each fit; -1 for no limit.
    max_time : float, default=None
        Seconds after which each fit stops with a warning.
    shrinking : bool, default=True
        Late in a fit, leave out the multipliers that have settled at a bound.
    cache_size : float, default=200
        Megabytes for kernel values, for the whole search.
    n_jobs : int, default=None
        Threads; by default, the cores that the process may use. The model does not depend on it.
    verbose : bool, default=False
        Show a progress bar on a terminal.

    Attributes
    ----------
    best_estimator_ : SVC or LinearSVC
        Fitted to all rows, unless ``refit=False``. A `LinearSVC` for the linear kernel on two
        classes.
    best_params_ : dict
        The best candidate's C and γ.
    best_score_ : float
        Its mean score on the test rows of the splits.
    best_index_ : int
        Its position in ``cv_results_``.
    cv_results_ : dict
        The scores and times of all candidates, as in ``GridSearchCV``.
    n_splits_ : int
        The number of splits.
    refit_time_ : float
        The seconds that ``best_estimator_`` took to fit.
    Cs_, gammas_ : list
        The grid. ``cv_results_`` runs through ``gammas_`` within each C. For a kernel without γ,
        ``gammas_`` is empty.
    classes_ : ndarray of shape (n_classes,)
        The classes in order.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X had names that are all text.
    certificate_ : Certificate
        That of ``best_estimator_``.
    n_iter_ : int
        The most steps that one of its binary problems took, and at least 1.

    References
    ----------
    DeCoste and Wagstaff, "Alpha seeding for support vector machines", KDD 2000.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVCCV
    >>> search = SVCCV(Cs=[0.01, 10], gammas=[0.1]).fit(*load_iris(return_X_y=True))
    >>> search.best_params_
    {'C': 10.0, 'gamma': 0.1}
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **{name: SVC._parameter_constraints[name] for name in _PASSED_ON},
        "Cs": [None, _COUNT, _VALUE, "array-like"],
        "gammas": [None, _COUNT, _VALUE, StrOptions({"scale", "auto"}), "array-like"],
        "cv": ["cv_object"],
        "scoring": [None, str, callable, list, tuple, set, dict],
        "refit": ["boolean", str, callable],
        "return_train_score": ["boolean"],
    }
    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    refit: Any
    return_train_score: bool
    kernel: Any
    probability: bool
    n_jobs: int | None
    verbose: bool | int

    def __init__(
        self,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        *,
        scoring: Any = None,
        refit: bool | str | Callable = True,
        return_train_score: bool = False,
        kernel: str | Callable = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        loss: str = "hinge",
        class_weight: dict | str | None = None,
        probability: bool = False,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        tol: float = 1e-3,
        max_gap: float | None = 0.01,
        max_iter: int = -1,
        max_time: float | None = None,
        shrinking: bool = True,
        cache_size: float = 200,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._machine().__sklearn_tags__().input_tags
        return tags

    @all_or_nothing
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Score every candidate on every split, and fit the best to all rows.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array of shape (n_samples,)
            Their classes.
        sample_weight : array of shape (n_samples,), optional
            Weighs the rows in the fits and in the scores.
        groups : array of shape (n_samples,), optional
            For splitters such as ``GroupKFold``.

        Returns
        -------
        self
            The fitted search. If the fit is refused, the search stays as it was.
        """
        check_parameters(self)
        X, y, sample_weight, groups = load_together(X, y, sample_weight, groups)
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        machine = self._machine()
        scorers = named_scorers(machine, self.scoring)
        if "score" not in scorers:
            self._deciding_metric(list(scorers))
        checked = check_samples(machine, machine.kernel, X, reset=True)
        targets = machine._read_targets(checked, y)
        codes = targets.y
        weights = None if sample_weight is None else check_weights(sample_weight, len(codes))
        if weights is not None and not all(map(takes_weights, scorers.values())):
            warnings.warn("A scorer takes no sample_weight, so it is unweighted.", stacklevel=2)
        (given,) = indexable(X if hasattr(X, "iloc") else checked)
        folds = self._folds(machine, given, targets, weights, groups)
        with Workers(self.n_jobs) as workers:
            samples = machine._training_samples(checked, workers)
            self._choose_grid(samples.resolve_gamma("scale", weights))
            scorer = PathScorer(scorers, given, samples, targets, weights)
            results = self._search(scorer, folds, workers)
            self._choose_best(results)
            if self.refit:
                started = time.perf_counter()
                best = self._best_unfitted(machine, samples, targets, weights, workers)
                with without_cluster():
                    best.fit(given, machine.classes_[codes], weights)
                self.best_estimator_ = best.set_params(warm_start=False)
                self.refit_time_ = time.perf_counter() - started
        self.cv_results_, self.n_splits_ = results, len(folds)
        for name in vars(machine).keys() & {"n_features_in_", "feature_names_in_", "classes_"}:
            setattr(self, name, getattr(machine, name))
        return self

    def _machine(self, **candidate: Any) -> SVC:
        return SVC(**{name: getattr(self, name) for name in _PASSED_ON}, **candidate)

    @property
    def _uses_linear_solvers(self) -> bool:
        return self.kernel == "linear" and not self.probability

    def _folds(
        self, machine: SVC, X: Any, targets: Targets, weights: Floats | None, groups: Any
    ) -> list[Fold]:
        labels, weights = machine.classes_[targets.y], check_weights(weights, len(targets.y))
        require_two_weighted_classes(targets, [copy(machine)._job(targets, weights, 0.0)])
        folds = [
            Fold.of(machine, targets, weights, split, score_train=self.return_train_score)
            for split in check_cv(self.cv, labels, classifier=True).split(X, labels, groups)
        ]
        if not folds:
            raise ValueError("cv gave no splits. A generator can be used for one fit only.")
        return folds

    def _choose_grid(self, scale: float) -> None:
        """``scale`` is what γ="scale" stands for."""
        self.Cs_ = _costs_to_try(self.Cs, self.kernel, scale)
        kernel = None if callable(self.kernel) else KERNELS.get(self.kernel)
        self.gammas_ = []
        if kernel is not None and "gamma" in kernel.parameters:
            self.gammas_ = _gammas_to_try(self.gammas, kernel.widest_gamma, scale)

    def _search(self, scorer: PathScorer, folds: list[Fold], workers: Workers) -> dict[str, Any]:
        samples, targets, gammas = scorer.samples, scorer.targets, self.gammas_ or [1.0]
        grid = [
            [
                Path.along(
                    self.Cs_, fold, targets, gamma=samples.resolve_gamma(gamma, fold.sample_weight)
                )
                for fold in folds
            ]
            for gamma in gammas
        ]
        settings = replace(
            folds[0].machine._settings(), deadline=math.inf, seconds_each=self.max_time or math.inf
        )
        jobs, is_linear = [path.job for own in grid for path in own], self._uses_linear_solvers
        plan = Plan.choose(samples, targets, jobs, settings)
        n_fits = len(jobs) * len(jobs[0].formulations) * len(targets)
        with progress_bar(self.verbose, "Tuning", n_fits) as advance:

            def fit_and_score(paths: list[Path]) -> list[tuple[dict, Floats]]:
                """For each path, its scores and the outcomes of the fits that did not converge."""
                if samples.features is not None and is_linear:
                    fits = fit_linear_paths(samples.features, targets, paths, workers, advance)
                else:
                    own = [path.job for path in paths]
                    with without_cluster():
                        fits = fit_jobs(samples, targets, own, settings, workers, advance, plan)
                outcomes = (np.concatenate([fit.outcomes for fit in own]) for own in fits)
                stopped = [table[table[:, STOP] > 0] for table in outcomes]
                return list(zip(map(scorer.score, paths, fits), stopped, strict=True))

            shared = [scorer, samples, targets, *folds]
            with open_executor(workers, shared, advance, can_spread=len(jobs) > 1) as executor:
                parts = split_grid(executor, len(gammas), len(folds))
                tasks = [
                    [path for own in grid[rows] for path in own[columns]] for rows, columns in parts
                ]
                results = executor.map(fit_and_score, tasks)
        found = {
            id(path): one
            for task in zip(tasks, results, strict=True)
            for path, one in zip(*task, strict=True)
        }
        stopped = np.concatenate([outcomes for _, outcomes in found.values()])
        warn_unless_converged("SVCCV", stopped, samples.longest_row)
        scores = [[found[id(path)][0] for path in own] for own in grid]
        params = [
            {"C": C, "gamma": gamma} if self.gammas_ else {"C": C}
            for C, gamma in product(self.Cs_, gammas)
        ]
        cells = [[by_C[C] for by_C in own] for C, own in product(self.Cs_, scores)]
        return results_table(params, cells)

    def _deciding_metric(self, names: list[str]) -> str | None:
        """None if there are several, and ``refit`` does without one."""
        if names == ["score"]:
            return "score"
        if callable(self.refit) or not self.refit:
            return None
        if self.refit not in names:
            raise ValueError(
                f"With several metrics, refit must be one of {names}, a callable or False; "
                f"got {self.refit!r}."
            )
        return self.refit

    def _choose_best(self, results: dict[str, Any]) -> None:
        names = [key.removeprefix("rank_test_") for key in results if key.startswith("rank_test_")]
        metric = self._deciding_metric(names)
        if callable(self.refit):
            index = self.refit(results)
            if not isinstance(index, Integral) or index not in range(len(results["params"])):
                raise ValueError(f"refit must return the number of a candidate; got {index!r}.")
        elif metric is None:
            return
        else:
            index = results[f"rank_test_{metric}"].argmin()
            self.best_score_ = float(results[f"mean_test_{metric}"][index])
        self.best_index_, self.best_params_ = int(index), dict(results["params"][index])

    def _best_unfitted(
        self,
        machine: SVC,
        samples: TrainingSamples,
        targets: Targets,
        weights: Floats | None,
        workers: Workers,
    ) -> SVC | LinearSVC:
        best = self._machine(**self.best_params_)
        if samples.features is None or not self._uses_linear_solvers:
            return best
        if len(machine.classes_) == 2:
            return as_linear_svc(best)
        # Only SVC votes one-vs-one, so it takes over from the linear solvers' multipliers.
        best.classes_, everyone = machine.classes_, np.arange(len(targets.y))
        weights = check_weights(weights, len(everyone))
        fold = Fold.of(best, targets, weights, (everyone, everyone[:1]), score_train=False)
        path = Path.along([best.C], fold, targets, gamma=0.0)
        (fits,) = fit_linear_paths(samples.features, targets, [path], workers, lambda amount: None)
        store_models([best], samples, targets, [path.job], fits)
        return best.set_params(warm_start=True)

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @property
    def certificate_(self) -> Any:
        """The certificate of the best model."""
        return self._best().certificate_

    @property
    def n_iter_(self) -> int:
        """The most steps that one of the best model's binary problems took."""
        # A linear kernel's start may be optimal already. Checking it counts as one step.
        return int(np.max(self._best().n_iter_, initial=1))

    @available_if(_refits)
    def predict(self, X: Any) -> NDArray:
        """The best model's classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray
            As from ``best_estimator_``.
        """
        return self._best().predict(X)

    @available_if(_refits)
    def decision_function(self, X: Any) -> Floats:
        """The best model's scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray
            As from ``best_estimator_``.
        """
        return self._best().decision_function(X)

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """The best model's probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray
            As from ``best_estimator_``.
        """
        return self._best().predict_proba(X)

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        ndarray
            As from ``best_estimator_``.
        """
        return self._best().predict_log_proba(X)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The best model's score by the metric that chose it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true classes.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 counts as two copies of the row.

        Returns
        -------
        float
            Higher is better.
        """
        best = self._best()
        X, y, sample_weight = load_together(X, y, sample_weight)
        scorers = named_scorers(best, self.scoring)
        scorer = scorers.get(self.refit, next(iter(scorers.values())))
        extra = {} if sample_weight is None else {"sample_weight": sample_weight}
        if scorer is None:
            return accuracy_score(y, best.predict(X), **extra)
        score = scorer(best, X, y, **extra)
        return (
            score.get(self.refit, next(iter(score.values()))) if isinstance(score, dict) else score
        )


def _costs_to_try(Cs: Any, kernel: Any, scale: float) -> list[float]:
    """The given values, or that many from 0.1 to 1000. ``scale`` is what γ="scale" stands for."""
    if Cs is not None and not isinstance(Cs, Integral):
        return [float(C) for C in _listed("Cs", Cs, ())]
    # The linear kernel has no γ to absorb the scale of the data, so C has to.
    unit = np.round(np.log10(scale)) if kernel == "linear" else 0.0
    return (10.0 ** (unit + _spread(-1, 3, int(Cs or _DEFAULT_COUNT), 0))).tolist()


def _gammas_to_try(gammas: Any, widest: float, scale: float) -> list[float | str]:
    """The given values, or that many from 1/16 to ``widest`` times ``scale``."""
    if gammas is not None and not isinstance(gammas, Integral):
        values = _listed("gammas", gammas, ("scale", "auto"))
        return [gamma if isinstance(gamma, str) else float(gamma) for gamma in values]
    highest = round(math.log(widest, 4))
    return (scale * 4.0 ** _spread(-2, highest, int(gammas or highest + 3), 0)).tolist()


def _spread(low: float, high: float, count: int, alone: float) -> np.ndarray:
    return np.linspace(low, high, count) if count > 1 else np.array([alone])


def _listed(name: str, given: Any, words: tuple[str, ...]) -> list:
    values = [given] if isinstance(given, str | Real) else list(given)

    def is_valid(value: Any) -> bool:
        if isinstance(value, str):
            return value in words
        return isinstance(value, Real) and 0 < float(value) < np.inf

    if not values or not all(map(is_valid, values)):
        allowed = "".join(f" or {word!r}" for word in words)
        raise ValueError(f"{name} must hold finite, positive numbers{allowed}; got {given!r}.")
    return values
