"""The short paths of the input checks give what scikit-learn's checks give."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from hingemix import SVC
from hingemix._validation import check_features, check_parameters, list_classes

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
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.c_contiguous
        np.testing.assert_equal(vars(ours), vars(theirs))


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


@pytest.mark.parametrize("labels", [[5, 0, 5, 199], [-1, 1, 1], [2**62, 3], [1.0, -1.0]])
def test_classes_are_numpys(labels):
    np.testing.assert_equal(
        list_classes(np.array(labels), len(labels)), np.unique(labels, return_inverse=True)
    )
