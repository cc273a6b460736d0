"""Cross-validation over a grid of C and γ, with the work that the fits share done once."""

from hingemix.svm._tuning.estimators import SVCCV, SVRCV

__all__ = ["SVCCV", "SVRCV"]
