"""The SVMs' decisions, votes and probabilities in ONNX, as svm/ computes them in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Indices
from hingemix.io._export.graph import Value, join
from hingemix.io._export.parts import LINEAR, dense, linear_function
from hingemix.svm import (
    LEAST_PROBABILITY,
    Kernel,
    KernelModel,
    OneClassSVM,
    OneVsOneModel,
    class_pairs,
    pairs_of_each_class,
)

# A feature takes direct differences if γ (x − centre)² can exceed this in a support vector.
_LARGE_EXPONENT = 1e3


def add_svm(X: Value, model: Any) -> None:
    """Declare the outputs: what ``predict`` gives, and then the other methods' results."""
    graph, is_linear = X.graph, isinstance(model, LINEAR)
    if is_linear or hasattr(model, "coef_"):
        graph.check_room(8 * len(model.intercept_) * model.n_features_in_)
        weights, intercepts = linear_function(model)
        decisions = X @ weights.T + intercepts
    else:
        decisions = _kernel_sums(X, model._model) + model.intercept_
    if isinstance(model, OneClassSVM):
        decisions = decisions + (model._exported_intercept - model.intercept_)
        _add_labels(np.array([-1, 1]), _not_negative(decisions.take(0)))
        graph.float_output("scores", decisions.take(0))
    elif not hasattr(model, "classes_"):
        graph.float_output("prediction", decisions.take(0))
    elif is_linear and len(model.classes_) == 2:
        _add_labels(model.classes_, decisions.take(0).apply("Greater", 0).cast(np.int64))
        graph.float_output("scores", decisions.take(0))
    elif is_linear:
        _add_labels(model.classes_, decisions.argmax())
        graph.float_output("scores", decisions, len(model.classes_))
    else:
        _add_one_vs_one(decisions, model)


def _not_negative(values: Value) -> Value:
    return values.apply("Less", 0).apply("Not").cast(np.int64)


def _add_labels(classes: NDArray, codes: Value) -> None:
    labels = np.array(classes.tolist())
    if labels.dtype.kind not in "bifUS" or classes.dtype.kind in "Mm":
        raise ValueError(f"ONNX has no type for labels such as {classes[-1]!r}.")
    labels = labels.astype(object) if labels.dtype.kind in "US" else labels
    codes.graph.output("label", codes.graph.node("Gather", labels, codes), labels.dtype)


def _kernel_sums(X: Value, model: KernelModel) -> Value:
    """A column for each binary problem. Each class's support vectors serve only its own pairs."""
    kernel, terms = _kernel(X, model), [term for term in model.terms() if len(term.rows)]
    # A column of zeros stands for a side of a pair that has no support vectors.
    parts = [X.take([0]) * 0.0, *(kernel(term.rows) @ term.coefficients.T for term in terms)]
    sides, start = np.zeros((2, len(model.intercepts)), np.int64), 1
    for term in terms:
        side = (sides[0, term.outputs] > 0).astype(np.int64)
        sides[side, term.outputs] = start + np.arange(len(term.outputs))
        start += len(term.outputs)
    return join(parts).take(sides).sum(1)


def _kernel(X: Value, model: KernelModel) -> Callable[[Indices], Value]:
    """The function that gives the kernel between X and some rows of the model's vectors."""
    graph, kernel, given = X.graph, model.kernel, model.vectors
    if not isinstance(kernel, Kernel):
        return lambda rows: X.take(given[rows])
    stored = _narrowest_type(given.data if sparse.issparse(given) else given)
    graph.check_room(len(model.support) * given.shape[1] * stored.itemsize)
    distances = _squared_distances(X, model) if kernel.definition.takes_distances else None

    def values(rows: Indices) -> Value:
        vectors = graph.constant(dense(given[rows].astype(stored)).T).cast(np.float64)
        # onnxruntime would round a factor after the product to float32.
        result = distances(vectors) * kernel.gain if distances else X @ (vectors * kernel.gain)
        for operation, operands in kernel.steps():
            result = result.apply(operation.capitalize(), *operands)
        return result

    return values


