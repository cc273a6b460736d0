"""A DuckDB connection that can read one local file and do nothing else."""

import glob
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from hingemix.io._data.files import scratch_file

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


@contextmanager
def connect(path: Path, **settings: Any) -> Iterator[tuple[Any, str]]:
    """A connection, and the name to pass as a query's parameter to read ``path``.

    Queries call columns c0, c1, ..., so none of the user's text is ever part of one.
    """
    import duckdb

    with ExitStack() as stack:
        path = path.resolve()
        # DuckDB takes every file name for a pattern, and a backslash for a folder's end.
        if glob.has_magic(path.as_posix()) or "\\" in path.as_posix():
            path = Path(shutil.copyfile(path, stack.enter_context(scratch_file())))
        name = path.as_posix()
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
