"""``fit --auto``: the choices that an expert would make for a table, each said in a sentence."""

import math
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning

from hingemix._compute.rows import Indices, Matrix
from hingemix._fitting.outcome import Outcome, scoring_folds
from hingemix._fitting.targets import MOST_CLASSES, looks_like_amounts
from hingemix._fitting.tuning import (
    GRIDS,
    make_search,
    needs_probabilities,
    scoring_name,
    tune,
)
from hingemix.ensemble import BaggingClassifier, BaggingRegressor
from hingemix.io import (
    SCALINGS,
    Dataset,
    Preparation,
    PreparedModel,
    Split,
    Words,
    as_table_model,
    calibrated,
    cross_validate,
    fit_prepared,
    identifiers,
    make_folds,
    quoted,
    record_columns,
    require_target,
    take_rows,
    without_columns,
)
from hingemix.svm import NystroemMachine, NystroemSVC

TUNED_KINDS = ("linear-svc", "svc", "linear-svr", "svr", "nu-svr", "nystroem-svc", "nystroem-svr")
_KERNEL_CS, _KERNEL_GAMMAS = [0.3, 3.0, 30.0], [0.25, 1.0, 4.0]
# A row's TF-IDF has length 1.
_WORD_CS = [0.1, 0.3, 1.0, 3.0]
# Within these, a fold's kernel matrix stays in the cache. A regressor has two variables a row.
_MOST_TUNING_ROWS = {"classes": 8000, "amounts": 5000}
_CACHE_MEGABYTES = 400
# An exact fit computes at least the kernel between its rows and its support vectors. At this many
# values it takes from several seconds to a minute on two cores, and grows with the rows' square.
_MOST_KERNEL_VALUES = 5e9
_N_CENTRES = 2000
_MOST_TUNING_ROWS_ON_CENTRES, _TUNING_CENTRES, _TUNING_CENTRES_PER_CLASS = 30_000, 300, 20
_KEPT_ON_CENTRES = (
    *("C", "epsilon", "kernel", "gamma", "degree", "coef0"),
    *("class_weight", "probability", "tol", "max_time"),
)
# A class is rare if the largest has so many times its rows. Many classes differ more by chance.
_RARE_RATIO, _RARE_RATIO_OF_MANY, _MANY_CLASSES = 4, 10, 10


@dataclass(frozen=True)
class Settings:
    """What the command's flags say. None leaves the choice open."""

    #: From a kind, such as "svc", and parameters. It refuses those that the kind does not take.
    make: Callable[[str, dict[str, Any]], Any]
    kind: str | None
    #: C, gamma and epsilon are lists.
    parameters: dict[str, Any]
    scale: str | None
    scoring: str | None
    n_folds: int
    bag: int | None
    seed: int
    date_order: str | None
    #: Columns that the user has called text, and all that they have chosen by name.
    text: Collection[str]
    chosen: Collection[str]


def fit_automatically(data: Dataset, settings: Settings, notify: Callable[[str], None]) -> Outcome:
    """``notify`` gets each choice as it is made."""
    notes: list[str] = []

    def say(choice: str) -> None:
        notes.append(choice)
        notify(choice)

    data = _without_identifiers(data, settings.chosen, say)
    kinds = [settings.kind] if settings.kind else _kinds_for(data, say)
    if not settings.kind and "n_components" in settings.parameters:
        kinds = [f"nystroem-{kinds[-1]}"]
    candidates, scoring, preparation = _check_and_prepare(kinds, data, settings, say)
    first = next(iter(candidates.values()))
    if is_regressor(first):
        say("The targets are standardised for the fit, so C and ε are in units of their deviation.")
    if is_classifier(first):
        scoring = _weigh_classes(candidates, data.train, scoring, settings, say)
    searches: list[Any] = []
    if kinds[0] in TUNED_KINDS:
        _drop_needless_kernel(candidates, preparation, data.train, say)
        if not settings.kind:
            _move_to_centres_if_slow(candidates, preparation, data.train, settings, say)
        first, searches = _choose(candidates, preparation, data.train, scoring, settings, say)
    model, held_out = _fit_and_calibrate(first, preparation, data.train, settings, say)
    model = replace(model, notes=tuple(notes))
    table = as_table_model(
        model,
        encoding="auto",
        text=list(settings.text) or None,
        scale_target=True,
        calibrate=held_out is not None,
        random_state=settings.seed,
    )
    names = preparation.column_names or None
    record_columns(table, len(names) if names else preparation.width, names)
    search = searches[0] if searches else None
    return Outcome(model, table, data, search, searches[1:], held_out)


