"""Delimited text and Parquet."""

import csv
import gzip
import io

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from hingemix.io._data import (
    Layout,
    delimited,
    read_data,
    read_for_model,
    refuse_missing,
    refuse_text,
    require_target,
)
from hingemix.io._data.files import connect

PLAIN = "size,mass,kind\n1.5,20,a\n-2.25,1300,b\n3,50,a\n0.5,7,b\n"
BODY = PLAIN.partition("\n")[2]
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
X = np.array([[1.5, 20], [-2.25, 1300], [3, 50], [0.5, 7]])
NAN = np.nan


@pytest.fixture(autouse=True, params=["DuckDB", "wide"])
def parser(request, monkeypatch):
    """Every case must hold for the parser of wide tables too."""
    monkeypatch.setattr(delimited, "_is_wide", lambda *shape: request.param == "wide")


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.fixture
def parquet(tmp_path):
    def write(query, name="table.parquet"):
        duckdb.sql(query).write_parquet(str(tmp_path / "written"))
        return (tmp_path / "written").rename(tmp_path / name)

    return write


SAME = {
    "plain": PLAIN,
    "gzip": gzip.compress(PLAIN.encode()),
    "byte-order mark": "\ufeff" + PLAIN,
    "bare CR": PLAIN.replace("\n", "\r"),
    "mixed line ends": PLAIN.replace("\n", "\r\n", 2),
    "no last line end": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned": PLAIN.replace(",", "   ").replace("\n", " \n  "),
    "spaces after commas": PLAIN.replace(",", ", "),
    "spaces before quotes": PLAIN.replace(",a", ',  "a"').replace(",b", ', "b" '),
    "trailing separator": PLAIN.replace("\n", ",\n"),
    "decimal comma": GERMAN,
    "decimal comma, no header": GERMAN.partition("\n")[2],
    "decimal comma and spaces": GERMAN.partition("\n")[2].replace(";", " "),
    "thousands point": GERMAN.replace("1300", "1.300"),
    "thousands comma": PLAIN.replace("1300", '"1,300"'),
    "minus sign": PLAIN.replace("-", "−"),
    "title": "Weights, by kind\n\n" + PLAIN,
    "padded title": "Weights,,\nRows:,,\n,,\n" + PLAIN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "comment": "# made today\n" + BODY,
    "empty rows": "\n" + PLAIN.replace("a\n", 'a\n\n,,\n  \n"","",""\n'),
    "no header": BODY,
    "row names": "".join(f"{i or ''},{line}\n" for i, line in enumerate(PLAIN.splitlines())),
}


@pytest.mark.parametrize("variant", SAME)
def test_ordinary_variants_read_the_same(write, variant):
    data = read_data(write(SAME[variant]))
    assert_array_equal(data.train.X, X, strict=True)
    assert data.train.y.tolist() == list("abab")
    assert data.feature_names in (("size", "mass"), ("column1", "column2"))
    assert any(repr(data.target_name) in note for note in data.notes)


