"""Set up .venv, build hingemix into it, and run one job.

python3 dev.py study [ARGS]   the Pegasos study; without ARGS, on scikit-learn's digits
python3 dev.py test [ARGS]    the tests; ARGS go to pytest
python3 dev.py lint           ruff, mypy, clang-format and the import check
python3 dev.py bench [ARGS]   the benchmarks; ARGS name workloads
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")


def run(program: str, *arguments: str | Path, cwd: Path | None = ROOT) -> None:
    status = subprocess.run([SCRIPTS / program, *arguments], cwd=cwd, check=False).returncode
    if status:
        sys.exit(status)


def install(extra: str = "") -> None:
    if not any(SCRIPTS.glob("pip*")):
        venv.create(SCRIPTS.parent, with_pip=True)
    print("Installing hingemix into .venv; the first build takes a few minutes.", file=sys.stderr)
    run("python", "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]" if extra else ".")


def study(arguments: list[str]) -> None:
    install()
    run("hingemix", "study", *(arguments or ["digits", "--out", "out"]), cwd=None)


def test(arguments: list[str]) -> None:
    install("test")
    run("pytest", "--numprocesses=auto", "--maxprocesses=4", *arguments)


def lint(arguments: list[str]) -> None:
    install("lint")
    run("ruff", "check", *arguments)
    run("ruff", "format", "--check")
    run("mypy")
    run("clang-format", "--dry-run", "--Werror", *sorted(ROOT.glob("cpp/**/*.[ch]pp")))
    run("lint-imports")


def bench(arguments: list[str]) -> None:
    install("bench")
    run("python", "-m", "benchmarks", *arguments)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (study, test, lint, bench)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](sys.argv[2:])
