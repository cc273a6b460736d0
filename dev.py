"""Set up .venv, build hingemix into it, and run one job.

python3 dev.py study [ARGS]      the Pegasos study; without ARGS, on scikit-learn's digits
python3 dev.py test [ARGS]       the tests; ARGS go to pytest
python3 dev.py lint              ruff, mypy, clang-format and the import check
python3 dev.py docs [ARGS]       the manual as a site, in build/docs; ARGS go to sphinx-build
python3 dev.py sanitize [ARGS]   the native code's tests, or those in ARGS, under AddressSanitizer
                                 and UBSan; with --threads, under ThreadSanitizer (Linux and GCC)
python3 dev.py oldest [ARGS]     a quick set of tests, or those in ARGS, with the lowest versions
                                 of the dependencies that pyproject.toml allows (Python 3.11)
python3 dev.py bench [ARGS]      the benchmarks; ARGS name workloads
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
PARALLEL = ("--numprocesses=auto", "--maxprocesses=4")
NATIVE_TESTS = [
    *(f"tests/{folder}" for folder in ("compute", "svm/kernel", "svm/linear", "svm/pegasos")),
    *(f"tests/mixture/test_{name}.py" for name in ("pass", "extensions", "robustness")),
    *(f"tests/stress/test_{name}.py" for name in ("extremes", "layouts", "threads", "fuzz_models")),
    "tests/ensemble/test_shared_members.py",
]
THREADED_TESTS = ["tests/stress/test_threads.py"]
# Where hingemix relies most on other libraries: files, figures, and scikit-learn's protocols.
OLDEST_TESTS = [
    *(f"tests/{folder}" for folder in ("io", "plot", "svm/tuning")),
    "tests/derivations/test_typesetting.py",
    "tests/ensemble/test_bagging.py",
    "tests/install/test_installed.py",
    "tests/scale/test_dask_arrays.py",
    "tests/test_docstrings.py",
    "tests/test_package.py",
]


def run(program: str | Path, *arguments: str | Path, cwd: Path | None = ROOT) -> None:
    status = subprocess.run([SCRIPTS / program, *arguments], cwd=cwd, check=False).returncode
    if status:
        sys.exit(status)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def pip_install(*arguments: str, python: Path = SCRIPTS / "python") -> None:
    run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments)


def read_project() -> dict:
    return tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))


def install_build_tools() -> None:
    """With the build tools in .venv, later jobs compile only what has changed."""
    if not any(SCRIPTS.glob("pip*")):
        venv.create(SCRIPTS.parent, with_pip=True)
    pip_install(*read_project()["build-system"]["requires"], "cmake", "ninja")


def install(extra: str = "") -> None:
    print("Installing hingemix into .venv; the first build takes a few minutes.", file=sys.stderr)
    install_build_tools()
    pip_install("--no-build-isolation", "--editable", f".[{extra}]" if extra else ".")


def study(arguments: list[str]) -> None:
    install()
    run("hingemix", "study", *(arguments or ["digits", "--out", "out"]), cwd=None)


def test(arguments: list[str]) -> None:
    install("test")
    run("pytest", *PARALLEL, *arguments)


def lint(arguments: list[str]) -> None:
    install("lint")
    run("ruff", "check", *arguments)
    run("ruff", "format", "--check")
    run("mypy")
    run("clang-format", "--dry-run", "--Werror", *sorted(ROOT.glob("cpp/**/*.[ch]pp")))
    run("lint-imports")


def docs(arguments: list[str]) -> None:
    install("docs")
    # The figures and the API come from code, whose changes Sphinx would not notice.
    site = ROOT / "build" / "docs"
    shutil.rmtree(site, ignore_errors=True)
    run("sphinx-build", "--quiet", "--fail-on-warning", *arguments, "docs", site)
    print(f"Open {(site / 'index.html').as_uri()}")


def sanitize(arguments: list[str]) -> None:
    install("test")
    if "--threads" in arguments:
        arguments.remove("--threads")
        python, runtime, tests = install_sanitized("thread"), "libtsan.so", THREADED_TESTS
    else:
        python = install_sanitized("address", "undefined", "float-cast-overflow")
        runtime, tests = "libasan.so", NATIVE_TESTS
    # Python is not instrumented, so the runtime is preloaded; it looks for libstdc++ at once.
    preloaded = [output("g++", f"-print-file-name={name}") for name in (runtime, "libstdc++.so")]
    os.environ.update(
        LD_PRELOAD=" ".join(preloaded),
        ASAN_OPTIONS="detect_leaks=0 allocator_may_return_null=1",
        UBSAN_OPTIONS="print_stacktrace=1",
        TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1",
    )
    # A sanitizer ends the process, and pytest would lose a report that it had captured.
    options = ["--capture=sys", "--exitfirst", f"--override-ini=testpaths={' '.join(tests)}"]
    # GCC 12's runtime can fork with its allocator locked, and the child then hangs.
    options += ["-k", "not forked_child"]
    run(python, "-m", "pytest", *PARALLEL, *options, *arguments)


def install_sanitized(*checks: str) -> Path:
    """Build the level in use into an environment of its own. Returns that one's Python."""
    home = ROOT / "build" / f"sanitize-{checks[0]}"
    python = home / "venv" / "bin" / "python"
    venv.create(home / "venv", clear=True, symlinks=True)
    # It borrows every other package from .venv.
    where = "import sysconfig; print(sysconfig.get_path('purelib'))"
    borrowed = output(SCRIPTS / "python", "-c", where)
    Path(output(python, "-c", where), "borrowed.pth").write_text(borrowed)
    which = "from hingemix._compute.native import level; print(level())"
    settings = {
        "build-dir": home / "cmake",
        "cmake.build-type": "Sanitize",
        "cmake.define.CMAKE_CXX_COMPILER": "g++",
        "cmake.define.HINGEMIX_LEVELS": output(SCRIPTS / "python", "-c", which),
        "cmake.define.HINGEMIX_SANITIZE": ",".join(checks),
        # Instrumented code draws false warnings.
        "cmake.define.HINGEMIX_WERROR": "OFF",
        "install.strip": "false",
    }
    options = [f"--config-settings={name}={value}" for name, value in settings.items()]
    pip_install(
        "--no-build-isolation", "--no-deps", "--ignore-installed", *options, ".", python=python
    )
    return python