def _without_identifiers(data: Dataset, chosen: Collection[str], say: Callable) -> Dataset:
    found = [name for name in identifiers(data, counters=True) if name not in chosen]
    if not 0 < len(found) < data.train.X.shape[1] + len(data.train.text):
        return data
    say(f"Left out, as identifiers: {quoted(found)}. --features chooses the columns yourself.")
    return without_columns(data, found)


def _kinds_for(data: Dataset, say: Callable) -> list[str]:
    require_target(data)
    y = np.asarray(data.train.y)
    subject = f"{data.target_name!r} holds" if data.target_name else "The targets are"
    n_values = len(np.unique(y))
    if looks_like_amounts(y, data.target_name):
        could_be_classes = y.dtype.kind == "i" and n_values <= MOST_CLASSES
        other = "; --model svc takes them as classes" * could_be_classes
        say(f"{subject} amounts, with {n_values:,} different values, so this is regression{other}.")
        return ["linear-svr", "svr"]
    other = "; --model svr takes them as amounts" * (y.dtype.kind == "i" and n_values > 2)
    say(f"{subject} {n_values:,} classes, so this is classification{other}.")
    return ["linear-svc", "svc"]


def _check_and_prepare(
    kinds: list[str], data: Dataset, settings: Settings, say: Callable
) -> tuple[dict[str, Any], str | None, Preparation]:
    """The estimators that take the given flags, the score's name, and the preparation."""
    candidates, causes, scoring = {}, [], None
    for kind in kinds:
        try:
            candidates[kind] = _make(kind, settings)
        except ValueError as error:
            causes = [str(error)]
    first = next(iter(candidates.values()), None)
    causes = [] if candidates else causes
    try:
        if first is not None:
            _check_targets(data, first, settings)
            scoring = scoring_name(settings.scoring, first)
    except ValueError as error:
        causes.append(str(error))
    try:
        preparation = _prepare(data, settings, is_mixture=kinds == ["mixture"])
    except ValueError as error:
        causes.append(str(error))
    if causes:
        raise ValueError("\n".join(causes))
    _describe(preparation, data, say)
    return candidates, scoring, preparation


def _make(kind: str, settings: Settings) -> Any:
    """Every classifier will have probabilities. A grid stands in with its first value."""
    given = {
        name: value[:1] if name in GRIDS and kind in TUNED_KINDS else value
        for name, value in settings.parameters.items()
        if name != "probability"
    }
    if needs_probabilities(settings.scoring):
        given["probability"] = True
    if kind in ("svc", "svr", "nu-svr"):
        given.setdefault("cache_size", _CACHE_MEGABYTES)
    is_absolute = any(word in (settings.scoring or "").lower() for word in ("mae", "absolute"))
    if kind == "linear-svr" and not is_absolute:
        # Squared errors are what R² counts.
        given.setdefault("loss", "squared_epsilon_insensitive")
    return settings.make(kind, given)


def _check_targets(data: Dataset, estimator: Any, settings: Settings) -> None:
    if not (is_classifier(estimator) or is_regressor(estimator)):
        if settings.bag or settings.scoring:
            raise ValueError("--bag and --scoring are for classifiers and regressors.")
        return
    require_target(data)
    if is_regressor(estimator) and np.asarray(data.train.y).dtype.kind == "U":
        raise ValueError(f"Regression needs numbers, but {data.target_name!r} holds text.")
    make_folds(estimator, data.train, settings.n_folds, settings.seed)


