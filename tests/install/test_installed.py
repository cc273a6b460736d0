"""What any installation must do, from an empty folder. cibuildwheel runs this on each wheel."""

import json
import shutil
import subprocess
import sysconfig
from importlib.resources import files

import pytest

from hingemix._compute.native import level


def hingemix(*arguments, folder):
    program = shutil.which("hingemix", path=sysconfig.get_path("scripts"))
    if program is None:
        pytest.skip("hingemix is on the path, but is not installed")
    run = subprocess.run([program, *arguments], cwd=folder, capture_output=True, encoding="utf-8")
    assert run.returncode == 0, run.stderr
    return run.stdout


def test_the_command_names_its_level(tmp_path):
    assert f"({level()})" in hingemix("--version", folder=tmp_path)


def test_the_study_finds_its_templates_and_derivations(tmp_path):
    pytest.importorskip("typst")
    options = ["--classes", "3", "8", "--out", "out", "--pdf", "--derivations", "--json"]
    results = json.loads(hingemix("study", "digits", *options, folder=tmp_path))
    assert results["test_accuracy"] > 90
    assert "<style>" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert b"soft-margin SVM" in (tmp_path / "out" / "report.pdf").read_bytes()


def test_type_checkers_are_told_to_read_the_annotations():
    assert files("hingemix").joinpath("py.typed").is_file()
