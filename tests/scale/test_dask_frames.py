"""Columns of one Dask data frame stay together, whatever order a shuffle gives its rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import hingemix as h
from tests.scale.samples import classes, table

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

X, Y = classes(240, 3)
ROWS = table(X + 3 * Y[:, None]).assign(id=range(len(Y)))
LABELS = pd.DataFrame({"id": ROWS.id, "y": Y, "weight": 1.0 + 9 * (X[:, 0] > X[:, 0].mean())})
WHOLE, NAMES = ROWS.merge(LABELS), ["x0", "x1", "x2"]


def reordered():
    """A frame whose partitions come in a new order in every run."""
    return dd.from_pandas(WHOLE, npartitions=3).map_partitions(lambda part: part.sample(frac=1))


def merged():
    labels = LABELS.sample(frac=1, random_state=0).reset_index(drop=True)
    return dd.from_pandas(ROWS, npartitions=3).merge(dd.from_pandas(labels, npartitions=3), on="id")


def columns(frame):
    return frame[NAMES], frame.y, frame.weight


@pytest.mark.parametrize(
    "model",
    [
        h.LinearSVC(tol=1e-10),
        h.LinearSVR(tol=1e-10),
        h.SVC(tol=1e-7),
        h.NuSVC(tol=1e-7),
        h.SVR(tol=1e-7),
        h.NuSVR(tol=1e-7),
        h.SVCCV(Cs=[1], gammas=[0.1], cv=2, tol=1e-7),
        h.GaussianMixture(),
        h.GaussianMixtureSearch([1], ["VVV"]),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_fit_and_its_score_equal_those_on_pandas(model):
    expected = clone(model).fit(*columns(WHOLE)).score(*columns(WHOLE))
    fitted = clone(model).fit(*columns(reordered()))
    assert fitted.score(*columns(WHOLE)) == pytest.approx(expected, rel=1e-4)
    assert fitted.score(*columns(reordered())) == pytest.approx(expected, rel=1e-4)


def test_known_labels_stay_with_their_rows_in_fit_predict():
    # All of class 0 is known, so a label that meets another row changes the counts.
    apart = WHOLE.assign(x0=WHOLE.x0 + 100 * WHOLE.y, known=-WHOLE.y)
    frame = dd.from_pandas(apart, npartitions=3)
    model = h.GaussianMixture(2, random_state=0)
    np.testing.assert_array_equal(model.fit_predict(frame[NAMES], known_labels=frame.known), Y)
    frame = frame.map_partitions(lambda part: part.sample(frac=1))
    labels = np.asarray(model.fit_predict(frame[NAMES], known_labels=frame.known))
    np.testing.assert_array_equal(np.bincount(labels), np.bincount(Y))


def test_one_class_weights():
    frame, model = reordered(), h.OneClassSVM(tol=1e-7)
    expected = clone(model).fit(WHOLE[NAMES], None, WHOLE.weight).offset_
    assert model.fit(frame[NAMES], None, frame.weight).offset_ == pytest.approx(expected, rel=1e-4)


def test_methods_that_draw_rows_learn_the_labels():
    rows, labels, _ = columns(reordered())
    for model in (
        h.BaggingClassifier(h.SVC(), random_state=0).fit(rows, labels),
        h.BaggingRegressor(h.SVR(), random_state=0).fit(rows, labels),
        h.PegasosClassifier(0.1, average=True).partial_fit(rows, labels, [0, 1]),
    ):
        assert model.score(rows, labels) > 0.7
    centre = float(WHOLE[NAMES].mean(axis=None))
    theta = h.train(np.zeros(3), rows - centre, 2 * labels - 1, 2000, 0.1, random_state=0)
    assert np.mean(((WHOLE[NAMES] - centre) @ theta > 0) == Y) > 0.8
    terms = h.bias_variance(h.SVC(), rows, labels, rows, labels, loss="zero_one", n_rounds=5)
    assert terms.loss < 0.2


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_a_merge(where, request):
    if where == "cluster":
        request.getfixturevalue("client")
    expected = h.LinearSVC(tol=1e-10).fit(*columns(WHOLE))
    model = h.LinearSVC(tol=1e-10).fit(*columns(merged()))
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert h.certify(model, *columns(merged())).gap < 1e-9
    kernel = h.SVC().fit(*columns(WHOLE))
    assert kernel.score(*columns(merged())) == pytest.approx(kernel.score(*columns(WHOLE)))


def test_arrays_from_separate_shuffles_get_a_warning():
    frame = merged()
    with pytest.warns(UserWarning, match="same Dask shuffle"):
        h.SVC().fit(frame[NAMES].to_dask_array(), frame.y.to_dask_array())


def test_chunks_of_changing_length_are_refused():
    lengths = iter(range(200, 0, -1))
    frame = dd.from_pandas(WHOLE, npartitions=1)
    rows = frame.map_partitions(lambda part: part[: next(lengths)], meta=WHOLE[:0])[NAMES]
    with pytest.raises(ValueError, match="another length"):
        h.GaussianMixture().fit(rows)


@pytest.mark.parametrize("dtype", ["category", "Int64", "Float64", "boolean", "string", "bool"])
def test_label_types_with_empty_partitions(dtype):
    whole = WHOLE.assign(y=WHOLE.y.astype(dtype), x0=WHOLE.x0.astype("Float64"), x1=WHOLE.x1 > 2)
    frame = dd.from_pandas(whole, npartitions=4)
    frame, whole = (each[(each.id < 50) | (each.id > 130)] for each in (frame, whole))
    expected = h.LinearSVC(tol=1e-10).fit(whole[NAMES], whole.y)
    for labels in (frame.y, frame.y.repartition(npartitions=2), whole.y):
        model = h.LinearSVC(tol=1e-10).fit(frame[NAMES], labels)
        np.testing.assert_array_equal(model.classes_, expected.classes_, strict=True)
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)
    assert model.score(frame[NAMES], frame.y) == pytest.approx(
        expected.score(whole[NAMES], whole.y)
    )
