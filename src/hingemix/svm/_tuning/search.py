"""A grid search by cross-validation, in which the fits of a kernel machine share their work."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from itertools import product
from numbers import Integral
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from hingemix._compute.executor import open_executor, split_grid, without_cluster
from hingemix._compute.rows import Floats, Indices, Matrix
from hingemix._compute.threads import Workers, single_threaded_blas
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
from hingemix.svm._kernel.kernels import KERNELS
from hingemix.svm._kernel.samples import TrainingSamples, check_samples
from hingemix.svm._kernel.scheduler import Advance, Plan, Targets, fit_jobs
from hingemix.svm._tuning.grids import costs_to_try, epsilons_to_try, gammas_to_try, target_unit
from hingemix.svm._tuning.linear_paths import as_linear, fit_linear_paths
from hingemix.svm._tuning.paths import Fold, Path
from hingemix.svm._tuning.scoring import (
    TEST_DECISIONS,
    PathScorer,
    named_scorers,
    results_table,
    takes_weights,
)

COUNT = Interval(Integral, 1, 1000, closed="both")
_VALUE = Interval(RealNotInt, 0, None, closed="neither")
#: For a path: its scores at each C, and the outcomes of the fits that did not converge.
_PathResult = tuple[dict[float, dict[str, Any]], Floats]


class PreparedFold(NamedTuple):
    """All the rows, prepared as one fold's training rows have taught."""

    X: Matrix
    y: NDArray
    #: A regressor's scores are those of offset + unit × y.
    offset: float = 0.0
    unit: float = 1.0


#: Takes a fold's training rows.
Prepare = Callable[[Indices], PreparedFold]


def refits(search: Any) -> bool:
    if not search.refit:
        raise AttributeError(
            f"{type(search).__name__} has no model to predict with when refit=False"
        )
    return True


class Search(BaseEstimator):
    """Chooses the best of some candidates, and predicts with it."""

    Cs: Any
    gammas: Any
    cv: Any
    scoring: Any
    refit: Any
    n_jobs: int | None
    verbose: bool | int
    #: Only inside ``keeping_decisions``.
    _kept_decisions: list[tuple[Indices, Floats]]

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
            Their classes, or their targets in regression.
        sample_weight : array of shape (n_samples,), optional
            Weighs the rows in the fits and in the scores.
        groups : array of shape (n_samples,), optional
            For splitters such as ``GroupKFold``.

        Returns
        -------
        self
            The fitted search. If the fit is refused, the search stays as it was.
        """
        return self._fit(X, y, None, sample_weight, groups)

    def _fit(
        self, X: Any, y: Any, prepare: Prepare | None, sample_weight: Any, groups: Any
    ) -> Self:
        raise NotImplementedError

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

    @available_if(refits)
    def predict(self, X: Any) -> NDArray:
        """The best model's predictions.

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

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The best model's score by the metric that chose it.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true targets.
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
            return best.score(X, y, **extra)
        score = scorer(best, X, y, **extra)
        return (
            score.get(self.refit, next(iter(score.values()))) if isinstance(score, dict) else score
        )


def fit_in_prepared_folds(
    search: Search, X: Any, y: Any, prepare: Prepare, sample_weight: Any = None, groups: Any = None
) -> None:
    """``search.fit``, where each fold has features of its own. X and y serve for the last fit."""
    search._fit(X, y, prepare, sample_weight, groups)


@contextmanager
def keeping_decisions(search: Search) -> Iterator[list[tuple[Indices, Floats]]]:
    """A list in which a fit leaves each fold's test rows, and the best candidate's decisions there.

    It stays empty unless that is a kernel machine with one binary problem.
    """
    search._kept_decisions = []
    try:
        yield search._kept_decisions
    finally:
        del search._kept_decisions


def passed_on(machine: type) -> dict[str, list]:
    """The constraints of the parameters that go to every machine of a search unchanged."""
    searched = {"C", "gamma", "epsilon", "warm_start", "device"}
    constraints = machine._parameter_constraints  # type: ignore[attr-defined]
    return {name: own for name, own in constraints.items() if name not in searched}


