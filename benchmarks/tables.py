"""The everyday tables, prepared as a pipeline would prepare them.

They are float64, with numbers and regression targets standardised, and categories one-hot.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets as embedded

from benchmarks.datasets import data_path

MOST_ROWS = 12_000


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    is_regression: bool


def _standardised(values: np.ndarray) -> np.ndarray:
    deviations = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def _prepared(features: pd.DataFrame, y: np.ndarray, is_regression: bool = False) -> Table:
    if len(y) > MOST_ROWS:
        rows = np.random.default_rng(0).permutation(len(y))[:MOST_ROWS]
        features, y = features.iloc[rows], y[rows]
    numbers = features.select_dtypes("number")
    parts = [_standardised(numbers.fillna(numbers.median()).to_numpy(float))]
    if len(text := features.columns.difference(numbers.columns)):
        parts.append(pd.get_dummies(features[text].astype(str)).to_numpy(float))
    y = _standardised(y.astype(float)) if is_regression else np.unique(y, return_inverse=True)[1]
    return Table(np.ascontiguousarray(np.hstack(parts)), y, is_regression)


def _embedded(name: str, is_regression: bool = False) -> Table:
    X, y = getattr(embedded, f"load_{name}")(return_X_y=True)
    return _prepared(pd.DataFrame(X), y, is_regression)


def _libsvm(folder: str, file: str, is_regression: bool = False) -> Table:
    X, y = embedded.load_svmlight_file(data_path(folder, file))
    return _prepared(pd.DataFrame(X.toarray()), y, is_regression)


def _csv(
    path: str, target: str | int, is_regression: bool = False, drop: str | None = None, **options
) -> Table:
    frame = pd.read_csv(data_path(path), na_values=[" "], **options)
    y = frame.pop(target).to_numpy()
    return _prepared(frame if drop is None else frame.drop(columns=drop), y, is_regression)


def _embeddings() -> Table:
    """They have unit length, and a pipeline leaves them so."""
    with np.load(data_path("banking77", "test_embeddings.npz")) as stored:
        return Table(
            stored["X"].astype(float), np.unique(stored["y"], return_inverse=True)[1], False
        )


_LOADERS: dict[str, Callable[[], Table]] = {
    "iris": partial(_embedded, "iris"),
    "wine": partial(_embedded, "wine"),
    "heart_scale": partial(_libsvm, "heart_scale", "heart_scale"),
    "penguins": partial(_csv, "penguins/penguins.csv", "species"),
    "diabetes": partial(_embedded, "diabetes", True),
    "breast cancer": partial(_embedded, "breast_cancer"),
    "digits": partial(_embedded, "digits"),
    "banking77": _embeddings,
    "svmguide1": partial(_libsvm, "svmguide1", "svmguide1"),
    "abalone": partial(_libsvm, "abalone", "abalone.trn.bz2", True),
    "white wine": partial(_csv, "winequality/winequality-white.csv", "quality", True, sep=";"),
    "telco": partial(_csv, "telco/Telco-Customer-Churn.csv", "Churn", drop="customerID"),
    "lending_club": partial(_csv, "lending_club/lending_club.csv", "Class"),
    "magic04": partial(_csv, "magic04/magic04.data", 10, header=None),
    "letter": partial(_csv, "letter/letter-recognition.data", "lettr"),
    "california_housing": partial(
        _csv, "california_housing/housing.csv", "median_house_value", True
    ),
    "hotel_rates": partial(
        _csv, "hotel_rates/hotel_rates.csv.gz", "avg_price_per_room", True, "arrival_date"
    ),
}
NAMES = tuple(_LOADERS)


@cache
def table(name: str) -> Table:
    return _LOADERS[name]()
