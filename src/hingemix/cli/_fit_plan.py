"""What ``hingemix fit`` fits: one estimator, which it may first tune and may then bag."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection import StratifiedKFold

import hingemix
from hingemix._compute.rows import Matrix
from hingemix.cli._model_options import configure, make_estimator

_GRIDS = {"C": "Cs", "gamma": "gammas"}
_OTHER_TUNING = {
    **dict.fromkeys(("linear-svc", "pegasos"), "For a linear SVM, give it --kernel linear."),
    "mixture": "`hingemix cluster` chooses a mixture's size and family.",
}


@dataclass(frozen=True)
class Plan:
    """Unfitted estimators. ``search`` and ``ensemble`` are None unless they were asked for."""

    estimator: Any
    search: Any = None
    ensemble: Any = None

    @classmethod
    def of(
        cls,
        kind: str,
        parameters: dict[str, Any],
        tune: bool,
        folds: int | None,
        bag: int | None,
        seed: int,
        n_jobs: int | None,
    ) -> Self:
        if tune and kind != "svc":
            advice = _OTHER_TUNING.get(kind, "In Python, GridSearchCV tunes this model.")
            raise ValueError(f"--tune is for --model svc, not {kind}. {advice}")
        if tune and "device" in parameters:
            raise ValueError("--tune runs on the CPU only. Tune first, then fit with --device.")
        if folds and not tune:
            raise ValueError("--folds needs --tune.")
        running: dict[str, Any] = {"random_state": seed, "n_jobs": n_jobs, "verbose": True}
        fixed = {k: v for k, v in parameters.items() if not (tune and k in _GRIDS)}
        estimator, search, ensemble = make_estimator(kind, fixed, **running), None, None
        if tune:
            grids: dict[str, Any] = {grid: parameters.get(name) for name, grid in _GRIDS.items()}
            # Files are often sorted, so the folds are shuffled.
            cv = StratifiedKFold(folds or 5, shuffle=True, random_state=seed)
            search = hingemix.SVCCV(cv=cv, refit=not bag, **grids, **fixed, **running)
        if bag:
            if not (is_classifier(estimator) or is_regressor(estimator)):
                raise ValueError(f"--bag is for classifiers and regressors, not --model {kind}.")
            name = "BaggingClassifier" if is_classifier(estimator) else "BaggingRegressor"
            ensemble = getattr(hingemix, name)(n_estimators=bag, **running)
        return cls(estimator, search, ensemble)

    def fit(self, X: Matrix, y: NDArray | None, *, out_of_bag: bool) -> tuple[Any, Any]:
        """The model to save, and the search if there was one."""
        model = self.search or self.estimator
        if self.search is not None or self.ensemble is None:
            model.fit(X, y)
        if self.ensemble is not None:
            best = {} if self.search is None else self.search.best_params_
            member = clone(self.estimator).set_params(verbose=False, n_jobs=None, **best)
            model = self.ensemble.set_params(estimator=member, oob_score=out_of_bag)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".* rows were never left out")
                model.fit(X, y)
        # The progress bar and the threads belong to this run, not to the next user of the model.
        configure(model, verbose=False, n_jobs=None)
        return model, self.search
