"""SVCCV against scikit-learn's GridSearchCV over its own SVC."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as selection
from sklearn import svm
from sklearn.datasets import load_digits, load_iris, make_classification
from sklearn.metrics import f1_score, make_scorer
from sklearn.metrics.pairwise import rbf_kernel

import hingemix
from hingemix import SVCCV

CS, GAMMAS = [10.0, 0.1, 1.0], [0.3, 0.03]


def make_data(n_rows=120, n_classes=2, n_features=5, seed=0):
    return make_classification(
        n_rows,
        n_features,
        n_informative=4,
        n_redundant=0,
        n_classes=n_classes,
        flip_y=0.05,
        random_state=seed,
    )


def compare(X, y, Cs=CS, gammas=GAMMAS, fit=None, search=None, atol=1e-5, peer=svm.SVC, **machine):
    machine = {"tol": 1e-8, **machine}
    fit, search = fit or {}, {"cv": 3, **(search or {})}
    ours = SVCCV(Cs, gammas, **search, **machine).fit(X, y, **fit)
    grid = {"C": Cs, "gamma": gammas} if ours.gammas_ else {"C": Cs}
    theirs = selection.GridSearchCV(peer(**machine), grid, **search).fit(X, y, **fit)
    assert ours.cv_results_.keys() == theirs.cv_results_.keys()
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key, values in theirs.cv_results_.items():
        if key.startswith(("split", "mean_t", "std_t")):
            np.testing.assert_allclose(ours.cv_results_[key], values, atol=atol, err_msg=key)
    return ours, theirs


def mean_decision(model, X, y, sample_weight=None):
    """Unlike accuracy, this moves with any error in the fit."""
    return float(np.abs(model.decision_function(X)).mean())


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_results_are_grid_searchs(kernel, n_classes):
    X, y = make_data(n_classes=n_classes)
    labels = np.array(["c", "a", "b"])[y]
    ours, theirs = compare(X, labels, kernel=kernel, search={"return_train_score": True})
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_index_ == theirs.best_index_
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    for key in ("rank_test_score", "param_C"):
        np.testing.assert_array_equal(ours.cv_results_[key], theirs.cv_results_[key])
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-3)
    np.testing.assert_array_equal(ours.predict(X), theirs.predict(X))
    assert ours.certificate_.converged
    assert hingemix.certify(ours, X, labels).gap < 1e-6


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_small_c_that_leaves_no_support_vector_free(kernel):
    compare(*load_iris(return_X_y=True), [1e-4, 1e-3, 1e-2], [0.1], kernel=kernel, tol=1e-3)


@settings(max_examples=10, phases=[Phase.generate])
@given(
    seed=st.integers(0, 1000),
    n_classes=st.integers(2, 4),
    kernel=st.sampled_from(["rbf", "poly", "linear"]),
    storage=st.sampled_from([np.asarray, sparse.csr_matrix]),
    class_weight=st.sampled_from([None, {0: 3.0}]),
)
def test_weighted_random_problems(seed, n_classes, kernel, storage, class_weight):
    X, y = make_data(90, n_classes, seed=seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    options = {"kernel": kernel, "class_weight": class_weight, "decision_function_shape": "ovo"}
    options["tol"] = 1e-5
    fit, search = {"sample_weight": weights}, {"scoring": mean_decision}
    compare(storage(X), y, [0.3, 3.0], [0.1], fit, search, atol=2e-3, **options)


def test_weights_count_in_the_scores():
    pytest.importorskip("sklearn", "1.7", reason="earlier grid searches score without weights")
    X, y = make_data()
    fit = {"sample_weight": np.random.default_rng(0).uniform(0.5, 2, len(y))}
    for scoring in (None, "roc_auc"):
        compare(X, y, fit=fit, search={"scoring": scoring})


@pytest.mark.parametrize(
    "cv",
    [
        selection.GroupKFold(3),
        selection.TimeSeriesSplit(2),
        selection.ShuffleSplit(2, train_size=0.3, test_size=0.2, random_state=0),
        selection.PredefinedSplit(np.arange(120) % 3 - 1),
        [(np.random.default_rng(0).integers(0, 90, 90), np.arange(80, 120))],
        [(np.arange(120) < 70, np.arange(120) >= 70)],
    ],
    ids=["groups", "time", "partial", "predefined", "repeated", "masks"],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_splitters(cv):
    fit = {"groups": np.arange(120) % 7}
    compare(*make_data(), fit=fit, search={"cv": cv, "scoring": "roc_auc"})


@pytest.mark.parametrize("scoring", ["average_precision", make_scorer(f1_score, pos_label=0)])
def test_scorers(scoring):
    X, y = make_data()
    ours, theirs = compare(X, y, search={"scoring": scoring})
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y))


def test_a_scorer_of_ones_own_sees_a_whole_model():
    def scorer(model, X, y):
        elsewhere = model.decision_function(X + 1).mean()
        moment = float((model.dual_coef_ @ model.support_vectors_).sum())
        return {"moment": moment * model.gamma / model.C, "mean": elsewhere}

    # At a smaller C no multiplier is free, and the intercept is not unique.
    ours, theirs = compare(*make_data(), [1.0, 10.0], search={"scoring": scorer, "refit": "mean"})
    assert ours.best_params_ == theirs.best_params_


def test_scale_and_balanced_follow_each_folds_training_rows():
    X, y = make_data(n_classes=3)
    X[:40] *= 3
    search = {"scoring": mean_decision, "cv": selection.KFold(3)}
    options = {"class_weight": "balanced", "decision_function_shape": "ovo"}
    compare(X, y, [2.0, 10.0], ["scale", "auto", 0.5], search=search, **options)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_precomputed_and_callable_kernels(n_classes):
    X, y = make_data(n_classes=n_classes)
    compare(rbf_kernel(X), y, kernel="precomputed")
    compare(X, y, kernel=rbf_kernel)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_squared_hinge(kernel):
    search = {"scoring": "roc_auc"}
    compare(*make_data(), search=search, peer=hingemix.SVC, kernel=kernel, loss="squared_hinge")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities(n_classes):
    # The folds that calibrate them are drawn differently, so they agree only that far.
    X, y = make_data(300, n_classes)
    options = {"probability": True, "random_state": 0, "peer": hingemix.SVC}
    search = {"scoring": "neg_log_loss"}
    ours, _ = compare(X, y, [1.0, 3.0], [0.3], search=search, atol=0.04, **options)
    np.testing.assert_array_equal(ours.predict_proba(X).argmax(axis=1), ours.predict(X))


@pytest.mark.parametrize("form", ["bytes", "floats", "sparse"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_float32_kernels_from_shared_distances(form, n_classes):
    X, y = load_digits(return_X_y=True)
    X, y = X[:600] / 16, y[:600] % n_classes
    if form != "bytes":
        X = X * np.random.default_rng(0).uniform(0.9, 1.1, X.shape)
    if form == "sparse":
        X = sparse.csr_matrix(X * (X > 0.8))
    search = {"scoring": {"accuracy": "accuracy", "size": mean_decision}, "refit": False}
    options = {"tol": 1e-4, "decision_function_shape": "ovo"}
    compare(X, y, [1.0, 10.0], search=search, atol=0.006, **options)
