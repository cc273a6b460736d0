"""A fitted kernel machine as one value, f(x) = Σ βᵢ K(xᵢ, x) + b, and its predictions.

Classifiers are one-vs-one, in scikit-learn's layout. Pairs (i, j) with i < j come in the order of
``np.triu_indices``, and a positive decision favours i. Support vectors are grouped by class. One of
class c keeps its coefficient against class k in line k of the coefficients if k < c, and in line
k − 1 otherwise. With two classes, the coefficients, the intercept and the decision have the
opposite sign.

Predictions are always in float64. They go a block of samples at a time, so that memory does not
grow with samples × pairs.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.native import core
from hingemix._compute.rows import Floats, Indices, linear_scores, native_rows
from hingemix._compute.threads import Workers, spans
from hingemix._validation import finite_scores
from hingemix.svm._kernel.arithmetic import Features, feature_source
from hingemix.svm._kernel.kernels import Kernel
from hingemix.svm._kernel.probability import couple
from hingemix.svm._kernel.sources import CallableSource, KernelSource, count_samples
from hingemix.svm._kernel.views import FINISHING_COST, PackedColumns

MAX_CLASSES = 2000
# Up to this many samples, or this much work, packing would take longer than it saves.
_MOST_DIRECT_SAMPLES, _MOST_DIRECT_WORK = 3, 1 << 20
# For fewer samples, looking for bytes takes longer than the sums do.
_FEWEST_BYTE_SAMPLES = 48
_SAMPLES_PER_BLOCK = (64, 2048)
_DECISIONS_PER_BLOCK = 1 << 20
_LEAST_THREADED_WORK = 1 << 24
_MOST_LINEAR_WEIGHTS = 1 << 24
_SAFE_DECISION = 1e290


@cache
def class_pairs(n_classes: int) -> NDArray[np.int64]:
    """The pairs in order, one to a row."""
    return np.column_stack(np.triu_indices(n_classes, 1)).astype(np.int64)


@cache
def pairs_of_each_class(n_classes: int) -> NDArray[np.int64]:
    """For each class, the pair that each line of its coefficients belongs to."""
    return np.argsort(class_pairs(n_classes).ravel(), kind="stable").reshape(n_classes, -1) // 2


class Term(NamedTuple):
    """``sums[outputs] += coefficients @ K(vectors[rows], x)``"""

    rows: Indices
    coefficients: Floats
    outputs: Indices


@dataclass(frozen=True, eq=False)
class KernelModel:
    """One decision for each line of coefficients."""

    #: A `Kernel`, "precomputed" or the caller's function.
    kernel: Any
    #: The support vectors are the rows ``vector_rows`` of ``vectors``, which models that were
    #: fitted together share. For a precomputed kernel, ``vectors`` has numbers of training rows.
    vectors: Any
    vector_rows: Indices
    #: scikit-learn's ``support_``, ``n_support_``, ``dual_coef_`` and ``intercept_``.
    support: NDArray[np.int32]
    counts: NDArray[np.int32]
    coefficients: Any
    intercepts: Floats

    def __getstate__(self) -> dict[str, Any]:
        """What is cached holds native objects, and is made again when it is needed."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @property
    def gamma(self) -> float:
        return self.kernel.gamma if isinstance(self.kernel, Kernel) else 0.0

    @property
    def dense_coefficients(self) -> Floats:
        given = self.coefficients
        return given.toarray() if sparse.issparse(given) else given

    def terms(self) -> list[Term]:
        """The sums of kernel values that make up the decisions."""
        return [Term(self.vector_rows, self.dense_coefficients, np.arange(len(self.intercepts)))]

    def coefficient_matrix(self) -> Any:
        """Each decision's coefficient of each support vector, as a sparse matrix."""
        return sparse.csr_array(self.dense_coefficients)

    def decide(
        self, X: Any, n_jobs: int | None, finish: Callable[[Floats], NDArray] = np.asarray
    ) -> NDArray:
        """``finish`` of the decisions, which have a row for each sample, for checked samples."""
        n_samples, size = count_samples(X), len(self.vector_rows)
        if (
            isinstance(self.kernel, Kernel)
            and n_samples * len(self.intercepts) <= _DECISIONS_PER_BLOCK
        ):
            work = n_samples * size * (X.shape[1] + len(self.counts) + FINISHING_COST)
            if n_samples <= _MOST_DIRECT_SAMPLES or work <= _MOST_DIRECT_WORK:
                return finish(self._decide_directly(X, native_rows(X), 0, n_samples))
        return decide_in_blocks([self], X, n_jobs, finish)

    def _decide_directly(self, X: Any, samples: Any, first: int, count: int) -> Floats:
        """From the support vectors as they are stored, with no copy and no thread."""
        if (functions := self._native_functions).get("module") is not core():
            functions.update(function=self.kernel.native(by_differences=True), module=core())
        decisions = np.empty((count, len(self.intercepts)))
        largest = core().decide_directly(
            self._features.native(), self.vector_rows, self.counts, self.dense_coefficients,
            self.intercepts, functions["function"], samples, first, decisions,
        )  # fmt: skip
        return decisions if largest < _SAFE_DECISION else finite_scores(decisions, X)

    @cached_property
    def _native_functions(self) -> dict[str, Any]:
        return {}

    @cached_property
    def _features(self) -> Features:
        return Features(self.vectors, Workers(1), try_bytes=False)

    @cached_property
    def _features_as_bytes(self) -> Features:
        return Features(self.vectors, Workers(1))

    def _source(self, X: Any, workers: Workers) -> KernelSource:
        if callable(self.kernel):
            return CallableSource(self.kernel, self.vectors, X)
        could_be_bytes = X.shape[0] >= _FEWEST_BYTE_SAMPLES and self._features_as_bytes.is_bytes
        samples = Features(X, workers, try_bytes=could_be_bytes)
        vectors = self._features_as_bytes if samples.is_bytes else self._features
        return feature_source(self.kernel, vectors, samples, may_be_direct=True)


