import bz2
import gzip
import lzma

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal

from hingemix.io._data import Layout, read_data, read_for_model


@pytest.fixture
def write(tmp_path):
    def write(text, name="train"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@given(
    X=arrays(float, (5, 4), elements=st.just(0.0) | st.floats(-1e9, 1e9)),
    pack=st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
    end=st.sampled_from(["\n", "\r\n", "\r", " # note\n\n"]),
    start=st.sampled_from(["", "\ufeff", "# a b c\n"]),
)
def test_round_trip(tmp_path_factory, X, pack, end, start):
    X[0, -1] = 1
    rows = (" ".join(f"{j}:{x!r}" for j, x in enumerate(row, 1) if x) for row in X.tolist())
    path = tmp_path_factory.mktemp("svm") / "data"
    path.write_bytes(
        pack((start + "".join(f"{i:+} {r}{end}" for i, r in enumerate(rows))).encode())
    )
    train = read_data(path).train
    assert train.X.format == "csr"
    assert_array_equal(train.X.toarray(), X)
    assert_array_equal(train.y, np.arange(5), strict=True)


@pytest.mark.parametrize(
    ("first", "second", "train", "test"),
    [
        ("1:5 3:6", "2:7", [5, 0, 6], [0, 7, 0]),
        ("1:5", "3:7", [5, 0, 0], [0, 0, 7]),
        ("0:5 2:6", "1:7", [5, 0, 6], [0, 7, 0]),
        ("2:6", "0:7", [0, 0, 6], [7, 0, 0]),
    ],
)
def test_an_index_has_one_column_in_both_files(write, first, second, train, test):
    data = read_data(write(f"1 {first}\n"), test=write(f"2 {second}\n", "test"))
    assert_array_equal(data.train.X.toarray(), [train])
    assert_array_equal(data.test.X.toarray(), [test])


@pytest.mark.parametrize(
    ("line", "first_index", "row", "dropped"),
    [
        ("1 2:7", None, [0, 7, 0], False),
        ("1 2:7", 0, [0, 0, 7], False),
        ("1 0:4 2:7 9:1", 1, [0, 7, 0], True),
    ],
)
def test_rows_take_the_models_width(write, line, first_index, row, dropped):
    data = read_for_model(write(line + "\n"), Layout(3, first_index=first_index))
    assert_array_equal(data.train.X.toarray(), [row])
    assert any("Left out 2 values" in note for note in data.notes) == dropped


def test_rows_without_labels(write):
    train = read_data(write("1:2 2:3\n2:1 3:4\n")).train
    assert train.y is None
    assert_array_equal(train.X.toarray(), [[2, 3, 0], [0, 1, 4]])


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ("1 1:2 3:", "Line 3 .* truncated"),
        ("1 1:2 3", "Line 3 .* truncated"),
        ("1 1:0,5", "Line 3 .*'1:0,5'"),
        ("1 -1:2", "Line 3 .*'-1:2'"),
        ("1 2:1 1:1", "indices must rise"),
        ("1 99999999999999:1", "the limit is 2,147,483,647"),
        ("1 2000000000:1", "the limit for so few"),
        ("1 2147483647:1", "the limit for so few"),
        ("cat 1:1", "'cat', which is not a number"),
        ("1,2 1:1", "several labels"),
        ("nan 1:1", "label of sample 3"),
        ("1 1:inf", "infinite value"),
    ],
)
def test_refusals(write, last, cause):
    with pytest.raises(ValueError, match=cause):
        read_data(write(f"1 1:1\n-1 2:1\n{last}\n"))


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_truncated_archive(write, pack):
    with pytest.raises(ValueError, match="truncated or damaged"):
        read_data(write(pack(b"1 1:1\n" * 50)[:-5]))


def test_an_option_that_would_do_nothing_is_refused(write):
    with pytest.raises(ValueError, match=r"--features .* does not apply to LIBSVM"):
        read_data(write("1 1:1 2:2\n"), features="1")


def assumes_one(data):
    return sum("--first-index 0" in note for note in data.notes) == 1


def test_a_first_index_that_the_file_does_not_show_is_noted_and_can_be_set(write):
    path, zero = write("1 1:5 2:6\n"), write("1 0:7\n", "zero")
    assert assumes_one(read_data(path))
    assert assumes_one(read_data(path, test=path))
    assert not assumes_one(read_data(path, test=zero))
    for first_index, row in (0, [0, 5, 6]), (1, [5, 6]):
        data = read_data(path, first_index=first_index, test=path)
        assert data.train.X.toarray().tolist() == data.test.X.toarray().tolist() == [row]
        assert not assumes_one(data)
    with pytest.raises(ValueError, match="has an index 0"):
        read_data(zero, first_index=1)
    with pytest.raises(ValueError, match="must be 0 or 1"):
        read_data(path, first_index=2)


def test_the_first_index_of_rows_for_a_model_or_a_table(write):
    path, table = write("1 1:5 2:6\n"), write("a,b,c,label\n1,2,3,1\n", "table")
    assert assumes_one(read_for_model(path, Layout(3)))
    assert assumes_one(read_data(table, test=path))
    assert not assumes_one(read_for_model(path, Layout(2)))
    for layout in Layout(3), Layout(3, first_index=1):
        X = read_for_model(path, layout, first_index=0).train.X
        assert X.toarray().tolist() == [[0, 5, 6]]
    assert read_data(table, test=path, first_index=0).test.X.toarray().tolist() == [[0, 5, 6]]
    for test in None, table:
        with pytest.raises(ValueError, match="--first-index"):
            read_data(table, test=test, first_index=0)
