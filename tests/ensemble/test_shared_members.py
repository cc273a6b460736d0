"""hingemix's SVMs share their work as members, and are still the models that lone fits give."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import svm
from sklearn.base import clone, is_classifier
from sklearn.datasets import load_digits, make_classification
from sklearn.metrics.pairwise import rbf_kernel

import hingemix
from hingemix import SVC, BaggingClassifier, BaggingRegressor, LinearSVC, PegasosClassifier, certify
from hingemix._compute import quantise
from hingemix.svm._kernel import base
from tests.watching import traced_peak

X, y = make_classification(150, 6, n_informative=4, n_classes=3, random_state=0)
X_new = np.random.default_rng(0).normal(size=(40, 6))


def outputs(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict(X)


@given(
    name=st.sampled_from(["SVC", "NuSVC", "SVR", "NuSVR"]),
    kernel=st.sampled_from(["rbf", "linear", "poly"]),
    storage=st.sampled_from([np.asarray, sparse.csr_array]),
    max_samples=st.sampled_from([None, 0.4]),
    max_features=st.sampled_from([1.0, 1.0, 4]),
    random_state=st.integers(0, 1000),
)
def test_each_member_is_libsvms_fit_to_its_sample(name, kernel, storage, **settings):
    # Where the classes overlap, NuSVC's optimum with the other kernels is w = 0.
    own = {"kernel": "rbf" if name == "NuSVC" else kernel, "tol": 1e-6}
    if name.endswith("SVC"):
        own["decision_function_shape"] = "ovo"
    if name == "NuSVR":
        own["nu"] = 0.471  # If νn/2 is whole, a range of intercepts can be optimal.
    Bagging = BaggingClassifier if name.endswith("SVC") else BaggingRegressor
    model = Bagging(getattr(hingemix, name)(**own), 3, **settings).fit(storage(X), y)

    alone = []
    for rows, columns in zip(model.estimators_samples_, model.estimators_features_, strict=True):
        gamma = 1 / (len(columns) * X[:, columns].var())
        peer = getattr(svm, name)(gamma=gamma, **own).fit(X[rows][:, columns], y[rows])
        alone.append(outputs(peer, X_new[:, columns]))
    assert_allclose(outputs(model, storage(X_new)), np.mean(alone, axis=0), atol=2e-3)


@pytest.mark.parametrize("cache_size", [200, 0.5])
@pytest.mark.parametrize("max_samples", [None, 0.1])
def test_members_on_pixels_are_optimal_for_their_samples(level, cache_size, max_samples):
    pixels, digits = load_digits(return_X_y=True)
    pixels, is_odd = pixels[:1500] / 16, digits[:1500] % 2
    member = SVC(C=10, cache_size=cache_size)
    model = BaggingClassifier(member, 3, max_samples=max_samples, random_state=0)
    scores = model.fit(pixels, is_odd).decision_function(pixels[:100])
    alone = []
    for member, rows in zip(model, model.estimators_samples_, strict=True):
        assert member.gamma == pytest.approx(1 / (64 * pixels.var()))
        assert certify(member, pixels, is_odd, np.bincount(rows, minlength=1500)).converged
        alone.append(clone(member).fit(pixels[rows], is_odd[rows]).decision_function(pixels[:100]))
    assert_allclose(scores, np.mean(alone, axis=0), atol=5e-3)


@pytest.mark.parametrize("probability", [False, True])
def test_tiny_samples_of_many_classes(probability):
    pixels, digits = load_digits(return_X_y=True)
    member = SVC(C=10, probability=probability, tol=1e-8)
    model = BaggingClassifier(member, 4, max_samples=8, random_state=0).fit(pixels, digits)
    for member, rows in zip(model, model.estimators_samples_, strict=True):
        assert set(member.support_) <= set(rows)
        alone = clone(member).fit(pixels[rows], digits[rows])
        # Rounding decides a row that lies exactly between two classes.
        pairs = alone.set_params(decision_function_shape="ovo").decision_function(pixels[:200])
        clear = pixels[:200][np.abs(pairs).min(axis=1) > 1e-6]
        assert len(clear) > 190
        assert_array_equal(member.predict(clear), alone.predict(clear))


@pytest.mark.parametrize("probability", [False, True])
def test_one_kernel_pass_gives_every_members_answer(monkeypatch, probability):
    model = BaggingClassifier(SVC(probability=probability), 30, oob_score=True, random_state=0)
    model.fit(X, y)
    shares = np.array(
        [m.predict_proba(X) if probability else np.eye(3)[m.predict(X)] for m in model]
    )
    is_out = np.array([~np.isin(np.arange(150), rows) for rows in model.estimators_samples_])
    out_of_bag = (shares * is_out[..., None]).sum(axis=0) / is_out.sum(axis=0)[:, None]
    assert_allclose(model.oob_decision_function_, out_of_bag, atol=1e-12)

    pools, decide = [], base.decide_in_blocks
    monkeypatch.setattr(
        base, "decide_in_blocks", lambda *a: pools.append(a[0][0].vectors) or decide(*a)
    )
    assert_allclose(model.predict_proba(X), shares.mean(axis=0), atol=1e-12)
    (pool,) = pools
    assert_array_equal(pool, X[np.unique(np.concatenate([m.support_ for m in model]))])


def test_a_kernel_value_is_computed_once_for_all_members():
    n_values = []

    def kernel(A, B):
        n_values.append(len(A) * len(B))
        return rbf_kernel(A, B, gamma=0.1)

    called = BaggingClassifier(SVC(kernel=kernel, tol=1e-8), 10, random_state=0).fit(X, y == 0)
    assert sum(n_values) <= len(X) ** 2
    built_in = BaggingClassifier(SVC(gamma=0.1, tol=1e-8), 10, random_state=0).fit(X, y == 0)
    stored = BaggingClassifier(SVC(kernel="precomputed", tol=1e-8), 10, random_state=0)
    stored.fit(kernel(X, X), y == 0)
    expected = built_in.decision_function(X_new)
    assert_allclose(called.decision_function(X_new), expected, atol=1e-6)
    assert_allclose(stored.decision_function(kernel(X_new, X)), expected, atol=1e-6)


@pytest.mark.parametrize("member", [LinearSVC(tol=1e-10), hingemix.LinearSVR(tol=1e-10)], ids=str)
def test_linear_members_equal_lone_fits(member):
    Bagging = BaggingClassifier if is_classifier(member) else BaggingRegressor
    model = Bagging(member, 3, random_state=0).fit(X, y)
    alone = [outputs(clone(member).fit(X[r], y[r]), X_new) for r in model.estimators_samples_]
    assert_allclose(outputs(model, X_new), np.mean(alone, axis=0), atol=1e-4)


@pytest.mark.parametrize("member", [LinearSVC(C=0.01), PegasosClassifier(0.1)], ids=str)
def test_linear_members_share_the_data_and_its_bytes(monkeypatch, member):
    pixels = np.random.default_rng(0).integers(256, size=(10_000, 200)) / 255
    labels = pixels[:, 0] > 0.5
    searches, find = [], quantise._find_bytes
    monkeypatch.setattr(quantise, "_find_bytes", lambda *a: searches.append(1) or find(*a))
    model = BaggingClassifier(member, 4, n_jobs=2, random_state=0)
    peak = traced_peak(lambda: model.fit(pixels, labels))
    assert len(searches) == 1
    assert peak < 0.6 * pixels.nbytes
    assert model.score(pixels, labels) > 0.9
