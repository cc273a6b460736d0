"""Kernel machines: five formulations of one dual problem, and its solver."""

from hingemix.svm._kernel.classifiers import SVC, NuSVC
from hingemix.svm._kernel.one_class import OneClassSVM
from hingemix.svm._kernel.regressors import SVR, NuSVR

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
