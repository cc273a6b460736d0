"""Asks fitted members about new rows, and lays their answers out alike."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context

from hingemix._compute.rows import Floats, Indices
from hingemix._sklearn_private import num_samples, safe_indexing
from hingemix.ensemble._fitting import Member
from hingemix.ensemble._kinds import is_kernel_machine, is_own_svm
from hingemix.ensemble._tasks import in_threads
from hingemix.svm import NO_SCORE, decide_together

#: "values" are a regressor's predictions. The others have a column for each class: "votes" mark
#: the predicted one, "shares" are probabilities where the member has them and otherwise votes, and
#: "scores" are decision functions, which keep their own shape.
Kind: TypeAlias = Literal["values", "votes", "shares", "scores"]

_LEAST_THREADED_ROWS = 2_000


@dataclass(frozen=True, eq=False)
class Question:
    kind: Kind
    #: Sorted, and including every class that a member knows.
    classes: NDArray

    def ask(
        self,
        members: Sequence[Member],
        X: Any,
        n_jobs: int | None,
        rows: Sequence[Indices] | None = None,
    ) -> list[Floats]:
        """Each member's answer, for all of ``X`` or for its own ``rows``, which are not empty."""

        def ask_team(team: list[int]) -> list[Floats]:
            estimator, features = members[team[0]]
            part = X if features is None else safe_indexing(X, features, axis=1)
            if not is_kernel_machine(estimator):
                part = part if rows is None else safe_indexing(part, rows[team[0]])
                return [self._answer(estimator, part)]
            machines = [members[k].estimator for k in team]
            # The first machine's threads serve all, and the member itself must not change.
            first = copy(estimator)
            first.n_jobs = (n_jobs if len(teams) == 1 else None) or first.n_jobs
            decisions = decide_together([first, *machines[1:]], part)
            if rows is not None:
                decisions = [own[rows[k]] for k, own in zip(team, decisions, strict=True)]
            return list(map(self._machine_answer, machines, decisions))

        teams = _teams(members)
        is_small = num_samples(X) < _LEAST_THREADED_ROWS
        is_checked = {"assume_finite": True} if is_own_svm(members[0].estimator) else {}
        with config_context(**is_checked):
            by_team = in_threads(ask_team, teams, 1 if is_small else n_jobs)
        found = {
            k: answer
            for team, answers in zip(teams, by_team, strict=True)
            for k, answer in zip(team, answers, strict=True)
        }
        return [found[k] for k in range(len(members))]

    def _answer(self, estimator: Any, X: Any) -> Floats:
        if self.kind == "values":
            values = np.asarray(estimator.predict(X), dtype=np.float64)
            return values[:, 0] if values.shape[1:] == (1,) else values
        if self.kind == "scores":
            return self._scores(estimator, np.asarray(estimator.decision_function(X), np.float64))
        if self.kind == "shares" and hasattr(estimator, "predict_proba"):
            return self._widened(estimator, np.asarray(estimator.predict_proba(X)), 0.0)
        return self._votes(np.asarray(estimator.predict(X)).ravel())

    def _machine_answer(self, machine: Any, decisions: Floats) -> Floats:
        if not hasattr(machine, "classes_"):
            return decisions[:, 0]
        if self.kind == "scores":
            return self._scores(machine, machine._scores_from(decisions))
        if self.kind == "shares" and machine.probability:
            return self._widened(machine, machine._probabilities_from(decisions), 0.0)
        codes = machine._codes_from(decisions)
        if self.kind == "values":
            return machine.classes_[codes].astype(np.float64)
        return self._widened(machine, np.eye(len(machine.classes_)).take(codes, axis=0), 0.0)

    def _votes(self, labels: NDArray) -> Floats:
        columns = np.searchsorted(self.classes, labels).clip(max=len(self.classes) - 1)
        if len(strays := labels[self.classes[columns] != labels]):
            raise ValueError(f"The estimator predicted {strays[0]!r}, which is not a class of y.")
        votes = np.zeros((len(labels), len(self.classes)))
        votes[np.arange(len(labels)), columns] = 1
        return votes

    def _widened(self, estimator: Any, own: NDArray, filler: float | Floats) -> Floats:
        """A column for every class, also for those that the member never saw."""
        if own.shape[1] == len(self.classes):
            return own.astype(np.float64, copy=False)
        wide = np.full((len(own), len(self.classes)), filler)
        wide[:, np.searchsorted(self.classes, estimator.classes_)] = own
        return wide

    def _scores(self, estimator: Any, scores: Floats) -> Floats:
        """A class that the member never saw scores one less than its lowest."""
        known = getattr(estimator, "classes_", self.classes)
        if len(known) < len(self.classes):
            if len(self.classes) == 2:
                return np.full(len(scores), 1.0 if known[0] == self.classes[1] else -1.0)
            if getattr(estimator, "decision_function_shape", None) == "ovo":
                raise ValueError(
                    "A member's sample lacked a class, so its pairs differ from the others'. "
                    "Use decision_function_shape='ovr'."
                )
            scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
            scores = self._widened(estimator, scores, NO_SCORE)
        # LinearSVC gives a class without weight this score, which would swamp any mean.
        if scores.ndim == 1 or not (is_absent := scores == NO_SCORE).any():
            return scores
        lowest = scores.min(axis=1, keepdims=True, where=~is_absent, initial=np.inf)
        return np.where(is_absent, lowest - 1, scores)


def _teams(members: Sequence[Member]) -> list[list[int]]:
    """Positions of members that answer in one pass: kernel machines with the same pool."""
    teams: dict[object, list[int]] = {}
    for k, (estimator, features) in enumerate(members):
        shares = features is None and is_kernel_machine(estimator)
        teams.setdefault((id(estimator._pool), estimator._gamma) if shares else k, []).append(k)
    return list(teams.values())
