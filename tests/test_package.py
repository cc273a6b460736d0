"""The package's public names, and what importing them costs."""

import ast
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hingemix
import hingemix.plot

MANUAL = Path(__file__).parents[1] / "docs" / "api.md"
PACKAGES = [one.name for one in pkgutil.iter_modules(hingemix.__path__) if one.name[0] != "_"]


def test_the_manual_and_type_checkers_know_every_public_name():
    documented = set(re.findall(r"`(\w+)[`(]", MANUAL.read_text(encoding="utf-8")))
    assert {*hingemix.__all__, *hingemix.plot.__all__} <= documented
    tree = ast.parse(Path(hingemix.__file__ + "i").read_text(encoding="utf-8"))
    declared = {node.asname for node in ast.walk(tree) if isinstance(node, ast.alias)}
    assert set(hingemix.__all__) <= declared
    assert all(getattr(hingemix, name).__name__ == name for name in hingemix.__all__)


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_shows_only_the_names_that_it_lists(name):
    pytest.importorskip({"lagrange": "sympy", "torch": "torch"}.get(name, "numpy"))
    package = importlib.import_module(f"hingemix.{name}")
    modules = {one.name for one in pkgutil.iter_modules(package.__path__)}
    shown = {one for one in {*dir(package), *modules} if not one.startswith("_")}
    assert shown == set(getattr(package, "__all__", ()))


def test_estimators_load_no_command_line_file_or_plotting_library():
    program = """
import sys
from sklearn import ensemble, model_selection, svm
before = set(sys.modules)
import hingemix
for name in set(hingemix.__all__) - {"read_data", "save", "load", "export"}:
    getattr(hingemix, name)
print(*{module.partition(".")[0] for module in set(sys.modules) - before})
"""
    run = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    unwanted = "typer rich duckdb pymatreader safetensors matplotlib jinja2 torch dask sympy onnx"
    assert "hingemix" in run.stdout.split()
    assert not set(unwanted.split()) & set(run.stdout.split())
