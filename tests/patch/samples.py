"""Data, and comparisons with scikit-learn's own results."""

import warnings

import numpy as np
from scipy import sparse


def blobs(n_classes=3, n_rows=240, n_features=5, seed=0):
    """Classes that overlap and differ in size. A fifth of the values are zero."""
    random = np.random.default_rng(seed)
    shares = np.linspace(1, 1.6, n_classes)
    y = random.choice(n_classes, n_rows, p=shares / shares.sum())
    X = random.normal(size=(n_rows, n_features)) + random.normal(size=(n_classes, n_features))[y]
    return X * (random.random(X.shape) > 0.2), y


def reasons(calls):
    return {reason for _, _, reason in calls if reason}


def assert_sped_up(calls, *steps):
    assert not reasons(calls)
    assert {step for _, step, _ in calls} == set(steps)


def dense(value):
    return value.toarray() if sparse.issparse(value) else value


def assert_same_attributes(ours, theirs, tolerance, *, but=()):
    """Public and private ones: the same names, types, shapes and values."""
    assert type(ours) is type(theirs)
    assert vars(ours).keys() == vars(theirs).keys()
    for name, expected in vars(theirs).items():
        found = vars(ours)[name]
        assert type(found) is type(expected), name
        assert getattr(found, "dtype", None) == getattr(expected, "dtype", None), name
        assert np.shape(found) == np.shape(expected), name
        if name in but:
            continue
        if np.asarray(dense(expected)).dtype.kind == "f":
            np.testing.assert_allclose(
                dense(found), dense(expected), *[tolerance] * 2, err_msg=name
            )
        else:
            np.testing.assert_equal(found, expected, err_msg=name)


def error_and_warnings(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function()
            error = None
        except Exception as raised:
            error = type(raised), str(raised), type(raised.__context__)
    return error, [(each.category, str(each.message)) for each in caught]
