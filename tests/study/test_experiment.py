"""The study's splits, choice of λ and measurements, against plain NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from hingemix import PegasosClassifier, train
from hingemix._scaling import Scale
from hingemix._study.experiment import run_study
from hingemix._study.search import Search
from hingemix._study.settings import Settings
from hingemix._study.splits import make_splits, rescale
from hingemix._study.summary import notes

QUICK = Settings(lambdas=(10, 1, 0.1), epochs=10, curve_points=8, exact_time=0)


def blobs(n_rows=150, n_classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    return random.normal(size=(n_rows, 4)) + 1.5 * np.eye(4)[y], y


def signs(codes, n_classes):
    return np.where(codes[:, None] == ([1] if n_classes == 2 else range(n_classes)), 1.0, -1.0)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=4), st.integers(0, 99))
def test_made_splits_are_disjoint_stratified_and_seeded(counts, seed):
    counts = np.array([20, *counts])
    y = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(counts)), counts))
    data = {"train": (np.arange(len(y), dtype=float)[:, None], y)}
    splits = make_splits(data, Settings(seed=seed))
    parts = splits.search, splits.validation, splits.test
    assert sorted(np.concatenate([part.rows for part in parts])) == list(range(len(y)))
    assert sorted([*splits.search.rows, *splits.validation.rows]) == splits.train.rows.tolist()
    for part in splits.parts.values():
        assert (part.X[:, 0] == part.rows).all()
        assert (splits.classes[part.codes] == y[part.rows]).all()
    assert set(splits.search.codes) == set(y)
    assert abs(np.bincount(splits.test.codes, minlength=len(counts)) - counts / 5).max() <= 0.5
    assert (make_splits(data, Settings(seed=seed)).test.rows == splits.test.rows).all()


def test_given_splits_are_used_as_they_are():
    data = {name: blobs(seed=k) for k, name in enumerate(["train", "validation", "test"])}
    study = run_study(data, QUICK)
    for name, (X, _) in data.items():
        assert (study.splits.parts[name].X == X).all()
    assert study.splits.search is study.splits.train
    assert not any("held out" in note for note in notes(study))


@pytest.mark.parametrize("scale", Scale)
def test_the_test_split_affects_neither_lambda_nor_the_model(scale):
    X, y = blobs(seed=1)
    settings = replace(QUICK, scale=scale)
    one = run_study({"train": blobs(), "test": (X, y)}, settings)
    other = run_study({"train": blobs(), "test": (100 * X, 1 - y)}, settings)
    assert one.search.errors == other.search.errors
    assert (one.coef == other.coef).all()
    assert one.curve.test_accuracy[-1] > 70 > other.curve.test_accuracy[-1]


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_measurements_match_numpy(n_classes, storage):
    X, y = blobs(300, n_classes)
    study = run_study({"train": (storage(X), y)}, replace(QUICK, search_epochs=3))
    search, validation, rows = (study.splits.search, study.splits.validation, study.splits.train)

    errors = [
        100 - 100 * model.fit(search.X, search.codes).score(validation.X, validation.codes)
        for model in (
            PegasosClassifier(each, epochs=3, fit_intercept=False, random_state=0)
            for each in QUICK.grid
        )
    ]
    assert study.search.errors == pytest.approx(errors)
    assert study.search.best == QUICK.grid[np.argmin(errors)]

    scores = X @ study.coef.T
    predicted = (scores[:, 0] > 0).astype(int) if n_classes == 2 else scores.argmax(axis=1)
    hinge = np.maximum(0, 1 - signs(y, n_classes) * scores)[rows.rows].mean()
    penalty = study.search.best / 2 * (study.coef**2).sum(axis=1).mean()
    assert study.curve.steps[-1] == 10 * len(rows)
    assert study.curve.epochs[[0, -1]].tolist() == [1 / len(rows), 10]
    assert study.curve.objective[-1] == pytest.approx(hinge + penalty)
    assert study.curve.train_accuracy[-1] == pytest.approx(100 * (predicted == y)[rows.rows].mean())

    test = study.splits.test.rows
    assert study.curve.test_accuracy[-1] == pytest.approx(100 * (predicted == y)[test].mean())
    assert study.confusion[0, 1] == ((y[test] == 0) & (predicted[test] == 1)).sum()
    wrong = test[study.mistakes.positions]
    assert sorted(wrong) == test[(predicted != y)[test]].tolist()
    assert (study.mistakes.predicted == predicted[wrong]).all()
    assert (np.diff(study.mistakes.deficits) <= 0).all()


def test_the_final_model_is_that_of_train():
    study = run_study({"train": blobs()}, replace(QUICK, seed=7))
    rows = study.splits.train
    theta = train(
        np.zeros(4), rows.X, 2 * rows.codes - 1, 10 * len(rows), study.search.best, random_state=7
    )
    assert study.coef[0] == pytest.approx(theta)


def test_threads_change_nothing():
    one, three = (run_study({"train": blobs(200, 4)}, replace(QUICK, n_jobs=n)) for n in (1, 3))
    assert one.search.errors == three.search.errors
    assert (one.coef == three.coef).all()


def minimum(X, y, lamda):
    """The minimum of Pegasos's objective and its θ, from SciPy on the dual."""
    Z = y[:, None] * X / np.sqrt(lamda)
    found = optimize.minimize(
        lambda a: ((a @ Z) @ (a @ Z) / 2 - a.sum(), Z @ (a @ Z) - 1),
        np.zeros(len(y)),
        jac=True,
        bounds=[(0, 1 / len(y))] * len(y),
        options={"ftol": 1e-15, "gtol": 1e-12},
    )
    return -found.fun, found.x @ Z / np.sqrt(lamda)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_distance_from_the_optimum_matches_scipy(n_classes):
    settings = replace(QUICK, lambdas=(0.01,), epochs=2, exact_time=60)
    study = run_study({"train": blobs(90, n_classes)}, settings)
    rows, comparison = study.splits.train, study.comparison
    solved = [minimum(rows.X, y, 0.01) for y in signs(rows.codes, n_classes).T]
    best, theta = np.mean([value for value, _ in solved]), np.array([each for _, each in solved])
    assert comparison.optimum.converged
    assert comparison.optimum.lower - 1e-8 <= best <= comparison.optimum.upper + 1e-8
    excess = 100 * (study.curve.objective[-1] / best - 1)
    assert comparison.excess == pytest.approx((excess, excess), rel=1e-2)
    assert any("more --epochs" in note for note in notes(study)) == (excess > 10)
    distance = 100 * np.linalg.norm(study.coef - theta) / np.linalg.norm(theta)
    assert comparison.distance == pytest.approx(distance, abs=2)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_runs_are_marked_far_only_if_they_are(n_classes, seed):
    settings = replace(QUICK, lambdas=(1, 0.1, 1e-2, 1e-3), epochs=3, seed=seed)
    study = run_study({"train": blobs(90, n_classes, seed)}, settings)
    rows, true = study.splits.search, []
    y = signs(rows.codes, n_classes)
    for lamda in settings.grid:
        model = PegasosClassifier(lamda, epochs=3, fit_intercept=False, random_state=seed)
        coef = model.fit(rows.X, rows.codes).coef_
        hinge = np.maximum(0, 1 - y * (rows.X @ coef.T)).mean()
        lowest = np.mean([minimum(rows.X, each, lamda)[0] for each in y.T])
        true.append(100 * ((hinge + lamda / 2 * (coef**2).sum(axis=1).mean()) / lowest - 1))
    assert (np.array(study.search.excess) <= np.array(true) + 1e-3).all()
    assert study.search.excess[-1] >= true[-1] / 2
    assert 1e-3 in study.search.far and 1 not in study.search.far


