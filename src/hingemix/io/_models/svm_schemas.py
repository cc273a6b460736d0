"""What a file holds of each fitted SVM, and of the polynomial feature map."""

import math
from numbers import Integral
from typing import Any

from scipy import sparse

from hingemix.io._models.state import BOOLEANS, FLOAT64, FLOATS, INTEGERS, State
from hingemix.svm import (
    KERNELS,
    MAX_CLASSES,
    MAX_DEGREE,
    MAX_OUTPUT_FEATURES,
    MAX_STEPS,
    Certificate,
    Kernel,
    KernelMachine,
    KernelModel,
    OneVsOneClassifier,
    OneVsOneModel,
    may_follow_probabilities,
    resolve_kernel,
)

#: For each key of a file, the field of a kernel model that it holds. The keys must never change.
_MODEL_KEYS = {
    "_pool": "vectors",
    "_pool_rows": "vector_rows",
    "support_": "support",
    "n_support_": "counts",
    "dual_coef_": "coefficients",
    "intercept_": "intercepts",
}
_CLASSIFIER_KEYS = _MODEL_KEYS | {
    "_has_weight": "has_weight",
    "probA_": "slopes",
    "probB_": "offsets",
}
#: Present only if parameters that a kernel model depends on were changed after its fit.
_AT_FIT = "_parameters_at_fit"


def pegasos(model: Any, state: State) -> None:
    d, n_classes = state.features(), state.classes()
    n_problems = _one_vs_rest_problems(n_classes)
    state.array("coef_", FLOAT64, [n_problems, d])
    state.array("intercept_", FLOAT64, [n_problems])
    state.integer("n_iter_")
    state.integer("t_", 0, MAX_STEPS)
    state.array("_sums", FLOAT64, [n_problems, d + 1])
    if not state.is_none("_timed_sums"):
        state.array("_timed_sums", FLOAT64, [n_problems, d + 1])
    state.array("_class_totals", FLOAT64, [n_classes], low=0)
    state.integer("_rows_seen", 1)
    state.integer("_seed")
    state.number("_constant", 0)
    if state.has("curve_"):
        curve = state.part("curve_")
        n_points = len(curve.array("steps", INTEGERS, [None], low=1))
        curve.array("seconds", FLOAT64, [n_points], low=0)
        curve.array("objective", FLOAT64, [n_points], finite=False)
        curve.array("coef", FLOAT64, [n_points, n_problems, d])
        curve.array("intercept", FLOAT64, [n_points, n_problems])


def linear_classifier(model: Any, state: State) -> None:
    n_problems = _one_vs_rest_problems(state.classes())
    state.array("coef_", FLOAT64, [n_problems, state.features()], or_sparse=True)
    _linear_solution(state, n_problems)


def linear_regressor(model: Any, state: State) -> None:
    state.array("coef_", FLOAT64, [state.features()])
    _linear_solution(state, 1)


def _one_vs_rest_problems(n_classes: int) -> int:
    return 1 if n_classes == 2 else n_classes


def _certificate(state: State) -> None:
    # A model that was converted from another library's has none.
    if state.has("certificate_"):
        state.instance("certificate_", Certificate)


def _linear_solution(state: State, n_problems: int) -> None:
    state.array("intercept_", FLOAT64, [n_problems])
    state.integer("n_iter_")
    _certificate(state)
    if not state.is_none("_multipliers"):
        kept = state.array("_multipliers", FLOAT64, [n_problems, None], or_sparse=True)
        state.require(sparse.issparse(kept), "_multipliers", "is not sparse")


def kernel_classifier(model: Any, state: State) -> None:
    n_classes = state.classes()
    state.require(n_classes <= MAX_CLASSES, "classes_", "has too many classes")
    n_pairs = math.comb(n_classes, 2)
    _kernel_expansion(model, state, n_classes, n_pairs)
    state.array("n_iter_", INTEGERS, [n_pairs], low=0)
    state.array("class_weight_", FLOAT64, [n_classes], low=0)
    has_weight = state.array("_has_weight", BOOLEANS, [n_classes])
    state.require(has_weight.any(), "_has_weight", "leaves no class to predict")
    n_sigmoids = len(state.array("probA_", FLOAT64, [None]))
    state.require(n_sigmoids in (0, n_pairs), "probA_", "does not have a value for each pair")
    state.array("probB_", FLOAT64, [n_sigmoids])


def kernel_machine(model: Any, state: State) -> None:
    """Regression and novelty detection, which solve one problem."""
    _kernel_expansion(model, state, 1, 1)
    state.integer("n_iter_")


