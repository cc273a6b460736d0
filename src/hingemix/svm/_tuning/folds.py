"""A split of the rows as weights, and the record of one fit on it."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hingemix._compute.rows import Floats, Indices
from hingemix.svm._kernel.classifiers import SVC
from hingemix.svm._kernel.fitting import BinaryFit


@dataclass(frozen=True)
class Fold:
    """Every fold has all the rows. Those that it does not train on have a weight of zero."""

    #: The rows to score, under "test" and perhaps "train".
    parts: dict[str, Indices]
    #: The caller's weights, times how often each row is in the training set.
    sample_weight: Floats
    #: The same with the class weights, which follow the training rows.
    weights: Floats
    #: Knows those class weights, and which classes are present.
    machine: SVC

    @classmethod
    def of(
        cls, machine: SVC, codes: Indices, weights: Floats, split: Any, *, score_train: bool
    ) -> "Fold":
        everyone = np.arange(len(codes))
        try:
            train, test = (everyone[np.asarray(part)] for part in split)
        except IndexError as error:
            raise ValueError(f"cv gave a split that is empty or not of X's rows: {error}") from None
        weights = weights * np.bincount(train, minlength=len(codes))
        if not (len(test) and weights.any()):
            raise ValueError(
                "cv gave a split with no test rows, or no training rows of any weight."
            )
        machine = copy(machine)
        parts = {"test": test, "train": train} if score_train else {"test": test}
        return cls(parts, weights, machine._prepare(codes, weights), machine)

    @property
    def scored(self) -> Indices:
        return np.concatenate(list(self.parts.values()))

    def machine_at(self, C: float) -> SVC:
        machine = copy(self.machine)
        machine.C = C
        return machine


@dataclass
class Trial:
    """The fit of one fold at one C and γ."""

    #: For each pair of classes.
    fits: dict[int, BinaryFit] = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    #: On the fold's scored rows, a column for each pair, if they came with the fit.
    decisions: Floats | None = None

    def in_order(self) -> list[BinaryFit]:
        return [self.fits[pair] for pair in range(len(self.fits))]


@dataclass(frozen=True)
class Path:
    """The fits of one fold at one γ, by rising C."""

    fold: Fold
    gamma: float
    trials: dict[float, Trial]

    @classmethod
    def along(cls, Cs: list[float], fold: Fold, gamma: float) -> "Path":
        return cls(fold, gamma, {C: Trial() for C in sorted(Cs)})
