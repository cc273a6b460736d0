"""The classes that a model file may name. Loading creates no other."""

from collections.abc import Callable
from typing import Any

import hingemix
from hingemix.ensemble import OneClassMember
from hingemix.io._models import composite_schemas, mixture_schemas, svm_schemas
from hingemix.io._models.state import State

#: By name: what checks the attributes of a fitted model, and so says which are stored.
SCHEMAS: dict[str, Callable[[Any, State], None]] = {
    "PegasosClassifier": svm_schemas.pegasos,
    "LinearSVC": svm_schemas.linear_classifier,
    "LinearSVR": svm_schemas.linear_regressor,
    "SVC": svm_schemas.kernel_classifier,
    "NuSVC": svm_schemas.kernel_classifier,
    "SVR": svm_schemas.kernel_machine,
    "NuSVR": svm_schemas.kernel_machine,
    "OneClassSVM": svm_schemas.kernel_machine,
    "NystroemSVC": svm_schemas.kernel_classifier,
    "NystroemSVR": svm_schemas.kernel_machine,
    "PolynomialKernelMap": svm_schemas.polynomial_map,
    "GaussianMixture": mixture_schemas.mixture,
    "BayesianGaussianMixture": mixture_schemas.bayesian_mixture,
    "GaussianMixtureSearch": mixture_schemas.mixture_search,
    "SVCCV": composite_schemas.tuned_classifier,
    "SVRCV": composite_schemas.tuned_regressor,
    "BaggingClassifier": composite_schemas.bagged_classifier,
    "BaggingRegressor": composite_schemas.bagged_regressor,
    "OneClassMember": composite_schemas.one_class_member,
}


def class_named(name: str) -> type:
    if name not in SCHEMAS:
        raise ValueError(f"it names the unknown class {name[:40]!r}")
    return OneClassMember if name == "OneClassMember" else getattr(hingemix, name)


def has_schema(value: object) -> bool:
    """Subclasses have none, and neither have scikit-learn's classes of the same names."""
    name = type(value).__name__
    return name in SCHEMAS and type(value) is class_named(name)


def is_fitted(model: object) -> bool:
    return any(name.endswith("_") for name in vars(model))


def check_parameters(model: Any) -> None:
    if hasattr(model, "_parameter_constraints"):
        model._validate_params()
