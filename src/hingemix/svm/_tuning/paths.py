"""The fits of a search: for each fold and each kernel, a path of rising C.

Among several folds, each gives the rows that it does not train on a weight of zero. So the
folds and the values of C at one γ are jobs that share their kernel values. The solver keeps a
residual for every row, whatever its weight, so with one binary problem the held-out decisions come
with the fit. A fold that shares no kernel values leaves those rows out, and predicts them instead.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hingemix._compute.rows import Floats, Indices
from hingemix.svm._kernel.scheduler import Job, Targets


@dataclass(frozen=True)
class Fold:
    """A split of the rows, as weights."""

    train: Indices
    #: The rows to score, under "test" and perhaps "train".
    parts: dict[str, Indices]
    #: The caller's weights, times how often each row is in the training set.
    sample_weight: Floats
    #: Knows the class weights, which follow the training rows.
    machine: Any
    #: Has the weights with those of the classes.
    job: Job

    @classmethod
    def of(
        cls, machine: Any, targets: Targets, weights: Floats, split: Any, *, score_train: bool
    ) -> "Fold":
        everyone = np.arange(len(targets.y))
        try:
            train, test = (everyone[np.asarray(part)] for part in split)
        except IndexError as error:
            raise ValueError(f"cv gave a split that is empty or not of X's rows: {error}") from None
        weights = weights * np.bincount(train, minlength=len(everyone))
        if not (len(test) and weights.any()):
            raise ValueError(
                "cv gave a split with no test rows, or no training rows of any weight."
            )
        machine = copy(machine)
        parts = {"test": test, "train": train} if score_train else {"test": test}
        return cls(train, parts, weights, machine, machine._job(targets, weights, 0.0))

    @property
    def scored(self) -> Indices:
        return np.concatenate(list(self.parts.values()))


@dataclass(frozen=True)
class Path:
    """The fits of one fold at each C, with all other parameters fixed."""

    fold: Fold
    #: An unfitted machine for each C, in rising order.
    machines: list[Any]
    job: Job

    @classmethod
    def along(
        cls,
        Cs: list[float],
        fold: Fold,
        targets: Targets,
        *,
        is_alone: bool = False,
        **parameters: Any,
    ) -> "Path":
        """``parameters`` must have a number for ``gamma``.

        With ``is_alone``, no other fold shares this one's kernel values.
        """
        machines = [copy(fold.machine) for _ in set(Cs)]
        for machine, C in zip(machines, sorted(set(Cs)), strict=True):
            vars(machine).update(parameters, C=C)
        job = replace(
            fold.job,
            formulations=[machine._formulation() for machine in machines],
            gamma=parameters["gamma"],
            scored=fold.scored if len(targets) == 1 and not is_alone else None,
        )
        return cls(fold, machines, job)
