"""Fits and scores the paths, here or on a cluster."""

from collections.abc import Callable
from typing import TypeAlias

from hingemix._compute.executor import map_grid, open_executor
from hingemix._compute.threads import Workers
from hingemix.svm._kernel.fitting import BinaryFit
from hingemix.svm._tuning.folds import Path
from hingemix.svm._tuning.kernel_paths import fit_kernel_paths
from hingemix.svm._tuning.linear_paths import fit_linear_paths
from hingemix.svm._tuning.scoring import Judge

#: For each γ and fold, what ``Judge.score`` gives.
Scores: TypeAlias = list[list[dict[float, dict[str, float]]]]


def run_paths(
    judge: Judge,
    by_gamma: list[list[Path]],
    is_linear: bool,
    workers: Workers,
    advance: Callable[[float], None],
) -> tuple[Scores, list[BinaryFit]]:
    """The scores, and the fits that did not converge."""
    folds = [path.fold for path in by_gamma[0]]

    def run_part(gammas: slice, some_folds: slice) -> list[list[tuple]]:
        paths = [own[some_folds] for own in by_gamma[gammas]]
        return _run_here(judge, paths, is_linear, workers, advance)

    can_spread = not folds[0].machine.device and len(by_gamma) * len(folds) > 1
    with open_executor(workers, [judge, *folds], advance, can_spread=can_spread) as executor:
        grid = map_grid(executor, run_part, len(by_gamma), len(folds))
    scores = [[score for score, _ in own] for own in grid]
    return scores, [fit for own in grid for _, unfinished in own for fit in unfinished]


def _run_here(
    judge: Judge,
    by_gamma: list[list[Path]],
    is_linear: bool,
    workers: Workers,
    advance: Callable[[float], None],
) -> list[list[tuple]]:
    family, paths = judge.family, [path for own in by_gamma for path in own]
    if family.features is not None and is_linear:
        fit_linear_paths(family.features, judge.codes, paths, workers, advance)
    else:
        fit_kernel_paths(paths[0].fold.machine, family, judge.codes, paths, workers, advance)
    return [[(judge.score(path), _unfinished(path)) for path in own] for own in by_gamma]


def _unfinished(path: Path) -> list[BinaryFit]:
    fits = [fit for trial in path.trials.values() for fit in trial.fits.values()]
    return [fit for fit in fits if not fit.certificate.converged]
