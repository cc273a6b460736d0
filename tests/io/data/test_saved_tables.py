"""One table, as spreadsheets, R, Weka and pandas save it."""

import datetime as dt
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from hingemix import load, read_data
from hingemix.io._data import Layout, delimited, read_for_model

HEADER = ["size", "mass", "kind"]
ROWS = [[1.5, 20, "a"], [-2.25, 1300, "b"], [3, 50, "a"], [0.5, 7, "b"]]
X = np.array([row[:2] for row in ROWS])
PLAIN = "".join(",".join(map(str, row)) + "\n" for row in [HEADER, *ROWS])
FROM_R = '"size" "mass" "kind"\n' + "".join(
    f'"{k}" {a} {b} "{c}"\n' for k, (a, b, c) in enumerate(ROWS, 1)
)
ARFF = "% a comment\n\n@RELATION t\n@attribute size real\n@ATTRIBUTE 'mass'\tINTEGER\n"
ARFF += "@attribute kind { a, 'b' }\n\n@data\n" + PLAIN.partition("\n")[2]


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.fixture
def write(tmp_path):
    def write(content, name="table"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


TITLED = [[], [None, "Weights"], [], *([None, *row] for row in [HEADER, *ROWS])]
SAME = {
    "R": (FROM_R, "row names"),
    "R on Windows": (FROM_R.replace("\n", "\r\n"), "row names"),
    "R with tabs": (FROM_R.replace(" ", "\t"), "row names"),
    "R with decimal commas": (FROM_R.replace(" ", ";").replace(".", ","), "row names"),
    "R without quotes": (FROM_R.replace('"', ""), "row names"),
    "totals": (PLAIN + "Total,1377,\n", "1 last row of totals: line 6"),
    "unnamed totals": (PLAIN + "\n2.75,1377,", "1 last row of totals: line 7"),
    "totals in German": (PLAIN + "Summe,1377,\n", "1 last row of totals"),
    "sum and mean": (PLAIN + "2.75,1377,SUM\n0.69,344.3,Mean\n,,\n", "2 last rows of totals"),
    "drawn lines": (PLAIN.replace("a\n", "a\n---,---,---\n") + "=====\n", "3 filler rows"),
    "header again": (PLAIN.replace("\n3,", "\nsize,mass,kind\n3,"), "1 filler row"),
    "footnote": (PLAIN + "Total,1377,\nSource: größe,,\n", "1 filler row"),
    "spreadsheet's empty rows": (PLAIN + ",,\n,,\n", "2 filler rows"),
    "workbook": (workbook(S=[HEADER, *ROWS]), "sheet 'S'"),
    "second sheet": (workbook(E=[], S=[HEADER, *ROWS]), "--sheet"),
    "titled workbook": (workbook(S=[*TITLED, [], [None, "Total", 1377]]), "totals: line 10"),
    "ARFF": (ARFF, "'kind'"),
    "ARFF on Windows": ("\ufeff" + ARFF.replace("\n", "\r\n"), "'kind'"),
    "ARFF quoted later": (ARFF.replace("7,b", "7 , 'b' % last"), "'kind'"),
    "packed ARFF": (gzip.compress(ARFF.encode()), "'kind'"),
}


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize("variant", SAME)
def test_the_same_table(write, variant, is_wide, monkeypatch):
    monkeypatch.setattr(delimited, "_is_wide", lambda *shape: is_wide)
    content, note = SAME[variant]
    data = read_data(write(content))
    assert_array_equal(data.train.X, X, strict=True)
    assert (data.feature_names, data.train.y.tolist()) == (("size", "mass"), list("abab"))
    assert note in " ".join(data.notes)


@pytest.mark.parametrize(
    "text",
    [
        "grade,x\nGood,1\nPoor,2\nGood,4\nAverage,9\n",
        "firm,x\nTotal,1\nShell,2\nBP,4\nTotal,7\n",
        "firm,x,land\nEni,1,it\nShell,2,nl\nBP,4,uk\nTotal,5,fr\n",
        "a,b\n0,1\n1,0\n0,0\n1,1\n",
        "a,b\n1,1\n2,1\n3,1\n6,4\n",
        "a,b\nx y,1\nu v,2\nw w,3\n\nthe end,\n",
        "a,b\n-,-\nu,v\nw,x\n-,-\n",
    ],
)
def test_samples_that_resemble_totals_or_filler_stay(write, text):
    assert len(read_data(write(text), header=True, target=False).train.X) == 4


def test_lines_are_counted_past_filler_rows(write):
    with pytest.raises(ValueError, match="line 8 has 'x'"):
        read_data(write(PLAIN + "----\nsize,mass,kind\n1,x,a\n"))


def test_r_escapes_quotes_and_names_rows(write):
    text = '"x" "note"\n"Fiat 128" 1 "say \\"hi\\" now"\n"Volvo" NA NA\n"Saab" 2 "a b"\n'
    train = read_data(write(text), target=False).train
    assert_array_equal(train.X.ravel(), [1, np.nan, 2])
    assert {name: one.tolist() for name, one in train.text.items()} == {
        "note": ['say "hi" now', None, "a b"]
    }


def test_a_separator_after_each_row_is_not_taken_for_row_names(write):
    with pytest.raises(ValueError, match="Line 1"):
        read_data(write("a,b\n1,5,\n2,6,\n3,8,\n"))


def test_names_match_in_any_case(write):
    data = read_data(write("Größe,MASS,Id,Kind\n1,2,3,a\n4,5,6,b\n"), target="kind", ignore="ID")
    assert (data.feature_names, data.target_name) == (("Größe", "MASS"), "Kind")
    layout = Layout(2, ("mass", "GRO\u0308SSE"), target_name="KIND")
    train = read_for_model(write("Größe,MASS,Kind\n1,2,a\n"), layout).train
    assert (train.X.tolist(), train.y.tolist()) == ([[2, 1]], ["a"])
    path = write("ab,AB,c\n1,2,3\n4,5,6\n")
    assert read_data(path, target="AB").train.y.tolist() == [2, 5]
    with pytest.raises(ValueError, match="'Ab' could mean any of 'ab', 'AB'"):
        read_data(path, target="Ab")
    with pytest.raises(ValueError, match="missing: 'C'"):
        read_for_model(path, Layout(2, ("c", "C")))


def in_every_format(frame, write):
    text = frame.to_csv(index=False)
    kinds = ["numeric" if one.kind == "f" else "{true,false}" for one in frame.dtypes]
    arff = "".join(f"@attribute {name} {kind}\n" for name, kind in zip(frame, kinds, strict=True))
    rows = frame.to_csv(index=False, header=False, na_rep="?").lower()
    return [
        write(text, "pandas.csv"),
        write(text.replace("True", "TRUE").replace("False", "FALSE"), "r.csv"),
        write(frame.to_parquet(), "t.parquet"),
        write(workbook(S=[list(frame), *frame.to_numpy().tolist()]), "t.xlsx"),
        write(f"@relation t\n{arff}@data\n{rows}", "t.arff"),
    ]


def test_booleans_are_the_same_from_every_format(write):
    frame = pd.DataFrame({"x": [0.5, 1, 2], "a": [True, False, True], "b": [False, None, True]})
    for path in in_every_format(frame, write):
        train = read_data(path, target=False).train
        assert_array_equal(train.X, [[0.5, 1], [1, 0], [2, 1]])
        assert train.text["b"].tolist() == ["False", None, "True"]
        assert_array_equal(read_for_model(path, Layout(1, ("b",))).train.X.ravel(), [0, np.nan, 1])


@pytest.mark.parametrize("options", [[], ["--text", "paid"]])
@pytest.mark.parametrize("trained_on", [1, 2])
def test_a_model_of_booleans_scores_every_format(write, cli, tmp_path, trained_on, options):
    paid = np.arange(40) % 3 == 0
    frame = pd.DataFrame({"x": np.linspace(0, 0.1, 40), "paid": paid, "label": ~paid})
    paths, file = in_every_format(frame, write), tmp_path / "m.hmx"
    assert cli("fit", paths[trained_on], "--test", paths[0], "--out", file, *options).code == 0
    model = load(file)
    expected = model.classes_[1 - paid]
    assert_array_equal(model.predict(frame), expected)
    for path in paths:
        assert (
            '"accuracy": 100' in cli("predict", file, path, "--json", "--out", tmp_path / "p").out
        )
        assert_array_equal(model.predict(read_data(path).train), expected)


def test_dates_and_times_are_iso_text(write):
    day, moment, time = dt.date(2024, 2, 1), dt.datetime(2024, 2, 1, 13, 5), dt.time(13, 5)
    frame = pd.DataFrame({"x": [1, 2], "d": [day, None], "m": [moment, None], "t": [time, None]})
    expected = {"d": "2024-02-01", "m": "2024-02-01 13:05:00", "t": "13:05:00"}
    book = workbook(S=[list(frame), [1, day, moment, time], [2, None, None, None]])
    for content in frame.to_parquet(), book:
        text = read_data(write(content), target=False).train.text
        assert {name: one.tolist() for name, one in text.items()} == {
            name: [value, None] for name, value in expected.items()
        }
    frame["m"] = frame["m"].dt.tz_localize(dt.timezone(dt.timedelta(hours=2)))
    text = read_data(write(frame.to_parquet()), target=False).train.text
    assert text["m"].tolist() == ["2024-02-01 11:05:00+00", None]
    arff = (
        "@relation t\n@attribute d date dd/MM/yyyy\n@attribute m date\n"
        '@attribute n DATE "yyyy-MM-dd HH:mm"\n'
        "@attribute o date \"yyyy-MM-dd'T'HH:mm\"\n@data\n"
        '01/02/2024,2024-02-01T13:05:00,"2024-02-01 13:05",2024-02-01T13:05\n?,?,?,?\n'
    )
    text = read_data(write(arff), target=False).train.text
    assert [one.tolist() for one in text.values()] == [[expected[name], None] for name in "dmmm"]


def test_arff_values_stay_as_written(write):
    text = (
        "@relation t\n@attribute \"home town\" {Köln,'a, b','it\\'s 5%'}\n@attribute zone {1,2}\n"
        "@attribute class {0,1}\n@data\nKöln,1,0\n'a, b',2,1\n'it\\'s 5%',?,1\n"
    )
    train = read_data(write(text)).train
    assert train.text["home town"].tolist() == ["Köln", "a, b", "it's 5%"]
    assert (train.text["zone"].tolist(), train.y.tolist()) == (["1", "2", None], [0, 1, 1])


def test_sheets_and_numbers_typed_as_text(write):
    path = write(workbook(About=[["Read me"]], Data=[["a", "b"], [1.234, "2,5"], [3, "#DIV/0!"]]))
    with pytest.raises(ValueError, match=r"--sheet.*'Data'"):
        read_data(path)
    with pytest.raises(ValueError, match=r"no sheet 'x'.*'About', 'Data'"):
        read_data(path, sheet="x")
    with pytest.raises(ValueError, match="--decimal"):
        read_data(path, sheet="data")
    train = read_data(path, sheet="data", decimal=",", target=False).train
    assert_array_equal(train.X, [[1.234, 2.5], [3, np.nan]])


def test_a_far_cell_is_refused_before_the_sheet_is_laid_out(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="as far as XFD1048576"):
        read_data(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (SAME["workbook"][0][:-90], "t.xlsx", "workbook is truncated"),
        (workbook(S=[]), "t.xlsx", "No cell has a value"),
        (ARFF + "1,2,a,9\n", "t", "Line 13 has 4 values"),
        (ARFF + "1,2,ü\n", "t", "ü value not in"),
        (ARFF + "{0 1}\n", "t", "Sparse ARFF"),
        (ARFF.replace("real", "string"), "t", "'size' has the type string"),
        (ARFF.partition("@data")[0], "t", "no rows"),
    ],
    ids=range(7),
)
def test_refusals(write, content, name, cause):
    with pytest.raises(ValueError, match=cause):
        read_data(write(content, name))


