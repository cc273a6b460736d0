"""The columns that ``hingemix predict`` writes."""

from itertools import combinations
from typing import Any

from numpy.typing import NDArray

from hingemix._compute.rows import Matrix
from hingemix.cli._scores import answers, is_mixture
from hingemix.io import PreparedModel


def wanted_methods(estimator: Any, decisions: bool, probabilities: bool) -> dict[str, str]:
    """By the name of its column or columns, each method to call."""
    name = type(estimator).__name__
    if not hasattr(estimator, "predict"):
        raise ValueError(f"This {name} makes no predictions.")
    if is_mixture(estimator):
        density = {"log_density": "score_samples"} if decisions else {}
        return {"component": "predict", "responsibility": "predict_proba"} | density
    if decisions and not hasattr(estimator, "decision_function"):
        raise ValueError(f"This {name} has no decision values. Leave out --decisions.")
    if probabilities and not hasattr(estimator, "predict_proba"):
        raise ValueError(
            f"This {name} has no probabilities. An svc or nu-svc has them if it was fitted with "
            "--probability."
        )
    methods = {"prediction": "predict"} | ({"decision": "decision_function"} if decisions else {})
    return methods | ({"probability": "predict_proba"} if probabilities else {})


def prediction_table(
    model: PreparedModel, X: Matrix, methods: dict[str, str]
) -> dict[str, NDArray]:
    table = {}
    for title, method in methods.items():
        values = answers(model, method, X)
        if values.ndim == 1:
            # Labels such as dates have no form of their own in JSON.
            table[title] = values if values.dtype.kind in "biuf" else values.astype(str)
            continue
        names = getattr(model.estimator, "classes_", range(values.shape[1]))
        if title == "decision" and _decides_by_pairs(model.estimator):
            names = [f"{first}_vs_{second}" for first, second in combinations(names, 2)]
        table |= {f"{title}_{name}": column for name, column in zip(names, values.T, strict=True)}
    return table


def _decides_by_pairs(estimator: Any) -> bool:
    machine = getattr(estimator, "estimator_", estimator)
    return getattr(machine, "decision_function_shape", None) == "ovo"
