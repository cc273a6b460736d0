"""The linear SVM by stochastic sub-gradient descent, as a function and as an estimator."""

from hingemix.svm._pegasos._estimator import PegasosClassifier
from hingemix.svm._pegasos._train import train

__all__ = ["PegasosClassifier", "train"]
