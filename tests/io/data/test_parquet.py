"""Parquet as pandas, Dask and Spark leave it, read whole and streamed."""

import json

import duckdb
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hingemix import read_data

both_ways = pytest.mark.parametrize("stream", [False, True])


def write(path, columns, rows=range(8), index=None):
    """``index`` goes where pandas lists the columns that hold a frame's index."""
    metadata = "" if index is None else json.dumps({"index_columns": index})
    options = f", KV_METADATA {{pandas: '{metadata}'}}" if metadata else ""
    query = f"SELECT {columns} FROM range({rows.start}, {rows.stop}) t(i)"
    duckdb.sql(f"COPY ({query}) TO '{path}' (FORMAT parquet{options})")
    return path


@both_ways
@pytest.mark.parametrize("pattern", ["part.{}.parquet", "part-{:05}-c0.snappy.parquet", "{}.PARQ"])
def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path, pattern, stream):
    for k in range(12):
        write(tmp_path / pattern.format(k), "i AS a, i % 2 AS label", range(2 * k, 2 * k + 2))
    (tmp_path / "_SUCCESS").touch()
    assert_array_equal(read_data(tmp_path, stream=stream).train.X[:].ravel(), np.arange(24))


@both_ways
def test_a_partitioned_folder_is_refused(tmp_path, stream):
    (tmp_path / "year=2020").mkdir()
    for folder in tmp_path, tmp_path / "year=2020":
        write(folder / "part.0.parquet", "i AS a")
    with pytest.raises(ValueError, match="partitioned by the column 'year'"):
        read_data(tmp_path, stream=stream)


@both_ways
@pytest.mark.parametrize(
    ("names", "index"),
    [
        (["__null_dask_index__"], None),
        (["__index_level_0__", "__index_level_1__"], None),
        (["customer", "day"], ["customer", "day"]),
        ([], [{"kind": "range", "name": "a"}]),
    ],
)
def test_an_index_is_not_a_feature(tmp_path, names, index, stream):
    columns = "i / 3 AS a, i % 2 AS label" + "".join(f", i AS {name}" for name in names)
    path = write(tmp_path / "t.parquet", columns, index=index)
    for options in {}, {"features": "a"}, {"target": "label"}:
        data = read_data(path, stream=stream, **options)
        assert (data.feature_names, data.target_name) == (("a",), "label")
    assert all(repr(name) in " ".join(data.notes) for name in names)
    asked = read_data(path, stream=stream, features=["a", *names], target=False)
    assert asked.feature_names == ("a", *names)


def test_an_index_called_label_is_the_target(tmp_path):
    path = write(tmp_path / "t.parquet", "i / 3 AS a, i % 2 AS label", index=["label"])
    assert read_data(path).target_name == "label"
    assert read_data(path, target=False).feature_names == ("a",)
