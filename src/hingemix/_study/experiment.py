"""The Pegasos study: choose λ on validation rows, train with it, and compare with the optimum.

Pegasos (Shalev-Shwartz, Singer, Srebro and Cotter, Mathematical Programming 127, 2011) minimises

    F(θ) = (λ/2)‖θ‖² + (1/N) Σ max(0, 1 − yᵢ θ·xᵢ)

for a fixed number of epochs, and cannot tell how close it came. With C = 1/(λN), F is λ times the
objective of `LinearSVC`. So λ times that solver's dual and primal values are a lower and an upper
bound on the minimum of F. It stops at a relative gap of ``RELATIVE_GAP`` or at its time limit, and
the bounds hold in both cases.

``coef`` has a row for each class, or just one, whose positive side is the second of two classes.
"""

import warnings
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from hingemix._compute.rows import Floats, Indices, linear_scores
from hingemix._compute.threads import Workers, single_threaded_blas, spans
from hingemix._progress import progress_bar
from hingemix._study.search import Search, least_excess
from hingemix._study.settings import Settings
from hingemix._study.splits import Labelled, Samples, Splits, make_splits, rescale
from hingemix.svm import LinearSVC, PegasosClassifier

# The curve holds a model for each point, so very large models get fewer points.
_MOST_RECORDED_WEIGHTS = 1 << 26
RELATIVE_GAP = 1e-4
_SECONDS_PER_PROBLEM = 2.0
_MOST_SECONDS = 15.0
_VALUES_PER_TASK = 1 << 18


@dataclass(frozen=True, eq=False)
class Curve:
    """The final run at each recorded step. Accuracies are in percent."""

    steps: Indices
    epochs: Floats
    seconds: Floats
    objective: Floats
    train_accuracy: Floats
    test_accuracy: Floats


@dataclass(frozen=True, eq=False)
class Mistakes:
    """Misclassified rows, worst first. ``deficits`` are the winning decision less the true one."""

    positions: Indices
    predicted: Indices
    deficits: Floats


@dataclass(frozen=True, eq=False)
class Optimum:
    """Bounds on the minimum, as a mean over the binary problems, and the solver's model."""

    lower: float
    upper: float
    converged: bool
    coef: Floats
    seconds: float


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
    """``splits`` hold the data as it was given, and ``scaling`` says how it was then scaled."""

    settings: Settings
    splits: Splits
    scaling: str
    search: Search
    coef: Floats
    curve: Curve
    confusion: Indices
    mistakes: Mistakes
    comparison: Comparison | None


def run_study(data: Labelled, settings: Settings) -> Study:
    """Train each λ, train the best again while recording its progress, and find the optimum."""
    with Workers(settings.n_jobs) as workers:
        given = make_splits(data, settings)
        splits, scaling = rescale(given, settings.scale)
        search = _search(splits, settings, workers)
        lamda = search.best
        coef, curve = _final_run(splits, lamda, settings, workers)
        confusion, mistakes = _confusions(coef, splits.test, workers)
        comparison = None
        if settings.exact_time != 0:
            optimum = _find_optimum(splits.train, len(splits.classes), lamda, settings, workers)
            comparison = _compare(optimum, coef, float(curve.objective[-1]), splits, workers)
    return Study(settings, given, scaling, search, coef, curve, confusion, mistakes, comparison)


def _search(splits: Splits, settings: Settings, workers: Workers) -> Search:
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
    n_rows = len(splits.validation)
    mistakes = n_rows - _count_correct(models, splits.validation, workers)
    excess = least_excess(models, settings.grid, splits.search, workers)
    return Search(settings.grid, n_rows, mistakes.tolist(), excess)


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
        recorded["steps"] / len(splits.train),
        recorded["seconds"],
        recorded["objective"],
        _accuracies(recorded["coef"], splits.train, workers),
        _accuracies(recorded["coef"], splits.test, workers),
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
        float(_accuracies(optimum.coef[None], splits.test, workers)[0]),
    )


def _find_optimum(
    samples: Samples, n_classes: int, lamda: float, settings: Settings, workers: Workers
) -> Optimum:
    positives = [1] if n_classes == 2 else list(range(n_classes))
    started, n_threads = perf_counter(), min(workers.count, len(positives))
    deadline = started + (
        settings.exact_time or min(_SECONDS_PER_PROBLEM * len(positives), _MOST_SECONDS)
    )

    def solve(position: int) -> LinearSVC:
        # Each problem gets an equal share of the time that is left.
        rounds_left = -(-(len(positives) - position) // n_threads)
        model = LinearSVC(
            loss="hinge",
            C=1 / (lamda * len(samples)),
            fit_intercept=False,
            tol=RELATIVE_GAP,
            max_time=max((deadline - perf_counter()) / rounds_left, 1e-3),
            random_state=settings.seed,
            n_jobs=workers.count // n_threads,
        ).fit(samples.X, samples.codes == positives[position])
        advance(1)
        return model

    # A certificate describes only a model's worst problem, so each is fitted by itself.
    with progress_bar(True, "Exact optimum", len(positives)) as advance, warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The study reports the bounds instead.
        models = workers.map(solve, range(len(positives)))
    certificates = [model.certificate_ for model in models]
    return Optimum(
        lower=lamda * float(np.mean([max(each.dual, 0) for each in certificates])),
        upper=lamda * float(np.mean([each.primal for each in certificates])),
        converged=all(each.converged for each in certificates),
        coef=np.vstack([model.coef_ for model in models]),
        seconds=perf_counter() - started,
    )


def _accuracies(models: Floats, samples: Samples, workers: Workers) -> Floats:
    """The accuracy in percent of each ``coef`` in a stack of them."""
    return 100 * _count_correct(models, samples, workers) / len(samples)


def _count_correct(models: Floats, samples: Samples, workers: Workers) -> Indices:
    X, columns = samples.X, np.ascontiguousarray(models.reshape(-1, models.shape[2]).T)

    def count(rows: slice) -> Indices:
        # With hundreds of models, converting a few rows to float64 for a matrix product is faster.
        scores = (X[rows].astype(np.float64, copy=False) @ columns).reshape(-1, *models.shape[:2])
        return (_class_scores(scores).argmax(axis=2) == samples.codes[rows, None]).sum(axis=0)

    rows_per_task = max(1, _VALUES_PER_TASK // max(columns.shape[1], X.size // len(samples)))
    with single_threaded_blas():
        correct = workers.map(count, spans(len(samples), rows_per_task))
    return np.sum(correct, axis=0)


def _confusions(coef: Floats, samples: Samples, workers: Workers) -> tuple[Indices, Mistakes]:
    """The counts of true (rows) against predicted (columns) classes, and the mistakes."""
    scores = _class_scores(linear_scores(samples.X, coef, workers))
    predicted = scores.argmax(axis=1)
    counts = np.zeros((scores.shape[1],) * 2, dtype=np.int64)
    np.add.at(counts, (samples.codes, predicted), 1)
    wrong = np.flatnonzero(predicted != samples.codes)
    deficits = scores[wrong, predicted[wrong]] - scores[wrong, samples.codes[wrong]]
    order = np.argsort(-deficits, kind="stable")
    return counts, Mistakes(wrong[order], predicted[wrong[order]], deficits[order])


def _class_scores(scores: Floats) -> Floats:
    """A score for each class, along the last axis. The first of two classes scores zero."""
    return np.concatenate([np.zeros_like(scores), scores], -1) if scores.shape[-1] == 1 else scores
