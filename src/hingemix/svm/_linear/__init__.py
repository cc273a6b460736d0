"""Exact linear SVMs: a loss, a penalty and a design make a problem, and `_solve` picks a solver."""

from hingemix.svm._linear._classifier import LinearSVC
from hingemix.svm._linear._regressor import LinearSVR

__all__ = ["LinearSVC", "LinearSVR"]
