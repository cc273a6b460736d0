"""``hingemix run`` runs a program as Python does, and says what the patch did."""

import subprocess
import sys

import pytest

SURROUNDINGS = """
import atexit, pickle, sys, warnings
import neighbour

class Own:
    pass

if sys.argv[-1] == "fail":
    atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))).__name__))
print(__name__, __file__, sys.argv, sys.path[0], sys.stdout.errors, input())
print(sys.excepthook is sys.__excepthook__)
warnings.warn("its own warning")
if sys.argv[-1] == "fail":
    raise ValueError("its own error")
sys.exit(3)
"""
TRAINING = """
from sklearn import datasets, svm
X, y = datasets.load_digits(return_X_y=True)
print(round(svm.SVC().fit(X, y).score(X, y), 2))
svm.SVC(kernel="sigmoid").fit(X[:700], y[:700])
"""


def python(folder, *arguments):
    command = [sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, input="typed\n", capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["code/program.py", "--verbose", "-m", "--", "--help", "fail"], 1),
        (["-m", "code_module", "-x", "--verbose", "two words"], 3),
    ],
    ids=["script", "module"],
)
def test_the_program_sees_and_prints_what_it_does_under_python(arguments, code, tmp_path):
    folder = tmp_path if arguments[0] == "-m" else tmp_path / "code"
    folder.mkdir(exist_ok=True)
    (folder / "neighbour.py").touch()
    (folder / ("code_module.py" if arguments[0] == "-m" else "program.py")).write_text(SURROUNDINGS)
    expected = python(tmp_path, *arguments)
    assert expected[0] == code
    assert python(tmp_path, "-m", "hingemix", "run", *arguments) == expected


def test_verbose_ends_with_what_was_sped_up_and_what_was_not(tmp_path):
    (tmp_path / "__main__.py").write_text(TRAINING)
    code, out, err = python(tmp_path, "-m", "hingemix", "run", "--verbose", ".")
    assert (code, out) == (0, "1.0\n")
    *lines, last = err.splitlines()
    assert lines == [
        "hingemix sped up:",
        "  SVC fit, 1 call",
        "  SVC predict, 1 call",
        "hingemix left to scikit-learn:",
    ]
    assert last.startswith("  SVC fit, 1 call: the kernel is indefinite")


def test_a_missing_program_gives_one_line(cli, tmp_path):
    outcome = cli("run", tmp_path / "absent.py")
    assert outcome.code == 1
    assert outcome.err.startswith("Error: There is no script")
    found = python(tmp_path, "-m", "hingemix", "run", "-m", "absent")
    assert found == (1, "", "ImportError: No module named absent\n")
