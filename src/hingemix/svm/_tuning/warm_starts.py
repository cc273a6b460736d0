"""A grid search for the machines whose fits share no kernel work.

Those are the linear ones, `NuSVR` and the machines on centres. In each fold, a fit starts from the
solution at the C below.
"""

import time
import warnings
from itertools import product
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags

from hingemix._compute.executor import open_executor, without_cluster
from hingemix._compute.rows import Indices
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix._validation import all_or_nothing, check_matrix
from hingemix.svm._kernel.kernels import KERNELS, Kernel
from hingemix.svm._kernel.samples import TrainingSamples
from hingemix.svm._tuning.grids import costs_to_try, gammas_to_try, target_unit
from hingemix.svm._tuning.scoring import Rescaled, named_scorers, results_table
from hingemix.svm._tuning.search import Prepare, PreparedFold, Search

# A linear model has few weights for its rows, so it takes a smaller C than a kernel machine.
_LINEAR_UNIT = 0.1


class WarmStartSearch(Search):
    """Tunes an estimator's C and, if it has one, its γ. The rest is as in `SVCCV`."""

    def __init__(
        self,
        estimator: Any,
        Cs: Any = None,
        gammas: Any = None,
        cv: Any = None,
        *,
        scoring: Any = None,
        refit: bool = True,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.estimator = estimator
        self.Cs, self.gammas, self.cv, self.scoring, self.refit = Cs, gammas, cv, scoring, refit
        self.n_jobs, self.verbose = n_jobs, verbose

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)

    @all_or_nothing
    def _fit(
        self, X: Any, y: Any, prepare: Prepare | None, sample_weight: Any, groups: Any
    ) -> Self:
        if sample_weight is not None:
            raise ValueError("This search takes no sample_weight.")
        X, y = check_matrix(X), np.asarray(y)
        scorer = named_scorers(self.estimator, self.scoring)["score"]
        cv = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(cv.split(X, y, groups))
        with Workers(self.n_jobs) as workers:
            self._choose_grid(X, y, workers)
            others = [{"gamma": gamma} for gamma in self.gammas_] or [{}]
            n_fits = len(others) * len(set(self.Cs_)) * len(splits)
            with progress_bar(self.verbose, "Tuning", n_fits) as advance:

                def search_fold(split: tuple[Indices, Indices]) -> list[dict[float, dict]]:
                    fold = PreparedFold(X, y) if prepare is None else prepare(split[0])
                    with without_cluster():
                        return [self._path(fold, *split, one, scorer, advance) for one in others]

                # A candidate that is cut short can still be scored. Only the last fit warns.
                with warnings.catch_warnings(), open_executor(workers, [X, y], advance) as executor:
                    warnings.simplefilter("ignore", ConvergenceWarning)
                    by_fold = executor.map(search_fold, splits)
        candidates = list(product(self.Cs_, range(len(others))))
        self.cv_results_ = results_table(
            [{"C": C, **others[k]} for C, k in candidates],
            [[paths[k][C] for paths in by_fold] for C, k in candidates],
        )
        self.n_splits_ = len(splits)
        self._choose_best(self.cv_results_)
        if self.refit:
            self.best_estimator_ = clone(self.estimator).set_params(**self.best_params_).fit(X, y)
        return self

    def _choose_grid(self, X: Any, y: Any, workers: Workers) -> None:
        samples = TrainingSamples(X, Kernel("linear"), None, workers)
        scale, given = samples.resolve_gamma("scale", None), self.estimator.get_params()
        kernel = KERNELS[given.get("kernel", "linear")]
        is_regression, has_gamma = not is_classifier(self.estimator), "gamma" in kernel.parameters
        unit = 1.0 if has_gamma else _LINEAR_UNIT * scale
        # With a squared loss, C does not depend on the targets' unit.
        is_squared = given.get("loss", "").startswith("squared") or "n_components" in given
        if is_regression and not is_squared:
            unit *= target_unit(y)
        self.Cs_ = costs_to_try(self.Cs, unit, is_regression=is_regression and has_gamma)
        self.gammas_ = gammas_to_try(self.gammas, kernel.widest_gamma, scale) if has_gamma else []

    def _path(
        self,
        fold: PreparedFold,
        train: Indices,
        test: Indices,
        other: dict[str, Any],
        scorer: Any,
        advance: Any,
    ) -> dict[float, dict[str, float]]:
        """For each C, the times and the score under their names in ``cv_results_``."""
        machine = clone(self.estimator).set_params(warm_start=True, verbose=False, **other)
        model, y, found = machine, fold.y[test], {}
        if not is_classifier(machine):
            model, y = Rescaled(machine, fold.offset, fold.unit), fold.offset + fold.unit * y
        seen, held = fold.X[train], fold.X[test]
        for C in sorted(set(self.Cs_)):
            started = time.perf_counter()
            machine.set_params(C=C).fit(seen, fold.y[train])
            fitted = time.perf_counter()
            score = model.score(held, y) if scorer is None else scorer(model, held, y)
            seconds = {"fit_time": fitted - started, "score_time": time.perf_counter() - fitted}
            found[C] = {**seconds, "test_score": score}
            advance(1)
        return found
