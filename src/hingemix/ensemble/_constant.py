"""The member for a sample that happens to hold one class, which most classifiers refuse."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin

from hingemix._compute.rows import Floats


class OneClassMember(ClassifierMixin, BaseEstimator):
    """Always predicts ``classes_[0]``, which is all of its fitted state."""

    def fit(self, X: Any, y: NDArray) -> Self:
        self.classes_ = np.unique(y)
        return self

    def predict(self, X: Any) -> NDArray:
        return self.classes_.repeat(X.shape[0])

    def predict_proba(self, X: Any) -> Floats:
        return np.ones((X.shape[0], 1))

    def decision_function(self, X: Any) -> Floats:
        return np.ones((X.shape[0], 1))
