"""Reads Weka's ARFF, through ``scipy.io.arff``.

SciPy takes ASCII only, and guesses the quoting from the first row. So each quoted or non-ASCII
value reaches it as one bare word, with character references such as "&#32;", which are then undone.
"""

import re
from collections.abc import Iterator
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hingemix.io._data.booleans import are_booleans
from hingemix.io._data.dataset import Dataset
from hingemix.io._data.files import damaged_if_it_fails, text_lines
from hingemix.io._data.request import Request
from hingemix.io._data.table import Kinds, Table, from_table

_START = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s++|%[^\r\n]*+)*+@relation\s", re.IGNORECASE)
_BYTES_INSPECTED = 1 << 18
_QUOTED = re.compile(r"""(?<![^\s,{])(['"])((?:\\.|(?!\1)[^\\])*+)\1""")
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t"}
_SPECIAL = re.compile(r"""[\s,{}%&'"]""")
_ATTRIBUTE = re.compile(r"@attribute\s+([^\s{]+)\s*(.*)", re.IGNORECASE)
_DEFAULT_DATE = "date yyyy-MM-ddTHH:mm:ss"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def is_arff(path: Path) -> bool:
    with path.open("rb") as stream:
        return bool(_START.match(stream.read(_BYTES_INSPECTED)))


def read_arff(path: Path, request: Request) -> Dataset:
    from scipy.io.arff import loadarff

    lines: list[int] = []
    text = "".join(f"{line}\n" for line in _plain_lines(path, request, lines))
    if not lines:
        raise ValueError("The table has no rows of data.")
    try:
        with damaged_if_it_fails("ARFF file"):
            records, meta = loadarff(StringIO(text.encode("ascii", "xmlcharrefreplace").decode()))
    except ValueError as error:
        raise ValueError(_restore(str(error))) from error
    names = [_restore(name) for name in meta]
    columns = [records[name] for name in meta]
    nominal = {j: meta[name][1] for j, name in enumerate(meta) if meta[name][0] == "nominal"}
    codes = {j for j, values in nominal.items() if all(map(_NUMBER.fullmatch, values))}
    load = partial(_load, names, columns, request.missing_words)
    table = Table(names, True, load, lambda row: f"line {lines[row]:,}", codes=codes)
    return from_table(table, request)


def _plain_lines(path: Path, request: Request, data_lines: list[int]) -> Iterator[str]:
    """The lines without comments and quotes. Adds the number of each row's line to the list."""
    width, is_data = 0, False
    for number, raw in enumerate(text_lines(path, request.encoding), 1):
        line = _QUOTED.sub(_as_word, raw) if "'" in raw or '"' in raw else raw
        line = re.sub(r"(^|\s)%.*", "", line).strip()
        if line and is_data:
            cells = [cell.strip() for cell in line.split("," if "," in line else "\t")]
            if line.startswith("{"):
                raise ValueError("Sparse ARFF is not read. Save the data as LIBSVM text.")
            if len(cells) != width:
                raise ValueError(
                    f"Line {number:,} has {len(cells):,} values, but there are {width:,} "
                    "attributes: the file is truncated or damaged, or has weights."
                )
            data_lines.append(number)
            yield ",".join(cells)
        elif attribute := _ATTRIBUTE.fullmatch(line):
            width += 1
            yield f"@attribute {attribute[1]} {_plain_type(*attribute.groups())}"
        elif line:
            is_data = line.lower() == "@data"
            yield line


def _plain_type(name: str, kind: str) -> str:
    if kind.lower() in ("string", "relational"):
        raise ValueError(
            f"The attribute {_restore(name)!r} has the type {kind}, and only numeric, nominal and "
            "date attributes are read. Make it nominal, or save the data as CSV."
        )
    if kind.lower().startswith("date"):
        # Java's patterns put quotes around the T of ISO 8601.
        return _DEFAULT_DATE if kind.lower() == "date" else kind.replace("&#39;", "")
    return re.sub(r"\s*([,{}])\s*", r"\1", kind)


def _as_word(match: re.Match) -> str:
    value = re.sub(r"\\(.)", lambda escape: _ESCAPED.get(escape[1], escape[1]), match[2])
    return _SPECIAL.sub(lambda special: f"&#{ord(special[0])};", value or " ")


def _restore(word: str) -> str:
    return re.sub(r"&#(\d{1,6});", lambda reference: chr(int(reference[1])), word).strip()


def _load(
    names: list[str], stored: list[NDArray], missing: list[str], kinds: Kinds, notes: list[str]
) -> dict[int, NDArray]:
    columns = {}
    numbers = [float(word) for word in missing if _NUMBER.fullmatch(word)]
    for j, kind in kinds.items():
        if stored[j].dtype.kind == "f" and kind != "text":
            columns[j] = np.where(np.isin(stored[j], numbers), np.nan, stored[j])
            continue
        columns[j] = _as_text(stored[j], {"?", "", *missing})
        if kind == "number" and not are_booleans(columns[j]):
            try:
                columns[j] = columns[j].astype(np.float64)
            except ValueError as error:
                raise ValueError(f"Column {names[j]!r} should hold numbers ({error}).") from None
    return columns


def _as_text(column: NDArray, missing: set[str]) -> NDArray:
    values, places = np.unique(column, return_inverse=True)
    if column.dtype.kind == "S":
        words = [_restore(value.decode()) for value in values]
    elif column.dtype.kind == "M":
        has_time = np.datetime_data(column.dtype)[0] not in "YMD"
        dates = values.astype("datetime64[s]" if has_time else "datetime64[D]")
        words = ["?" if date is None else str(date) for date in dates.tolist()]
    else:
        words = ["?" if np.isnan(x) else repr(x).removesuffix(".0") for x in values.tolist()]
    return np.array([None if word in missing else word for word in words], dtype=object)[places]
