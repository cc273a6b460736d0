"""The sdist, a wheel made from it, and a git URL.

The installs compile the native code and download the dependencies, so they run only when
HINGEMIX_TEST_INSTALLS is set, as .ci/run does.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

installs = pytest.mark.skipif(
    not os.environ.get("HINGEMIX_TEST_INSTALLS"), reason="HINGEMIX_TEST_INSTALLS is not set"
)

TYPED_PROGRAM = """
from typing import assert_type

import hingemix
from hingemix import *
from matplotlib.axes import Axes

model = assert_type(SVC().fit([[0], [1]], [0, 1]), hingemix.SVC)
assert_type(model.certificate_.gap, float)
assert_type(hingemix.plot.decision_boundary(model, [[0], [1]], [0, 1]), Axes)
hingemix.SVC(C="large")  # type: ignore[arg-type]
hingemix.Misspelt  # type: ignore[attr-defined]
"""


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # One level shows that the build works, in a third of the time.
    environment["CMAKE_ARGS"] = f"{environment.get('CMAKE_ARGS', '')} -DHINGEMIX_LEVELS=baseline"
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def tracked():
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs a git checkout")
    names = run("git", "ls-files", folder=ROOT).splitlines()
    return {name for name in names if (ROOT / name).exists()}


@pytest.fixture(scope="module")
def sdist(tracked, tmp_path_factory):
    """Built from a copy of the checkout in which a user has left things lying about."""
    pytest.importorskip("scikit_build_core")
    source, dist = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("dist")
    litter = ["model.hmx", "data/private.csv", "src/hingemix/_compute/_cpu.so", "tests/a.pyc"]
    for name in [*tracked, *litter]:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes((ROOT / name).read_bytes() if name in tracked else b"")
    build = "import sys; from scikit_build_core.build import build_sdist; build_sdist(sys.argv[1])"
    run(sys.executable, "-c", build, dist, folder=source)
    return next(dist.glob("*.tar.gz"))


def install_and_study(source, folder, *packages):
    """Install into a new environment, and run the study there. Returns its Python."""
    venv.create(folder / "venv", with_pip=True)
    python = folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"
    # In two steps, because pip 23 takes no extras with a local git URL.
    for wanted in ([source], ["hingemix[pdf]", "pytest", *packages]):
        run(python, "-m", "pip", "install", "--no-compile", *wanted, folder=folder)
    shutil.copy(Path(__file__).with_name("test_installed.py"), folder)
    assert "skipped" not in run(python, "-m", "pytest", "test_installed.py", folder=folder)
    return python


def test_the_sdist_holds_the_project_and_nothing_else(sdist, tracked):
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    assert held == {"PKG-INFO"} | {name for name in tracked if not name.startswith(".ci/")}


@installs
def test_a_wheel_built_from_the_sdist_installs_with_its_types(sdist, tracked, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", sdist, folder=tmp_path)
    wheel = next(tmp_path.glob("*.whl"))
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {name.removeprefix("src/") for name in tracked if name.startswith("src/")}
    expected |= {
        f"hingemix/report/derivations/{page.name}"
        for page in ROOT.glob("docs/derivations/[0-9]*.md")
    }
    assert {name for name in held if not name.endswith((".so", ".pyd", "/"))} == expected

    python = install_and_study(wheel.as_uri(), tmp_path, "mypy")
    run(python, "-m", "mypy", "--warn-unused-ignores", "-c", TYPED_PROGRAM, folder=tmp_path)


@installs
@pytest.mark.usefixtures("tracked")
def test_a_git_url_installs(tmp_path):
    install_and_study(f"git+{ROOT.as_uri()}", tmp_path)
