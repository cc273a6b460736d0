"""Converted models against the scikit-learn models that they came from."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import mixture, svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import hingemix
from hingemix import from_sklearn
from tests.io.export.models import fit, make_data

SVMS = [
    svm.SVC(class_weight="balanced"),
    svm.SVC(kernel="linear", decision_function_shape="ovo"),
    svm.SVC(kernel="poly", coef0=1.0, gamma="auto", break_ties=True),
    svm.NuSVC(nu=0.3, kernel="sigmoid", gamma=0.02),
    svm.SVR(),
    svm.NuSVR(kernel="linear"),
    svm.OneClassSVM(nu=0.2),
    svm.LinearSVC(random_state=0),
    svm.LinearSVC(fit_intercept=False, multi_class="crammer_singer", max_iter=10**5, C=0.1),
    svm.LinearSVR(random_state=0, max_iter=10**5),
]


def through_a_file(model, folder):
    hingemix.save(model, folder / "model.hmx")
    return hingemix.load(folder / "model.hmx")


def assert_same(ours, theirs, X, atol=1e-9):
    assert type(ours) is getattr(hingemix, type(theirs).__name__)
    for name in ("predict", "decision_function", "score_samples", "predict_proba", "bic"):
        assert hasattr(ours, name) == hasattr(theirs, name)
        if hasattr(theirs, name):
            expected = getattr(theirs, name)(X)
            np.testing.assert_allclose(getattr(ours, name)(X), expected, rtol=atol, atol=atol)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("model", SVMS, ids=repr)
def test_svms(model, n_classes, storage, tmp_path, cli):
    X, y, new = make_data(n_classes)
    theirs = fit(clone(model), storage(X), y)
    before = pickle.dumps(theirs)
    loaded = through_a_file(ours := from_sklearn(theirs), tmp_path)
    assert pickle.dumps(theirs) == before
    for converted in (ours, loaded):
        assert_same(converted, theirs, storage(new))
        assert not hasattr(converted, "certificate_")
    assert cli("export", tmp_path / "model.hmx", tmp_path / "svm.model").code == 0
    shown = cli("show", tmp_path / "model.hmx")
    assert shown.code == 0
    assert "converged" not in shown.out


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_probabilities(n_classes, storage, tmp_path):
    X, y, new = make_data(n_classes)
    theirs = svm.SVC(probability=True, random_state=0).fit(storage(X), y)
    ours = through_a_file(from_sklearn(theirs), tmp_path)
    # LIBSVM couples the pairs by an iteration that stops early.
    np.testing.assert_allclose(ours.predict_proba(new), theirs.predict_proba(new), atol=0.006)
    np.testing.assert_array_equal(
        ours.set_params(probability=False).predict(new), theirs.predict(new)
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
def test_mixtures(covariance_type, dtype, tmp_path):
    X, _, new = make_data()
    theirs = mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0)
    ours = through_a_file(from_sklearn(theirs.fit(X.astype(dtype))), tmp_path)
    assert_same(ours, theirs, new.astype(dtype), atol=1e-9 if dtype == np.float64 else 1e-4)
    resumed = ours.set_params(warm_start=True).fit(X)
    assert resumed.score(X) >= theirs.score(X) - 1e-5


def test_other_kernels_and_no_support_vectors(tmp_path):
    X, y, new = make_data()
    stored = svm.SVC(kernel="precomputed").fit(rbf_kernel(X), y)
    assert_same(through_a_file(from_sklearn(stored), tmp_path), stored, rbf_kernel(new, X))
    called = svm.SVC(kernel=rbf_kernel).fit(X, y)
    assert_same(from_sklearn(called), called, new)
    for storage in (np.asarray, sparse.csr_matrix):
        flat = svm.SVR(epsilon=100).fit(storage(X), y)
        ours = through_a_file(from_sklearn(flat), tmp_path)
        np.testing.assert_array_equal(ours.predict(new), np.repeat(flat.intercept_, len(new)))


def test_names_of_columns_and_classes_carry_over():
    X, y, _ = make_data()
    frame = pd.DataFrame(X, columns=list("abcd"))
    theirs = svm.SVC().fit(frame, pd.Series(y).astype(str))
    ours = from_sklearn(theirs)
    np.testing.assert_array_equal(ours.predict(frame), theirs.predict(frame))
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(frame[list("dcba")])


@pytest.mark.parametrize("kind", [svm.SVC, svm.LinearSVC])
def test_certify_judges_a_converted_model(kind):
    X, y, _ = make_data()
    tight, loose = (from_sklearn(kind(tol=tol).fit(X, y)) for tol in (1e-7, 0.5))
    assert hingemix.certify(tight, X, y).gap < 1e-5 < hingemix.certify(loose, X, y).gap
    assert loose.set_params(warm_start=True, tol=1e-6).fit(X, y).certificate_.converged


def test_refusals():
    X, y, _ = make_data()
    with pytest.raises(NotFittedError):
        from_sklearn(svm.SVC())
    for other in (make_pipeline(svm.SVC()), hingemix.SVC()):
        with pytest.raises(TypeError, match="from_sklearn takes"):
            from_sklearn(other.fit(X, y))
    with pytest.raises(ValueError, match="no weight"):
        from_sklearn(svm.SVC().fit(X, y, y != 3))
