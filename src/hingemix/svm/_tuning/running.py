"""Fits and scores the paths, here or on a cluster."""

from collections.abc import Callable
from typing import TypeAlias

from hingemix._compute.cluster import Cluster, chosen_client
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
    if chosen_client() is None or folds[0].machine.device or len(by_gamma) * len(folds) == 1:
        return _run_here(judge, by_gamma, is_linear, workers, advance)
    with Cluster([judge, *folds], advance) as cluster:
        tiles = cluster.tiles(len(by_gamma), len(folds))
        results = cluster.map(
            lambda paths: _run_here(judge, paths, is_linear, Workers(1), advance),
            [[own[some_folds] for own in by_gamma[gammas]] for gammas, some_folds in tiles],
        )
    scores: Scores = [[] for _ in by_gamma]
    for (gammas, _), (found, _) in zip(tiles, results, strict=True):
        for row, more in zip(scores[gammas], found, strict=True):
            row += more
    return scores, [fit for _, unfinished in results for fit in unfinished]


def _run_here(
    judge: Judge,
    by_gamma: list[list[Path]],
    is_linear: bool,
    workers: Workers,
    advance: Callable[[float], None],
) -> tuple[Scores, list[BinaryFit]]:
    family, paths = judge.family, [path for own in by_gamma for path in own]
    if family.features is not None and is_linear:
        fit_linear_paths(family.features, judge.codes, paths, workers, advance)
    else:
        fit_kernel_paths(paths[0].fold.machine, family, judge.codes, paths, workers, advance)
    scores = [[judge.score(path) for path in own] for own in by_gamma]
    fits = [fit for path in paths for trial in path.trials.values() for fit in trial.fits.values()]
    return scores, [fit for fit in fits if not fit.certificate.converged]