def test_a_run_whose_objective_overflows_is_far():
    study = run_study({"train": blobs()}, replace(QUICK, lambdas=(1, 1e-200)))
    assert np.isfinite(study.search.excess).all()
    assert study.search.far == [1e-200]


def search_with(mistakes, n_rows=100):
    return Search(QUICK.grid, n_rows, mistakes, [0, 0, 0])


@pytest.mark.parametrize(
    ("mistakes", "tied", "words"),
    [
        # 20 mistakes in 100 rows have a standard error of 4 rows.
        ([24, 20, 25], [10], "wins by only 4 of the 100"),
        ([20, 20, 21], [1, 0.1], "tie with 1 and 0.1. It is the largest"),
        ([2, 0, 1], [0.1], "wins by only 1 of"),
        ([25, 20, 30], [], None),
    ],
)
def test_a_tie_is_within_one_standard_error_or_one_row(mistakes, tied, words):
    study = replace(run_study({"train": blobs()}, QUICK), search=search_with(mistakes))
    assert study.search.tied == tied
    said = [words in note for note in notes(study) if "in a tie" in note]
    assert said == ([True] if words else [])
    assert search_with([20, 0, 50]).standard_errors == pytest.approx([4, 0, 5])


@pytest.mark.parametrize("scale", [Scale.none, Scale.max])
@pytest.mark.parametrize(
    ("classes", "noted"), [(("3", "8"), True), (("1", "7"), True), (("1", "-1"), False)]
)
def test_classes_cannot_choose_among_labels_of_plus_and_minus_one(classes, noted, scale):
    X, y = blobs()
    data, settings = {"train": (X, 2 * y - 1)}, replace(QUICK, scale=scale)
    study = run_study(data, replace(settings, classes=classes))
    assert (study.coef == run_study(data, settings).coef).all()
    assert any("has no effect" in note for note in notes(study)) == noted


