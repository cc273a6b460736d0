"""Seeded data, in memory and in files."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from hingemix import read_data


def classes(n_rows=4000, n_features=6, n_classes=2, seed=0):
    """Overlapping clouds, away from the origin."""
    random = np.random.default_rng(seed)
    y = random.integers(n_classes, size=n_rows)
    centres = random.normal(1, 2 / np.sqrt(n_features), (n_classes, n_features))
    return centres[y] + random.normal(size=(n_rows, n_features)), y


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r")


def table(X, y=None):
    frame = pd.DataFrame(X).add_prefix("x")
    return frame if y is None else frame.assign(label=y)


def write_parquet(frame, path):
    import duckdb

    with duckdb.connect() as connection:
        connection.from_df(frame).write_parquet(str(path))
    return path


def streamed(kind, X, y, folder):
    """``X`` and ``y`` as the estimators get them from that kind of storage."""
    if kind == "memmap":
        return mapped(X, folder), y
    if kind == "npz":
        np.savez(folder / "data.npz", X=X, y=y)
        rows = read_data(folder / "data.npz", stream=True).train
    else:
        rows = read_data(write_parquet(table(X, y), folder / "data.parquet"), stream=True).train
    return rows.X, rows.y


def assert_same_linear_model(ours, expected):
    np.testing.assert_allclose(ours.coef_, expected.coef_, rtol=1e-7, atol=1e-9)
    np.testing.assert_allclose(ours.intercept_, expected.intercept_, rtol=1e-7, atol=1e-9)
    np.testing.assert_array_equal(ours.classes_, expected.classes_)
    assert_same_certificate(ours.certificate_, expected.certificate_)


def assert_same_certificate(ours, expected):
    assert astuple(ours) == pytest.approx(astuple(expected), rel=1e-7, abs=1e-8)
