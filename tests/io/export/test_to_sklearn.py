"""``to_sklearn`` gives scikit-learn's own classes, with our predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hingemix as hm
from hingemix import SVC, BaggingClassifier, to_sklearn
from tests.io.export.models import SVMS, fit, make_data

METHODS = "predict", "decision_function", "predict_proba", "score_samples"
X, Y, NEW = make_data()


def assert_same(ours, rows, tolerance=1e-8, methods=METHODS):
    content = pickle.dumps(to_sklearn(ours))
    assert b"hingemix" not in content
    theirs = pickle.loads(content)
    for name in (name for name in methods if hasattr(ours, name)):
        expected, found = getattr(ours, name)(rows), getattr(theirs, name)(rows)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, atol=tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(found, expected)
    return theirs


@pytest.mark.parametrize("form", [np.array, np.float32, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("model", SVMS, ids=repr)
def test_svms(model, n_classes, form):
    X, y, new = make_data(n_classes)
    ours = fit(clone(model), form(X), y)
    # A one-class SVM has training rows on its boundary.
    theirs = assert_same(ours, form(np.vstack([X, new])), 1e-4 if form is np.float32 else 1e-8)
    assert type(theirs).__name__ in (type(ours).__name__.removeprefix("Nystroem"), "SGDClassifier")
    fit(clone(theirs).set_params(tol=0.5), X, y)


def test_public_attributes_are_those_of_scikit_learns_own_fit():
    expected = svm.SVC(kernel="linear", tol=1e-9).fit(X, Y)
    found = to_sklearn(SVC(kernel="linear", tol=1e-9).fit(X, Y))
    assert vars(found).keys() >= vars(expected).keys()
    assert found.get_params() == expected.get_params()
    for name in ("support_", "n_support_", "dual_coef_", "coef_", "intercept_"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-3)


def test_given_kernels_and_a_class_without_weight():
    assert_same(SVC(kernel=np.inner).fit(X, Y), NEW)
    assert_same(SVC(kernel="precomputed").fit(X @ X.T, Y), NEW @ X.T)
    for model in SVC(), hm.LinearSVC(), hm.PegasosClassifier(random_state=0):
        assert_same(model.fit(X, Y, sample_weight=Y != 3), NEW, methods=["predict"])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_come_with_a_warning_about_predict(n_classes):
    X, y, new = make_data(n_classes)
    with pytest.warns(UserWarning, match="near the boundary"):
        assert_same(SVC(probability=True, random_state=0).fit(X, y), new, 0.01, METHODS[1:])


@pytest.mark.parametrize("covariance_type", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("kind", [hm.GaussianMixture, hm.BayesianGaussianMixture])
def test_mixtures(kind, covariance_type):
    ours = kind(2, covariance_type=covariance_type, random_state=0, max_iter=500).fit(X)
    assert assert_same(ours, NEW).sample(5)[0].shape == (5, 4)


@pytest.mark.parametrize(
    "model",
    [
        hm.GaussianMixture(2, covariance_type="VEI", random_state=0),
        hm.SVCCV([1, 10], [0.1], cv=2),
        hm.BaggingRegressor(hm.SVR(), 3, random_state=0),
        BaggingClassifier(SVC(), 3, random_state=0),
        BaggingClassifier(hm.LinearSVC(), 3, max_features=2, random_state=0),
        BaggingClassifier(n_estimators=3, random_state=0),
        make_pipeline(StandardScaler(), "passthrough", make_pipeline(SVC())),
    ],
    ids=lambda model: type(model).__name__,
)
def test_families_searches_ensembles_and_pipelines(model):
    frame, new = (pd.DataFrame(rows, columns=list("abcd")) for rows in (X, NEW))
    ours = fit(clone(model), frame, Y)
    assert list(assert_same(ours, new).feature_names_in_) == list("abcd")
    assert b"hingemix" in pickle.dumps(ours)


def test_skl2onnx_takes_the_converted_pipeline():
    skl2onnx, runtime = map(pytest.importorskip, ("skl2onnx", "onnxruntime"))
    ours, rows = make_pipeline(StandardScaler(), SVC()).fit(X, Y), NEW.astype(np.float32)
    graph = skl2onnx.to_onnx(to_sklearn(ours), rows, target_opset={"": 17, "ai.onnx.ml": 3})
    labels = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[0]
    np.testing.assert_array_equal(labels, ours.predict(NEW))


class Derived(SVC):
    pass


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (make_pipeline(hm.PolynomialKernelMap(), SVC()), TypeError, "no counterpart of Polynomial"),
        (hm.TableModel(SVC()), TypeError, "no counterpart of TableModel"),
        (Derived(), TypeError, "no counterpart of Derived"),
        (CalibratedClassifierCV(SVC(), cv=2), TypeError, "holds hingemix's SVC"),
        (BaggingClassifier(KNeighborsClassifier(), 2), ValueError, "integers 0, 1, 2"),
        (BaggingClassifier(SVC(probability=True, class_weight={3: 2}), 2), ValueError, "vote"),
    ],
)
def test_what_has_no_counterpart_is_refused(model, error, message):
    with pytest.raises(error, match=message):
        to_sklearn(model.fit(X, Y))


def test_other_mistakes():
    with pytest.raises(NotFittedError):
        to_sklearn(SVC())
    with pytest.raises(TypeError, match="got a str"):
        to_sklearn("model.hmx")


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (svm.SVC(), r"hingemix\.from_sklearn\(model\)"),
        (make_pipeline(StandardScaler(), SVC()), "TableModel.*joblib.dump"),
        (ensemble.RandomForestClassifier(2), "Use joblib.dump"),
        (BaggingClassifier(n_estimators=2), "Use joblib.dump"),
    ],
)
def test_save_says_what_to_use_for_another_librarys_estimator(model, advice, tmp_path):
    with pytest.raises(ValueError, match=advice):
        hm.save(model.fit(X, Y), tmp_path / "model.hmx")