@pytest.mark.parametrize(
    ("text", "cause", "options"),
    [
        (PLAIN.replace("size", "größe").encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (PLAIN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (PLAIN.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        ("Weights\n" + BODY, "--skip-rows 1", {"skip_rows": 1}),
        ("size,mass,kind\ncm,g,-\n" + BODY, "--skip-rows 1", {"skip_rows": 1}),
        ("0,1,2\n" + BODY, "--header", {"header": True}),
        ("2019,2020,kind\n" + BODY.replace("20", "20.0"), "--header", {"header": True}),
        (PLAIN.replace(",", ":"), None, {"separator": ":"}),
    ],
)
def test_an_option_settles_what_is_in_doubt(write, text, cause, options):
    if cause:
        with pytest.raises(ValueError, match=cause):
            read_data(write(text))
    assert_array_equal(read_data(write(text), **options).train.X, X)


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1,234", 1234, 1.234), ("1.234", 1.234, 1234)]
)
def test_a_lone_mark_before_three_digits_is_not_guessed(write, cell, point, comma):
    path = write(f"a;b\n{cell};5\n2;6\n")
    with pytest.raises(ValueError, match="--decimal"):
        read_data(path)
    assert read_data(path, decimal=".", target=False).train.X[0, 0] == point
    assert read_data(path, decimal=",", target=False).train.X[0, 0] == comma


def test_separators_inside_cells(write):
    data = read_data(write("a;b;c;1,5\na;d;c;2,5\n"), target=False)
    assert_array_equal(data.train.X, [[1.5], [2.5]])
    data = read_data(write("x|y,1,2.5\nx|z,3,4.5\n"), target=False)
    assert_array_equal(data.train.X, [[1, 2.5], [3, 4.5]])
    data = read_data(write("2024-01-01 12:30,7\n2024-01-01 12:31,8\n"), target=False)
    assert_array_equal(data.train.X, [[7], [8]])
    assert_array_equal(read_data(write("x\n1,5\n2,5\n"), decimal=",").train.X, [[1.5], [2.5]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN + "4,5", "Line 6 has 2 cells, but the table has 3"),
        (PLAIN + "4,5,a,6\n", "Line 6 has 4 cells"),
        (PLAIN + BODY * 600 + "4,5\n" + BODY, "Line 2,406 has 2 cells"),
        ("1,2\n" + BODY, "Line 1 does not match"),
        (PLAIN + '4,5,"a', "quote is unclosed"),
        (PLAIN + '4,5,a"\n4,5,"a\n6,7,b\n', "quote is unclosed"),
        (PLAIN + "\n4,about 5,a\n", "'mass' holds numbers, but line 7 has 'about 5'"),
        (PLAIN + "4,1_000,a\n", "'1_000'"),
        (PLAIN + "4,0x10,a\n", "'0x10'"),
        ("a,b\n(1.5),2\n(2.5),3\n", r"has '\(1.5\)'"),
        ("a,b\n1.5 kg,2\n2.5 kg,3\n", "has '1.5 kg'"),
        (PLAIN + "4,inf,a\n", "infinite value in column 'mass'"),
        (GERMAN + "1.5;2;a\n", "both decimal points"),
        (PLAIN.replace("mass", "size"), "Several columns are called 'size'"),
        ("size,mass\n", "no rows of data"),
        ("\n \n", "no rows of data"),
        ("", "is empty"),
        ('[{"a": 1}]', "JSON"),
    ],
    ids=lambda value: value[-25:],
)
def test_refusals(write, text, cause):
    with pytest.raises(ValueError, match=cause):
        read_data(write(text))


def test_text_and_missing_cells_survive(write):
    path = write("a,town,b,label\nNA,Ulm,-999.0,0\n2,,?,1\n,Rom,3,1\n")
    data = read_data(path, missing="-999")
    assert_array_equal(data.train.X, [[NAN, NAN], [2, NAN], [NAN, 3]])
    assert data.train.text["town"].tolist() == ["Ulm", None, "Rom"]
    with pytest.raises(ValueError, match=r"text: 'town'.*--ignore"):
        refuse_text(data)
    with pytest.raises(ValueError, match="columns 'a', 'b'"):
        refuse_missing(data)
    clean = read_data(write(PLAIN))
    assert refuse_text(clean) is refuse_missing(clean) is require_target(clean) is None


def test_a_first_row_with_gaps_is_data(write):
    data = read_data(write("1.5,,,\n1,2,3,4\n5,6,7,8\n9,8,7,6\n"), target=False)
    assert_array_equal(data.train.X[0], [1.5, NAN, NAN, NAN])


def test_near_twins_among_categories_are_pointed_out(write):
    data = read_data(write("x,class\n" + "1,Male\n2,male.\n" * 3))
    assert any("'Male' and 'male.'" in note for note in data.notes)


def test_choosing_columns(write):
    path = write('"a,b",c,d,e\n1,2,3,4\n5,6,7,8\n')
    assert read_data(path, features=["d,c", "a,b"]).feature_names == ("d", "c", "a,b")
    assert read_data(path, features=["d,c", "a,b"]).target_name == "e"
    data = read_data(path, target="1", ignore="c", text="e")
    assert (data.target_name, data.feature_names) == ("a,b", ("d",))
    assert data.train.text["e"].tolist() == ["4", "8"]
    with pytest.raises(ValueError, match=r"no column 'z'. Columns found: 'a,b', 'c', 'd', 'e'"):
        read_data(path, target="z")


def test_the_target_is_not_guessed_among_rivals(write):
    path = write("sex,size,rings\n" + "m,0.5,7\nf,0.25,9\n" * 3)
    with pytest.raises(ValueError, match=r"'sex' \(text, 2 distinct\).*--target.*--no-target"):
        read_data(path)
    assert read_data(path, target=False).train.y is None
    with pytest.raises(ValueError, match=r"no labels. Columns found: 'x', 'y'"):
        require_target(read_data(write("x,y\n0.5,0.1\n0.7,0.2\n")))


def test_a_test_file_is_matched_by_name(write):
    train = write("a,b,code,label\n1,2,x,u\n3,4,y,v\n5,6,7,1\n")
    data = read_data(train, test=write("label;code;extra;b;a\n1;7;?!;0,5;9\n", "test.csv"))
    assert_array_equal(data.test.X, [[9, 0.5]])
    assert (data.test.text["code"].tolist(), data.test.y.tolist()) == (["7"], ["1"])
    with pytest.raises(ValueError, match="needed but missing: 'b'"):
        read_data(train, test=write("a,code\n1,x\n", "test.csv"))


def test_a_file_for_prediction_may_lack_the_target(write):
    layout = Layout(2, ("size", "mass"), target_name="kind")
    for text in "mass,size\n20,1.5\n", "1.5,20\n", "size,mass,kind\n1.5,20,\n":
        train = read_for_model(write(text), layout).train
        assert_array_equal(train.X, X[:1])
        assert train.y is None
    assert read_for_model(write(PLAIN), layout).train.y.tolist() == list("abab")
    unnamed = Layout(1, ("column3",), ("column2",), "column1")
    assert_array_equal(read_for_model(write("u,5\nu,6\n"), unnamed).train.X, [[5], [6]])
    assert_array_equal(read_for_model(write(PLAIN), Layout(2)).train.X, X)


@settings(max_examples=25)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(-1e12, 1e12),
            st.text("xé,;\t\"'\n ", max_size=6).map("x{}x".format),
            st.none() | st.integers(-999, 999),
        ),
        min_size=2,
        max_size=6,
    ),
    separator=st.sampled_from(",;\t|"),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator, mark, quoting):
    rows = [*rows, (0.25, "x", 1)]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting)
    writer.writerow("abc")
    writer.writerows((repr(a).replace(".", mark), b, c) for a, b, c in rows)
    path = tmp_path_factory.mktemp("csv") / "table"
    path.write_bytes(text.getvalue().encode())
    train = read_data(path, target=False).train
    assert_array_equal(train.X, np.array([(a, c) for a, _, c in rows], float))
    assert train.text["b"].tolist() == [b for _, b, _ in rows]