def _squared_distances(X: Value, model: KernelModel) -> Callable[[Value], Value]:
    """The function that gives the squared distances between X and vectors, which are columns.

    ‖x‖² + ‖z‖² − 2x·z cancels far from the origin. So the origin moves among the data, and any
    feature that is still far from it takes direct differences.
    """
    if not len(model.support):
        return lambda vectors: X @ vectors
    support = model.vectors[model.vector_rows]
    centre = np.median(dense(support[:63]), axis=0).astype(np.float64)
    reach = np.maximum(
        dense(support.max(axis=0)).ravel() - centre, centre - dense(support.min(axis=0)).ravel()
    )
    is_near = model.gamma * reach**2 <= _LARGE_EXPONENT
    centred = (X - centre) * is_near
    lengths = centred.squared_norms()

    def distances(vectors: Value) -> Value:
        others = (vectors - centre[:, None]) * is_near[:, None]
        total = lengths + others.squared_norms(0) - centred @ (others * 2.0)
        for feature in np.flatnonzero(~is_near):
            difference = X.take([feature]) - vectors.take([feature], 0)
            total = total + difference * difference
        return total

    return distances


def _narrowest_type(values: NDArray) -> np.dtype:
    with np.errstate(invalid="ignore", over="ignore"):
        exact = (t for t in (np.uint8, np.float32) if (values.astype(t) == values).all())
        return np.dtype(next(exact, np.float64))


def _add_one_vs_one(decisions: Value, model: Any) -> None:
    graph, count = decisions.graph, len(model.classes_)
    width: tuple[int, ...] = ()
    if count == 2:
        scores = decisions.take(0)
        codes = _not_negative(scores)
    else:
        pairs = pairs_of_each_class(count)
        signs = np.where(class_pairs(count)[pairs, 0] == np.arange(count)[:, None], 1.0, -1.0)
        wins = decisions.apply("Greater", 0).cast(np.float64)
        votes = (wins.take(pairs) * signs).sum(2) + np.arange(count)
        margins = (decisions.take(pairs) * signs).sum(2)
        scores, width = votes + margins / ((margins.apply("Abs") + 1) * 3), (count,)
        codes = (scores if model.break_ties else votes).argmax()
        if model.decision_function_shape == "ovo":
            scores, width = decisions, (len(model.intercept_),)
    probabilities = (
        _probabilities(decisions, model._model) if model.probability and len(model.probA_) else None
    )
    if probabilities is not None and model._follows_probabilities:
        codes = probabilities.argmax()
    _add_labels(model.classes_, codes)
    if probabilities is not None:
        graph.float_output("probabilities", probabilities, count)
    graph.float_output("scores", scores, *width)


def _probabilities(decisions: Value, model: OneVsOneModel) -> Value:
    """Pairwise coupling among the classes that had weight, as in svm/_kernel/probability.py."""
    live = model.has_weight
    live_pairs, count = np.flatnonzero(live[class_pairs(len(live))].all(axis=1)), int(live.sum())
    logits = decisions * (model.sign * model.slopes) + model.offsets
    odds = logits.take(live_pairs).apply("Exp")
    wins = (odds + 1).apply("Reciprocal")
    wins = wins.apply("Max", LEAST_PROBABILITY).apply("Min", 1 - LEAST_PROBABILITY)
    zeros = decisions.take([0]) * 0.0
    first, second = class_pairs(count).T
    places = np.zeros((count, count), np.int64)
    places[first, second] = 1 + np.arange(len(first))
    places[second, first] = places[first, second] + len(first)
    shares = join([zeros, wins, wins * -1 + 1])
    r, identity = shares.take(places), np.eye(count)
    transposed = shares.take(places.T)
    form = transposed.squared_norms(2) * identity - r * transposed + 1
    solved = _solve(form, (zeros + 1).take(np.zeros((count, 1))), count).apply("Max", 1e-300)
    return join([zeros, solved / solved.sum(1, keepdims=True)]).take(live * np.cumsum(live))


def _solve(matrices: Value, right: Value, size: int) -> Value:
    """ONNX has no solver, so this is Gauss–Jordan. Definite matrices need no pivoting."""
    table = join([matrices, right], axis=2)
    for k, unit in enumerate(np.eye(size)):
        row = table.take([k], 1)
        table = table - (table.take([k], 2) - unit[:, None]) * (row / row.take([k], 2))
    return table.take(size, 2)
