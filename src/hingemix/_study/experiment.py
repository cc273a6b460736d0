"""Runs the study: a run for each λ, a recorded run with the best, and the exact optimum."""

from dataclasses import dataclass, replace

import numpy as np

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers
from hingemix._progress import progress_bar
from hingemix._study.optimum import Optimum, find_optimum
from hingemix._study.scaling import rescale
from hingemix._study.scoring import Mistakes, accuracies, confusions
from hingemix._study.settings import Settings
from hingemix._study.splits import Labelled, Splits, make_splits
from hingemix.svm import PegasosClassifier

# The curve holds a model for each point, so very large models get fewer points.
_MOST_RECORDED_WEIGHTS = 1 << 26


@dataclass(frozen=True, eq=False)
class Curve:
    """The final run at each recorded step. Accuracies are in percent."""

    steps: Indices
    seconds: Floats
    objective: Floats
    train_accuracy: Floats
    test_accuracy: Floats


@dataclass(frozen=True, eq=False)
class Comparison:
    """The final model beside the exact optimum. Each pair is a lower and an upper bound."""

    optimum: Optimum
    #: How far the model's objective lies above the minimum, in percent. None means unbounded.
    excess: tuple[float, float | None]
    #: These two describe the exact model, and are None unless the solver converged.
    distance: float | None = None
    test_accuracy: float | None = None


@dataclass(frozen=True, eq=False)
class Study:
    """``splits`` hold the data as it was given, and ``scaling`` says what the models saw."""

    settings: Settings
    splits: Splits
    scaling: str
    validation_errors: list[float]
    best_lambda: float
    coef: Floats
    curve: Curve
    confusion: Indices
    mistakes: Mistakes
    comparison: Comparison | None


def run_study(data: Labelled, settings: Settings) -> Study:
    with Workers(settings.n_jobs) as workers:
        given = make_splits(data, settings)
        splits, scaling = rescale(given, settings.scale)
        errors = _validation_errors(splits, settings, workers)
        # The grid descends, so a tie goes to the stronger penalty.
        lamda = settings.grid[int(np.argmin(errors))]
        coef, curve = _final_run(splits, lamda, settings, workers)
        confusion, mistakes = confusions(coef, splits.test, workers)
        comparison = None
        if settings.exact_time != 0:
            optimum = find_optimum(splits.train, len(splits.classes), lamda, settings, workers)
            comparison = _compare(optimum, coef, float(curve.objective[-1]), splits, workers)
    return Study(
        settings, given, scaling, errors, lamda, coef, curve, confusion, mistakes, comparison
    )


def _validation_errors(splits: Splits, settings: Settings, workers: Workers) -> list[float]:
    def fit(lamda: float) -> Floats:
        model = PegasosClassifier(
            lamda,
            epochs=settings.epochs_per_lambda,
            fit_intercept=False,
            random_state=settings.seed,
            n_jobs=max(1, workers.count // len(settings.grid)),
        ).fit(splits.search.X, splits.search.codes)
        advance(1)
        return model.coef_

    with progress_bar(True, "Choosing λ", len(settings.grid)) as advance:
        models = np.array(workers.map(fit, settings.grid))
    return (100 - accuracies(models, splits.validation, workers)).tolist()


def _final_run(
    splits: Splits, lamda: float, settings: Settings, workers: Workers
) -> tuple[Floats, Curve]:
    n_weights = len(splits.classes) * splits.train.X.shape[1]
    model = PegasosClassifier(
        lamda,
        epochs=settings.epochs,
        fit_intercept=False,
        curve_points=min(settings.curve_points, max(2, _MOST_RECORDED_WEIGHTS // n_weights)),
        random_state=settings.seed,
        n_jobs=workers.count,
        verbose=True,
    ).fit(splits.train.X, splits.train.codes)
    recorded = model.curve_
    return model.coef_, Curve(
        recorded["steps"],
        recorded["seconds"],
        recorded["objective"],
        accuracies(recorded["coef"], splits.train, workers),
        accuracies(recorded["coef"], splits.test, workers),
    )


def _compare(
    optimum: Optimum, coef: Floats, objective: float, splits: Splits, workers: Workers
) -> Comparison:
    # Pegasos's own objective is an upper bound too, and may be the better one.
    optimum = replace(optimum, upper=min(optimum.upper, objective))
    most = max(0.0, 100 * (objective / optimum.lower - 1)) if optimum.lower else None
    excess = 100 * (objective / optimum.upper - 1), most
    if not optimum.converged:
        return Comparison(optimum, excess)
    size = float(np.linalg.norm(optimum.coef))
    return Comparison(
        optimum,
        excess,
        100 * float(np.linalg.norm(coef - optimum.coef)) / size if size else None,
        float(accuracies(optimum.coef[None], splits.test, workers)[0]),
    )
