"""A study as the data of ``results.json`` (see docs/study.md), and as notes for its reader."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hingemix._compute.native import level
from hingemix._scaling import Scale
from hingemix._study.experiment import Comparison, Study
from hingemix._study.search import FAR_FROM_OPTIMUM, Search
from hingemix._versions import versions


def results(study: Study) -> dict[str, Any]:
    settings, splits, curve = study.settings, study.splits, study.curve
    return {
        "classes": splits.classes,
        "best_lambda": study.search.best,
        "train_accuracy": curve.train_accuracy[-1],
        "test_accuracy": curve.test_accuracy[-1],
        "lambdas": settings.grid,
        "validation_errors": study.search.errors,
        "validation_standard_errors": study.search.standard_errors,
        "tied_lambdas": study.search.tied,
        "search_excess_at_least": study.search.excess,
        "far_from_optimum": study.search.far,
        "objective": curve.objective[-1],
        "optimum": _optimum(study.comparison) if study.comparison else None,
        "epochs": settings.epochs,
        "search_epochs": settings.epochs_per_lambda,
        "scale": settings.scale.value,
        "seed": settings.seed,
        "n_features": splits.train.X.shape[1],
        "splits": {
            name: {
                "rows": len(part),
                "source": part.source,
                "class_counts": np.bincount(part.codes, minlength=len(splits.classes)),
            }
            for name, part in splits.parts.items()
        },
        "confusion_matrix": study.confusion,
        "curves": asdict(curve),
        "versions": versions(),
        "instruction_set": level(),
    }


def _optimum(comparison: Comparison) -> dict[str, Any]:
    optimum = comparison.optimum
    return {
        "converged": optimum.converged,
        "lower_bound": optimum.lower,
        "upper_bound": optimum.upper,
        "excess_at_least": comparison.excess[0],
        "excess_at_most": comparison.excess[1],
        "distance": comparison.distance,
        "test_accuracy": comparison.test_accuracy,
        "seconds": optimum.seconds,
    }


def notes(study: Study) -> list[str]:
    """The choices that the study made by itself, and any signs of trouble."""
    checks = (
        _classes_ignored,
        _made_splits,
        _scaling,
        lambda study: describe_tie(study.search),
        _best_at_edge,
        _no_better_than_majority,
        _pegasos_unconverged,
        _exact_solver_unconverged,
    )
    return [note for check in checks if (note := check(study))]


def listed(lambdas: list[float]) -> str:
    """Such as "10, 1 and 0.1"."""
    *others, last = (f"{lamda:g}" for lamda in lambdas)
    return f"{', '.join(others)} and {last}" if others else last


def describe_tie(search: Search) -> str | None:
    if not search.tied:
        return None
    fewest, second = sorted(search.mistakes)[:2]
    lead = second - fewest
    how = (
        f"wins by only {lead:,} of the {search.n_rows:,} validation rows"
        if lead
        else "is the largest of those with the fewest mistakes"
    )
    return f"The best λ, {search.best:g}, is in a tie with {listed(search.tied)}. It {how}."


def baseline_accuracy(study: Study) -> float:
    """The test accuracy of always predicting the commonest training class, in percent."""
    train, test = study.splits.train, study.splits.test
    return 100 * np.count_nonzero(test.codes == np.bincount(train.codes).argmax()) / len(test)


def _classes_ignored(study: Study) -> str | None:
    if not study.splits.classes_ignored:
        return None
    return (
        "The data has only two classes, labelled -1 and 1, and does not say what they stand for. "
        f"The study uses those two, so --classes {' '.join(study.settings.classes or ())} has no "
        "effect and can be left out."
    )


def _made_splits(study: Study) -> str | None:
    made = {
        name: len(part)
        for name, part in study.splits.parts.items()
        if name in ("validation", "test") and part.source != name
    }
    if not made:
        return None
    counts = " and ".join(f"{count:,} rows for {name}" for name, count in made.items())
    return (
        f"The data has no {' or '.join(made)} split, so the study held out {counts}, "
        f"stratified by class, with seed {study.settings.seed}."
    )


def _scaling(study: Study) -> str | None:
    return None if study.settings.scale == Scale.none else study.scaling


def _best_at_edge(study: Study) -> str | None:
    grid, best, errors = study.search.grid, study.search.best, study.search.errors
    if len(grid) == 1 or best not in (grid[0], grid[-1]):
        return None
    if best == grid[0] and errors[0] == errors[1]:
        return (
            f"The best λ, {best:g}, is at the edge of the grid, but only by a tie: "
            f"{grid[1]:g} has the same validation error. --lambdas sets another grid."
        )
    side, factor = ("larger", 10.0) if best == grid[0] else ("smaller", 0.1)
    wider = ",".join(f"{best * factor**power:.9g}" for power in range(-1, 4))
    return (
        f"The best λ, {best:g}, is at the edge of the grid, so a {side} one may be better: try "
        f"--lambdas {wider}. The right range depends on the scale of the features."
    )


def _no_better_than_majority(study: Study) -> str | None:
    baseline = baseline_accuracy(study)
    if study.curve.test_accuracy[-1] > baseline:
        return None
    advice = "; --scale standard may help" if study.settings.scale != Scale.standard else ""
    return (
        f"The model is no better than always predicting the commonest class, which scores "
        f"{baseline:.2f}% on the test split. It has no intercept{advice}."
    )


def _pegasos_unconverged(study: Study) -> str | None:
    if study.comparison is None or study.comparison.excess[0] <= FAR_FROM_OPTIMUM:
        return None
    return (
        f"Pegasos ended more than {FAR_FROM_OPTIMUM}% above the objective's minimum. "
        "The smaller λ is, the more --epochs it needs."
    )


def _exact_solver_unconverged(study: Study) -> str | None:
    if study.comparison is None or study.comparison.optimum.converged:
        return None
    return (
        f"The exact solver stopped after {study.comparison.optimum.seconds:.1f} s without "
        "converging, so the optimum is known only within bounds. --exact-time sets its time limit."
    )
