"""Exported model text, run by LIBSVM's own svm-predict, and the command's refusals."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics.pairwise import rbf_kernel

import hingemix
from hingemix import SVC, SVR, LinearSVC, LinearSVR
from tests.io.export.models import SVMS, fit, make_data, scaled


@pytest.fixture
def export(cli, tmp_path):
    def run(model, name="svm.model"):
        hingemix.save(model, tmp_path / "model.hmx")
        return cli("export", tmp_path / "model.hmx", tmp_path / name)

    return run


@pytest.fixture
def svm_predict(export, tmp_path):
    if not shutil.which("svm-predict"):
        pytest.skip("svm-predict is not installed (Debian's libsvm-tools)")

    def run(model, X, *options, zero_based=False):
        outcome = export(model)
        assert outcome.code == 0, outcome.err
        dump_svmlight_file(X, np.zeros(len(X)), str(tmp_path / "rows"), zero_based=zero_based)
        command = ["svm-predict", *options, "rows", "svm.model", "answers"]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return np.loadtxt(tmp_path / "answers", comments="labels")

    return run


@pytest.mark.parametrize(("n_classes", "storage"), [(2, np.asarray), (4, sparse.csr_array)])
@pytest.mark.parametrize("model", SVMS, ids=repr)
def test_svms(svm_predict, model, n_classes, storage):
    X, y, new = make_data(n_classes)
    model, new[0] = fit(clone(model), storage(X), y), 0
    np.testing.assert_allclose(svm_predict(model, new), model.predict(new), atol=1e-5)


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("probability", [False, True])
def test_probabilities_and_a_class_without_weight(svm_predict, n_classes, probability):
    X, y, new = make_data(n_classes)
    model = SVC(probability=probability, random_state=0).fit(X, y, y != 3)
    if not probability:
        np.testing.assert_array_equal(svm_predict(model, new), model.predict(new))
        return
    # LIBSVM couples the pairs by an iteration that stops early.
    expected = model.predict_proba(new)[:, model.classes_ != 3]
    np.testing.assert_allclose(svm_predict(model, new, "-b", "1")[:, 1:], expected, atol=0.005)


@pytest.mark.parametrize(
    ("model", "offsets", "divisors"),
    [
        (SVC(kernel="linear"), [1, 0, -2, 3], [2, 0.5, 1, 9]),
        (SVR(kernel="linear"), [1, 0, -2, 3], [2, 0.5, 1, 9]),
        (LinearSVC(), [1, 0, -2, 3], [2, 0.5, 1, 9]),
        (LinearSVR(), [1, 0, -2, 3], [2, 0.5, 1, 9]),
        (SVR(kernel="poly", coef0=1.0), None, [2, 0.5, 1, 9]),
        (SVR(), None, [255] * 4),
        (SVR(), [1, 0, -2, 3], [3] * 4),
    ],
)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_scaling_that_a_kernel_can_absorb(svm_predict, model, offsets, divisors, n_classes):
    X, y, new = make_data(n_classes)
    model = scaled(clone(model), X, y, offsets, divisors)
    np.testing.assert_allclose(svm_predict(model, new), model.predict(new), atol=1e-5)


def test_a_precomputed_kernel(svm_predict):
    X, y, new = make_data()
    model, rows = SVC(kernel="precomputed").fit(rbf_kernel(X), y), rbf_kernel(new, X)
    numbered = np.column_stack([np.ones(len(rows)), rows])
    np.testing.assert_array_equal(
        svm_predict(model, numbered, zero_based=True), model.predict(rows)
    )


@pytest.mark.parametrize("zero_based", [False, True])
def test_features_keep_the_numbers_of_the_training_file(svm_predict, cli, tmp_path, zero_based):
    X, y, new = make_data()
    dump_svmlight_file(X, y, str(tmp_path / "train.svm"), zero_based=zero_based)
    assert cli("fit", tmp_path / "train.svm", "--out", tmp_path / "fitted.hmx").code == 0
    model = hingemix.io._models.read_model(tmp_path / "fitted.hmx")
    found = svm_predict(model, new, zero_based=zero_based)
    np.testing.assert_array_equal(found, model.predict(new))


@pytest.mark.parametrize(
    ("make", "name", "reason"),
    [
        (lambda X, y: SVC().fit(X, y.astype(str)), "out", "32-bit integers"),
        (lambda X, y: LinearSVC().fit(X, y * 2**40), "out", "32-bit integers"),
        (lambda X, y: scaled(SVC(), X, y, None, [1, 2, 3, 4]), "out", "scaling"),
        (lambda X, y: hingemix.GaussianMixture().fit(X), "out", "holds no GaussianMixture"),
        (lambda X, y: hingemix.PolynomialKernelMap().fit(X), "out.onnx", "Only single SVMs"),
        (lambda X, y: hingemix.BaggingClassifier(SVC(), 2).fit(X, y), "out", "Only single SVMs"),
        (lambda X, y: hingemix.SVCCV(1, 1, refit=False).fit(X, y), "out", "refit=False"),
        (lambda X, y: SVC().fit(X, y), "other.hmx", "would pass for a hingemix model"),
    ],
)
def test_refusals_give_the_reason_and_keep_the_earlier_file(export, tmp_path, make, name, reason):
    (tmp_path / name).write_text("earlier")
    outcome = export(make(*make_data()[:2]), name)
    assert outcome.code == 1
    assert reason in outcome.err
    assert (tmp_path / name).read_text() == "earlier"


def test_the_model_is_not_overwritten(cli, tmp_path):
    path = tmp_path / "model"
    hingemix.save(SVC().fit(*make_data()[:2]), path)
    assert "the model itself" in cli("export", path, path).err
    assert isinstance(hingemix.load(path), SVC)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_rows_on_the_boundary_of_one_class_stay_inside(svm_predict, kernel):
    X = np.random.default_rng(0).integers(1, 4, (200, 2)).astype(float)
    model = hingemix.OneClassSVM(kernel=kernel, nu=0.1, tol=1e-12).fit(X)
    assert (model.decision_function(X) == 0).any()
    assert (svm_predict(model, X) == model.predict(X)).all()
