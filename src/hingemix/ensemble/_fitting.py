"""Fits one clone of an estimator to each of many draws from the same data."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import has_fit_parameter

from hingemix._compute.executor import Cluster, chosen_client
from hingemix._compute.quantise import sharing_bytes
from hingemix._compute.rows import Floats, Indices
from hingemix._progress import progress_bar
from hingemix._sklearn_private import safe_indexing
from hingemix.ensemble._constant import OneClassMember
from hingemix.ensemble._kinds import fits_in_threads, is_kernel_machine, is_own_svm, is_pairwise
from hingemix.ensemble._sampling import SEED_LIMIT, Draw
from hingemix.ensemble._tasks import LEAST_THREADED_VALUES, in_processes, in_threads
from hingemix.svm import fit_together


class Member(NamedTuple):
    """A fitted estimator, and the columns that it reads: None for all."""

    estimator: Any
    features: Indices | None


@dataclass(frozen=True, eq=False)
class Trainer:
    """An unfitted estimator and its data, which ``as_member_input`` has prepared."""

    template: Any
    X: Any
    y: NDArray
    #: The weights under which a kernel machine resolves ``gamma="scale"``.
    weights: Floats | None = None

    def fit(
        self, draws: Sequence[Callable[[], Draw]], n_jobs: int | None, verbose: bool | int = False
    ) -> list[Member]:
        """Draws are made when they are needed, because each is as long as the data."""
        is_checked = {"assume_finite": True} if is_own_svm(self.template) else {}
        with config_context(**is_checked), sharing_bytes(self.X):
            if is_kernel_machine(self.template):
                made = [draw() for draw in draws]
                if self._can_share(made):
                    return self._fit_together(self.X, made, n_jobs, verbose)
            with progress_bar(verbose, "Fitting members", len(draws)) as advance:
                return self._fit_apart(draws, n_jobs, advance)

    def _can_share(self, draws: list[Draw]) -> bool:
        return all(draw.features is None for draw in draws) and not all(
            self._holds_one_class(draw) for draw in draws
        )

    def _fit_together(
        self, X: Any, draws: list[Draw], n_jobs: int | None, verbose: bool | int = False
    ) -> list[Member]:
        machines = [self._seeded(draw.seed) for draw in draws]
        # The first machine's settings govern the whole fit.
        first = machines[0]
        first.n_jobs, first.verbose = n_jobs or first.n_jobs, verbose or first.verbose
        fit_together(machines, X, self.y, [self._counts(draw) for draw in draws], self.weights)
        first.n_jobs, first.verbose = self.template.n_jobs, self.template.verbose
        if isinstance(first.kernel, str) and first.kernel != "precomputed":
            # A clone of a member, fitted to that member's sample, is then that member again.
            for machine in machines:
                machine.gamma = machine._gamma
        return [Member(*pair) for pair in zip(machines, (d.features for d in draws), strict=True)]

    def _fit_apart(
        self,
        draws: Sequence[Callable[[], Draw]],
        n_jobs: int | None,
        advance: Callable[[float], None],
    ) -> list[Member]:
        def fit_and_count(draw: Callable[[], Draw]) -> Member:
            member = self._fit_one(draw)
            advance(1)
            return member

        if chosen_client() and len(draws) > 1 and not getattr(self.template, "device", None):
            with Cluster([self, *draws], advance) as cluster:
                return cluster.map(fit_and_count, draws)
        if fits_in_threads(self.template):
            is_small = n_jobs is None and self.X.size < LEAST_THREADED_VALUES
            return in_threads(fit_and_count, draws, 1 if is_small else n_jobs)
        members = []
        for member in in_processes(self._fit_one, draws, len(draws), n_jobs):
            members.append(member)
            advance(1)
        return members

    def _fit_one(self, make_draw: Callable[[], Draw]) -> Member:
        draw = make_draw()
        X = self.X if draw.features is None else safe_indexing(self.X, draw.features, axis=1)
        try:
            if is_kernel_machine(self.template):
                return self._fit_together(X, [draw], None)[0]
            return self._fit_estimator(self._seeded(draw.seed), X, draw)
        except ValueError:
            if not self._holds_one_class(draw):
                raise
        return Member(OneClassMember().fit(X, self._targets(draw)), draw.features)

    def _fit_estimator(self, estimator: Any, X: Any, draw: Draw) -> Member:
        rows, weighting = draw.rows, {}
        if rows is not None and self._takes_weights:
            counts = self._counts(draw)
            rows, weighting = None, {"sample_weight": counts}
            # Some classifiers muddle their outputs when a whole class has no weight.
            if not is_own_svm(estimator) and self._lacks_a_class(counts):
                rows = np.flatnonzero(counts)
                weighting["sample_weight"] = counts[rows]
        y, features = self.y, draw.features
        if rows is not None:
            X, y = safe_indexing(X, rows), y[rows]
            if is_pairwise(estimator):
                X, features = safe_indexing(X, rows, axis=1), rows
        estimator.fit(X, y, **weighting)
        return Member(estimator, features)

    def _seeded(self, seed: int) -> Any:
        """A clone with a seed of its own for each of its parts, drawn as scikit-learn does."""
        # Our SVMs hold no other estimator, and cloning one takes as long as a small fit.
        estimator = copy(self.template) if is_own_svm(self.template) else clone(self.template)
        if names := self._seed_names:
            seeds = np.random.RandomState(seed).randint(SEED_LIMIT, size=len(names)).tolist()
            if is_own_svm(estimator):
                (estimator.random_state,) = seeds
            else:
                estimator.set_params(**dict(zip(names, seeds, strict=True)))
        return estimator

    @cached_property
    def _seed_names(self) -> list[str]:
        names = sorted(self.template.get_params(deep=True))
        return [name for name in names if name.rpartition("__")[2] == "random_state"]

    @cached_property
    def _takes_weights(self) -> bool:
        return has_fit_parameter(self.template, "sample_weight")

    @cached_property
    def _codes(self) -> Indices | None:
        """Each row's class as a number, or None in regression."""
        return np.unique(self.y, return_inverse=True)[1] if is_classifier(self.template) else None

    def _counts(self, draw: Draw) -> Floats:
        if draw.rows is None:
            return np.ones(len(self.y))
        return np.bincount(draw.rows, minlength=len(self.y)).astype(np.float64)

    def _targets(self, draw: Draw) -> NDArray:
        return self.y if draw.rows is None else self.y[draw.rows]

    def _lacks_a_class(self, counts: Floats) -> bool:
        return self._codes is not None and not np.bincount(self._codes, counts).all()

    def _holds_one_class(self, draw: Draw) -> bool:
        targets = self._targets(draw)
        return is_classifier(self.template) and bool((targets == targets[0]).all())
