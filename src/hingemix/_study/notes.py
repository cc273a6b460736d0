"""What the reader of a study must be told: the choices made for them, and signs of trouble."""

import numpy as np

from hingemix._scaling import Scale
from hingemix._study.experiment import Study

_LARGE_EXCESS = 10  # percent


def notes(study: Study) -> list[str]:
    checks = _made_splits, _scaling, _edge, _no_skill, _unconverged, _unsolved
    return [note for check in checks if (note := check(study))]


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


def _edge(study: Study) -> str | None:
    grid, best, errors = study.settings.grid, study.best_lambda, study.validation_errors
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


def _no_skill(study: Study) -> str | None:
    splits = study.splits
    commonest = np.bincount(splits.train.codes).argmax()
    hits = np.count_nonzero(splits.test.codes == commonest)
    if np.trace(study.confusion) > hits:
        return None
    advice = "; --scale standard may help" if study.settings.scale != Scale.standard else ""
    return (
        f"The model is no better than always predicting the commonest class, which scores "
        f"{100 * hits / len(splits.test):.2f}% on the test split. It has no intercept{advice}."
    )


def _unconverged(study: Study) -> str | None:
    if study.comparison is None or study.comparison.excess[0] <= _LARGE_EXCESS:
        return None
    return (
        f"Pegasos ended more than {_LARGE_EXCESS}% above the objective's minimum. "
        "The smaller λ is, the more --epochs it needs."
    )


def _unsolved(study: Study) -> str | None:
    if study.comparison is None or study.comparison.optimum.converged:
        return None
    return (
        f"The exact solver stopped after {study.comparison.optimum.seconds:.1f} s without "
        "converging, so the optimum is known only within bounds. --exact-time sets its time limit."
    )