def test_kept_columns_are_as_written(write):
    path = write("Id,land,x\n007,NA,1.50\n010,,2\nTotal,,3.5\n")
    train = read_data(path, keep="x,id,LAND", target=False).train
    assert {name: one.tolist() for name, one in train.kept.items()} == {
        "x": ["1.50", "2"],
        "Id": ["007", "010"],
        "land": ["NA", ""],
    }
    path = write(pd.DataFrame({"id": [2**60 + 1, 2], "x": [0.5, 1]}).to_parquet())
    for stream in False, True:
        kept = read_data(path, keep="id", ignore="id", stream=stream).train.kept
        assert kept["id"][:].tolist() == [str(2**60 + 1), "2"]


@pytest.mark.parametrize(
    "text",
    [
        'price,share\n"$1,234.50",12.5%\n-$3.00,NA\n',
        "price;share\n1.234,50 €;12,5 %\n-3,00 €;\n",
    ],
)
def test_currency_and_percent_formats_are_numbers(tmp_path, text):
    (path := tmp_path / "t.csv").write_text(text, encoding="utf-8")
    assert_array_equal(read_data(path, target=False).train.X, [[1234.5, 0.125], [-3, np.nan]])


def test_every_column_with_a_bad_cell_is_named(tmp_path):
    (path := tmp_path / "t.csv").write_text("a,b,c\n$1,1,1\n€2,2,2\n$3,n.a.,3\n", encoding="utf-8")
    with pytest.raises(ValueError, match=r"'a' holds numbers, but line 2 .* 'b' .* line 4"):
        read_data(path, target=False, header=True)


@pytest.mark.parametrize(("n_codes", "last"), [(5, "7"), (4, "7"), (5, "7.5")])
def test_many_codes_among_whole_numbers_make_a_column_text(tmp_path, n_codes, last):
    cells = [*map(str, range(100, 120)), *(f"A/5 {k}" for k in range(n_codes)), last]
    (path := tmp_path / "t.csv").write_text("x,ticket\n" + "".join(f"1.5,{c}\n" for c in cells))
    if (n_codes, last) == (5, "7"):
        assert read_data(path, target=False).train.text["ticket"].tolist() == cells
    else:
        with pytest.raises(ValueError, match="'ticket' holds numbers"):
            read_data(path, target=False)


def test_unknown_names_of_all_options_are_refused_together(tmp_path):
    (path := tmp_path / "t.csv").write_text(PLAIN)
    with pytest.raises(ValueError, match="no column 'sort', 'id', 'weight'"):
        read_data(path, target="sort", ignore="mass,weight", keep="id")