def _prepare(data: Dataset, settings: Settings, *, is_mixture: bool) -> Preparation:
    X = data.train.X
    if is_mixture and not X.shape[1]:
        raise ValueError("A mixture needs numeric columns, and the table has none.")
    # Pixels and counts share one unit, and the rare ones must not be blown up.
    has_one_unit = data.image_shape is not None or sparse.issparse(X)
    has_gaps = X.dtype.kind == "f" and X.size and np.isnan(X.sum())
    return Preparation.learn(
        data,
        scale=settings.scale or ("max" if has_one_unit else "standard"),
        fill=not is_mixture and bool(has_gaps or not has_one_unit),
        use_text=not is_mixture,
        is_automatic=True,
        never_dates=settings.text,
        date_order=settings.date_order,
    )


def _describe(preparation: Preparation, data: Dataset, say: Callable) -> None:
    X = data.train.X
    if preparation.scale in SCALINGS:
        say(f"The numbers are scaled: {SCALINGS[preparation.scale]}; --scale changes that.")
    n_gaps = int(np.isnan(X.data if sparse.issparse(X) else X).sum())
    if n_gaps and preparation.fills is not None:
        say(f"Missing numbers get their column's median. The training rows lack {n_gaps:,}.")
    if data.train.text and not preparation.encoders:
        say(f"These columns hold text, which a mixture leaves out: {quoted(data.train.text)}.")
    for note in preparation.notes(data.train):
        say(note)


def _weigh_classes(
    candidates: dict[str, Any], rows: Split, scoring: str | None, settings: Settings, say: Callable
) -> str:
    """Give the candidates balanced weights if a class is rare, and return the score to tune for."""
    classes, counts = np.unique(np.asarray(rows.y), return_counts=True)
    if (is_lone := counts == 1).any():
        # Balanced weights would give a slip of the pen the weight of a whole class.
        say(f"These classes have one row each, too few to learn from: {quoted(classes[is_lone])}.")
        classes, counts = classes[~is_lone], counts[~is_lone]
    ratio = _RARE_RATIO if len(classes) <= _MANY_CLASSES else _RARE_RATIO_OF_MANY
    is_rare = counts.max() >= ratio * counts.min()
    if is_rare and "class_weight" not in settings.parameters:
        for estimator in candidates.values():
            estimator.set_params(class_weight="balanced")
        say(
            f"Class {classes.tolist()[counts.argmin()]!r} is rare, with "
            f"{counts.min() / counts.sum():.1%} of the rows, so the classes get balanced weights; "
            "--class-weight none changes that."
        )
    return scoring or ("roc_auc" if is_rare or len(is_lone) == 2 else "accuracy")


def _drop_needless_kernel(
    candidates: dict[str, Any], preparation: Preparation, rows: Split, say: Callable
) -> None:
    if len(candidates) < 2:
        return
    kernel_kind = list(candidates)[1]
    if _has_only_words(preparation):
        reason = "On words alone, a kernel adds little"
    elif (
        kernel_kind == "svc"
        and rows.X.shape[0] ** 2 > _MOST_KERNEL_VALUES
        and len(np.unique(np.asarray(rows.y))) > NystroemSVC._most_classes
    ):
        reason = "On so many rows and classes, a kernel is slow"
    else:
        return
    say(f"{reason}, so only a linear model is tuned; --model {kernel_kind} changes that.")
    del candidates[kernel_kind]