@dataclass(frozen=True, eq=False)
class OneVsOneModel(KernelModel):
    """One decision for each pair of classes, and the votes and probabilities that follow."""

    #: False for a class that had no weight, and is never predicted.
    has_weight: NDArray[np.bool_]
    #: Each pair's sigmoid, as scikit-learn's ``probA_`` and ``probB_``. Empty if there is none.
    slopes: Floats
    offsets: Floats
    #: Whether the most probable class may be predicted, in place of the one with the most votes.
    may_follow_probabilities: bool

    @property
    def sign(self) -> float:
        """Multiplies a decision that favours a pair's first class."""
        return -1.0 if len(self.counts) == 2 else 1.0

    def terms(self) -> list[Term]:
        coefficients, pairs = self.dense_coefficients, pairs_of_each_class(len(self.counts))
        edges = pairwise(accumulate(self.counts.tolist(), initial=0))
        return [
            Term(self.vector_rows[start:end], coefficients[:, start:end], own)
            for (start, end), own in zip(edges, pairs, strict=True)
        ]

    def coefficient_matrix(self) -> Any:
        pairs = pairs_of_each_class(len(self.counts)).repeat(self.counts, axis=0).T
        columns = np.broadcast_to(np.arange(len(self.support)), pairs.shape)
        return sparse.csr_array(
            (self.dense_coefficients.ravel(), (pairs.ravel(), columns.ravel())),
            shape=(len(self.intercepts), len(self.support)),
        )

    def codes(self, decisions: Floats, *, by_probability: bool, break_ties: bool) -> Indices:
        """Each sample's predicted position among the classes."""
        if by_probability:
            return self.probabilities(decisions).argmax(axis=1)
        if len(self.counts) == 2:
            return (decisions[:, 0] >= 0).astype(np.int64)
        return self.votes(decisions, with_margins=break_ties).argmax(axis=1)

    def votes(self, decisions: Floats, *, with_margins: bool) -> Floats:
        """Each class's votes, and perhaps less than a third of a vote for its margins."""
        votes, margins = np.empty((2, len(decisions), len(self.counts)))
        core().count_votes(decisions, votes, margins)
        return votes + margins / (3 * (np.abs(margins) + 1)) if with_margins else votes

    def probabilities(self, decisions: Floats) -> Floats:
        logits = self.sign * decisions * self.slopes + self.offsets
        if self.has_weight.all():
            return couple(logits, len(self.counts))
        is_used = self.has_weight[class_pairs(len(self.counts))].all(axis=1)
        count, probabilities = int(self.has_weight.sum()), np.zeros((len(logits), len(self.counts)))
        probabilities[:, self.has_weight] = couple(logits[:, is_used], count) if count > 1 else 1
        return probabilities


