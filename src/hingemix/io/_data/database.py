"""A DuckDB connection that can read one local file and do nothing else."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hingemix.io._data.files import scratch_file

# DuckDB takes a file name for a pattern and a backslash for a folder's end, and needs UTF-8.
_UNUSABLE_IN_NAMES = re.compile(r"[*?[\\\ud800-\udfff]")
_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


def is_read_from_a_copy(path: Path) -> bool:
    """A file whose name DuckDB cannot take gets a link, but Windows lets few users make one."""
    return os.name == "nt" and bool(_UNUSABLE_IN_NAMES.search(path.resolve().as_posix()))


@contextmanager
def connect(path: Path, threads: int | None = None) -> Iterator[tuple[Any, str]]:
    """A connection, and the name to pass as a query's parameter to read ``path``.

    Queries call columns c0, c1, ..., so none of the user's text is ever part of one.
    """
    import duckdb

    with ExitStack() as stack:
        path = path.resolve()
        if _UNUSABLE_IN_NAMES.search(path.as_posix()):
            alias = stack.enter_context(scratch_file())
            if is_read_from_a_copy(path):
                shutil.copyfile(path, alias)
            else:
                alias.symlink_to(path)
            path = alias
        name = path.as_posix()
        settings = {} if threads is None else {"threads": threads}
        connection = stack.enter_context(duckdb.connect(config=_SETTINGS | settings))
        connection.execute("SET enable_progress_bar = false")
        connection.execute("SET allowed_paths = ?", [[name]])
        connection.execute("SET enable_external_access = false")
        connection.execute("SET lock_configuration = true")
        yield connection, name


def fetch(
    connection: Any, selected: dict[int, str], source: str, parameters: Any
) -> dict[int, Any]:
    """The value of each expression in ``selected``, as arrays that are masked where NULL."""
    if not selected:
        return {}
    columns = ", ".join(f"{expression} AS r{j}" for j, expression in selected.items())
    found = connection.execute(f"SELECT {columns} FROM {source}", parameters).fetchnumpy()
    return {j: found[f"r{j}"] for j in selected}
