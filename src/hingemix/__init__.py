"""Fast, certified support vector machines, Gaussian mixtures and bagging."""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from typing import TYPE_CHECKING

__version__ = _version("hingemix")

# Names load on first use, so that a program pays only for the libraries that it needs.
if TYPE_CHECKING:
    from hingemix import plot as plot
    from hingemix.ensemble._bagging import BaggingClassifier as BaggingClassifier
    from hingemix.ensemble._bagging import BaggingRegressor as BaggingRegressor
    from hingemix.ensemble._bagging_curve import bagging_curve as bagging_curve
    from hingemix.ensemble._bias_variance import bias_variance as bias_variance
    from hingemix.io._data import read_data as read_data
    from hingemix.io._models import load as load
    from hingemix.io._models import save as save
    from hingemix.io._scikit_learn import from_sklearn as from_sklearn
    from hingemix.mixture._estimator import GaussianMixture as GaussianMixture
    from hingemix.mixture._search import GaussianMixtureSearch as GaussianMixtureSearch
    from hingemix.svm._certify import certify as certify
    from hingemix.svm._kernel import SVC as SVC
    from hingemix.svm._kernel import SVR as SVR
    from hingemix.svm._kernel import NuSVC as NuSVC
    from hingemix.svm._kernel import NuSVR as NuSVR
    from hingemix.svm._kernel import OneClassSVM as OneClassSVM
    from hingemix.svm._linear import LinearSVC as LinearSVC
    from hingemix.svm._linear import LinearSVR as LinearSVR
    from hingemix.svm._pegasos import PegasosClassifier as PegasosClassifier
    from hingemix.svm._pegasos import train as train
    from hingemix.svm._polynomial_map import PolynomialKernelMap as PolynomialKernelMap
    from hingemix.svm._tuning import SVCCV as SVCCV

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
_SUBPACKAGES = ("lagrange", "plot", "torch")


def _load_name(name: str) -> object:
    if name in _SUBPACKAGES:
        return _import_module(f"hingemix.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'hingemix' has no attribute {name!r}")
    globals()[name] = getattr(_import_module(f"hingemix.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]


# A type checker that saw these would accept misspelt names and find none in `import *`.
if not TYPE_CHECKING:
    __all__ = list(_HOMES)
    __getattr__ = _load_name
