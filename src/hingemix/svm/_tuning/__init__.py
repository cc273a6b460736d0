"""Cross-validation over a grid of C and γ, with the work that the fits share done once."""

from hingemix.svm._tuning.estimator import SVCCV

__all__ = ["SVCCV"]
