"""The linear SVM by stochastic sub-gradient descent, as a function and as an estimator."""

from hingemix.svm._pegasos.estimator import PegasosClassifier
from hingemix.svm._pegasos.function import train

__all__ = ["PegasosClassifier", "train"]
