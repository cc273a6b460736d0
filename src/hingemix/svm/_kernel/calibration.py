"""Fits each pair of classes a sigmoid from decisions to probabilities, by cross-validation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from hingemix._compute.rows import Floats, Indices
from hingemix.svm._kernel.batch import Batch, Solutions

_N_FOLDS = 5
# Added to the Hessian's diagonal.
_RIDGE = np.array([[1e-12], [0], [1e-12]])


@dataclass(frozen=True)
class Calibration:
    """A pair with a class too small to be in every fold is calibrated on its own decisions."""

    folds: Indices
    #: Each row's weight without that of its class, which moves the boundary but is no evidence of
    #: how common the class is.
    evidence: Floats

    @classmethod
    def stratified(cls, codes: Indices, evidence: Floats, seed: int) -> Self:
        """Folds are dealt evenly within each class, among the rows that have weight."""
        rows = np.flatnonzero(evidence)
        order = np.lexsort((np.random.default_rng(seed).random(len(rows)), codes[rows]))
        folds = np.zeros(len(codes), np.int64)
        folds[rows[order]] = np.arange(len(rows)) % _N_FOLDS
        return cls(folds, evidence)

    def of_pair(
        self,
        rows: Indices,
        signs: Floats,
        decisions: Floats,
        decide_without: Callable[[NDArray[np.bool_]], Floats],
    ) -> tuple[float, float]:
        evidence, held_out = self.evidence[rows], decisions.copy()
        if np.bincount(signs[evidence > 0] > 0).min() >= _N_FOLDS:
            for held in self._held(rows):
                held_out[held] = decide_without(held)[held]
        starts = np.array([0, len(rows)])
        ((slope, offset),) = _choose_sigmoids(held_out, decisions, signs, evidence, starts).tolist()
        return slope, offset

    def apply_to_batch(
        self,
        batch: Batch,
        found: Solutions,
        solve_without: Callable[[NDArray[np.bool_]], Solutions],
    ) -> None:
        """Set the sigmoids. A pair stays settled only if its folds are too."""
        held_out, has_folds = found.decisions.copy(), batch.counts.min(axis=1) >= _N_FOLDS
        if has_folds.any():
            for held in self._held(batch.rows) & batch.by_pair(has_folds):
                without = solve_without(held)
                held_out[held] = without.decisions[held]
                found.is_settled &= without.is_settled
        # The decisions of a pair that is not settled may not even be finite.
        held_out, decisions = np.where(
            batch.by_pair(found.is_settled), [held_out, found.decisions], batch.signs
        )
        evidence = self.evidence[batch.rows]
        found.sigmoids = _choose_sigmoids(held_out, decisions, batch.signs, evidence, batch.starts)

    def _held(self, rows: Indices) -> NDArray[np.bool_]:
        """For each fold, which of these rows it holds out."""
        return self.folds[rows] == np.arange(_N_FOLDS)[:, None]


def _choose_sigmoids(
    held_out: Floats, decisions: Floats, signs: Floats, weights: Floats, starts: Indices
) -> Floats:
    """A sigmoid for each pair of classes. Pair p has the rows from ``starts[p]`` on."""
    sigmoids = _fit_sigmoids(held_out, signs, weights, starts)
    # On a few rows, held-out decisions can slope the wrong way by chance.
    if (is_wrong := sigmoids[:, 0] >= 0).any():
        sigmoids[is_wrong] = _fit_sigmoids(decisions, signs, weights, starts)[is_wrong]
    return sigmoids


def _fit_sigmoids(decisions: Floats, signs: Floats, weights: Floats, starts: Indices) -> Floats:
    """For each pair, A and B of P(y = 1) = 1 / (1 + exp(A f + B)), by maximum likelihood.

    Platt, "Probabilistic outputs for support vector machines", 1999, with the smoothed targets
    and damped Newton steps of Lin, Lin and Weng 2007.
    """
    sums = partial(np.add.reduceat, indices=starts[:-1], axis=-1)
    by_row = partial(np.repeat, repeats=np.diff(starts))
    positives, negatives = sums(weights * (signs > 0)), sums(weights * (signs < 0))
    targets = np.where(
        signs > 0, by_row((positives + 1) / (positives + 2)), by_row(1 / (negatives + 2))
    )
    scale = np.maximum.reduceat(np.abs(decisions) * (weights > 0), starts[:-1]).clip(1)
    scores, shares = decisions / by_row(scale), weights / by_row(positives + negatives)
    powers = shares * np.stack([scores**2, scores, np.ones(len(scores))])

    def evaluate(parameters: Floats) -> tuple[Floats, Floats]:
        """Each pair's loss, and each row's probability."""
        logits = by_row(parameters[0]) * scores + by_row(parameters[1])
        odds = np.exp(-np.abs(logits))
        losses = np.log1p(odds) + logits * (targets - (logits < 0))
        return sums(shares * losses), np.where(logits < 0, 1, odds) / (1 + odds)

    parameters = np.stack([np.zeros(len(scale)), np.log((negatives + 1) / (positives + 1))])
    loss, fitted = evaluate(parameters)
    for _ in range(100):
        gradient = sums(powers[1:] * (targets - fitted))
        aa, ab, bb = sums(powers * (fitted * (1 - fitted))) + _RIDGE
        step = (ab * gradient[::-1] - [bb, aa] * gradient) / (aa * bb - ab**2)
        step[:, -(gradient * step).sum(axis=0) < 1e-14] = 0
        if not step.any():
            break
        while True:
            reached, fitted = evaluate(parameters + step)
            is_too_long = reached > loss + 1e-4 * (gradient * step).sum(axis=0)
            if not is_too_long.any():
                break
            step[:, is_too_long] /= 2
        parameters, loss = parameters + step, reached
    return np.column_stack([parameters[0] / scale, parameters[1]])
