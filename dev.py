"""Set up .venv, build hingemix into it, and run one job.

python3 dev.py study [ARGS]      the Pegasos study; without ARGS, on scikit-learn's digits
python3 dev.py test [ARGS]       the tests; ARGS go to pytest
python3 dev.py lint              ruff, mypy, clang-format and the import check
python3 dev.py docs [ARGS]       the manual as a site, in build/docs; ARGS go to sphinx-build
python3 dev.py sanitize [ARGS]   the native code's tests, or those in ARGS, under AddressSanitizer
                                 and UBSan; with --threads, under ThreadSanitizer (Linux and GCC)
python3 dev.py oldest [ARGS]     a quick set of tests, or those in ARGS, with the lowest versions
                                 of the dependencies that pyproject.toml allows (Python 3.11)
python3 dev.py wheel             a wheel in build/wheel, repaired by auditwheel, and the study run
                                 from it where there is no compiler (Linux)
python3 dev.py arm64 [ARGS]      the native loops' tests, cross-compiled and run under QEMU, with
                                 and without dot products; ARGS go to pytest (Debian)
python3 dev.py bench [ARGS]      the benchmarks; ARGS name workloads
"""

import os
import re
import shlex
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
# Each native loop against its reference. Emulation is too slow for large fits.
ARM64_TESTS = [
    "tests/compute/test_rows.py",
    "tests/mixture/test_pass.py",
    "tests/svm/kernel/test_kernel_blocks.py",
    "tests/svm/kernel/test_small_pairs.py",
    "tests/svm/linear/test_linear_algebra.py",
    "tests/svm/pegasos/test_native.py",
]
ARM64_PACKAGES = ["hypothesis", "lazy-loader", "pytest", "scikit-learn"]
# An emulated CPU without dot products and one with them, and the level that each must get.
ARM64_CPUS = {"cortex-a72": "baseline", "neoverse-n1": "dotprod"}
PRINT_LEVEL = "from hingemix._compute.native import level; print(level())"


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
    settings = {
        "build-dir": home / "cmake",
        "cmake.build-type": "Sanitize",
        "cmake.define.CMAKE_CXX_COMPILER": "g++",
        "cmake.define.HINGEMIX_LEVELS": output(SCRIPTS / "python", "-c", PRINT_LEVEL),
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


def build_wheel(home: Path) -> Path:
    """Empty the folder ``home``, and put a wheel there."""
    install_build_tools()
    shutil.rmtree(home, ignore_errors=True)
    # The wheel is built where the other jobs build, so it reuses their compiled code.
    build = "wheel", "--quiet", "--no-build-isolation", "--no-deps", f"--wheel-dir={home}", "."
    run("python", "-m", "pip", *build)
    (built,) = home.glob("*.whl")
    return built


def oldest(arguments: list[str]) -> None:
    home = ROOT / "build" / "oldest"
    built = build_wheel(home)
    (pins := home / "pins.txt").write_text("\n".join(lowest_versions()))
    venv.create(home / "venv", with_pip=True)
    python = home / "venv" / SCRIPTS.name / "python"
    pip_install(f"--constraint={pins}", f"{built}[test]", python=python)
    tests = f"--override-ini=testpaths={' '.join(OLDEST_TESTS)}"
    run(python, "-m", "pytest", *PARALLEL, tests, *arguments)


def wheel(arguments: list[str]) -> None:
    home = ROOT / "build" / "wheel"
    built = build_wheel(home)
    pip_install("auditwheel", "patchelf")
    os.environ["PATH"] = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"
    run("auditwheel", "repair", f"--wheel-dir={home}", *arguments, built)
    built.unlink()
    (repaired,) = home.glob("*.whl")

    venv.create(home / "venv", with_pip=True)
    scripts = home / "venv" / "bin"
    # From here on, no program or module can be found but those of the new environment.
    os.environ["PATH"] = str(scripts)
    for name in ("CC", "CXX", "PYTHONPATH"):
        os.environ.pop(name, None)
    pip_install("--no-compile", "--only-binary=:all:", str(repaired), python=scripts / "python")
    run(scripts / "hingemix", "--version")
    run(scripts / "hingemix", "study", "digits", "--out", "out", cwd=home)
    print(f"The study ran from {repaired.relative_to(ROOT)}.")


def arm64(arguments: list[str]) -> None:
    if not all(map(shutil.which, ("apt-get", "aarch64-linux-gnu-g++", "qemu-aarch64"))):
        sys.exit("This job needs Debian, with its packages g++-aarch64-linux-gnu and qemu-user.")
    install_build_tools()
    home = ROOT / "build" / "arm64"
    # Hypothesis parses every module outside a folder of this name, which takes a minute here.
    python, site = home / "python", home / "site-packages"
    if not python.exists():
        install_arm64_python(python, site)
    settings = {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": "aarch64",
        "CMAKE_CXX_COMPILER": "aarch64-linux-gnu-g++",
        "CMAKE_CXX_FLAGS": f"-idirafter {shlex.quote(str(home / 'root/usr/include'))}",
        "CMAKE_BUILD_TYPE": "Release",
        # This compiles much sooner, and speed is not measured here.
        "CMAKE_CXX_FLAGS_RELEASE": "-O1",
        "CMAKE_MAKE_PROGRAM": SCRIPTS / "ninja",
        "CMAKE_INSTALL_PREFIX": site,
        "CMAKE_INSTALL_MESSAGE": "NEVER",
        "HINGEMIX_WERROR": "ON",
        "Python_EXECUTABLE": python,
        "Python_INCLUDE_DIR": next(home.glob("root/usr/include/python3*")),
        "nanobind_DIR": output(SCRIPTS / "python", "-m", "nanobind", "--cmake_dir"),
    }
    options = [f"-D{name}={value}" for name, value in settings.items()]
    run("cmake", "-S", ROOT, "-B", home / "cmake", "-G", "Ninja", *options)
    package = site / "hingemix"
    shutil.rmtree(package, ignore_errors=True)
    shutil.copytree(ROOT / "src" / "hingemix", package, ignore=shutil.ignore_patterns("*.so"))
    run("cmake", "--build", home / "cmake", "--target", "install")
    # hingemix reads its version from the metadata that pip would have installed.
    (metadata := package.with_suffix(".dist-info")).mkdir(exist_ok=True)
    version = read_project()["project"]["version"]
    (metadata / "METADATA").write_text(f"Name: hingemix\nVersion: {version}\n")

    os.environ.update(PYTHONPATH=str(site), HINGEMIX_LEVEL="", OPENBLAS_NUM_THREADS="1")
    for cpu, expected in ARM64_CPUS.items():
        os.environ["QEMU_CPU"] = cpu
        if (chosen := output(python, "-c", PRINT_LEVEL)) != expected:
            sys.exit(f"{cpu} got the level {chosen}, and not {expected}.")
        print(f"{cpu} gets the level {chosen}.", flush=True)
        tests = f"--override-ini=testpaths={' '.join(ARM64_TESTS)}"
        run(python, "-m", "pytest", "--hypothesis-profile=brief", tests, "-k", chosen, *arguments)


def install_arm64_python(launcher: Path, site: Path) -> None:
    """Unpack Debian's arm64 Python and the tests' packages beside a script that emulates it."""
    apt, root = launcher.with_name("apt"), launcher.with_name("root")
    for folder in ("lists", "archives"):
        (apt / folder / "partial").mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    # With a state of its own, apt changes nothing on this machine and needs no privileges.
    settings = [f"Dir::{name}={apt}" for name in ("State", "Cache")]
    settings += [f"Dir::State::status={apt / 'status'}", "Debug::NoLocking=true"]
    settings += ["APT::Architecture=arm64", "APT::Architectures=arm64"]
    apt_get = [shutil.which("apt-get"), "-qq", *(f"--option={each}" for each in settings)]
    run(*apt_get, "update")
    wanted = "python3", "libpython3-dev", "libstdc++6"
    run(*apt_get, "install", "--download-only", "--no-install-recommends", *wanted)
    for archive in apt.glob("archives/*.deb"):
        run(shutil.which("dpkg-deb"), "--extract", archive, root)

    command = ["qemu-aarch64", "-L", str(root), str(root / "usr/bin/python3")]
    version = output(*command, "--version").removeprefix("Python ")
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 29)]
    options = f"--target={site}", f"--python-version={version}", "--only-binary=:all:", "--upgrade"
    pip_install(*options, *platforms, *ARM64_PACKAGES)
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)


def bench(arguments: list[str]) -> None:
    install("bench")
    run("python", "-m", "benchmarks", *arguments)


if __name__ == "__main__":
    functions = study, test, lint, docs, sanitize, oldest, wheel, arm64, bench
    jobs = {job.__name__: job for job in functions}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    jobs[sys.argv[1]](sys.argv[2:])
