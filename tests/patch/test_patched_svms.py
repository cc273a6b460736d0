"""Under the patch, scikit-learn's SVMs give what they give without it."""

import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context, svm
from sklearn.base import clone, is_regressor
from sklearn.linear_model import LogisticRegression

from tests.patch.samples import (
    assert_same_attributes,
    assert_sped_up,
    blobs,
    error_and_warnings,
    reasons,
)

pytestmark = pytest.mark.filterwarnings("ignore:The `probability` parameter:FutureWarning")
METHODS = "predict", "decision_function", "predict_proba", "score_samples"
STEPS = "n_iter_", "_num_iter"
KERNEL_MACHINES = [
    svm.SVC(),
    svm.SVC(kernel="linear", C=0.3, class_weight="balanced", decision_function_shape="ovo"),
    svm.SVC(kernel="poly", degree=2, coef0=1, class_weight={0: 3}, break_ties=True),
    svm.SVC(probability=True, random_state=3, class_weight={1: 2}),
    svm.NuSVC(nu=0.45, class_weight={0: 3}),
    svm.NuSVC(nu=0.45, probability=True, random_state=0),
    svm.SVR(C=3),
    svm.NuSVR(gamma="auto"),
    svm.OneClassSVM(nu=0.2),
]


def data_for(model, n_classes, seed=0):
    X, y = blobs(n_classes, seed=seed)
    return X, y + np.sin(X[:, 0]) if is_regressor(model) else y


def outputs(model, X):
    return {name: getattr(model, name)(X) for name in METHODS if hasattr(model, name)}


def assert_same_outputs(found, expected, tolerance):
    for name, values in expected.items():
        assert (found[name].dtype, found[name].shape) == (values.dtype, values.shape)
        np.testing.assert_allclose(found[name], values, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("n_classes", "form"), [(2, np.array), (4, np.array), (3, sparse.csr_array)]
)
@pytest.mark.parametrize("model", KERNEL_MACHINES, ids=repr)
def test_kernel_machines(model, n_classes, form, is_weighted, patched):
    X, y = data_for(model, n_classes)
    new = form(blobs(n_classes, seed=1)[0])
    # LIBSVM drops rows of zero weight. "scale" ignores the weights.
    weights = np.random.default_rng(7).uniform(-0.3, 3, len(y)).clip(0) if is_weighted else None
    theirs = clone(model).set_params(tol=1e-8).fit(form(X), y, weights)
    with patched() as calls:
        ours = clone(theirs).fit(form(X), y, weights)
        found = outputs(ours, new)
    assert_sped_up(calls, "fit", "predict")
    # For sparse rows without classes, LIBSVM leaves the counts as the memory was.
    unset = ["_n_support"] * (form is not np.array and not hasattr(theirs, "classes_"))
    assert_same_attributes(ours, theirs, 2e-3, but=[*STEPS, *unset])
    assert_same_outputs(found, outputs(theirs, new), 2e-3)
    assert_same_outputs(found, outputs(ours, new), 1e-9)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_large_pair_has_the_folds_of_libsvm(n_classes, patched):
    X, y = blobs(n_classes, n_rows=1400 * n_classes, n_features=3)
    X[:, 0] += 3 * y
    theirs = svm.SVC(probability=True, random_state=1, tol=1e-5).fit(X, y)
    with patched(any_size=False) as calls:
        ours = clone(theirs).fit(X, y)
        found = ours.predict_proba(X)
    assert_sped_up(calls, "fit", "predict")
    np.testing.assert_allclose(
        [ours._probA, ours._probB], [theirs._probA, theirs._probB], atol=1e-3
    )
    np.testing.assert_allclose(found, ours.predict_proba(X), atol=1e-9)


def test_support_vectors_follow_the_sparse_interface(patched):
    X, y = blobs()
    with config_context(sparse_interface="sparray"), patched():
        model = svm.SVC().fit(sparse.csr_matrix(X), y)
    assert type(model.support_vectors_) is sparse.csr_array


def test_free_vectors_of_one_class_are_centred_on_the_boundary(patched):
    X = blobs(n_rows=400)[0]
    with patched() as calls:
        model = svm.OneClassSVM(nu=0.1, gamma=0.3, tol=0.05).fit(X)
    assert_sped_up(calls, "fit")
    decisions = model.decision_function(X[model.support_[model.dual_coef_[0] < 1]])
    assert len(decisions) <= 128
    assert abs(decisions.mean()) < 1e-9 < 1e-3 < decisions.max()