def _kernel_expansion(model: Any, state: State, n_groups: int, n_problems: int) -> None:
    d = state.features()
    n_rows, width = state.items("shape_fit_", Integral, 2)
    state.require(width == d and 0 < n_rows < 2**63, "shape_fit_", "is out of range")
    if _kernel_at_fit(model, state) == "precomputed":
        pool = state.array("_pool", INTEGERS, [None], low=0, below=d)
    else:
        pool = state.array("_pool", ("uint8", *FLOATS), [None, d], or_sparse=True)
        in_order = not sparse.issparse(pool) or pool.has_canonical_format
        state.require(in_order, "_pool", "has unsorted or repeated indices")
    n_support = len(state.array("support_", INTEGERS, [None], low=0, below=n_rows))
    state.array("_pool_rows", ["int64"], [n_support], low=0, below=pool.shape[0])
    counts = state.array("n_support_", INTEGERS, [n_groups], low=0, below=n_support + 1)
    state.require(counts.sum() == n_support, "n_support_", "does not add up to the support vectors")
    state.array("dual_coef_", FLOAT64, [max(1, n_groups - 1), n_support], or_sparse=True)
    state.array("intercept_", FLOAT64, [n_problems])
    state.number("_gamma", 0)
    state.integer("fit_status_", 0, 1)
    _certificate(state)


def _kernel_at_fit(model: Any, state: State) -> str:
    """The kernel's name. This also checks any parameters that were changed after the fit."""
    if not state.has(_AT_FIT):
        return model.kernel
    at_fit = state.part(_AT_FIT)
    name = at_fit.instance("kernel", str)
    at_fit.require(name in (*KERNELS, "precomputed"), "kernel", "is unknown")
    at_fit.number("coef0")
    at_fit.integer("degree", 0, 2**31 - 1)
    at_fit.flag("may_follow_probabilities")
    return name


def stored_attributes(estimator: Any) -> dict[str, Any]:
    """An estimator's attributes, under their keys in a file."""
    attributes = vars(estimator)
    if not isinstance(estimator, KernelMachine) or "_model" not in attributes:
        return attributes
    model = estimator._model
    stored = {key: getattr(model, field) for key, field in _model_keys(estimator).items()}
    at_fit = _as_parameters(model.kernel, getattr(model, "may_follow_probabilities", False))
    if at_fit != _current_parameters(estimator, len(stored.get("probA_", ()))):
        stored[_AT_FIT] = at_fit
    return attributes | stored | {"_gamma": model.gamma}


def restore_attributes(estimator: Any, stored: dict[str, Any], version: int) -> None:
    """The reverse of ``stored_attributes``, for values that a schema has checked."""
    attributes = dict(stored)
    if isinstance(estimator, KernelMachine):
        fields = {field: attributes.pop(key) for key, field in _model_keys(estimator).items()}
        at_fit = attributes.pop(_AT_FIT, None) or _current_parameters(
            estimator, len(stored.get("probA_", ()))
        )
        gamma = float(attributes.pop("_gamma"))
        fields["kernel"] = resolve_kernel(
            at_fit["kernel"], gamma, at_fit["coef0"], at_fit["degree"]
        )
        if isinstance(estimator, OneVsOneClassifier):
            # The models of version 1 followed their probabilities even with class weights.
            may_follow = at_fit["may_follow_probabilities"] or version == 1
            follows = bool(may_follow and len(fields["slopes"]))
            attributes["_model"] = OneVsOneModel(**fields, may_follow_probabilities=follows)
        else:
            attributes["_model"] = KernelModel(**fields)
    vars(estimator).update(attributes)


def _model_keys(estimator: Any) -> dict[str, str]:
    return _CLASSIFIER_KEYS if isinstance(estimator, OneVsOneClassifier) else _MODEL_KEYS


def _current_parameters(estimator: Any, n_sigmoids: int) -> dict[str, Any]:
    kernel = resolve_kernel(estimator.kernel, 0.0, estimator.coef0, estimator.degree)
    follows = isinstance(estimator, OneVsOneClassifier) and may_follow_probabilities(
        estimator, n_sigmoids
    )
    return _as_parameters(kernel, follows)


def _as_parameters(kernel: Any, follows: bool) -> dict[str, Any]:
    name, coef0, degree = (
        (kernel.name, kernel.coef0, kernel.degree)
        if isinstance(kernel, Kernel)
        else (kernel, 0.0, 0)
    )
    return {"kernel": name, "coef0": coef0, "degree": degree, "may_follow_probabilities": follows}


def polynomial_map(model: Any, state: State) -> None:
    model._check_parameters()
    # The fit's own degree and coef0 are stored only if the parameters have been changed since.
    for name, given in (("_degree", model.degree), ("_coef0", model.coef0)):
        vars(model).setdefault(name, given)
    degree, coef0 = model._degree, model._coef0
    is_loading = not hasattr(model, "gamma_")
    if state.has("_degree") and (is_loading or (degree, coef0) != (model.degree, model.coef0)):
        degree, coef0 = state.integer("_degree", 0, MAX_DEGREE), state.number("_coef0", 0)
    n_variables = state.features() + bool(coef0)
    state.number("gamma_", 0)
    count = state.integer("n_output_features_", 1, MAX_OUTPUT_FEATURES)
    expected = math.comb(n_variables + degree - 1, degree)
    state.require(count == expected, "n_output_features_", "does not suit degree and coef0")
    if state.has("_sklearn_output_config"):
        state.part("_sklearn_output_config").instance("transform", str)
