"""Exact linear SVMs. ``problem`` states what is solved, and ``choice`` which method solves it."""

from hingemix.svm._linear.classifier import LinearSVC
from hingemix.svm._linear.regressor import LinearSVR

__all__ = ["LinearSVC", "LinearSVR"]