def _move_to_centres_if_slow(
    candidates: dict[str, Any],
    preparation: Preparation,
    rows: Split,
    settings: Settings,
    say: Callable,
) -> None:
    """Put the kernel on centres, if a sample shows that the exact fit would take too long."""
    n_rows, kind = rows.X.shape[0], list(candidates)[-1]
    if kind not in ("svc", "svr") or n_rows**2 <= _MOST_KERNEL_VALUES:
        return
    exact, size = candidates[kind], min(_MOST_TUNING_ROWS.values())
    sample, trial = take_rows(rows, _sample(exact, rows, size, settings)), clone(exact)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fit_prepared(trial, preparation, sample, scale_target=True)
    n_support = n_rows * len(trial.support_) / sample.X.shape[0]
    if n_rows * n_support <= _MOST_KERNEL_VALUES:
        return
    say(
        f"An exact kernel fit of {n_rows:,} rows would take too long, with about "
        f"{float(f'{n_support:.2g}'):,.0f} support vectors. So the kernel model has "
        f"{_N_CENTRES:,} centres, as in --model nystroem-{kind}; --model {kind} changes that."
    )
    kept = {name: value for name, value in exact.get_params().items() if name in _KEPT_ON_CENTRES}
    on_centres = settings.make(f"nystroem-{kind}", {"n_components": _N_CENTRES})
    candidates[f"nystroem-{kind}"] = on_centres.set_params(**kept)
    del candidates[kind]


def _for_tuning(estimator: Any, rows: Split) -> Any:
    """A machine on centres is tuned with fewer of them."""
    if not isinstance(estimator, NystroemMachine):
        return estimator
    n_classes = len(np.unique(np.asarray(rows.y))) if is_classifier(estimator) else 1
    enough = max(_TUNING_CENTRES, _TUNING_CENTRES_PER_CLASS * n_classes)
    return clone(estimator).set_params(n_components=min(estimator.n_components, enough))


def _has_only_words(preparation: Preparation) -> bool:
    return 0 < len(preparation.named(Words)) == len(preparation.column_names)


def _choose(
    candidates: dict[str, Any],
    preparation: Preparation,
    rows: Split,
    scoring: str | None,
    settings: Settings,
    say: Callable,
) -> tuple[Any, list[Any]]:
    """The best estimator, unfitted, and the searches with its own first."""
    first, scoring, n_rows = next(iter(candidates.values())), scoring or "r2", rows.X.shape[0]
    most = _MOST_TUNING_ROWS["classes" if is_classifier(first) else "amounts"]
    if any(isinstance(one, NystroemMachine) for one in candidates.values()):
        most = _MOST_TUNING_ROWS_ON_CENTRES
    among = f"all {n_rows:,} rows"
    if n_rows > most and any(hasattr(one, "kernel") for one in candidates.values()):
        rows, among = take_rows(rows, _sample(first, rows, most, settings)), f"{most:,} of the rows"
    folds = make_folds(first, rows, settings.n_folds, settings.seed)
    name = "AUC" if scoring == "roc_auc" else "R²" if scoring == "r2" else scoring
    say(f"Tuning for {name}, in {len(folds)} folds of {among}; --scoring and --folds change that.")
    tuned = []
    for estimator in candidates.values():
        grids = _grids(estimator, preparation, rows, settings)
        tried = _for_tuning(estimator, rows)
        search = make_search(tried, grids, cv=folds, scoring=scoring, refit=False)
        with warnings.catch_warnings():
            # A candidate that is cut short can still be scored. Only the last fit warns.
            warnings.simplefilter("ignore", ConvergenceWarning)
            tune(search, preparation, rows, scale_target=True)
        tuned.append((clone(estimator).set_params(**search.best_params_), search))
        best = ", ".join(f"{key}={_brief(value)}" for key, value in search.best_params_.items())
        spread = search.cv_results_["std_test_score"][search.best_index_]
        count, title = len(search.cv_results_["params"]), _title(estimator)
        which = f"best of {count} {title} models" if count > 1 else f"{title} model"
        if tried is not estimator:
            which += f" on {tried.n_components:,} centres"
        say(f"The {which} has {best}, and scores {search.best_score_:.4f} ± {spread:.4f}.")
    if len(tuned) > 1:
        gains = _fold_scores(tuned[1][1]) - _fold_scores(tuned[0][1])
        if gains.mean() > gains.std(ddof=1) / math.sqrt(len(gains)):
            tuned.reverse()
            say(f"The {_title(tuned[0][0])} model wins; --model changes that.")
        else:
            say("The linear model wins, as the other is not clearly better; --model changes that.")
    return tuned[0][0], [search for _, search in tuned]


