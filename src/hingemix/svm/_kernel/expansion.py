"""Evaluates sums Σ βᵢ K(xᵢ, x) over support vectors, always to the precision of float64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hingemix._compute.kernel_features import Features, Kernel, exact_source
from hingemix._compute.kernel_sources import CallableSource, KernelSource
from hingemix._compute.kernel_views import PackedColumns
from hingemix._compute.quantise import remember_bytes
from hingemix._compute.rows import Floats, Indices, linear_scores
from hingemix._compute.threads import Workers, spans
from hingemix.svm._kernel.samples import count_samples

# For fewer samples, looking for bytes in the support vectors takes longer than the sums do.
_FEWEST_BYTE_SAMPLES = 48
_SAMPLES_PER_TASK = (256, 2048)
_MOST_LINEAR_WEIGHTS = 1 << 24


class Term(NamedTuple):
    """``sums[outputs] += coefficients @ K(support vectors[rows], x)``"""

    rows: Indices
    coefficients: Floats
    outputs: Indices


def merge_terms(by_machine: Sequence[list[Term]], n_outputs: int) -> list[Term]:
    """Several machines' terms over the union of their rows, their outputs one after another."""
    if len(by_machine) == 1:
        return by_machine[0]
    merged = []
    for terms in zip(*by_machine, strict=True):
        is_used = np.bincount(np.concatenate([term.rows for term in terms])) > 0
        rows, places = np.flatnonzero(is_used), np.cumsum(is_used) - 1
        coefficients = np.zeros((len(terms), len(terms[0].outputs), len(rows)))
        for block, term in zip(coefficients, terms, strict=True):
            block[:, places[term.rows]] = term.coefficients
        outputs = np.concatenate([term.outputs + k * n_outputs for k, term in enumerate(terms)])
        merged.append(Term(rows, coefficients.reshape(len(outputs), len(rows)), outputs))
    return merged


def kernel_sums(
    kernel: Any, pool: Any, X: Any, terms: list[Term], n_outputs: int, workers: Workers
) -> Floats:
    """The sums for each sample, as an array of shape (n_outputs, n_samples)."""
    n_samples = count_samples(X)
    sums = np.zeros((n_outputs, n_samples))
    terms = [term for term in terms if len(term.rows)]
    if not terms:
        return sums
    if kernel == "precomputed":
        for span in spans(n_samples, _SAMPLES_PER_TASK[0]):
            for term in terms:
                sums[term.outputs, span] += term.coefficients @ X[span, pool[term.rows]].T
        return sums
    if _is_linear(kernel) and n_outputs * X.shape[1] <= _MOST_LINEAR_WEIGHTS:
        return linear_scores(X, _feature_weights(pool, terms, n_outputs), workers).T
    source = _source(kernel, pool, X, workers)

    def add_terms(span: slice) -> None:
        columns = PackedColumns(source, np.arange(span.start, span.stop), Workers(1), 0)
        for term in terms:
            part = np.zeros((len(term.outputs), span.stop - span.start))
            columns.accumulate(term.rows, term.coefficients, part)
            sums[term.outputs, span] += part

    n_tasks = workers.count * -(-n_samples // (workers.count * _SAMPLES_PER_TASK[1]))
    size = max(_SAMPLES_PER_TASK[0], -(-n_samples // (64 * n_tasks)) * 64)
    workers.map(add_terms, spans(n_samples, size))
    return sums


def _is_linear(kernel: Any) -> bool:
    return isinstance(kernel, Kernel) and kernel.name == "linear"


def _feature_weights(pool: Any, terms: list[Term], n_outputs: int) -> Floats:
    weights = np.zeros((n_outputs, pool.shape[1]))
    for term in terms:
        for span in spans(len(term.rows), 1024):
            vectors = pool[term.rows[span]]
            product = term.coefficients[:, span] @ vectors
            weights[term.outputs] += product.toarray() if sparse.issparse(product) else product
    return weights


def _source(kernel: Any, pool: Any, X: Any, workers: Workers) -> KernelSource:
    if callable(kernel):
        return CallableSource(kernel, pool, X)
    remember_bytes(pool)
    samples = Features(X, workers, try_bytes=X.shape[0] >= _FEWEST_BYTE_SAMPLES)
    return exact_source(kernel, Features(pool, workers, try_bytes=samples.is_bytes), samples)
