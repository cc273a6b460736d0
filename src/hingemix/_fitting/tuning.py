"""Makes the search that suits an estimator, and runs it on a table's rows."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.base import clone, is_classifier

from hingemix._compute.rows import Floats
from hingemix._fitting.scores import mean_auc
from hingemix.io import Answers, Preparation, PreparedModel, Split, fit_prepared
from hingemix.svm import SVC, SVCCV, SVR, SVRCV, WarmStartSearch, keeping_decisions

#: For each parameter that can be tuned, the search's name for its values.
GRIDS = {"C": "Cs", "gamma": "gammas", "epsilon": "epsilons"}
_SHORT_NAMES = {
    "auc": "roc_auc",
    "mae": "neg_mean_absolute_error",
    "rmse": "neg_root_mean_squared_error",
}
#: These need to know which of two classes is looked for.
_OF_ONE_CLASS = {
    "f1": metrics.f1_score,
    "recall": metrics.recall_score,
    "precision": metrics.precision_score,
    "jaccard": metrics.jaccard_score,
}
_REGRESSION_WORDS = ("r2", "error", "deviance", "explained_variance")


def scoring_name(given: str | None, estimator: Any) -> str | None:
    """scikit-learn's name for the score, which must suit the estimator."""
    if given is None:
        return None
    name = given.lower().replace("-", "_")
    name = _SHORT_NAMES.get(name, name)
    is_for_amounts = any(word in name for word in _REGRESSION_WORDS)
    if name not in metrics.get_scorer_names() or is_for_amounts == is_classifier(estimator):
        kind, usual = "regressor", "r2, mae, rmse"
        if is_classifier(estimator):
            kind, usual = "classifier", "accuracy, balanced_accuracy, auc, average_precision, f1"
        raise ValueError(
            f"--scoring {given} is no score of a {kind}. Use {usual}, or another of "
            "scikit-learn's names."
        )
    if needs_probabilities(name) and not getattr(estimator, "probability", False):
        raise ValueError(f"--scoring {given} needs --model svc with --probability.")
    return name


def needs_probabilities(name: str | None) -> bool:
    return any(part in (name or "") for part in ("log_loss", "brier", "roc_auc_ov"))


def make_search(estimator: Any, grids: dict[str, Any], **settings: Any) -> Any:
    """``grids`` has the values to try, by parameter. The others keep their default grids."""
    given = {GRIDS[name]: values for name, values in grids.items()}
    if type(estimator) not in (SVC, SVR):
        if len(epsilons := given.pop("epsilons", ())) > 1:
            raise ValueError("Only --model svr tunes --epsilon.")
        estimator = clone(estimator).set_params(**{"epsilon": epsilons[0]} if epsilons else {})
        run = {"n_jobs": estimator.n_jobs, "verbose": estimator.verbose}
        return WarmStartSearch(estimator, **given, **run, **settings)
    search = SVCCV() if type(estimator) is SVC else SVRCV()
    known = search.get_params()
    fixed = {name: value for name, value in estimator.get_params().items() if name in known}
    return search.set_params(**fixed, **given, **settings)


def tune(
    search: Any, preparation: Preparation, rows: Split, *, scale_target: bool = False
) -> PreparedModel:
    """Fit the search itself. The model holds it, or its best estimator if a file cannot hold it."""
    name = search.scoring
    search.scoring = _scorer(name, rows.y) if is_classifier(search) else name
    model = fit_prepared(search, preparation, rows, scale_target=scale_target)
    search.scoring = name
    if isinstance(search, WarmStartSearch) and search.refit:
        return replace(model, estimator=search.best_estimator_)
    return model


def tune_with_answers(
    search: Any, preparation: Preparation, rows: Split
) -> tuple[PreparedModel, Answers | None]:
    """``tune``, with what ``cross_validate`` would answer, if the search's own folds tell that."""
    with keeping_decisions(search) as kept:
        model = tune(search, preparation, rows)
    # Under a limit, a fit that starts from the last C gets further than the model's own does.
    if not kept or search.max_time or search.max_iter != -1:
        return model, None
    if getattr(search, "probability", False):
        return model, None
    tests, parts = zip(*kept, strict=True)
    y, decisions = np.asarray(rows.y)[np.concatenate(tests)], np.concatenate(parts)
    folds = np.arange(len(tests)).repeat([len(test) for test in tests])
    if not is_classifier(search):
        return model, Answers(y, decisions, folds=folds)
    # A class with fewer rows than folds is scored in fewer folds.
    if np.unique(y, return_counts=True)[1].min() < len(tests):
        return model, None
    return model, Answers(y, search.classes_[(decisions >= 0).astype(int)], decisions, folds=folds)


def best_candidate(estimator: Any, search: Any) -> Any:
    """An unfitted estimator with the search's best parameters."""
    return clone(getattr(search, "estimator", estimator)).set_params(**search.best_params_)


def _scorer(name: str | None, y: Any) -> Any:
    """Of two classes, the rarer is the one to find. For more, scores are means over the classes."""
    classes, counts = np.unique(y, return_counts=True)
    if name == "roc_auc":
        known = {"classes": classes, "counts": counts}
        return metrics.make_scorer(_auc, response_method="decision_function", **known)
    if name not in (*_OF_ONE_CLASS, "average_precision"):
        return name
    if len(classes) > 2:
        if name == "average_precision":
            raise ValueError("--scoring average_precision needs two classes. Use auc or f1.")
        return metrics.make_scorer(_OF_ONE_CLASS[name], average="macro", zero_division=0)
    rarer = classes[int(counts[-1] <= counts[0])]
    if name in _OF_ONE_CLASS:
        return metrics.make_scorer(_OF_ONE_CLASS[name], pos_label=rarer, zero_division=0)
    return metrics.make_scorer(
        metrics.average_precision_score, response_method="decision_function", pos_label=rarer
    )


def _auc(y: NDArray, scores: Floats, classes: NDArray, counts: NDArray) -> float:
    if len(classes) > (2 if scores.ndim == 1 else scores.shape[1]):
        # A class whose only row is held out has no scores.
        classes = classes[(counts > 1) | ~np.isin(classes, y)]
    return mean_auc(np.where(np.isin(y, classes), classes.searchsorted(y), -1), scores)


def edge_notes(search: Any, *, is_scaled: bool) -> list[str]:
    """Where the score still rises at the end of the grid, the best value may lie beyond it."""
    scores, notes = search.cv_results_["mean_test_score"], []
    for name, best in search.best_params_.items():
        tried = search.cv_results_[f"param_{name}"]
        if tried.dtype == object or len(set(tried)) < 3 or tried.min() < best < tried.max():
            continue
        if best and scores[tried != best].max() < search.best_score_:
            advice = "" if is_scaled else ", or add --scale standard if the columns' units differ"
            notes.append(f"The best {name} is at the edge of the grid. Widen --{name}{advice}.")
    return notes
