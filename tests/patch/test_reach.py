"""Where the patch holds: early imports, joblib's workers, pickles, and other libraries' code."""

import pickle
import subprocess
import sys
import warnings

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier
from sklearn.mixture import BayesianGaussianMixture, GaussianMixture
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

from hingemix import patch_sklearn, unpatch_sklearn
from hingemix._patch import install
from hingemix._patch.fallback import outcomes, summary
from tests.patch.samples import assert_sped_up, blobs

X, Y = blobs()


def test_patching_twice_is_undone_at_once():
    places = [(owner, name) for owner, name, _ in install._replacements()]
    before = [vars(owner)[name] for owner, name in places]
    patch_sklearn()
    patch_sklearn()
    during = [vars(owner)[name] for owner, name in places]
    unpatch_sklearn()
    assert all(old is not new for old, new in zip(before, during, strict=True))
    assert [vars(owner)[name] for owner, name in places] == before
    unpatch_sklearn()


def test_an_untested_version_is_left_alone_with_one_warning(monkeypatch, patched):
    monkeypatch.setattr(sklearn, "__version__", "1.90.0")
    with warnings.catch_warnings(record=True) as caught, patched() as calls:
        warnings.simplefilter("always")
        patch_sklearn()
        SVC().fit(X, Y)
    assert ["not 1.90.0" in str(each.message) for each in caught] == [True]
    assert [name for name, _, _ in calls] == ["patch_sklearn"]
    assert "not 1.90.0" in summary()


def test_pickles_load_and_predict_without_hingemix(patched, tmp_path):
    models = [SVC(), NuSVC(), SVR(), NuSVR(), OneClassSVM(nu=0.1), LinearSVC(), LinearSVR()]
    models += [GaussianMixture(2), BayesianGaussianMixture(n_components=2, max_iter=1000)]
    with patched() as calls:
        expected = [model.fit(X, Y).predict(X + 0.1) for model in models]
        content = pickle.dumps((models, X + 0.1, expected))
    assert_sped_up(calls, "fit", "predict")
    assert b"hingemix" not in content
    program = """
import pickle, sys
sys.modules["hingemix"] = None
models, X, expected = pickle.load(sys.stdin.buffer)
print(sum(abs(model.predict(X) - own).max() < 1e-9 for model, own in zip(models, expected)))
"""
    assert int(subprocess.check_output([sys.executable, "-c", program], input=content)) == 9


def fits_here():
    """The number of fits that our solver makes for one call, in the process that runs this."""
    before = outcomes()
    SVC().fit(*blobs(n_rows=1000))
    return (outcomes() - before)["SVC", "fit", ""]


def test_workers_follow_the_patch_though_they_started_before_it(patched):
    def in_workers():
        return joblib.Parallel(2)(joblib.delayed(fits_here)() for _ in range(4))

    assert in_workers() == [0] * 4
    with patched(any_size=False) as calls:
        assert in_workers() == [1] * 4
    assert calls == {("SVC", "fit", ""): 4}
    assert in_workers() == [0] * 4


@pytest.mark.parametrize("backend", ["loky", "multiprocessing", "threading"])
def test_each_fit_in_a_worker_is_counted_once(backend, patched):
    X, y = blobs(n_rows=1500)
    expected = cross_val_score(SVC(tol=1e-6), X, y, cv=3)
    with patched(any_size=False) as calls, joblib.parallel_config(backend):
        SVC().fit(X, y)
        found = cross_val_score(SVC(tol=1e-6), X, y, cv=3, n_jobs=2)
    assert calls["SVC", "fit", ""] == 4
    np.testing.assert_allclose(found, expected)


def assert_unchanged(compute, patched, *steps):
    expected = compute()
    with patched() as calls:
        found = compute()
    assert_sped_up(calls, *steps)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("meta", [CalibratedClassifierCV, BaggingClassifier])
def test_scikit_learns_meta_estimators(meta, patched):
    model = meta(SVC(tol=1e-7), **{"random_state": 0} if meta is BaggingClassifier else {})
    assert_unchanged(lambda: clone(model).fit(X, Y).predict_proba(X), patched, "fit", "predict")


@pytest.fixture
def unbalanced():
    return X, (Y == 0) & (np.arange(len(Y)) % 2 == 0)


def test_svmsmote_makes_the_same_rows(unbalanced, patched):
    sampling = pytest.importorskip("imblearn.over_sampling")
    sampler = sampling.SVMSMOTE(random_state=0, svm_estimator=SVC(tol=1e-7))
    assert_unchanged(lambda: sampler.fit_resample(*unbalanced)[0], patched, "fit")


def test_balanced_bagging_still_resamples(unbalanced, patched):
    ensemble = pytest.importorskip("imblearn.ensemble")
    model = ensemble.BalancedBaggingClassifier(SVC(tol=1e-7), n_estimators=4, random_state=0)
    assert_unchanged(lambda: model.fit(*unbalanced).predict_proba(X), patched, "fit", "predict")
    assert all(member[-1].shape_fit_[0] < len(X) / 2 for member in model)


@pytest.mark.parametrize(
    ("name", "options"), [("OCSVM", {"tol": 1e-7}), ("GMM", {"n_components": 3, "random_state": 0})]
)
def test_pyod_gives_the_same_scores(name, options, patched):
    detector = getattr(pytest.importorskip(f"pyod.models.{name.lower()}"), name)(**options)
    assert_unchanged(lambda: detector.fit(X).decision_function(X + 1), patched, "fit", "predict")


@pytest.mark.parametrize("model", [SVC(), NuSVC(), SVR(), GaussianMixture(3)], ids=repr)
def test_skl2onnx_converts_a_pipeline(model, patched):
    skl2onnx, runtime = map(pytest.importorskip, ("skl2onnx", "onnxruntime"))
    rows = X.astype(np.float32)
    with patched() as calls:
        pipeline = make_pipeline(StandardScaler(), model).fit(X, Y)
        graph = skl2onnx.to_onnx(pipeline, rows[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    assert_sped_up(calls, "fit")
    found = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})[0]
    np.testing.assert_allclose(np.ravel(found), pipeline.predict(rows), atol=1e-4)
