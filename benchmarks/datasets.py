"""The data that workloads share. Loaders cache their arrays, so do not change them in place.

HINGEMIX_DATA names a folder that holds the files listed here. Fashion-MNIST is taken from its
fashion-mnist/ if there is one, and otherwise from Debian's dataset-fashion-mnist.
"""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn.preprocessing import StandardScaler

import hingemix
from benchmarks.workload import Unavailable

_DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_TEST_ROWS = 20_000
_LIBSVM_FILES = {
    "a9a": ("a9a", "a9a.t"),
    "ijcnn1": ("ijcnn1.trn.bz2", "ijcnn1.tst.bz2"),
    "letter": ("letter.scale", "letter.scale.t"),
    "reuters": ("reuters.trn.bz2", "reuters.tst.bz2"),
    "sector": ("sector.scale.bz2", "sector.t.scale.bz2"),
    "svmguide1": ("svmguide1", "svmguide1.t"),
}


class Data(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray

    def only(self, *classes: int) -> "Data":
        """The rows of these classes, with their labels as they were."""
        train, test = np.isin(self.y, classes), np.isin(self.y_test, classes)
        return Data(self.X[train], self.y[train], self.X_test[test], self.y_test[test])

    def over_255(self, dtype: type = np.float64) -> "Data":
        return self._replace(X=self.X.astype(dtype) / 255, X_test=self.X_test.astype(dtype) / 255)

    def standardised(self, dtype: type = np.float32) -> "Data":
        """Each feature with mean 0 and variance 1 over the training rows."""
        scale = StandardScaler().fit(self.X).transform
        return self._replace(X=scale(self.X).astype(dtype), X_test=scale(self.X_test).astype(dtype))


@cache
def mnist() -> Data:
    """60,000 and 10,000 rows of 784 bytes."""
    return _read(data_path("mnist"))


@cache
def fashion() -> Data:
    """60,000 and 10,000 rows of 784 bytes."""
    try:
        return _read(data_path("fashion-mnist"))
    except Unavailable:
        if not _DEBIAN_FASHION.exists():
            raise Unavailable("install Debian's dataset-fashion-mnist") from None
    return _read(_DEBIAN_FASHION)


@cache
def libsvm(name: str) -> Data:
    """One of LIBSVM's data sets, as CSR matrices of float64."""
    train, test = (data_path(name, file) for file in _LIBSVM_FILES[name])
    data = _read(train, test=test)
    return data._replace(X=data.X.astype(np.float64), X_test=data.X_test.astype(np.float64))


@cache
def cytometry() -> np.ndarray:
    """319,396 events in five channels, as float64."""
    path = data_path("flow_cytometry", "flowcal_ecoli.csv.gz")
    table = hingemix.read_data(path, features=["FSC", "SSC", "FL1", "FL2", "FL3"], target=False)
    return table.train.X.astype(np.float64)


def flights(n_rows: int) -> Data:
    """Eight standardised columns of a timetable, and whether the flight was late."""
    table = hingemix.read_data(data_path("flights", "timetable.csv.xz"), target="late").train
    order = np.random.default_rng(0).permutation(len(table.y))
    train, test = order[:n_rows], order[-_TEST_ROWS:]
    data = Data(table.X[train], table.y[train], table.X[test], table.y[test])
    return data.standardised(np.float64)


def noisy_rows(n_rows: int) -> Data:
    """Eighteen normal features, and a label with logistic noise."""

    def draw(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(seed)
        X = random.normal(size=(count, 18))
        signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] ** 2 - 1 + X[:, 4] / 2
        return X, signal + 0.6 * random.logistic(size=count) > 0

    return Data(*draw(n_rows, 0), *draw(_TEST_ROWS, 1))


def data_path(*parts: str) -> Path:
    folder = os.environ.get("HINGEMIX_DATA")
    if not (folder and Path(folder, *parts).exists()):
        raise Unavailable(f"set HINGEMIX_DATA to a folder that holds {Path(*parts)}")
    return Path(folder, *parts)


def _read(path: Path, **options: Any) -> Data:
    data = hingemix.read_data(path, **options)
    return Data(data.train.X, data.train.y, data.test.X, data.test.y)
