"""One preparation serves rows in memory and streamed ones, and agrees with plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hingemix import LinearSVC, read_data
from hingemix._compute import stored
from hingemix.io import Preparation, PreparedModel
from tests.scale.samples import table, write_parquet


def scaled(X, rule):
    low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
    return {
        "none": X,
        "standard": (X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0),
        "range": 2 * (X - low) / (high - low) - 1,
        "max": X / np.nanmax(np.abs(X)),
    }[rule]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("rule", ["none", "standard", "range", "max"])
def test_scaling_and_categories(rule, stream, tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_BYTES", 20_000)
    rng = np.random.default_rng(len(rule))
    X = rng.normal(size=(300, 3)) * [1e-3, 1, 1e4] + [0, 1e6, -5]
    X[rng.random(X.shape) < 0.1] = np.nan
    town = np.sort(rng.choice(["a", "b", "c"], len(X)))
    path = write_parquet(table(X).assign(town=town), tmp_path / "t.parquet")
    data = read_data(path, target=False, stream=stream)
    assert not stream or len(data.train.X.spans) > 1
    features = Preparation.learn(data, scale=rule, use_text=True).apply(data.train)[:]
    assert_allclose(features, np.c_[scaled(X, rule), town[:, None] == ["a", "b", "c"]], atol=1e-7)


def test_streamed_rows_are_never_matched_by_position(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 2))
    frame = table(X, X[:, 0] > 0)
    data = read_data(path := write_parquet(frame, tmp_path / "t.parquet"))
    preparation = Preparation.learn(data, scale="standard")
    estimator = LinearSVC().fit(preparation.apply(data.train), data.train.y)
    model = PreparedModel(estimator, preparation)
    streamed = read_data(path, stream=True).train
    assert model.predict(streamed).tolist() == model.predict(frame).tolist()
    with pytest.raises(ValueError, match="columns, in order: 'x0', 'x1'"):
        model.predict(read_data(path, stream=True, features="x1,x0").train)
