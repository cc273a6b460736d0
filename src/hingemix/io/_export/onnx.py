"""A model as an ONNX graph, from raw features to labels.

The graph widens its float32 input and computes in float64. In float32, which is all that ONNX's own
SVM operators offer, distances and sums over support vectors cancel to noise on unscaled data.
"""

import json
import math
from typing import Any

import numpy as np
from onnx import ModelProto

from hingemix.io._export.graph import Graph, Value, join
from hingemix.io._export.onnx_svm import add_svm
from hingemix.io._export.parts import Parts
from hingemix.mixture import GaussianMixture, Mixture


def onnx_model(parts: Parts) -> ModelProto:
    graph, estimator = Graph(len(parts.offsets)), parts.estimator
    X = graph.input.cast(np.float64)
    if parts.fills is not None:
        X = graph.node("Where", graph.input.apply("IsNaN"), parts.fills, X)
    if parts.offsets.any():
        X = X - parts.offsets
    if (parts.divisors != 1).any():
        X = X / parts.divisors
    if isinstance(estimator, GaussianMixture):
        _add_mixture(X, estimator._mixture())
    else:
        add_svm(X, estimator)
    lists: dict[str, Any] = {
        "features": parts.feature_names,
        "classes": getattr(estimator, "classes_", np.empty(0)).tolist(),
    }
    return graph.model(parts.name, {key: json.dumps(own) for key, own in lists.items() if own})


def _add_mixture(X: Value, mixture: Mixture) -> None:
    graph, (n_components, d) = X.graph, mixture.means.shape
    if mixture.is_diagonal:
        whitened = [(X - m) * w for m, w in zip(mixture.means, mixture.whiteners, strict=True)]
    elif mixture.is_shared:
        origin, whitener = mixture.weights @ mixture.means, mixture.whiteners[0].T
        shared = (X - origin) @ whitener
        whitened = [shared - mean for mean in (mixture.means - origin) @ whitener]
    else:
        whitened = [(X - m) @ w.T for m, w in zip(mixture.means, mixture.whiteners, strict=True)]
    constants = mixture._log_weights() - (mixture.log_determinants + d * math.log(2 * math.pi)) / 2
    logs = join([each.squared_norms() for each in whitened]) * -0.5 + constants
    largest = logs.apply("ReduceMax", axes=[1], keepdims=1)
    densities = (logs - largest).apply("Exp")
    total = densities.sum(1, keepdims=True)
    # The graph cannot integrate missing values out, so it says that it has no answer.
    is_unknown = logs.take(0).cast(np.float32).apply("IsNaN")
    graph.output("label", graph.node("Where", is_unknown, np.int64(-1), logs.argmax()), np.int64)
    graph.float_output("probabilities", densities / total, n_components)
    graph.float_output("log_density", (total.apply("Log") + largest).take(0))
