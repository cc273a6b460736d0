"""The members of an ensemble: clones of one estimator, each fitted to a sample of the same data.

`Trainer` fits them, and `Predictor` gives their outputs in one layout. Bagging and the
bias-variance experiments both use these. hingemix's kernel machines are fitted over one kernel
cache and predict in one pass over their support vectors; any other member works alone.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree
from sklearn.utils import get_tags
from sklearn.utils.validation import check_array, has_fit_parameter

from hingemix._compute.executor import open_executor
from hingemix._compute.quantise import sharing_bytes
from hingemix._compute.rows import Floats, Indices
from hingemix._compute.threads import Workers, resolve_n_jobs, spans
from hingemix._progress import progress_bar
from hingemix._random import random_generator
from hingemix._sklearn_private import safe_indexing
from hingemix._validation import check_matrix
from hingemix.ensemble._parallel import (
    LEAST_THREADED_VALUES,
    in_processes,
    in_threads,
    with_current_config,
)
from hingemix.ensemble._sampling import SEED_LIMIT, Draw
from hingemix.svm import (
    NO_SCORE,
    KernelMachine,
    LinearSVM,
    PegasosClassifier,
    decide_together,
    fit_together,
)

#: What a member is asked for. "values" are a regressor's predictions. "votes" have a column for
#: each class, with a 1 in the predicted one. "probabilities" fall back on votes if the member has
#: none. "scores" are the decision function.
Output: TypeAlias = Literal["values", "votes", "probabilities", "scores"]

#: About how many numbers a prediction holds at once, besides its result.
BLOCK_NUMBERS = 1 << 23
# Below this many rows the calls cost more than the arithmetic, so the members are split instead.
_LEAST_BLOCK_ROWS = 256
_LEAST_THREADED_ROWS = 2_000


def is_kernel_machine(estimator: Any) -> bool:
    """Whether clones can be fitted together. A subclass with its own ``fit`` cannot."""
    return isinstance(estimator, KernelMachine) and type(estimator).fit is KernelMachine.fit


def is_exact_svm(estimator: Any) -> bool:
    """Whether integer weights give exactly the model that repeated rows give."""
    return is_kernel_machine(estimator) or isinstance(estimator, LinearSVM)


def is_own_svm(estimator: Any) -> bool:
    return is_exact_svm(estimator) or isinstance(estimator, PegasosClassifier)


def fits_in_threads(estimator: Any) -> bool:
    """Others may hold the GIL or, like LIBSVM and LIBLINEAR, share one random generator."""
    return is_own_svm(estimator) or isinstance(estimator, BaseDecisionTree)


def is_pairwise(estimator: Any) -> bool:
    return bool(get_tags(estimator).input_tags.pairwise)


def as_member_input(estimator: Any, X: Any) -> Any:
    """``X`` in the form that the estimator works on, so that no member converts it again."""
    if is_own_svm(estimator):
        return check_matrix(X)
    if isinstance(estimator, Pipeline) and hasattr(X, "columns"):
        # Its steps may choose columns by name or by type.
        return X
    dtype = np.float32 if isinstance(estimator, BaseDecisionTree) else None
    return check_array(
        X, accept_sparse=["csr", "csc"], dtype=dtype, ensure_all_finite=False, input_name="X"
    )


def count_rows(X: Any) -> int:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def predicting_output(estimator: Any, members: Sequence[Any] = ()) -> Output:
    """The output whose mean over the members decides an ensemble's class.

    An SVM's probabilities are calibrated to the data, which undoes its ``class_weight``. Such
    members vote, also from inside a pipeline. Fitted ``members`` from a file of version 1 follow
    their probabilities all the same, and so does their ensemble.
    """
    parameters = estimator.get_params(deep=True)
    for name, value in parameters.items():
        prefix = name.removesuffix("class_weight")
        # scikit-learn's default for `probability` is a string, which is true but means no.
        is_calibrated = parameters.get(f"{prefix}probability") in (True,)
        if prefix != name and value is not None and is_calibrated:
            return "probabilities" if _follow_probabilities(members) else "votes"
    return "probabilities"


def _follow_probabilities(members: Sequence[Any]) -> bool:
    return any(
        getattr(getattr(member, "best_estimator_", member), "_follows_probabilities", False)
        or _follow_probabilities(getattr(member, "estimators_", ()))
        for member in members
    )


def _skipping_finite_check(estimator: Any) -> AbstractContextManager:
    """``as_member_input`` has checked the data of our SVMs, so no member need do it again."""
    return config_context(assume_finite=True if is_own_svm(estimator) else None)


class OneClassMember(ClassifierMixin, BaseEstimator):
    """The member for a sample that holds one class, which most classifiers refuse."""

    def fit(self, X: Any, y: NDArray) -> Self:
        self.classes_ = np.unique(y)
        return self

    def predict(self, X: Any) -> NDArray:
        return self.classes_.repeat(X.shape[0])

    def predict_proba(self, X: Any) -> Floats:
        return np.ones((X.shape[0], 1))

    def decision_function(self, X: Any) -> Floats:
        return np.ones((X.shape[0], 1))


class Member(NamedTuple):
    """A fitted estimator, and the columns that it reads: None for all."""

    estimator: Any
    features: Indices | None


@dataclass(frozen=True, eq=False)
class Trainer:
    """Fits clones of ``template`` to samples of ``X``, which ``as_member_input`` has prepared."""

    template: Any
    X: Any
    y: NDArray
    #: The weights under which a kernel machine resolves ``gamma="scale"``.
    weights: Floats | None = None

    def fit(
        self, draws: Sequence[Callable[[], Draw]], n_jobs: int | None, verbose: bool | int = False
    ) -> list[Member]:
        """A member for each draw. The draws are functions, because each is as long as the data."""
        with _skipping_finite_check(self.template), sharing_bytes(self.X):
            # A joint fit has one deadline, so the first members would use up the others' time.
            if is_kernel_machine(self.template) and self.template.max_time is None:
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
        # The joint fit takes its threads and progress bar from the first machine.
        first = machines[0]
        first.n_jobs, first.verbose = n_jobs or first.n_jobs, verbose or first.verbose
        fit_together(machines, X, self.y, [self._counts(draw) for draw in draws], self.weights)
        first.n_jobs, first.verbose = self.template.n_jobs, self.template.verbose
        if isinstance(first.kernel, str) and first.kernel != "precomputed":
            # With gamma as a number, refitting a clone to the member's sample gives the member.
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

        can_spread = len(draws) > 1 and not getattr(self.template, "device", None)
        has_threads = fits_in_threads(self.template)
        is_small = has_threads and n_jobs is None and self.X.size < LEAST_THREADED_VALUES
        with (
            Workers(1 if is_small else n_jobs) as workers,
            open_executor(workers, [self, *draws], advance, can_spread=can_spread) as executor,
        ):
            if has_threads or executor is not workers:
                return executor.map(with_current_config(fit_and_count), draws)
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
            # Some classifiers misalign their output columns when a class has no weight.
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
            seeds = random_generator(seed).randint(SEED_LIMIT, size=len(names)).tolist()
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


@dataclass(frozen=True, eq=False)
class Predictor:
    """Computes the members' outputs, a block of rows and a batch of members at a time."""

    #: The estimator for which ``as_member_input`` has prepared the rows.
    template: Any
    output: Output
    #: Sorted, and including every class that a member knows. Empty in regression.
    classes: NDArray
    n_jobs: int | None

    def blocks(self, members: Sequence[Member], X: Any) -> Iterator[tuple[slice, Any]]:
        """Cut ``X`` into the blocks of rows that ``outputs`` should be given."""
        n_rows, width = count_rows(X), self._numbers_per_row(members)
        n_copied = max(0 if features is None else len(features) for _, features in members)
        least = max(1, min(_LEAST_BLOCK_ROWS, BLOCK_NUMBERS // width))
        size = max(least, BLOCK_NUMBERS // max(width * len(members), n_copied))
        for span in spans(n_rows, size):
            yield span, X if size >= n_rows else safe_indexing(X, span)

    def outputs(
        self, members: Sequence[Member], X: Any, rows: Sequence[NDArray[np.bool_]] | None = None
    ) -> Iterator[Floats]:
        """Each member's output in turn, for all of ``X`` or for the rows that its mask selects."""
        n_rows, width = count_rows(X), self._numbers_per_row(members)
        n_threads = 1 if n_rows < _LEAST_THREADED_ROWS else self.n_jobs
        most = max(1, BLOCK_NUMBERS // (n_rows * width))
        # Another library's member may give any number of columns, so a few go first to show it.
        start, count = 0, most if is_own_svm(self.template) else resolve_n_jobs(n_threads)
        while start < len(members):
            batch = slice(start, start + min(count, most))
            with _skipping_finite_check(self.template):
                found = self._batch(
                    members[batch], X, None if rows is None else rows[batch], n_threads
                )
            start, count = batch.stop, max(1, BLOCK_NUMBERS // (n_rows * found[0][0].size))
            yield from found
            del found

    def _numbers_per_row(self, members: Sequence[Member]) -> int:
        """What one member holds for one row: a kernel machine also has a decision for each pair."""
        estimators = [estimator for estimator, _ in members]
        n_pairs = max(len(one.intercept_) if is_kernel_machine(one) else 0 for one in estimators)
        return max(1, len(self.classes)) + n_pairs

    def _batch(
        self,
        members: Sequence[Member],
        X: Any,
        rows: Sequence[NDArray[np.bool_]] | None,
        n_threads: int | None,
    ) -> list[Floats]:
        def predict_group(group: list[int]) -> list[Floats]:
            estimator, features = members[group[0]]
            part = X if features is None else safe_indexing(X, features, axis=1)
            if not is_kernel_machine(estimator):
                part = part if rows is None else safe_indexing(part, np.flatnonzero(rows[group[0]]))
                return [self._of_estimator(estimator, part)]
            machines = [members[k].estimator for k in group]
            # The pass uses the first machine's threads. A copy leaves the member unchanged.
            first = copy(estimator)
            first.n_jobs = (self.n_jobs if len(groups) == 1 else None) or first.n_jobs
            decisions = decide_together([first, *machines[1:]], part)
            if rows is not None:
                decisions = [own[rows[k]] for k, own in zip(group, decisions, strict=True)]
            return list(map(self._of_machine, machines, decisions))

        groups = list(_groups_with_one_pass(members))
        return [own for found in in_threads(predict_group, groups, n_threads) for own in found]

    def _of_estimator(self, estimator: Any, X: Any) -> Floats:
        if self.output == "values":
            values = np.asarray(estimator.predict(X), dtype=np.float64)
            return values[:, 0] if values.shape[1:] == (1,) else values
        if self.output == "scores":
            return self._scores(estimator, np.asarray(estimator.decision_function(X), np.float64))
        if self.output == "probabilities" and hasattr(estimator, "predict_proba"):
            return self._in_all_columns(estimator, np.asarray(estimator.predict_proba(X)), 0.0)
        return self._votes(np.asarray(estimator.predict(X)).ravel())

    def _of_machine(self, machine: Any, decisions: Floats) -> Floats:
        if not hasattr(machine, "classes_"):
            return decisions[:, 0]
        if self.output == "scores":
            return self._scores(machine, machine._scores_from(decisions))
        if self.output == "probabilities" and machine.probability:
            return self._in_all_columns(machine, machine._probabilities_from(decisions), 0.0)
        codes = machine._codes_from(decisions)
        if self.output == "values":
            return machine.classes_[codes].astype(np.float64)
        return self._in_all_columns(machine, _one_hot(codes, len(machine.classes_)), 0.0)

    def _votes(self, labels: NDArray) -> Floats:
        columns = np.searchsorted(self.classes, labels).clip(max=len(self.classes) - 1)
        if len(unknown := labels[self.classes[columns] != labels]):
            raise ValueError(f"The estimator predicted {unknown[0]!r}, which is not a class of y.")
        return _one_hot(columns, len(self.classes))

    def _in_all_columns(self, estimator: Any, own: NDArray, filler: float | Floats) -> Floats:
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
            scores = self._in_all_columns(estimator, scores, NO_SCORE)
        # LinearSVC gives a class without weight this score, which would dominate the mean.
        if scores.ndim == 1 or not (is_absent := scores == NO_SCORE).any():
            return scores
        lowest = scores.min(axis=1, keepdims=True, where=~is_absent, initial=np.inf)
        return np.where(is_absent, lowest - 1, scores)


def _one_hot(columns: Indices, n_columns: int) -> Floats:
    votes = np.zeros((len(columns), n_columns))
    votes[np.arange(len(columns)), columns] = 1
    return votes


def _groups_with_one_pass(members: Sequence[Member]) -> Iterator[list[int]]:
    """Positions of members that predict together: kernel machines that share support vectors."""

    def shared_kernel(k: int) -> object:
        estimator, features = members[k]
        is_shared = features is None and is_kernel_machine(estimator)
        return (id(estimator._model.vectors), estimator._gamma) if is_shared else k

    for _, run in groupby(range(len(members)), shared_kernel):
        positions, size = list(run), 1
        if len(positions) > 1:
            # A pass holds every machine's coefficients for the union of their support vectors.
            machines = [members[k].estimator for k in positions]
            n_vectors = min(machines[0].shape_fit_[0], sum(len(one.support_) for one in machines))
            size = max(1, BLOCK_NUMBERS // max(1, n_vectors * machines[0].dual_coef_.shape[0]))
        yield from (positions[span] for span in spans(len(positions), size))


class RunningMoments:
    """The mean of arrays that arrive one at a time and, if wanted, their variance (Welford)."""

    def __init__(self, *, with_variance: bool = False) -> None:
        self.count, self._with_variance = 0, with_variance
        self._sum: Any = 0.0
        #: The sum of the squared distances from the mean.
        self.squares: Any = 0.0

    def add(self, values: Floats) -> None:
        if self._with_variance:
            distances = values - (self.mean() if self.count else values)
            self.squares += np.square(distances) * (self.count / (self.count + 1))
        self._sum += values
        self.count += 1

    def mean(self) -> Floats:
        return self._sum / self.count
