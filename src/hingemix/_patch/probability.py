"""LIBSVM's probabilities, which differ from those of our own classes in two ways.

Its folds come from shuffling each pair's rows, with no regard to their classes or weights. And it
couples the pairs by an iteration that stops early. Both are followed here, so that a seed gives
scikit-learn's probabilities, and a pickle gives the same ones without the patch.

Chang and Lin, "LIBSVM: a library for support vector machines", 2011, section 8.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import expit

from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import spans
from hingemix._patch.fallback import require
from hingemix._random import random_generator
from hingemix.svm import (
    LEAST_PROBABILITY,
    N_FOLDS,
    OFFSET,
    SLOPE,
    STOP,
    SVC,
    NuSVC,
    class_pairs,
    fit_sigmoids,
)

_COUPLING_TOLERANCE, _LEAST_MAX_SWEEPS = 0.005, 100
_VALUES_PER_BLOCK = 1 << 20


def shuffled_folds(n_rows: int, seed: int) -> Indices:
    """Each row's fold. LIBSVM seeds its Mersenne Twister anew before each pair.

    NumPy's legacy seeding and its bounded 32-bit integers (Lemire 2019) are those of scikit-learn's
    copy of LIBSVM.
    """
    twister = np.random.MT19937()
    twister.state = random_generator(seed).get_state(legacy=False)  # type: ignore[assignment]
    partners = np.random.Generator(twister).integers(np.arange(n_rows), n_rows, dtype=np.uint32)
    order = list(range(n_rows))
    for place, partner in enumerate(partners.tolist()):
        order[place], order[partner] = order[partner], order[place]
    folds = np.empty(n_rows, np.int64)
    folds[order] = np.arange(N_FOLDS).repeat(np.diff(np.arange(N_FOLDS + 1) * n_rows // N_FOLDS))
    return folds


@dataclass(frozen=True)
class ShuffledCalibration:
    """Takes the place of ``Calibration`` in svm/_kernel/probability.py."""

    seed: int
    #: Zero for the C-classifier.
    nu: float

    def calibrate(self, batch: Any, formulation: Any, weights: Floats, found: Any) -> None:
        folds, held_out = self._folds(batch), np.empty(len(weights))
        for fold in range(N_FOLDS):
            is_kept = folds != fold
            sides = batch.side_sums(weights * is_kept)
            require(
                (sides.min(axis=1) > self.nu * sides.sum(axis=1) / 2).all(),
                "a fold for the probabilities has too little of a class",
            )
            without = formulation.fit(batch, weights * is_kept, found.beta * is_kept)
            require(not without.outcomes[:, STOP].any(), "hingemix's solver did not converge")
            held_out[~is_kept] = batch.decisions(without)[~is_kept]
        found.outcomes[:, [SLOPE, OFFSET]] = fit_sigmoids(
            held_out, batch.y, np.ones(len(weights)), batch.starts
        )

    def _folds(self, batch: Any) -> Indices:
        """A pair has the rows of its first class and then those of its second, as in LIBSVM."""
        sizes = [end - start for start, end in pairwise(batch.starts.tolist())]
        by_size = {size: shuffled_folds(size, self.seed) for size in set(sizes)}
        return np.concatenate([by_size[size] for size in sizes])


class _WithShuffledFolds:
    def _job(self: Any, *arguments: Any) -> Any:
        job = super()._job(*arguments)  # type: ignore[misc]
        job.calibration = ShuffledCalibration(self.random_state, getattr(self, "nu", 0.0))
        return job


class _CalibratedSVC(_WithShuffledFolds, SVC):
    pass


class _CalibratedNuSVC(_WithShuffledFolds, NuSVC):
    pass


CALIBRATED = {"SVC": _CalibratedSVC, "NuSVC": _CalibratedNuSVC}


def couple(logits: Floats, n_classes: int) -> Floats:
    """The classes' probabilities from the pairs' logits.

    Algorithm 2 of Wu, Lin and Weng, "Probability estimates for multi-class classification by
    pairwise coupling", JMLR 2004, minimises pᵀQp over one pₜ at a time.
    """
    wins = np.clip(expit(-logits), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY).T
    (first, second), diagonal = class_pairs(n_classes).T, np.arange(n_classes)
    probabilities = np.empty((len(logits), n_classes))
    for span in spans(len(logits), _VALUES_PER_BLOCK // n_classes**2 + 1):
        r = np.zeros((n_classes, n_classes, span.stop - span.start))
        r[first, second], r[second, first] = wins[:, span], 1 - wins[:, span]
        Q = -r * r.transpose(1, 0, 2)
        Q[diagonal, diagonal] = np.square(r).sum(axis=0)
        probabilities[span] = _minimise(Q).T
    return probabilities


def _minimise(Q: Floats) -> Floats:
    """The samples are on the last axis. Each stops by itself, when every (Qp)ₜ is near pᵀQp."""
    n_classes = len(Q)
    p = np.full(Q.shape[1:], 1 / n_classes)
    for _ in range(max(_LEAST_MAX_SWEEPS, n_classes)):
        Qp = np.einsum("tjn,jn->tn", Q, p)
        is_open = np.abs(Qp - (p * Qp).sum(axis=0)).max(axis=0) >= _COUPLING_TOLERANCE / n_classes
        if not is_open.any():
            break
        for t in range(n_classes):
            step = is_open * (np.einsum("tn,tn->n", p, Qp) - Qp[t]) / Q[t, t]
            p[t] += step
            p /= 1 + step
            Qp += step * Q[t]
            Qp /= 1 + step
    return p
