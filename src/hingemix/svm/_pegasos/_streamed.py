"""Pegasos on rows in blocks: an epoch shuffles the blocks, and draws rows within each in turn."""

import warnings
from collections.abc import Callable

import numpy as np

from hingemix._compute.blocks import Block, LocalBlocks
from hingemix._compute.rows import Floats, Matrix
from hingemix._compute.threads import Workers
from hingemix.svm._pegasos._problems import Problems, sum_values
from hingemix.svm._pegasos._solver import Iterate, Solver, overflow_error
from hingemix.svm._pegasos._visits import random_visits

# How far the blocks' mix of classes may stray from the whole's, where 1 is a class to each block.
_MOST_SEGREGATION = 0.25


def measure_values(lamda: float, X: Matrix, weights: Floats) -> tuple[float, float]:
    """``sum_values`` for one block, while the values that would overflow can still be named."""
    squares, count = sum_values(X, weights, Workers(1))
    if not np.isfinite(squares):
        raise overflow_error(lamda, X)
    return squares, count


def run_epochs(
    blocks: LocalBlocks,
    problems_of: Callable[[Block], Problems],
    iterate: Iterate,
    epochs: int,
    seed: int,
    workers: Workers,
    advance: Callable[[float], None],
) -> Solver:
    """A block gets as many steps as it has rows. Returns the solver of the last one."""
    random = np.random.default_rng(seed)
    for _ in range(epochs):
        order = [blocks.spans[i] for i in random.permutation(len(blocks.spans))]
        for problems in blocks.map(problems_of, order):
            n_rows = problems.X.shape[0]
            solver = Solver(problems, iterate, random_visits(seed, n_rows), workers)
            solver.run_to(iterate.steps + n_rows, advance)
    return solver


def warn_if_sorted(totals: Floats) -> None:
    """``totals`` has the weight of each class (columns) in each block (rows)."""
    shares = totals / totals.sum()
    overall = shares.sum(axis=0)
    distance = np.abs(shares - shares.sum(axis=1, keepdims=True) * overall).sum() / 2
    if distance > _MOST_SEGREGATION * (1 - overall @ overall):
        warnings.warn(
            "The rows seem to be sorted by class. Streamed Pegasos draws from one block at a "
            "time, so the model leans to the classes of the last blocks. Shuffle the file, or use "
            "LinearSVC, which does not depend on the order.",
            stacklevel=5,
        )