def test_a_solver_that_is_cut_short_yields_only_bounds():
    random = np.random.default_rng(0)
    data = {"train": (100 * random.random((3000, 300)), random.integers(2, size=3000))}
    study = run_study(data, replace(QUICK, lambdas=(1e-3,), epochs=1, exact_time=1e-9))
    optimum = study.comparison.optimum
    assert not optimum.converged
    assert 0 <= optimum.lower < optimum.upper <= study.curve.objective[-1]
    assert study.comparison.distance is study.comparison.test_accuracy is None
    assert any("only within bounds" in note for note in notes(study))


@pytest.mark.parametrize(
    ("errors", "best", "words"),
    [
        ([1, 2, 3], 10, "a larger one"),
        ([3, 2, 1], 0.1, "a smaller one"),
        ([2, 2, 3], 10, "same validation error"),
        ([2, 1, 2], 1, None),
    ],
)
def test_a_best_lambda_at_the_edge_is_noted(errors, best, words):
    study = replace(run_study({"train": blobs()}, QUICK), search=search_with(errors))
    assert study.search.best == best
    about_the_edge = [note for note in notes(study) if "edge of the grid" in note]
    assert [words in note for note in about_the_edge] == ([True] if words else [])


def test_a_model_without_skill_is_noted():
    # Without an intercept, one positive feature puts every row in the same class.
    y = np.arange(100) % 4 == 0
    data = {"train": (5.0 + y[:, None], y.astype(int))}
    assert any("no better than" in note for note in notes(run_study(data, QUICK)))
    scaled = run_study(data, replace(QUICK, scale=Scale.standard))
    assert scaled.curve.test_accuracy[-1] == 100
    assert any("divided by its deviation" in note for note in notes(scaled))


@pytest.mark.parametrize("storage", [np.array, sparse.csr_array])
def test_scaling_uses_the_training_rows(storage):
    X = np.random.default_rng(0).integers(200, size=(50, 3), dtype=np.uint8)
    X[np.arange(50) % 5 > 0] = 0
    splits = make_splits({"train": (storage(X), np.arange(50) % 2)}, QUICK)
    rows, test = X[splits.train.rows], X[splits.test.rows]
    centre = rows.mean(axis=0) if storage is np.array else 0
    middle = rows.max(axis=0) / 2 if storage is np.array else 0
    expected = {
        Scale.none: test,
        Scale.range: (test - middle) / (rows.max(axis=0) - middle),
        Scale.max: test / rows.max(),
        Scale.standard: (test - centre) / rows.std(axis=0),
    }
    for scale, values in expected.items():
        scaled = sparse.csr_array(rescale(splits, scale)[0].test.X).toarray()
        assert scaled == pytest.approx(values, abs=1e-5)


X, Y = blobs(30, 3)


@pytest.mark.parametrize(
    ("data", "classes", "message"),
    [
        ({"train": (X, Y * 0)}, None, "only one class"),
        ({"train": (X, Y[:-1])}, None, "30 samples but 29 labels"),
        ({"train": (X + np.inf, Y)}, None, "infinity"),
        ({"train": (X, np.where(Y == 2, np.nan, Y))}, None, "Sample 3 .* no label"),
        ({"train": (X, np.array(["a", None] * 15))}, None, "Sample 2 .* no label"),
        ({"train": (X, X[:, 0])}, None, "continuous"),
        ({"train": (X, Y)}, ("0", "7"), "no class '7'. Its classes are 0, 1, 2"),
        ({"train": (X, Y % 2)}, ("3", "8"), "as in --classes 0 1, or leave --classes out"),
        ({"train": (X, np.array(["a b", "c"] * 15))}, ("3", "8"), "--classes 'a b' c,"),
        ({"train": (X, Y)}, ("0", "one"), "no class 'one'"),
        ({"train": (X, Y)}, ("1", "1.0"), "two different classes"),
        ({"train": (X, Y), "test": (X, Y + 1)}, None, "training split lacks: 3"),
        ({"train": (X, Y), "test": (X, Y + 2)}, ("0", "1"), "test split has no sample"),
        ({"train": (X[:3], Y[:3])}, None, "too few"),
    ],
)
def test_bad_data_is_refused(data, classes, message):
    with pytest.raises(ValueError, match=message):
        run_study(data, replace(QUICK, classes=classes))