class KernelSearch(Search):
    """A subclass names its machine, and lists the parameters."""

    _machine_class: ClassVar[type]
    _parameter_constraints: ClassVar[dict[str, list]] = {
        "Cs": [None, COUNT, _VALUE, "array-like"],
        "gammas": [None, COUNT, _VALUE, StrOptions({"scale", "auto"}), "array-like"],
        "cv": ["cv_object"],
        "scoring": [None, str, callable, list, tuple, set, dict],
        "refit": ["boolean", str, callable],
        "return_train_score": ["boolean"],
    }
    return_train_score: bool
    kernel: Any
    max_time: float | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._machine().__sklearn_tags__().input_tags
        return tags

    @all_or_nothing
    def _fit(
        self, X: Any, y: Any, prepare: Prepare | None, sample_weight: Any, groups: Any
    ) -> Self:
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
        labels = machine.classes_[targets.y] if targets.n_classes else targets.y
        weights = None if sample_weight is None else check_weights(sample_weight, len(labels))
        if weights is not None and not all(map(takes_weights, scorers.values())):
            warnings.warn("A scorer takes no sample_weight, so it is unweighted.", stacklevel=2)
        (given,) = indexable(X if hasattr(X, "iloc") else checked)
        folds = self._folds(machine, given, labels, targets, weights, groups)
        with Workers(self.n_jobs) as workers:
            samples = machine._training_samples(checked, workers)
            self._choose_grid(samples.resolve_gamma("scale", weights), targets, weights)
            scorer = PathScorer(scorers, given, samples, targets, weights)
            params, cells = self._search(scorer, folds, prepare, workers)
            self._choose_best(results := results_table(params, cells))
            if hasattr(self, "_kept_decisions") and TEST_DECISIONS in cells[0][0]:
                self._kept_decisions += [
                    (fold.parts["test"], cell[TEST_DECISIONS])
                    for fold, cell in zip(folds, cells[self.best_index_], strict=True)
                ]
            if self.refit:
                started = time.perf_counter()
                best = self._best_unfitted(machine, samples, targets, weights, workers)
                with without_cluster():
                    best.fit(given, labels, weights)
                self.best_estimator_ = best.set_params(warm_start=False, max_time=self.max_time)
                self.refit_time_ = time.perf_counter() - started
        self.cv_results_, self.n_splits_ = results, len(folds)
        for name in vars(machine).keys() & {"n_features_in_", "feature_names_in_", "classes_"}:
            setattr(self, name, getattr(machine, name))
        return self

    def _machine(self, **candidate: Any) -> Any:
        fixed = {name: getattr(self, name) for name in passed_on(self._machine_class)}
        return self._machine_class(**fixed, **candidate)

    @property
    def _uses_linear_solvers(self) -> bool:
        return self.kernel == "linear" and not getattr(self, "probability", False)

    def _folds(
        self, machine: Any, X: Any, y: NDArray, targets: Targets, weights: Any, groups: Any
    ) -> list[Fold]:
        weights = check_weights(weights, len(y))
        require_two_weighted_classes(targets, [copy(machine)._job(targets, weights, 0.0)])
        folds = [
            Fold.of(machine, targets, weights, split, score_train=self.return_train_score)
            for split in check_cv(self.cv, y, classifier=targets.n_classes > 0).split(X, y, groups)
        ]
        if not folds:
            raise ValueError("cv gave no splits. A generator can be used for one fit only.")
        return folds

    def _choose_grid(self, scale: float, targets: Targets, weights: Floats | None) -> None:
        """``scale`` is what γ="scale" stands for."""
        unit = 1.0
        if not targets.n_classes:
            unit = target_unit(targets.y, weights)
            self.epsilons_ = epsilons_to_try(vars(self)["epsilons"], unit)
        # The linear kernel has no γ to absorb the scale of the data, so C has to.
        unit *= scale if self.kernel == "linear" else 1
        self.Cs_ = costs_to_try(self.Cs, unit, is_regression=not targets.n_classes)
        kernel = None if callable(self.kernel) else KERNELS.get(self.kernel)
        self.gammas_ = []
        if kernel is not None and "gamma" in kernel.parameters:
            self.gammas_ = gammas_to_try(self.gammas, kernel.widest_gamma, scale)

    def _other_parameters(self) -> list[dict[str, Any]]:
        """The candidates apart from their C, in the order of ``GridSearchCV``."""
        grids = {"epsilon": getattr(self, "epsilons_", []), "gamma": self.gammas_}
        grids = {name: values for name, values in grids.items() if values}
        return [dict(zip(grids, values, strict=True)) for values in product(*grids.values())]

    def _search(
        self, scorer: PathScorer, folds: list[Fold], prepare: Prepare | None, workers: Workers
    ) -> tuple[list[dict[str, Any]], list[list[dict[str, Any]]]]:
        """The candidates, and the results of each in each fold."""
        others = self._other_parameters()
        n_fits = len(others) * len(set(self.Cs_)) * len(folds) * len(scorer.targets)
        with progress_bar(self.verbose, "Tuning", n_fits) as advance:
            # The same features, such as one-hot columns, let the folds share their kernel values.
            if prepare is None or all(scorer.is_on(prepare(fold.train)) for fold in folds):
                found = self._fit_paths(scorer, folds, workers, advance)
            else:
                found = self._fit_prepared_paths(scorer, folds, prepare, workers, advance)
        stopped = np.concatenate([outcomes for own in found for _, outcomes in own])
        warn_unless_converged(type(self).__name__, stopped, scorer.samples.longest_row)
        params = [{"C": C, **other} for C, other in product(self.Cs_, others)]
        return params, [[by_C[C] for by_C, _ in own] for C, own in product(self.Cs_, found)]

    def _fit_prepared_paths(
        self,
        scorer: PathScorer,
        folds: list[Fold],
        prepare: Prepare,
        workers: Workers,
        advance: Advance,
    ) -> list[list[_PathResult]]:
        """``_fit_paths``, where each fold has its own features, and so shares no kernel values."""

        def search_fold(task: tuple[int, slice]) -> list[list[_PathResult]]:
            fold, wanted = folds[task[0]], task[1]
            own = scorer.on(fold.machine, prepare(fold.train), workers)
            with without_cluster():
                return self._fit_paths(own, [fold], workers, advance, wanted)

        found: list[list[_PathResult]] = [[] for _ in self._other_parameters()]
        with open_executor(workers, [scorer, prepare], advance) as executor, single_threaded_blas():
            # Threads share the folds that are left over, so that none waits for the last one.
            n_threads = min(executor.count, len(folds))
            n_whole = len(folds) - len(folds) % n_threads
            n_shares = min(len(found), n_threads // max(1, len(folds) - n_whole))
            tasks = [(number, slice(None)) for number in range(n_whole)] + [
                (number, slice(first, None, n_shares))
                for number, first in product(range(n_whole, len(folds)), range(n_shares))
            ]
            for (_, wanted), results in zip(tasks, executor.map(search_fold, tasks), strict=True):
                for by_fold, own in zip(found[wanted], results, strict=True):
                    by_fold.extend(own)
        return found

    def _fit_paths(
        self,
        scorer: PathScorer,
        folds: list[Fold],
        workers: Workers,
        advance: Advance,
        wanted: slice = slice(None),
    ) -> list[list[_PathResult]]:
        """For each of the other parameters that is wanted, and each fold, the path along C."""
        samples, targets = scorer.samples, scorer.targets

        def path_of(other: dict[str, Any], fold: Fold) -> Path:
            gamma = samples.resolve_gamma(other.get("gamma", 1.0), fold.sample_weight)
            parameters = other | {"gamma": gamma}
            return Path.along(self.Cs_, fold, targets, is_alone=len(folds) == 1, **parameters)

        grid = [[path_of(other, fold) for fold in folds] for other in self._other_parameters()]
        settings = replace(
            folds[0].machine._settings(), deadline=math.inf, seconds_each=self.max_time or math.inf
        )
        jobs, is_linear = [path.job for own in grid for path in own], self._uses_linear_solvers
        # The plan is for the whole grid, so that results do not depend on how it is shared out.
        plan, grid = Plan.choose(samples, targets, jobs, settings), grid[wanted]

        def fit_and_score(paths: list[Path]) -> list[_PathResult]:
            if samples.features is not None and is_linear:
                fits = fit_linear_paths(
                    samples.features,
                    targets,
                    paths,
                    workers,
                    advance,
                    are_kernel_models=scorer.shows_models,
                )
            else:
                own = [path.job for path in paths]
                with without_cluster():
                    fits = fit_jobs(samples, targets, own, settings, workers, advance, plan)
            outcomes = (np.concatenate([fit.outcomes for fit in own]) for own in fits)
            stopped = [table[table[:, STOP] > 0] for table in outcomes]
            return list(zip(map(scorer.score, paths, fits), stopped, strict=True))

        shared = [scorer, samples, targets, *folds]
        with open_executor(workers, shared, advance, can_spread=len(jobs) > 1) as executor:
            parts = split_grid(executor, len(grid), len(folds))
            tasks = [[one for own in grid[rows] for one in own[columns]] for rows, columns in parts]
            results = executor.map(fit_and_score, tasks)
        found = {
            id(path): one
            for task in zip(tasks, results, strict=True)
            for path, one in zip(*task, strict=True)
        }
        return [[found[id(path)] for path in own] for own in grid]

    def _best_unfitted(
        self,
        machine: Any,
        samples: TrainingSamples,
        targets: Targets,
        weights: Floats | None,
        workers: Workers,
    ) -> Any:
        best = self._machine(**self.best_params_)
        if samples.features is None or not self._uses_linear_solvers:
            return best
        if len(targets) == 1:
            return as_linear(best)
        # Only SVC votes one-vs-one, so it takes over from the linear solvers' multipliers.
        if self.max_time is not None:
            # The two stages are one fit, so they share its time.
            best.max_time = self.max_time / 2
        best.classes_, everyone = machine.classes_, np.arange(len(targets.y))
        weights = check_weights(weights, len(everyone))
        fold = Fold.of(best, targets, weights, (everyone, everyone[:1]), score_train=False)
        path = Path.along([best.C], fold, targets, gamma=0.0)
        (fits,) = fit_linear_paths(samples.features, targets, [path], workers, lambda amount: None)
        store_models([best], samples, targets, [path.job], fits)
        return best.set_params(warm_start=True)
