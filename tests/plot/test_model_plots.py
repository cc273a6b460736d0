import numpy as np
import pandas as pd
import pytest
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hingemix as hm
from hingemix.plot import decision_boundary, validation_surface

X, y = make_blobs(90, centers=[(0, 0), (4, 1), (1, 5)], random_state=0)


@pytest.fixture
def ax():
    return Figure().add_subplot()


def contour(ax, level):
    lines = [each for each in ax.collections if isinstance(each, ContourSet)]
    return np.vstack([s for line in lines if line.levels[0] == level for s in line.allsegs[0]])


def rings(ax):
    (found,) = [each for each in ax.collections if each.get_label() == "support vectors"]
    return found.get_offsets().data


@pytest.mark.parametrize("model", [hm.SVC(), hm.NuSVC(nu=0.2), hm.LinearSVC(loss="hinge")])
def test_the_lines_lie_where_the_decision_is_zero_and_one(model, ax):
    model.fit(X, y == 1)
    assert decision_boundary(model, X, y == 1, ax=ax) is ax
    assert np.abs(model.decision_function(contour(ax, 0.5))).max() < 0.05
    on_margin = model.decision_function(contour(ax, 1))
    assert set(on_margin.round(2)) == {-1, 1}


def test_margins_of_several_classes_are_those_of_the_nearest_pair(ax):
    model = hm.SVC(kernel="linear", decision_function_shape="ovo").fit(X, y)
    decision_boundary(model, X, y, ax=ax)
    decisions = np.abs(model.decision_function(contour(ax, 1)))
    assert np.abs(decisions - 1).min(axis=1).max() < 0.03


def test_support_vectors_are_found_behind_a_scaler_and_in_any_order(ax):
    frame = pd.DataFrame(X, columns=["$a_{", "b"])
    model = make_pipeline(StandardScaler(), hm.SVC()).fit(frame, y)
    decision_boundary(model, frame[::-1], y[::-1], resolution=30, ax=ax)
    np.testing.assert_array_equal(rings(ax), X[np.sort(model[-1].support_)[::-1]])
    ax.figure.draw_without_rendering()


def test_a_linear_svm_has_the_support_vectors_of_the_kernel_one(ax):
    model = hm.LinearSVC(loss="hinge", tol=1e-9).fit(X, y == 1)
    decision_boundary(model, X, y == 1, resolution=30, ax=ax)
    support = hm.SVC(kernel="linear", tol=1e-9).fit(X, y == 1).support_
    np.testing.assert_array_equal(rings(ax), X[np.sort(support)])


def test_a_model_from_the_command_line(ax, cli, tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    frame.assign(label=y).to_csv(tmp_path / "blobs.csv", index=False)
    cli("fit", tmp_path / "blobs.csv", "--scale", "range", "--out", tmp_path / "m.hmx")
    model = hm.load(tmp_path / "m.hmx")
    decision_boundary(model, frame[["b", "a"]], y, resolution=30, ax=ax)
    np.testing.assert_array_equal(rings(ax), X[np.sort(model.support_), ::-1])


def test_what_has_no_boundary_is_refused(ax):
    with pytest.raises(ValueError, match="two features"):
        decision_boundary(hm.SVC(), np.ones((4, 3)), ax=ax)
    with pytest.raises(ValueError, match="fitted classifier"):
        decision_boundary(hm.SVR().fit(X, y), X, ax=ax)


def test_each_cell_of_the_surface_is_its_candidates_score(ax):
    search = hm.SVCCV([0.01, 1], [0.1, 30, "scale"], 3).fit(X, y)
    cells = validation_surface(search, ax=ax).images[0].get_array()
    results = search.cv_results_
    for params, mean in zip(results["params"], results["mean_test_score"], strict=True):
        assert cells[search.Cs_.index(params["C"]), search.gammas_.index(params["gamma"])] == mean
    column, row = np.add(ax.patches[0].get_xy(), 0.5).astype(int)
    assert {"C": search.Cs_[row], "gamma": search.gammas_[column]} == search.best_params_


def test_without_gamma_the_surface_is_a_curve(ax):
    search = hm.SVCCV([1, 1e-4], cv=3, kernel="linear").fit(X, y)
    Cs, means = validation_surface(search, ax=ax).lines[0].get_data()
    assert list(Cs) == [1e-4, 1] and list(means) == list(
        search.cv_results_["mean_test_score"][::-1]
    )