def test_edits_of_a_fitted_model_take_effect(patched):
    X, y = blobs(2)
    with patched():
        model = svm.SVR().fit(X, y)
        before = model.predict(X)
        model._intercept_ += 1
        np.testing.assert_allclose(model.predict(X), before + 1)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        svm.LinearSVC(),
        svm.LinearSVC(C=0.01, intercept_scaling=0.3, class_weight="balanced"),
        svm.LinearSVC(loss="hinge", C=0.1, class_weight={0: 2}),
        svm.LinearSVC(penalty="l1", C=0.1),
        svm.LinearSVC(dual=True, fit_intercept=False, C=0.1),
        svm.LinearSVR(C=0.02, epsilon=0.2),
        svm.LinearSVR(loss="squared_epsilon_insensitive", intercept_scaling=4, epsilon=0.1),
    ],
    ids=repr,
)
def test_linear_machines(model, n_classes, form, patched):
    X, y = data_for(model, n_classes)
    weights = np.random.default_rng(7).uniform(0, 3, len(y))
    theirs = clone(model).set_params(tol=1e-7, max_iter=100_000, random_state=0)
    theirs.fit(form(X), y, weights)
    with patched() as calls:
        ours = clone(theirs).fit(form(X), y, weights)
    assert_sped_up(calls, "fit")
    assert_same_attributes(ours, theirs, 1e-3, but=STEPS)


def test_logistic_regression_keeps_liblinear(patched):
    X, y = blobs(2)
    theirs = LogisticRegression(solver="liblinear").fit(X, y)
    with patched() as calls:
        assert_same_attributes(clone(theirs).fit(X, y), theirs, 0)
    assert not calls


X, Y = blobs()
FALLBACKS = {
    "max_iter": (svm.SVC(max_iter=5), X, Y, None),
    "max_iter counts LIBLINEAR": (svm.LinearSVC(max_iter=2), X, Y, None),
    "precomputed": (svm.SVC(kernel="precomputed"), X @ X.T, Y, None),
    "callable": (svm.SVR(kernel=np.inner), X, Y, None),
    "indefinite": (svm.SVC(kernel="sigmoid"), X, Y, None),
    "infinite": (svm.SVC(C=np.inf, gamma=5), X, Y, None),
    "crammer_singer": (svm.LinearSVC(multi_class="crammer_singer", random_state=0), X, Y, None),
    "verbose": (svm.SVR(verbose=True), X, Y, None),
    "a class has no weight": (svm.SVC(), X, Y, 1.0 * (Y > 0)),
    "class has no weight": (svm.LinearSVC(), X, Y, 1.0 * (Y > 0)),
    "has no weight": (svm.SVC(), X, Y, 1.0 * (Y == 1)),
    "no row has weight": (svm.SVR(), X, Y, 0.0 * Y),
    "negative": (svm.SVC(), X, Y, X[:, 0] + 1),
    "infeasible": (svm.NuSVC(nu=0.99), X, Y, None),
    "did not converge": (svm.NuSVC(nu=0.05, kernel="linear"), X, np.arange(len(X)) % 2, None),
    "no support vector is free": (svm.OneClassSVM(nu=1), X, Y, None),
    "near zero": (svm.OneClassSVM(kernel="linear"), X - X.mean(axis=0), Y, None),
    "is free": (svm.SVC(C=1e-3, class_weight="balanced"), X, Y > 0, None),
    "a fold": (svm.SVC(probability=True, random_state=0), X, np.arange(len(X)) == 0, None),
    "refused": (svm.SVC(kernel="poly", gamma=1), X * 1e200, Y, None),
}


@pytest.mark.parametrize("reason", FALLBACKS)
def test_a_fallback_is_scikit_learns_own_fit(reason, patched):
    model, *data = FALLBACKS[reason]
    ours, theirs = clone(model), clone(model)
    expected = error_and_warnings(lambda: theirs.fit(*data))
    with patched() as calls:
        assert error_and_warnings(lambda: ours.fit(*data)) == expected
    (given,) = reasons(calls)
    assert reason in given
    assert_same_attributes(ours, theirs, 0)


def test_little_work_is_left_to_scikit_learn(patched):
    X, y = blobs(2, n_rows=1000)
    with patched(any_size=False) as calls:
        svm.SVC().fit(X, y).predict(X[:1])
        svm.SVR().fit(X[:20], y[:20])
    assert {(name, step) for name, step, reason in calls if "little work" in reason} == {
        ("SVC", "predict"),
        ("SVR", "fit"),
    }
    assert calls["SVC", "fit", ""] == 1
