"""The SVMs' decisions, votes and probabilities in ONNX, as svm/ computes them in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hingemix._compute.rows import Indices
from hingemix.io._export.graph import Value, join
from hingemix.io._export.parts import LINEAR, dense, linear_function
from hingemix.svm import LEAST_PROBABILITY, OneClassSVM, class_pairs


def add_svm(X: Value, model: Any) -> None:
    """Declare the outputs: what ``predict`` gives, and then the other methods' results."""
    graph, is_linear = X.graph, isinstance(model, LINEAR)
    if is_linear or model.kernel == "linear":
        graph.check_room(8 * len(model.intercept_) * model.n_features_in_)
        weights, intercepts = linear_function(model)
        decisions = X @ weights.T + intercepts
    else:
        decisions = _kernel_sums(X, model) + model.intercept_
    if isinstance(model, OneClassSVM):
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


def _kernel_sums(X: Value, model: Any) -> Value:
    """A column for each binary problem. Each class's support vectors serve only its own pairs."""
    kernel, terms = _kernel(X, model), [term for term in model._terms() if len(term.rows)]
    # A column of zeros stands for a side of a pair that has no support vectors.
    parts = [X.take([0]) * 0.0, *(kernel(term.rows) @ term.coefficients.T for term in terms)]
    sides, start = np.zeros((2, len(model.intercept_)), np.int64), 1
    for term in terms:
        side = (sides[0, term.outputs] > 0).astype(np.int64)
        sides[side, term.outputs] = start + np.arange(len(term.outputs))
        start += len(term.outputs)
    return join(parts).take(sides).sum(1)


def _kernel(X: Value, model: Any) -> Callable[[Indices], Value]:
    """The function that gives the kernel between X and some rows of the model's pool."""
    graph, pool, gamma = X.graph, model._pool, model._gamma
    if model.kernel == "precomputed":
        return lambda rows: X.take(pool[rows])
    values = pool.data if sparse.issparse(pool) else pool
    stored = _narrowest_type(values)
    graph.check_room(len(model.support_) * pool.shape[1] * stored.itemsize)

    def vectors(rows: Indices) -> Value:
        return graph.constant(dense(pool[rows].astype(stored)).T).cast(np.float64)

    # onnxruntime would round a factor after the product to float32.
    if model.kernel == "poly":
        return lambda rows: (X @ (vectors(rows) * gamma) + model.coef0).apply("Pow", model.degree)
    if model.kernel == "sigmoid":
        return lambda rows: (X @ (vectors(rows) * gamma) + model.coef0).apply("Tanh")
    # Distances from a point among the data lose nothing to an offset that they all share.
    centre = np.median(dense(pool[model._pool_rows[:63]]), axis=0) if len(model.support_) else 0.0
    centred = X - centre
    lengths, column = centred.squared_norms(), graph.constant(np.float64(centre).reshape(-1, 1))

    def rbf(rows: Indices) -> Value:
        others = vectors(rows) - column
        distances = lengths + others.squared_norms(0) - centred @ (others * 2.0)
        return (distances * -gamma).apply("Exp")

    return rbf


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
        pairs = np.array([own for _, own in model._class_layout()])
        signs = np.where(class_pairs(count)[pairs, 0] == np.arange(count)[:, None], 1.0, -1.0)
        wins = decisions.apply("Greater", 0).cast(np.float64)
        votes = (wins.take(pairs) * signs).sum(2) + np.arange(count)
        margins = (decisions.take(pairs) * signs).sum(2)
        scores, width = votes + margins / ((margins.apply("Abs") + 1) * 3), (count,)
        codes = (scores if model.break_ties else votes).argmax()
        if model.decision_function_shape == "ovo":
            scores, width = decisions, (len(model.intercept_),)
    if model.probability and len(model.probA_):
        probabilities = _probabilities(decisions, model)
        _add_labels(model.classes_, probabilities.argmax())
        graph.float_output("probabilities", probabilities, count)
    else:
        _add_labels(model.classes_, codes)
    graph.float_output("scores", scores, *width)


def _probabilities(decisions: Value, model: Any) -> Value:
    """Pairwise coupling among the classes that had weight, as in svm/_kernel/probability.py."""
    live = model._has_weight
    live_pairs, count = np.flatnonzero(live[class_pairs(len(live))].all(axis=1)), int(live.sum())
    logits = decisions * (model._layout_sign * model.probA_) + model.probB_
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