def _brief(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _title(estimator: Any) -> str:
    return getattr(estimator, "kernel", "linear").replace("rbf", "RBF")


def _fold_scores(search: Any) -> Any:
    keys = (f"split{k}_test_score" for k in range(search.n_splits_))
    return np.array([search.cv_results_[key][search.best_index_] for key in keys])


def _sample(estimator: Any, rows: Split, size: int, settings: Settings) -> Indices:
    """Classes keep their shares. With balanced weights, the rare ones keep all their rows."""
    order = np.random.default_rng(settings.seed).permutation(rows.X.shape[0])
    if is_classifier(estimator):
        _, codes, counts = np.unique(
            np.asarray(rows.y)[order], return_inverse=True, return_counts=True
        )
        ranks = np.empty(len(order))
        ranks[codes.argsort(kind="stable")] = np.concatenate([np.arange(n) for n in counts])
        keeps_rare = estimator.class_weight == "balanced" and settings.scoring is None
        order = order[(ranks if keeps_rare else ranks / counts[codes]).argsort(kind="stable")]
    return np.sort(order[:size])


def _grids(
    estimator: Any, preparation: Preparation, rows: Split, settings: Settings
) -> dict[str, Any]:
    given = {name: settings.parameters[name] for name in GRIDS if name in settings.parameters}
    if getattr(estimator, "kernel", "linear") != "rbf":
        has_words = _has_only_words(preparation) and not hasattr(estimator, "kernel")
        return ({"C": _WORD_CS} if has_words else {}) | given
    scale = _gamma_scale(preparation.apply(rows, warn=False))
    gammas = [float(f"{factor * scale:.2g}") for factor in _KERNEL_GAMMAS]
    return {"C": _KERNEL_CS, "gamma": gammas} | given


def _gamma_scale(X: Matrix) -> float:
    """One over the sum of the features' variances: half the mean squared distance of two rows."""
    X = X.astype(np.float64)
    if not sparse.issparse(X):
        return 1 / (float(X.var(axis=0).sum()) or 1.0)
    total = X.data @ X.data / X.shape[0] - np.square(np.asarray(X.mean(axis=0))).sum()
    return 1 / float(total) if total > 0 else 1.0


def _fit_and_calibrate(
    estimator: Any, preparation: Preparation, rows: Split, settings: Settings, say: Callable
) -> tuple[PreparedModel, Any]:
    """The model, and its answers in cross-validation if it is a classifier or regressor."""
    if not (is_classifier(estimator) or is_regressor(estimator)):
        return fit_prepared(estimator, preparation, rows), None
    if settings.bag:
        bagging = BaggingClassifier if is_classifier(estimator) else BaggingRegressor
        run = {"random_state": settings.seed, "n_jobs": estimator.n_jobs, "verbose": True}
        estimator = bagging(estimator.set_params(verbose=False, n_jobs=None), settings.bag, **run)
    elif hasattr(estimator, "probability") and len(np.unique(np.asarray(rows.y))) > 2:
        # Votes are too coarse to calibrate, so each pair of classes gets its own sigmoid.
        estimator.set_params(probability=True)
    model = fit_prepared(estimator, preparation, rows, scale_target=True)
    folds = scoring_folds(estimator, rows, settings.n_folds, settings.seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model, held_out = calibrated(model, cross_validate(model, rows, folds, verbose=True))
    if is_classifier(estimator):
        say("Probabilities are calibrated on held-out rows, to the classes' shares in the data.")
    else:
        n_errors = len(np.asarray(held_out.y))
        say(f"The errors on {n_errors:,} held-out rows are stored, for predict --interval.")
    return model, held_out
