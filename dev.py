"""Set up .venv, build hingemix into it, and run one job.

python3 dev.py study [ARGS]      the Pegasos study; without ARGS, on scikit-learn's digits
python3 dev.py test [ARGS]       the tests; ARGS go to pytest
python3 dev.py lint              ruff, mypy, clang-format and the import check
python3 dev.py sanitize [ARGS]   the native code's tests, or those in ARGS, under AddressSanitizer
                                 and UBSan; with --threads, under ThreadSanitizer (Linux and GCC)
python3 dev.py bench [ARGS]      the benchmarks; ARGS name workloads
"""

import os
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


def run(program: str | Path, *arguments: str | Path, cwd: Path | None = ROOT) -> None:
    status = subprocess.run([SCRIPTS / program, *arguments], cwd=cwd, check=False).returncode
    if status:
        sys.exit(status)


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def pip_install(*arguments: str, python: Path = SCRIPTS / "python") -> None:
    run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *arguments)


def install(extra: str = "") -> None:
    if not any(SCRIPTS.glob("pip*")):
        venv.create(SCRIPTS.parent, with_pip=True)
    print("Installing hingemix into .venv; the first build takes a few minutes.", file=sys.stderr)
    # With the build tools in .venv, later jobs compile only what has changed.
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    pip_install(*project["build-system"]["requires"], "cmake", "ninja")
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


def bench(arguments: list[str]) -> None:
    install("bench")
    run("python", "-m", "benchmarks", *arguments)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (study, test, lint, sanitize, bench)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](sys.argv[2:])