def decide_in_blocks(
    models: Sequence[KernelModel], X: Any, n_jobs: int | None, finish: Callable[[Floats], NDArray]
) -> NDArray:
    """``finish`` of the models' decisions side by side. They share kernel and ``vectors``."""
    first, n_samples = models[0], count_samples(X)
    intercepts = np.concatenate([model.intercepts for model in models])
    terms = _merge_terms([model.terms() for model in models], len(first.intercepts))
    terms = [
        term._replace(coefficients=np.ascontiguousarray(term.coefficients))
        for term in terms
        if len(term.rows)
    ]
    # The function is called once on zeros, to learn the type and shape of its results.
    example = finish(np.zeros((1, len(intercepts))))
    results = np.empty((n_samples, *example.shape[1:]), example.dtype)
    with Workers(n_jobs) as workers:
        add_sums, work = _choose_sums(first, X, terms, len(intercepts), workers)

        def decide_block(span: slice) -> None:
            decisions = add_sums(span).T
            decisions += intercepts
            results[span] = finish(
                decisions if callable(first.kernel) else finite_scores(decisions, X)
            )

        fewest, most = _SAMPLES_PER_BLOCK
        n_threads = workers.count if n_samples * work >= _LEAST_THREADED_WORK else 1
        n_blocks = n_threads * -(-n_samples // (n_threads * most))
        size = -(-n_samples // (fewest * max(1, n_blocks))) * fewest
        room = max(1, _DECISIONS_PER_BLOCK // len(intercepts))
        size = max(1, min(size, room // fewest * fewest or room))
        (workers if n_threads > 1 else Workers(1)).map(decide_block, spans(n_samples, size))
    return results


def _choose_sums(
    model: KernelModel, X: Any, terms: list[Term], n_outputs: int, workers: Workers
) -> tuple[Callable[[slice], Floats], float]:
    """A function from a run of samples to a line of sums for each output, and one sample's work."""
    kernel, vectors = model.kernel, model.vectors
    n_values = sum(len(term.rows) for term in terms)
    if (
        isinstance(kernel, Kernel)
        and kernel.name == "linear"
        and n_outputs * X.shape[1] <= _MOST_LINEAR_WEIGHTS
    ):
        weights = _feature_weights(vectors, terms, n_outputs)
        return lambda span: linear_scores(X[span], weights, Workers(1)).T, weights.size
    source = None if isinstance(kernel, str) or not terms else model._source(X, workers)

    def sums_of(span: slice) -> Floats:
        samples = np.arange(span.start, span.stop)
        sums = np.zeros((n_outputs, len(samples)))
        columns = source and PackedColumns(source, samples, Workers(1), 0)
        for term in terms:
            if not columns:
                # The BLAS would round a sample's sum by the size of its block.
                values = X[span].take(vectors[term.rows], axis=1)
                sums[term.outputs] += linear_scores(values, term.coefficients, Workers(1)).T
                continue
            part = sums[term.outputs]
            columns.accumulate(term.rows, term.coefficients, part)
            sums[term.outputs] = part
        return sums

    return sums_of, n_values * ((source.cost if source else 0) + FINISHING_COST) + 16 * n_outputs


def _merge_terms(by_model: Sequence[list[Term]], n_outputs: int) -> list[Term]:
    """Several models' terms over the union of their rows, their outputs one after another."""
    if len(by_model) == 1:
        return by_model[0]
    merged = []
    for terms in zip(*by_model, strict=True):
        is_used = np.bincount(np.concatenate([term.rows for term in terms])) > 0
        rows, places = np.flatnonzero(is_used), np.cumsum(is_used) - 1
        coefficients = np.zeros((len(terms), len(terms[0].outputs), len(rows)))
        for block, term in zip(coefficients, terms, strict=True):
            block[:, places[term.rows]] = term.coefficients
        outputs = np.concatenate([term.outputs + k * n_outputs for k, term in enumerate(terms)])
        merged.append(Term(rows, coefficients.reshape(len(outputs), len(rows)), outputs))
    return merged


def _feature_weights(vectors: Any, terms: list[Term], n_outputs: int) -> Floats:
    weights = np.zeros((n_outputs, vectors.shape[1]))
    for term in terms:
        for span in spans(len(term.rows), 1024):
            product = term.coefficients[:, span] @ vectors[term.rows[span]]
            weights[term.outputs] += product.toarray() if sparse.issparse(product) else product
    return weights
