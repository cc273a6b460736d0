"""``read_data(stream=True)`` gives the values that reading the whole file gives."""

import numpy as np
import pandas as pd
import pytest

from hingemix import LinearSVC, read_data
from hingemix.io._data import parquet
from tests.scale.samples import classes, table, write_parquet

pytestmark = pytest.mark.usefixtures("small_blocks")


def assert_same_rows(streamed, whole):
    X = streamed.X
    assert len(X.spans) > 1
    np.testing.assert_array_equal(np.concatenate([X[rows] for rows in X.spans]), whole.X)
    np.testing.assert_array_equal(X[7:-3], whole.X[7:-3])
    assert (X.shape, X.dtype) == (whole.X.shape, whole.X.dtype)
    np.testing.assert_array_equal(np.asarray(streamed.y), np.asarray(whole.y))
    for name, column in whole.text.items():
        np.testing.assert_array_equal(streamed.text[name][:], column)


@pytest.mark.parametrize("options", [{}, {"target": "x1", "ignore": "x0"}, {"target": False}])
def test_parquet_with_sorted_labels_gaps_and_text(options, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_SAMPLE_VALUES", 1)
    X, y = classes(1500, 3)
    frame = table(X).assign(rare=np.nan, file_row_number=-X[:, 0], town=[f"t{x}" for x in X[:, 0]])
    frame = frame.assign(kind=np.array(["a", "longer"])[np.sort(y)])
    frame.loc[700, "rare"] = 5
    path = write_parquet(frame, tmp_path / "data.parquet")
    streamed, whole = read_data(path, stream=True, **options), read_data(path, **options)
    assert (streamed.feature_names, streamed.target_name) == (
        whole.feature_names,
        whole.target_name,
    )
    assert_same_rows(streamed.train, whole.train)


def test_a_folder_of_parquet_files(tmp_path):
    frame, folder = table(*classes(1500)), tmp_path / "parts"
    folder.mkdir()
    for name, rows in {"a": slice(1000), "b": slice(0), "c": slice(1000, None)}.items():
        write_parquet(frame[rows], folder / f"{name}.parquet")
    whole = read_data(write_parquet(frame, tmp_path / "whole.parquet"))
    assert_same_rows(read_data(folder, stream=True).train, whole.train)
    write_parquet(frame.rename(columns={"x0": "other"}), folder / "d.parquet")
    with pytest.raises(ValueError, match="differ in their columns"):
        read_data(folder, stream=True)


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", "f4", "f8"])
def test_numpy_files(dtype, tmp_path):
    X, y = classes(1500)
    X = (10 * X + 80).astype(dtype).reshape(-1, 2, 3)
    np.save(tmp_path / "X.npy", X)
    np.savez(tmp_path / "all.npz", X_train=X, y_train=y[:, None], X_test=X[::-1], y_test=y)
    for name in ("X.npy", "all.npz"):
        streamed, whole = read_data(tmp_path / name, stream=True), read_data(tmp_path / name)
        for split, rows in whole.splits.items():
            assert_same_rows(streamed.splits[split], rows)


def test_a_missing_label_is_found_in_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_SAMPLE_VALUES", 1)
    frame = table(*classes(1500)).astype(float)
    frame.loc[799, "label"] = None
    rows = read_data(write_parquet(frame, tmp_path / "data.parquet"), stream=True).train
    with pytest.raises(ValueError, match="'label' lacks its label in row 800"):
        LinearSVC().fit(rows.X, rows.y)


def truncated(path):
    path.write_bytes(path.read_bytes()[:-100])


X, Y = classes(100)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.csv", lambda path: table(X, Y).to_csv(path), "takes a Parquet file"),
        ("a.npz", lambda path: np.savez_compressed(path, X=X), "uncompressed"),
        ("a.npz", lambda path: np.savez(path, X=X, y=Y[1:]), "not one label for each"),
        ("a.npy", lambda path: np.save(path, np.asfortranarray(X)), "column by column"),
        ("a.npy", lambda path: np.save(path, X.astype(object)), "no matrix of real numbers"),
        ("a.npy", lambda path: np.save(path, X) or truncated(path), "truncated"),
        ("a.parquet", lambda path: truncated(write_parquet(table(X), path)), "truncated"),
        ("a.parquet", lambda path: write_parquet(pd.DataFrame({"x": X[:0, 0]}), path), "no rows"),
    ],
)
def test_refusals(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=message):
        read_data(tmp_path / name, stream=True)