@pytest.mark.parametrize("separator", ",;\t ")
@pytest.mark.parametrize("n_lines", [3, 300])
def test_line_breaks_in_quoted_cells(write, separator, n_lines):
    notes = [f"row {i}, good\n\n" + 'a "b" c, d\n' * n_lines + "the  end" for i in range(6)]
    text = io.StringIO()
    rows = [(i / 2, note, i % 2) for i, note in enumerate(notes)]
    csv.writer(text, delimiter=separator).writerows([("a", "note", "label"), *rows])
    train = read_data(write(text.getvalue())).train
    assert_array_equal(train.X[:, 0], np.arange(6) / 2)
    assert train.text["note"].tolist() == notes


def test_a_long_cell(write):
    note = "word " * 50_000 + "end"
    train = read_data(write(f'a,note,label\n1,"{note}",0\n2,x,1\n')).train
    assert train.text["note"].tolist() == [note, "x"]


def test_line_breaks_in_a_file_that_threads_would_share(write):
    rng = np.random.default_rng(0)
    line = "the film was good, but a little slow and I did not like its ending at all\n"
    rows = [f'{i},"{line * k}end",{i % 2}\n' for i, k in enumerate(rng.integers(1, 8, 100_000))]
    data = read_data(write("a,note,label\n" + "".join(rows)), ignore="note")
    assert_array_equal(data.train.X[:, 0], np.arange(100_000))


def test_parquet_types(parquet):
    path = parquet(
        "SELECT * FROM (VALUES (1.5, 2, true, 'u', DATE '2024-01-02', 'a'), "
        "(NULL, NULL, false, NULL, NULL, 'b')) t(d, i, b, s, day, class)"
    )
    train = read_data(path).train
    assert_array_equal(train.X, [[1.5, 2, 1], [NAN, NAN, 0]], strict=True)
    assert {name: column.tolist() for name, column in train.text.items()} == {
        "s": ["u", None],
        "day": ["2024-01-02", None],
    }
    assert train.y.tolist() == ["a", "b"]
    path = parquet("SELECT 1::UTINYINT a, 2::UTINYINT b, [1, 2] c")
    assert read_data(path, ignore="c", target=False).train.X.dtype == np.uint8
    with pytest.raises(ValueError, match="'c' holds lists"):
        read_data(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="Parquet file is truncated"):
        read_data(path)


@pytest.mark.parametrize("name", ["t[1].parquet", "t's; --.parquet", "k=v.parquet"])
def test_names_stay_text(parquet, write, name):
    column = "a\"'); DROP TABLE t; --"
    parquet("SELECT 9 AS other", "t1.parquet")
    quoted = '"' + column.replace('"', '""') + '"'
    for path in parquet(f"SELECT 1 AS {quoted}", name), write(f"{quoted},b\n1,2\n", name + ".csv"):
        data = read_data(path, features=column, target=False)
        assert (data.feature_names, data.train.X.tolist()) == ((column,), [[1]])


def test_duckdb_can_reach_only_its_file(write):
    other = write(PLAIN, "other.csv")
    with connect(write(PLAIN)) as (connection, name):
        assert len(connection.execute("FROM read_csv(?)", [name]).fetchall()) == 4
        with pytest.raises(duckdb.PermissionException):
            connection.execute("FROM read_csv(?)", [str(other)])
        for setting in "autoinstall_known_extensions", "autoload_known_extensions":
            assert connection.execute("SELECT current_setting(?)", [setting]).fetchone() == (False,)
