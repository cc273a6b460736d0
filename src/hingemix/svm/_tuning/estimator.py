"""A support vector classifier that chooses its own C and γ by cross-validation."""

import time
import warnings
from collections.abc import Callable
from copy import copy
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.executor import without_cluster
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix._sklearn_private import Interval, RealNotInt, StrOptions
from hingemix._streaming import load_together
from hingemix._validation import check_weights
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.fitting import warn_unless_converged
from hingemix.svm._kernel.samples import check_samples, resolve_gamma
from hingemix.svm._linear import LinearSVC
from hingemix.svm._tuning import grid
from hingemix.svm._tuning.folds import Fold, Path
from hingemix.svm._tuning.kernels import KernelFamily
from hingemix.svm._tuning.linear_paths import fit_linear_paths, linear_twin
from hingemix.svm._tuning.running import run_paths
from hingemix.svm._tuning.scoring import Judge, named_scorers, results_table, takes_weights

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

    The other parameters are those of `SVC`, less ``device``. ``max_iter`` and ``max_time`` limit
    each fit, and ``cache_size`` the whole search.

    Attributes
    ----------
    best_estimator_ : SVC or LinearSVC
        Unless ``refit=False``. A `LinearSVC` for the linear kernel on two classes.
    best_params_, best_score_, best_index_, cv_results_, n_splits_, refit_time_
        As in ``GridSearchCV``.
    Cs_, gammas_ : list
        The grid. ``cv_results_`` runs through ``gammas_`` within each C. For a kernel without γ,
        ``gammas_`` is empty.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    certificate_, n_iter_
        Those of ``best_estimator_``.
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
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), optional
            Weighs the rows in the fits and in the scores.
        groups : array of shape (n_samples,), optional
            For splitters such as ``GroupKFold``.
        """
        self._validate_params()
        X, y, sample_weight, groups = load_together(X, y, sample_weight, groups)
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
        machine = self._machine()
        scorers = named_scorers(machine, self.scoring)
        if "score" not in scorers:
            self._deciding_metric(list(scorers))
        samples = check_samples(machine, X, reset=True)
        codes = machine._read_target(samples, y)
        weights = None if sample_weight is None else check_weights(sample_weight, len(codes))
        if weights is not None and not all(map(takes_weights, scorers.values())):
            warnings.warn("A scorer takes no sample_weight, so it is unweighted.", stacklevel=2)
        (given,) = indexable(X if hasattr(X, "iloc") else samples)
        folds = self._folds(machine, given, codes, weights, groups)
        with Workers(self.n_jobs) as workers:
            family = KernelFamily(machine, samples, weights, workers)
            self._choose_grid(family)
            results = self._search(Judge(scorers, given, family, codes, weights), folds, workers)
            self._choose_best(results)
            if self.refit:
                started = time.perf_counter()
                best = self._best_unfitted(machine, family, codes, weights, workers)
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
        self, machine: SVC, X: Any, codes: Indices, weights: Floats | None, groups: Any
    ) -> list[Fold]:
        labels, weights = machine.classes_[codes], check_weights(weights, len(codes))
        machine._row_sets(codes, copy(machine)._prepare(codes, weights) > 0)
        folds = [
            Fold.of(machine, codes, weights, split, score_train=self.return_train_score)
            for split in check_cv(self.cv, labels, classifier=True).split(X, labels, groups)
        ]
        if not folds:
            raise ValueError("cv gave no splits. A generator can be used for one fit only.")
        return folds

    def _choose_grid(self, family: KernelFamily) -> None:
        self.Cs_ = grid.costs_to_try(self.Cs, self.kernel, family.gamma)
        has_gamma = self.kernel in ("rbf", "poly", "sigmoid")
        self.gammas_ = (
            grid.gammas_to_try(self.gammas, self.kernel, family.gamma) if has_gamma else []
        )

    def _search(self, judge: Judge, folds: list[Fold], workers: Workers) -> dict[str, Any]:
        family, features, machine = judge.family, judge.family.features, folds[0].machine

        def path_of(fold: Fold, gamma: float | str) -> Path:
            value = 0.0 if features is None else resolve_gamma(gamma, features, fold.sample_weight)
            return Path.along(self.Cs_, fold, value)

        gammas = self.gammas_ or [1.0]
        by_gamma = [[path_of(fold, gamma) for fold in folds] for gamma in gammas]
        paths = [path for own in by_gamma for path in own]
        n_pairs = len(machine.classes_) * (len(machine.classes_) - 1) // 2
        n_fits = len(paths) * len(paths[0].trials) * n_pairs
        with progress_bar(self.verbose, "Tuning", n_fits) as advance:
            scores, fits = run_paths(judge, by_gamma, self._uses_linear_solvers, workers, advance)
        warn_unless_converged("SVCCV", fits, family.longest_row)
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
        family: KernelFamily,
        codes: Indices,
        weights: Floats | None,
        workers: Workers,
    ) -> SVC | LinearSVC:
        best = self._machine(**self.best_params_)
        if family.features is None or not self._uses_linear_solvers:
            return best
        if len(machine.classes_) == 2:
            return linear_twin(best)
        # Only SVC votes one-vs-one, so it takes over from the linear solvers' multipliers.
        best.classes_, everyone = machine.classes_, (np.arange(len(codes)),) * 2
        fold = Fold.of(best, codes, check_weights(weights, len(codes)), everyone, score_train=False)
        path = Path.along([best.C], fold, 0.0)
        fit_linear_paths(family.features, codes, [path], workers, lambda amount: None)
        best._finish(family, codes, path.trials[best.C].in_order())
        return best.set_params(warm_start=True)

    def _best(self) -> Any:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    @property
    def certificate_(self) -> Any:
        return self._best().certificate_

    @property
    def n_iter_(self) -> int:
        return int(np.max(self._best().n_iter_))

    @available_if(_refits)
    def predict(self, X: Any) -> NDArray:
        """The best model's classes."""
        return self._best().predict(X)

    @available_if(_refits)
    def decision_function(self, X: Any) -> Floats:
        """The best model's scores."""
        return self._best().decision_function(X)

    @available_if(_has_probability)
    def predict_proba(self, X: Any) -> Floats:
        """The best model's probabilities."""
        return self._best().predict_proba(X)

    @available_if(_has_probability)
    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of ``predict_proba``."""
        return self._best().predict_log_proba(X)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The best model's score by the metric that chose it."""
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
