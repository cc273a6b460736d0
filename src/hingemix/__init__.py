"""Fast, certified support vector machines, Gaussian mixtures and bagging."""

from importlib import import_module
from importlib.metadata import version
from typing import Any

__version__ = version("hingemix")

_HOMES = {
    "train": "svm._pegasos",
    "PegasosClassifier": "svm._pegasos",
    "LinearSVC": "svm._linear",
    "LinearSVR": "svm._linear",
    "SVC": "svm._kernel",
    "SVR": "svm._kernel",
    "NuSVC": "svm._kernel",
    "NuSVR": "svm._kernel",
    "OneClassSVM": "svm._kernel",
    "SVCCV": "svm._tuning",
    "certify": "svm._certify",
    "PolynomialKernelMap": "svm._polynomial_map",
    "GaussianMixture": "mixture._estimator",
    "GaussianMixtureSearch": "mixture._search",
    "BaggingClassifier": "ensemble._bagging",
    "BaggingRegressor": "ensemble._bagging",
    "bias_variance": "ensemble._bias_variance",
    "bagging_curve": "ensemble._bagging_curve",
    "read_data": "io._data",
    "save": "io._models",
    "load": "io._models",
    "from_sklearn": "io._scikit_learn",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"hingemix.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'hingemix' has no attribute {name!r}")
