"""Data and fitted models for the tests of both formats."""

import numpy as np
from sklearn.base import is_regressor

from hingemix import (
    SVC,
    SVR,
    LinearSVC,
    LinearSVR,
    NuSVC,
    NuSVR,
    NystroemSVC,
    NystroemSVR,
    OneClassSVM,
    PegasosClassifier,
)
from hingemix.io import Preparation, PreparedModel
from hingemix.io._data import Layout, Split

SVMS = [
    SVC(),
    SVC(kernel="linear"),
    SVC(kernel="poly", degree=2, coef0=1.0, loss="squared_hinge"),
    SVC(kernel="sigmoid", gamma=0.05, coef0=-0.3),
    NuSVC(nu=0.3),
    SVR(),
    SVR(kernel="linear"),
    SVR(epsilon=100.0),
    NuSVR(kernel="poly"),
    OneClassSVM(nu=0.2),
    NystroemSVC(30),
    NystroemSVR(20, kernel="poly"),
    LinearSVC(),
    LinearSVC(fit_intercept=False),
    LinearSVR(),
    PegasosClassifier(random_state=0),
]


def make_data(n_classes=3, seed=0, n_features=4):
    """Training rows, their labels and new rows. Every value is a float32, and some are zero."""
    random = np.random.default_rng(seed)
    codes = np.arange(180) % n_classes
    X = random.normal(size=(180, n_features)) + random.normal(size=(n_classes, n_features))[codes]
    X = (X * (random.random(X.shape) > 0.2)).astype(np.float32).astype(np.float64)
    return X[:100], np.array([7, -1, 3, 20, 5, 0])[codes[:100]], X[100:]


def fit(model, X, y, **keywords):
    return model.fit(X, y / 10 if is_regressor(model) else y, **keywords)


def scaled(model, X, y, offsets, divisors, fills=None):
    """The model behind a stored scaling, as ``hingemix fit --scale`` leaves it."""
    arrays = (None if a is None else np.array(a, float) for a in (fills, offsets, divisors))
    preparation = Preparation(Layout(X.shape[1]), (), *arrays, "standard")
    return PreparedModel(fit(model, preparation.apply(Split(X)), y), preparation)
