"""The short paths of the input checks give what scikit-learn's checks give."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import column_or_1d, validate_data

from hingemix import SVC, GaussianMixture, LinearSVC
from hingemix._validation import check_features, check_parameters, check_target, list_classes

VALUES = np.arange(12).reshape(4, 3)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "u1", "i1", "i8", "?", ">f8", "O"])
@pytest.mark.parametrize("as_frame", [False, True])
def test_features_are_converted_as_scikit_learn_converts_them(dtype, order, as_frame):
    X = VALUES.astype(dtype, order=order)
    X = pd.DataFrame(X, columns=list("abc")) if as_frame else X
    ours, theirs = BaseEstimator(), BaseEstimator()
    for reset in (True, False):
        found = check_features(ours, X, reset=reset)
        expected = validate_data(theirs, X, reset=reset, dtype=[np.float64, np.float32, np.uint8])
        np.testing.assert_array_equal(found, expected.astype(expected.dtype.type), strict=True)
        assert found.flags.c_contiguous
        np.testing.assert_equal(vars(ours), vars(theirs))


@given(
    types=st.lists(
        st.sampled_from(["f8", "f4", "u1", "i1", "i8", "u8", "?", "Int64", "Float32", "category"]),
        min_size=1,
        max_size=3,
    ),
    n_rows=st.sampled_from([1, 40]),
    has_names=st.booleans(),
)
def test_a_frame_of_mixed_types_is_converted_as_by_scikit_learn(types, n_rows, has_names):
    columns = [pd.Series(np.arange(n_rows) % 3, name=f"x{k}") for k in range(len(types))]
    X = pd.concat(map(pd.Series.astype, columns, types), axis=1, ignore_index=not has_names)
    ours, theirs, options = BaseEstimator(), BaseEstimator(), {"dtype": ["f8", "f4", "u1"]}
    expected = validate_data(theirs, X, **options)
    np.testing.assert_array_equal(check_features(ours, X, reset=True), expected, strict=True)
    np.testing.assert_equal(vars(ours), vars(theirs))
    np.testing.assert_array_equal(check_features(ours, X, reset=False), expected)


@pytest.mark.parametrize("model", [LinearSVC(), GaussianMixture(2, random_state=0)])
@pytest.mark.parametrize("dtype", [">f8", ">f4"])
def test_a_large_frame_in_another_byte_order_gives_the_same_model(model, dtype):
    X = np.random.default_rng(0).normal(size=(30_000, 10)).astype(dtype)
    frames, y = [pd.DataFrame(values) for values in (X, X.astype(X.dtype.type))], X[:, 0] > 0
    np.testing.assert_array_equal(*(model.fit(frame, y).predict(frame) for frame in frames))


@pytest.mark.parametrize("cell", [1, 0.1, True, np.float32(0.1), np.uint8(7), 10**30, "2.5"])
def test_a_list_of_rows_is_converted_as_by_scikit_learn(cell):
    ours, theirs, X = BaseEstimator(), BaseEstimator(), [[cell, cell], [cell, cell]]
    expected = validate_data(theirs, X, dtype=["f8", "f4", "u1"])
    np.testing.assert_array_equal(check_features(ours, X, reset=True), expected, strict=True)
    assert vars(ours) == vars(theirs)


@pytest.mark.parametrize(
    ("X", "cause"), [([[1, 2], [3]], "sequence"), ([[1, None]], "NaN"), ([[]], "0 feature")]
)
def test_a_faulty_list_is_refused(X, cause):
    with pytest.raises(ValueError, match=cause):
        check_features(BaseEstimator(), X, reset=True)


@pytest.mark.parametrize("library", ["polars", "narwhals"])
def test_frames_of_other_libraries_give_their_values(library):
    module, X = pytest.importorskip(library), np.arange(90.0).reshape(30, 3)
    convert = module.from_pandas if library == "polars" else module.from_native
    model, frame = BaseEstimator(), convert(pd.DataFrame(X, columns=list("abc")))
    for reset in (True, False):
        np.testing.assert_array_equal(check_features(model, frame, reset=reset), X)


def test_text_labels_that_are_mostly_distinct_draw_a_warning():
    with pytest.warns(UserWarning, match="unique classes"):
        list_classes(np.array([f"c{k % 25}" for k in range(40)], object), 40)


def test_column_names_of_mixed_types_are_refused():
    with pytest.raises(TypeError, match="all input features have string names"):
        check_features(BaseEstimator(), pd.DataFrame(VALUES, columns=["a", 1, "c"]), reset=True)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csr_array])
def test_a_small_sparse_matrix_is_still_checked(kind):
    model, X = BaseEstimator(), kind(([1.0, 2, 4], [2, 0, 2], [0, 3]), shape=(1, 3))
    check_features(model, pd.DataFrame(VALUES, columns=list("abc")), reset=True)
    with pytest.warns(UserWarning, match="feature names"):
        check_features(model, X, reset=False)
    found = check_features(model, X, reset=True)
    assert (type(found), found.indices.tolist(), found.data.tolist()) == (kind, [0, 2], [2, 5])
    assert (vars(model), X.indices.tolist()) == ({"n_features_in_": 3}, [2, 0, 2])
    with pytest.raises(ValueError, match="2 features"):
        check_features(model, X[:, :2], reset=False)
    with pytest.raises(ValueError, match="infinity"):
        check_features(model, X * np.inf, reset=False)


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [([1, 0, 1, 1], kind) for kind in ("f8", "f4", "i8", "?", "Int64", "boolean", "category")]
    + [(["b", "a", "B", "b"], kind) for kind in ("O", "str", "string", "category")],
)
def test_a_series_gives_the_targets_that_scikit_learn_reads(labels, dtype):
    y = pd.Series(labels, [7, 3, 5, 1]).astype(dtype)
    np.testing.assert_array_equal(check_target(SVC(), VALUES, y), column_or_1d(y), strict=True)


@pytest.mark.parametrize("dtype", ["O", "string", "category"])
@pytest.mark.parametrize("odd", [None, np.nan])
def test_a_gap_among_text_labels_is_refused(dtype, odd):
    with pytest.raises((ValueError, TypeError), match=r"NaN|gaps|NA"):
        SVC().fit(VALUES, pd.Series(["a", "b", odd, "a"], dtype=dtype))


def test_names_and_gaps_are_still_noticed():
    model, frame = BaseEstimator(), pd.DataFrame(VALUES / 2, columns=list("abc"))
    check_features(model, frame, reset=True)
    with pytest.raises(ValueError, match="same order"):
        check_features(model, frame[list("bac")], reset=False)
    with pytest.raises(ValueError, match="NaN"):
        check_features(model, frame.where(frame > 0), reset=False)
    with pytest.warns(UserWarning, match="feature names"):
        check_features(model, VALUES, reset=False)
    check_features(model, VALUES, reset=True)
    assert vars(model) == {"n_features_in_": 3}
    with pytest.raises(ValueError, match="2 features"):
        check_features(model, VALUES[:, :2], reset=False)


def test_a_remembered_parameter_does_not_excuse_an_equal_one_of_another_type():
    check_parameters(SVC(degree=2))
    with pytest.raises(ValueError, match="degree"):
        check_parameters(SVC(degree=2.0))


@pytest.mark.parametrize(
    "labels",
    [
        [5, 0, 5, 199],
        [-1, 1, 1],
        [2**62, 3],
        [1.0, -1.0],
        np.array(["é", "", "Z", "a", "Z"], object),
    ],
)
def test_classes_are_numpys(labels):
    np.testing.assert_equal(
        list_classes(np.array(labels), len(labels)), np.unique(labels, return_inverse=True)
    )