def lowest_versions() -> list[str]:
    """``name==X`` for each ``name>=X`` that a user may install."""
    project = read_project()["project"]
    requirements = list(project["dependencies"])
    for extra, listed in project["optional-dependencies"].items():
        requirements += listed if extra not in ("all", "test", "lint", "docs", "bench") else []
    pins = []
    for requirement in requirements:
        if not (match := re.match(r"([\w.-]+)[^;]*>=\s*([\w.]+)", requirement)):
            sys.exit(f"pyproject.toml gives no lowest version in {requirement!r}.")
        pins.append(f"{match[1]}=={match[2]}")
    return pins


def oldest(arguments: list[str]) -> None:
    install_build_tools()
    home = ROOT / "build" / "oldest"
    shutil.rmtree(home, ignore_errors=True)
    # The wheel is built where the other jobs build, so it reuses their compiled code.
    build = "wheel", "--quiet", "--no-build-isolation", "--no-deps", f"--wheel-dir={home}", "."
    run("python", "-m", "pip", *build)
    (wheel,) = home.glob("*.whl")
    (pins := home / "pins.txt").write_text("\n".join(lowest_versions()))
    venv.create(home / "venv", with_pip=True)
    python = home / "venv" / SCRIPTS.name / "python"
    pip_install(f"--constraint={pins}", f"{wheel}[test]", python=python)
    tests = f"--override-ini=testpaths={' '.join(OLDEST_TESTS)}"
    run(python, "-m", "pytest", *PARALLEL, tests, *arguments)


def bench(arguments: list[str]) -> None:
    install("bench")
    run("python", "-m", "benchmarks", *arguments)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (study, test, lint, docs, sanitize, oldest, bench)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](sys.argv[2:])
