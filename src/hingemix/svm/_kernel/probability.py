"""From the decisions of pairs of classes to the probabilities of the classes.

Each pair gets a sigmoid, fitted by maximum likelihood to its decisions in five-fold
cross-validation. At prediction, the pairs' probabilities are coupled into one for each class.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import expit

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import single_threaded_blas, spans
from hingemix.svm._kernel.batch import OFFSET, SLOPE, STOP, Batch, Solutions
from hingemix.svm._kernel.formulations import Formulation
from hingemix.svm._kernel.stopping import Stop

N_FOLDS = 5
LEAST_PROBABILITY = 1e-7
# A fold's decisions only place a sigmoid, so its `tol` may be this many times larger.
_FOLD_TOLERANCE = 10
# A pair with fewer rows cannot show that its model has learnt nothing.
_FEWEST_ROWS_TO_TRUST = 30
# It keeps probabilities in the order of the decisions.
_LEAST_SLOPE = 1e-3
# From about this size on, the BLAS would start threads that compete with ours.
_FEWEST_THREADED_CLASSES = 32
# Added to the Hessian's diagonal.
_RIDGE = np.array([[1e-12], [0], [1e-12]])


@dataclass(frozen=True)
class Calibration:
    """A pair with a class too small to be in every fold is calibrated on its own decisions."""

    folds: Indices
    #: Without the weights of the classes, which move the boundary but say nothing of how common a
    #: class is.
    sample_weights: Floats

    @classmethod
    def stratified(cls, codes: Indices, sample_weights: Floats, seed: int) -> Self:
        """Folds are dealt evenly within each class, among the rows that have weight."""
        rows = np.flatnonzero(sample_weights)
        order = np.lexsort((np.random.default_rng(seed).random(len(rows)), codes[rows]))
        folds = np.zeros(len(codes), np.int64)
        folds[rows[order]] = np.arange(len(rows)) % N_FOLDS
        return cls(folds, sample_weights)

    def calibrate(
        self, batch: Batch, formulation: Formulation, weights: Floats, found: Solutions
    ) -> None:
        """Set the sigmoids of the solutions. Each fold starts from the solution on all rows."""
        sample_weights, folds = self.sample_weights[batch.rows], self.folds[batch.rows]
        decisions, outcomes = batch.decisions(found), found.outcomes
        held_out = decisions.copy()
        has_folds = batch.side_sums(np.sign(sample_weights)).min(axis=1) >= N_FOLDS
        goal = replace(batch.settings.goal, tol=_FOLD_TOLERANCE * batch.settings.goal.tol)
        of_folds = replace(batch, settings=replace(batch.settings, goal=goal))
        if batch.view is not None and not outcomes[:, STOP].any():
            of_folds.nearby = found.beta, found.outputs
        for fold in range(N_FOLDS if has_folds.any() else 0):
            is_held = (folds == fold) & batch.by_row(has_folds)
            # A fit that ends early must not have seen the rows that it is tested on.
            guess = found.beta * (~is_held & batch.by_row(outcomes[:, STOP] == Stop.CONVERGED))
            without = formulation.fit(of_folds, weights * ~is_held, guess)
            held_out[is_held] = batch.decisions(without)[is_held]
            if (is_late := without.outcomes[:, STOP] == Stop.MAX_TIME).any():
                outcomes[is_late, STOP], held_out = Stop.MAX_TIME, decisions
                break
        outcomes[:, [SLOPE, OFFSET]] = rising_sigmoids(
            held_out, decisions, batch.y, sample_weights, batch.starts
        )


def rising_sigmoids(
    held_out: Floats, own: Floats, signs: Floats, weights: Floats, starts: Indices
) -> Floats:
    """``fit_sigmoids`` on held-out decisions, but never with a slope that contradicts the model.

    On a few rows such a slope is chance, and the model's own decisions are used. On more, it shows
    that the model has learnt nothing, so the probability is nearly the class's share everywhere.
    """
    sigmoids = fit_sigmoids(held_out, signs, weights, starts)
    if (is_wrong := sigmoids[:, 0] >= 0).any():
        flat = fit_sigmoids(np.zeros(len(own)), signs, weights, starts)
        flat[:, 0] = -_LEAST_SLOPE / np.maximum.reduceat(np.abs(own), starts[:-1]).clip(1)
        is_small = np.add.reduceat(np.sign(weights), starts[:-1]) < _FEWEST_ROWS_TO_TRUST
        others = np.where(is_small[:, None], fit_sigmoids(own, signs, weights, starts), flat)
        sigmoids[is_wrong] = others[is_wrong]
    return sigmoids


def fit_sigmoids(decisions: Floats, signs: Floats, weights: Floats, starts: Indices) -> Floats:
    """For each pair, A and B of P(y = 1) = 1 / (1 + exp(A f + B)), by maximum likelihood.

    Platt, "Probabilistic outputs for support vector machines", 1999, with the smoothed targets
    and damped Newton steps of Lin, Lin and Weng 2007. Pair p has the rows from ``starts[p]`` on.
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


def couple(logits: Floats, n_classes: int) -> Floats:
    """Probabilities p that minimise Σ (rⱼᵢ pᵢ − rᵢⱼ pⱼ)², where rᵢⱼ = 1 / (1 + exp(logitᵢⱼ)).

    The second method of Wu, Lin and Weng, "Probability estimates for multi-class classification
    by pairwise coupling", JMLR 2004, solved as a linear system.
    """
    wins = np.clip(expit(-logits), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    if n_classes == 2:
        return np.hstack([wins, 1 - wins])
    first, second = np.triu_indices(n_classes, 1)
    diagonal = np.arange(n_classes)
    probabilities = np.empty((len(wins), n_classes))
    for span in spans(len(wins), (1 << 20) // n_classes**2 + 1):
        r = np.zeros((span.stop - span.start, n_classes, n_classes))
        r[:, first, second], r[:, second, first] = wins[span], 1 - wins[span]
        form = -r * r.transpose(0, 2, 1)
        form[:, diagonal, diagonal] = np.square(r).sum(axis=1)
        # Adding (Σ p)², which the constraint fixes, makes the form definite.
        with single_threaded_blas() if n_classes >= _FEWEST_THREADED_CLASSES else nullcontext():
            solved = np.linalg.solve(form + 1, np.ones((len(r), n_classes, 1)))[..., 0].clip(1e-300)
        probabilities[span] = solved / solved.sum(axis=1, keepdims=True)
    return probabilities
