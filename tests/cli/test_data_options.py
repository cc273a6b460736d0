import inspect

import typer
from typer.testing import CliRunner

from hingemix import read_data
from hingemix.cli._options import DataPath, with_data_options


def run(*arguments, without=()):
    seen = []
    app = typer.Typer()

    @app.command()
    @with_data_options(without)
    def command(data: DataPath, reading: dict, seed: int = 0):
        seen.append((str(data), reading, seed))

    return CliRunner().invoke(app, arguments), seen


def test_only_the_options_given_reach_the_reader():
    _, seen = run("f", "--no-header", "--no-target", "--skip-rows=0", "--ignore=a", "--seed=3")
    assert seen == [("f", {"header": False, "target": False, "skip_rows": 0, "ignore": ["a"]}, 3)]


def test_every_keyword_of_read_data_has_a_flag():
    # Only some commands can stream or keep columns, and they declare those flags themselves.
    names = inspect.signature(read_data).parameters
    keywords = [name for name in names if name not in ("path", "stream", "keep")]
    values = {"header": "--header", "skip_rows": "--skip-rows=1", "first_index": "--first-index=0"}
    _, seen = run("f", *(values.get(k, f"--{k.replace('_', '-')}=x") for k in keywords))
    assert set(seen[0][1]) == set(keywords)


def test_conflicting_and_withheld_options():
    result, _ = run("f", "--target=a", "--no-target")
    assert "not both" in str(result.exception)
    result, seen = run("f", "--test=g", without=["test"])
    assert (result.exit_code, seen) == (2, [])
