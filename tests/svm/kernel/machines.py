"""Seeded problems for the five machines, and plain kernels to check them by."""

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels

MACHINES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def make_problem(machine, n_rows=90, n_features=6, seed=0, n_classes=3):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, n_features))
    codes = np.arange(n_rows) % n_classes
    X += 2.5 * random.normal(size=(n_classes, n_features))[codes] / n_features**0.5
    if machine == "OneClassSVM":
        return X + 1, None
    if machine.endswith("SVC"):
        return X, codes
    return X, np.sin(X[:, 0]) + X[:, -1] / 2 + random.normal(0, 0.3, n_rows)


def in_storage(X, storage):
    """The data in a form that takes one of the arithmetics, and as a plain array."""
    if storage in ("bytes", "over 255", "sparse bytes"):
        X = np.clip(60 * X, 0, 255).astype(np.uint8)
        stored = {"bytes": X, "over 255": X / 255, "sparse bytes": sparse.csr_array(X)}[storage]
    elif storage == "sparse":
        stored = sparse.csr_matrix(X * (np.abs(X) > 1.5))
    else:
        stored = X.astype(storage)
    return stored, (stored.toarray() if sparse.issparse(stored) else stored).astype(float)


def decide(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def plain_kernel(A, B, kernel, **parameters):
    return pairwise_kernels(A, B, kernel, filter_params=True, **parameters)
