"""Runs every notebook of examples/ in a fresh kernel and an empty folder."""

import json
import re
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from scipy.io import savemat
from sklearn.datasets import load_digits

EXAMPLES = Path(__file__).parents[2] / "examples"
STUDY = EXAMPLES / "SVM_run.ipynb"
NOTEBOOKS = sorted(EXAMPLES.glob("*.ipynb"))


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives a notebook's printed text and its number of figures."""
    # A kernel then draws inline, as it does for a reader.
    monkeypatch.delenv("MPLBACKEND")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / ".ipython"))
    monkeypatch.chdir(tmp_path)

    def run(path, **parameters):
        notebook = nbformat.read(path, as_version=4)
        for cell in notebook.cells:
            if "parameters" in cell.metadata.get("tags", []):
                cell.source += "".join(f"\n{name} = {v!r}" for name, v in parameters.items())
        NotebookClient(notebook, timeout=600, startup_timeout=300).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        text = "".join(output.get("text", "") for output in outputs)
        assert "Warning:" not in text
        return text, sum("image/png" in output.get("data", {}) for output in outputs)

    return run


def final_test_accuracy(text):
    return float(re.search(r"Test accuracy: ([\d.]+)%", text)[1])


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@pytest.mark.parametrize("path", [p for p in NOTEBOOKS if p != STUDY], ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, run):
    _, n_figures = run(path)
    assert n_figures > 0


def assert_agrees_with_the_command(text, cli, *arguments):
    found = json.loads(cli("study", *arguments, "--exact-time", 0, "--json").out)
    errors = [f"{error:.2f}" for error in found["validation_errors"]]
    assert re.findall(r"validation error ([\d.]+)", text) == errors
    assert f"Best λ: {found['best_lambda']:g}\n" in text
    assert f"Test accuracy: {found['test_accuracy']:.2f}%" in text


def test_the_study_falls_back_to_the_digits(run, cli):
    text, n_figures = run(STUDY, SEED=3)
    assert "scikit-learn's digits" in text
    assert final_test_accuracy(text) > 95
    assert n_figures == 4
    assert_agrees_with_the_command(text, cli, "digits", "--classes", 3, 8, "--seed", 3)


def test_the_notebook_and_the_command_choose_the_same_lambda(run, cli, data_dir):
    path = data_dir / "mat_course" / "mnist35.mat"
    assert_agrees_with_the_command(run(STUDY, PATH=str(path))[0], cli, path)


def test_the_study_uses_the_splits_of_a_given_file(run, tmp_path):
    X, digit = load_digits(return_X_y=True)
    chosen = np.isin(digit, [4, 9])
    X, y = X[chosen], np.where(digit[chosen] == 4, -1, 1)[:, None]
    splits = {"train": slice(200), "val": slice(200, 260), "test": slice(260, 350)}
    variables = {f"X{name}": X[rows] for name, rows in splits.items()}
    variables |= {f"y{name}": y[rows] for name, rows in splits.items()}
    path = tmp_path / "course" / "mnist.mat"
    path.parent.mkdir()
    savemat(path, variables)
    text, _ = run(STUDY, PATH=str(path))
    assert "200 training, 60 validation, 90 test" in text
    assert final_test_accuracy(text) > 95


def test_the_study_on_a_course_file(run, data_dir):
    text, _ = run(STUDY, PATH=str(data_dir / "mat_course" / "mnist_train_val_test.mat"))
    assert "1600 training, 200 validation, 200 test" in text
    assert final_test_accuracy(text) > 92
