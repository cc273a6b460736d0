import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.utils.estimator_checks import parametrize_with_checks

from hingemix import PegasosClassifier, train
from hingemix.svm._pegasos.solver import Solver
from tests.svm.pegasos.literal import assert_close, drawn_rows, iterates, make_data


def with_constant(X, coef, intercept, weights=None):
    """The rows with the intercept's feature, and the coefficients that go with them."""
    squares, counts = np.average([(X**2).sum(1), (X != 0).sum(1)], 1, weights)
    constant = np.sqrt(squares / counts)
    return np.c_[X, np.full(len(X), constant)], np.append(coef, intercept[..., None] / constant, -1)


def excused(estimator):
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names, "rows are drawn at random")


@parametrize_with_checks(
    [PegasosClassifier(), PegasosClassifier(0.01, average=True)],
    expected_failed_checks=excused,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_two_classes_take_the_steps_of_train():
    X, y = make_data(40, 5)
    model = PegasosClassifier(0.1, epochs=7, fit_intercept=False, random_state=3)
    model.fit(X, np.array(["no", "yes"])[y])
    assert (model.coef_[0] == train(np.zeros(5), X, 2 * y - 1, 280, 0.1, random_state=3)).all()
    assert (model.t_, model.n_iter_, model.intercept_.tolist()) == (280, 7, [0])
    assert ((model.predict(X) == "yes") == (X @ model.coef_[0] > 0)).all()


@pytest.mark.parametrize("kind", ["floats", "pixels", "sparse"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("average", [False, True])
def test_each_class_follows_the_literal_loop(level, kind, weighted, average):
    X, y = make_data(48, 137, 8, np.uint8 if kind == "pixels" else np.float64, density=0.6)
    X = X / 255 if kind == "pixels" else X
    weights = np.random.default_rng(0).random(48) if weighted else np.ones(48)
    settings = {"average": average, "random_state": 0, "n_jobs": 1}
    model = PegasosClassifier(0.0317, epochs=5, **settings)
    model.fit(sparse.csr_array(X) if kind == "sparse" else X, y, 7 * weights)
    X, thetas = with_constant(X, model.coef_, model.intercept_, weights)
    rows = drawn_rows(0, 48, 240)
    for k, theta in enumerate(thetas):
        signs = np.where(y == k, 1, -1)
        path = list(iterates(np.zeros(138), X, signs, 0.0317, rows, weights / weights.mean()))
        assert_close(theta, np.average(path, 0, np.arange(1, 241)) if average else path[-1])


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_threads_and_recording_change_nothing(level, storage, dtype):
    X, y = make_data(200, 145, 19, dtype, density=0.5)
    fits = [
        PegasosClassifier(0.1, random_state=0, n_jobs=n_jobs, curve_points=points).fit(
            storage(X), y
        )
        for n_jobs, points in [(1, 0), (3, 0), (30, 0), (2, 12)]
    ]
    assert len({model.coef_.tobytes() for model in fits}) == 1


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_the_curve_holds_the_iterates_and_their_objectives(storage):
    X, y = make_data(30, 6, 3, np.uint8)
    X, weights = X / 255, np.linspace(0.5, 1.5, 30)
    model = PegasosClassifier(0.0317, epochs=10, curve_points=25, random_state=0)
    curve = model.fit(storage(X), y, weights).curve_
    X, thetas = with_constant(X, curve["coef"], curve["intercept"], weights)
    steps, rows = curve["steps"], drawn_rows(0, 30, 300)
    assert (len(steps), steps[0], steps[-1]) == (25, 1, 300)
    assert (np.diff(steps) > 0).all() and (np.diff(curve["seconds"]) > 0).all()
    assert (curve["coef"][-1] == model.coef_).all()
    objectives = []
    for k in range(3):
        signs = np.where(y == k, 1, -1)
        path = np.array(list(iterates(np.zeros(7), X, signs, 0.0317, rows, weights)))[steps - 1]
        assert_close(thetas[:, k], path)
        loss = np.maximum(0, 1 - signs * (path @ X.T)) @ weights / 30
        objectives.append(loss + 0.0317 / 2 * (path**2).sum(axis=1))
    assert_close(curve["objective"], np.mean(objectives, axis=0))


def test_the_curves_clock_counts_only_steps(monkeypatch):
    now = [0]

    def lasting(seconds, method):
        def call(*arguments):
            now[0] += seconds
            return method(*arguments)

        return call

    for name, seconds in ("prepare_for", 100), ("model", 10), ("run_to", 1):
        monkeypatch.setattr(Solver, name, lasting(seconds, getattr(Solver, name)))
    monkeypatch.setattr("hingemix.svm._pegasos.curve.perf_counter", lambda: now[0])
    model = PegasosClassifier(epochs=1, curve_points=3).fit(*make_data(8, 2))
    assert model.curve_["seconds"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(("points", "steps"), [(1, [4]), (10**12, [1, 2, 3, 4])])
def test_the_curve_always_ends_with_the_last_step(points, steps):
    model = PegasosClassifier(epochs=1, curve_points=points).fit(*make_data(4, 2))
    assert model.curve_["steps"].tolist() == steps
    assert not hasattr(model.set_params(curve_points=0).fit(*make_data(4, 2)), "curve_")


@pytest.mark.parametrize("average", [False, True])
def test_approaches_the_known_optimum(data_dir, average):
    X, y = load_svmlight_file(data_dir / "heart_scale" / "heart_scale")
    model = PegasosClassifier(1 / 270, epochs=5000, fit_intercept=False, random_state=0)
    theta = model.set_params(average=average).fit(X, y).coef_[0]
    objective = theta @ theta / 2 + np.maximum(0, 1 - y * (X @ theta)).sum()
    assert 96.498277 < objective < 96.498278 * 1.002


def test_weights_give_the_optimum_of_repeated_rows():
    X, y = make_data(60, 3)
    counts = np.random.default_rng(0).integers(4, size=60) * (1 + 2 * y)
    settings = {"epochs": 50_000, "average": True, "class_weight": "balanced", "random_state": 0}
    weighted = PegasosClassifier(0.1, **settings).fit(X, y, counts)
    repeated = PegasosClassifier(0.1, **settings).fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(weighted.coef_, repeated.coef_, atol=0.02)


def test_the_intercept_works_at_any_scale():
    X, y = make_data(200, 2)
    X[:, 0] = 3 + 4 * y + X[:, 0] / 2
    small, large = (
        PegasosClassifier(0.01 * scale**2, average=True, random_state=0).fit(X * scale, y)
        for scale in (1e-3, 1e3)
    )
    assert large.score(X * 1e3, y) > 0.98
    assert_close(small.decision_function(X * 1e-3), large.decision_function(X * 1e3))


def test_class_weights_follow_the_labels():
    X, y = make_data(40, 3)
    labels = np.array(["b", "a"])[y]
    by_class = PegasosClassifier(class_weight={"a": 3}, random_state=0).fit(X, labels)
    by_row = PegasosClassifier(random_state=0).fit(X, labels, 1 + 2 * y)
    assert (by_class.coef_ == by_row.coef_).all()


def test_a_class_without_weight_keeps_its_column_and_is_never_predicted():
    X, y = make_data(60, 4, 3)
    model = PegasosClassifier(random_state=0).fit(X, y, y != 0)
    anywhere = np.r_[np.zeros((1, 4)), X, -X, 1e30 * X]
    scores = model.decision_function(anywhere)
    assert scores.shape[1] == 3 and np.isfinite(scores).all()
    assert set(model.predict(anywhere)) == {1, 2}


@pytest.mark.parametrize("average", [False, True])
def test_partial_fit_continues_a_fit(average):
    X, y = make_data(20, 5, dtype=np.uint8)
    X = X / 255
    model = PegasosClassifier(0.0317, epochs=4, average=average, random_state=0)
    model.fit(X, y)
    for i in range(20):
        model.partial_fit(X[[i]], y[[i]])
    X, thetas = with_constant(X, model.coef_, model.intercept_)
    rows = np.r_[drawn_rows(0, 20, 80), :20]
    path = list(iterates(np.zeros(6), X, 2 * y - 1, 0.0317, rows))
    expected = np.average(path, 0, np.arange(1, 101)) if average else path[-1]
    assert_close(thetas[0], expected)
    assert model.t_ == 100


def test_partial_fit_visits_each_row_once():
    signs = np.resize([1, -1], 50)
    model = PegasosClassifier(1e3).partial_fit(np.eye(50), signs, classes=[-1, 1])
    assert_close(model.coef_[0], signs / 50e3)


def test_partial_fit_with_averaging_when_the_first_batch_lacks_a_class():
    y = np.arange(300) % 3
    X = np.eye(3)[y] + np.random.default_rng(0).normal(0, 0.1, (300, 3))
    model = PegasosClassifier(0.01, average=True, random_state=0)
    assert set(model.partial_fit(X[y < 2], y[y < 2], classes=[0, 1, 2]).predict(X)) == {0, 1}
    assert model.partial_fit(X, y).score(X, y) > 0.98


def test_a_refused_batch_leaves_the_model_whole():
    X, y = make_data(20, 3)
    model, twin = (PegasosClassifier(random_state=0).fit(X, y) for _ in range(2))
    with pytest.raises(ValueError, match="holds 2, which is not in classes"):
        model.partial_fit(X, 2 * y)
    with pytest.raises(ValueError, match="not the same as on the first call"):
        model.partial_fit(X, y, classes=[0, 1, 2])
    with pytest.raises(ValueError, match="overflows"):
        model.partial_fit(X * 1e200, y)
    with pytest.raises(ValueError, match="average cannot change"):
        model.set_params(average=True).partial_fit(X, y)
    model.set_params(average=False)
    assert (model.partial_fit(X, y).coef_ == twin.partial_fit(X, y).coef_).all()


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"lamda": 0}, {}, "lamda"),
        ({"lamda": np.nan}, {}, "lamda"),
        ({"epochs": 0}, {}, "epochs"),
        ({"epochs": 10**18}, {}, "more than 2"),
        ({}, {"X": [[np.nan], [1], [2]]}, "NaN"),
        ({}, {"y": [1, 1, 1]}, "one class"),
        ({}, {"y": [0, 1]}, "inconsistent numbers of samples"),
        ({}, {"sample_weight": [1, 0, 1]}, "two classes"),
        ({}, {"sample_weight": [1, -1, 1]}, "Negative"),
        ({}, {"sample_weight": [1e308, 1e308, 1e308]}, "largest sample weight"),
        ({}, {"X": np.ones((47_000, 1)), "y": np.arange(47_000)}, "looks continuous"),
    ],
)
def test_bad_input_is_named(settings, change, message):
    with pytest.raises(ValueError, match=message):
        PegasosClassifier(**settings).fit(**{"X": [[0], [1], [2]], "y": [0, 1, 0]} | change)


def test_a_huge_value_gives_a_finite_model():
    model = PegasosClassifier(random_state=0).fit([[0], [1e100]], [0, 1])
    assert model.predict([[0], [1e100]]).tolist() == [0, 1]
