"""A table in any dialect is read rightly or refused, and damaged text does nothing worse."""

import csv
import io

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hingemix import read_data
from hingemix.io._data.delimited import find_dialect
from hingemix.io._data.request import Request
from tests.stress.mutations import mutate
from tests.stress.seeded import pick
from tests.stress.test_fuzz_arrays import read_or_refuse, share_read

_TOKENS = [
    *(mark.encode() for mark in "\t\n\r ,;|\"'#%.-:e\ufeff\xa0\x1c\x85\u2028−²٣"),
    *(b'""', b"\n\n", b"NA", b"inf", b"1e999", b"9" * 30, b"sep=;\n", b"Total", b"qid:", b"\xff"),
]
_LABELS = (
    ("cat", "dog"),
    ("a b", "c, d"),
    ('5" nail', "it's"),
    ("x;y", "p|q"),
    ("2\nrows", "é"),
)


def draw_table(rng):
    """The text of a table, its numbers, its labels and its header if it has one."""
    n_rows, width = pick(rng, 2, 3, 6, 25), pick(rng, 1, 2, 4)
    separator, mark = pick(rng, *"\t;|, "), pick(rng, ".", ".", ",")
    X = np.round(rng.normal(size=(n_rows, width)) * pick(rng, 1, 100), pick(rng, 0, 1, 2, 4))
    X[1:][rng.random((n_rows - 1, width)) < pick(rng, 0, 0, 0.1)] = np.nan
    gap = "NA" if separator == " " else pick(rng, "", "NA", "?")
    y = np.array(pick(rng, *_LABELS))[np.arange(n_rows) % 2]
    rows = [
        [*(gap if np.isnan(x) else f"{x:.10g}".replace(".", mark) for x in row), label]
        for row, label in zip(X, y, strict=True)
    ]
    header = [pick(rng, "x{}", "size {}", "a{}, b").format(j) for j in range(width)] + ["class"]
    header = pick(rng, header, header, None)
    stream, end = io.StringIO(), pick(rng, "\n", "\r\n")
    stream.write(pick(rng, "", "", "\ufeff", end, f"# A note{end}"))
    quoting = pick(rng, csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    writer = csv.writer(stream, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([header, *rows] if header else rows)
    return stream.getvalue().encode(), X, y, header


def draw_options(rng):
    options = {
        "separator": pick(rng, ",", "space", "tab", ";", "]", "\\", "1", "é"),
        "decimal": pick(rng, ".", ","),
        "header": pick(rng, True, False),
        "skip_rows": pick(rng, 0, 1, 2, 50),
        "encoding": pick(rng, "cp1252", "utf-16", "utf-7", "hex"),
    }
    return {name: value for name, value in options.items() if rng.random() < 0.1}


def check_text(rng, kind, folder):
    path = folder / "data.txt"
    content, X, y, header = draw_table(rng)
    if kind == "sound":
        path.write_bytes(content)
        # A file of two or three rows, with separators in its cells, can mean several things.
        if (data := read_or_refuse(path)) is not None and len(X) > 3:
            assert_array_equal(data.train.X, X)
            assert_array_equal(data.train.y, y)
            assert header is None or list(data.feature_names) == header[:-1]
        return data
    if kind == "libsvm":
        path.write_bytes(mutate(rng, b"1 1:0.5 3:2\n-1 2:1e-3 # note\n+1 qid:2 4:7\n-1\n", _TOKENS))
        return read_or_refuse(path)
    path.write_bytes(mutate(rng, content, _TOKENS))
    return (read_or_refuse if kind == "damaged" else find_or_refuse)(path, **draw_options(rng))


def find_or_refuse(path, **options):
    try:
        dialect = find_dialect(path, Request(**options))
    except ValueError:
        return None
    assert dialect.names is None or len(dialect.names) == dialect.width
    assert dialect.first_line == dialect.head[0].line
    return dialect


def test_decimal_commas_between_spaces_beside_labels_with_other_separators(tmp_path):
    path = tmp_path / "data.txt"
    path.write_text("-12,58 221,79 x;y\n-91,51 -93,26 p|q\n" * 3)
    data = read_or_refuse(path)
    assert_array_equal(data.train.X, [[-12.58, 221.79], [-91.51, -93.26]] * 3)
    assert_array_equal(data.train.y, ["x;y", "p|q"] * 3)


def test_commas_that_could_be_either_are_asked_about(tmp_path):
    path = tmp_path / "data.txt"
    path.write_text("1,5 cat\n-2,25 dog\n" * 3)
    with pytest.raises(ValueError, match="separators, or decimal marks"):
        read_data(path)
    assert_array_equal(read_data(path, separator="space").train.X, [[1.5], [-2.25]] * 3)


@pytest.mark.parametrize(
    ("kind", "count"), [("sound", 40), ("damaged", 60), ("dialect", 1000), ("libsvm", 200)]
)
def test_text(kind, count, tmp_path):
    assert share_read(count, check_text, kind, tmp_path) > (0.8 if kind == "sound" else 0)
