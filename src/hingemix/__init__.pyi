from . import lagrange as lagrange
from . import plot as plot
from . import torch as torch
from ._patch import patch_sklearn as patch_sklearn
from ._patch import unpatch_sklearn as unpatch_sklearn
from .ensemble import BaggingClassifier as BaggingClassifier
from .ensemble import BaggingRegressor as BaggingRegressor
from .ensemble import bagging_curve as bagging_curve
from .ensemble import bias_variance as bias_variance
from .io import TableModel as TableModel
from .io import export as export
from .io import from_sklearn as from_sklearn
from .io import load as load
from .io import read_data as read_data
from .io import save as save
from .io import to_sklearn as to_sklearn
from .mixture import BayesianGaussianMixture as BayesianGaussianMixture
from .mixture import GaussianMixture as GaussianMixture
from .mixture import GaussianMixtureSearch as GaussianMixtureSearch
from .svm import SVC as SVC
from .svm import SVCCV as SVCCV
from .svm import SVR as SVR
from .svm import SVRCV as SVRCV
from .svm import Certificate as Certificate
from .svm import LinearSVC as LinearSVC
from .svm import LinearSVR as LinearSVR
from .svm import NuSVC as NuSVC
from .svm import NuSVR as NuSVR
from .svm import NystroemSVC as NystroemSVC
from .svm import NystroemSVR as NystroemSVR
from .svm import OneClassSVM as OneClassSVM
from .svm import PegasosClassifier as PegasosClassifier
from .svm import PolynomialKernelMap as PolynomialKernelMap
from .svm import certify as certify
from .svm import explain as explain
from .svm import train as train

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "SVRCV",
    "BaggingClassifier",
    "BaggingRegressor",
    "BayesianGaussianMixture",
    "Certificate",
    "GaussianMixture",
    "GaussianMixtureSearch",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "NystroemSVC",
    "NystroemSVR",
    "OneClassSVM",
    "PegasosClassifier",
    "PolynomialKernelMap",
    "TableModel",
    "bagging_curve",
    "bias_variance",
    "certify",
    "explain",
    "export",
    "from_sklearn",
    "load",
    "patch_sklearn",
    "read_data",
    "save",
    "to_sklearn",
    "train",
    "unpatch_sklearn",
]

__version__: str
