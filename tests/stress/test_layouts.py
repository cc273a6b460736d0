"""Whatever the shape, type and layout of the rows, every estimator gives the right model."""

import pickle
import re
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

import hingemix as hm
from tests.stress.estimators import ESTIMATORS, dense, plain_scores, targets
from tests.stress.seeded import for_seeds, pick

# NumPy would take a NaN in the model for a match with the NaN computed from it.
assert_allclose = partial(np.testing.assert_allclose, equal_nan=False)

# Either side of the widths of vectors and tiles.
_ROWS = (4, 5, 7, 8, 15, 16, 17, 31, 33, 47, 49, 63, 64, 65, 97, 129, 257)
_FEATURES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 129)
_TYPES = ("?", "u1", "u1", "i1", "i2", ">i4", "u8", "f2", "f4", "f4", "f8", "f8", ">f8", "g", "O")


def _unaligned(X):
    if X.dtype == object:
        return X
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


def _read_only(X):
    X.flags.writeable = False
    return X


def _untidy_csr(X):
    """64-bit indices in falling order, with every zero stored, and then stored again."""
    n, d = X.shape
    values = np.hstack([X[:, ::-1], np.zeros_like(X)]).ravel()
    matrix = sparse.csr_array(
        (values, np.tile(np.arange(d)[::-1], 2 * n), np.arange(n + 1) * 2 * d), X.shape
    )
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    return matrix


def _strided_csr(X):
    matrix = sparse.csr_matrix(X)
    for name in ("data", "indices", "indptr"):
        setattr(matrix, name, _read_only(np.repeat(getattr(matrix, name), 2)[::2]))
    return matrix


_DENSE = (
    np.asfortranarray,
    _unaligned,
    _read_only,
    np.ndarray.tolist,
    np.ma.MaskedArray,
    lambda X: pd.DataFrame(X.astype(X.dtype.newbyteorder("="))),
    lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
)
_SPARSE = (sparse.csr_matrix, sparse.csc_array, sparse.coo_array, _untidy_csr, _strided_csr)


def draw_rows(rng, model):
    """The same rows twice: as a plain float64 array, and as a caller might hold them."""
    shape, dtype = (pick(rng, *_ROWS), pick(rng, *_FEATURES)), np.dtype(pick(rng, *_TYPES))
    values = rng.normal(size=shape) if dtype.kind in "fO" else rng.integers(6, size=shape)
    X = (values * (rng.random(shape) < pick(rng, 1, 0.6))).astype(dtype)
    can_be_sparse = dtype.isnative and dtype not in ("f2", "O")
    layouts = _DENSE + _SPARSE * (can_be_sparse and model.__sklearn_tags__().input_tags.sparse)
    return X.astype(np.float64), pick(rng, *layouts)(X)


def check_layout(rng, name):
    model = ESTIMATORS[name](rng)
    plain, X = draw_rows(rng, model)
    y, before = targets(rng, model, len(plain)), pickle.dumps(X)
    with warnings.catch_warnings():
        # Few rows of many features collapse a mixture; certificates are checked below.
        warnings.simplefilter("ignore", UserWarning)
        try:
            model.fit(X, y if y is None else pick(rng, y, list(y), y.repeat(2)[::2]))
        except ValueError as error:
            # The data are refused for what they hold, and not for how they hold it.
            with pytest.raises(ValueError, match=re.escape(str(error)[:12])):
                clone(model).fit(plain, y)
            return
        _check_model(model, X, plain, y)
    assert pickle.dumps(X) == before


def _check_model(model, X, plain, y):
    if isinstance(model, hm.PolynomialKernelMap):
        mapped = dense(model.transform(X)).astype(np.float64)
        kernel = (plain @ plain.T + model.coef0) ** model.degree
        assert_allclose(mapped @ mapped.T, kernel, atol=1e-5 * kernel.max())
    elif hasattr(model, "estimators_"):
        _check_ensemble(model, X, plain)
    else:
        _check_single(getattr(model, "best_estimator_", model), X, plain, y)


def _check_ensemble(model, X, plain):
    members = list(zip(model.estimators_, model.estimators_features_, strict=True))
    if not is_classifier(model):
        expected = np.mean([one.predict(plain[:, used]) for one, used in members], axis=0)
        assert_allclose(model.predict(X), expected, atol=1e-3 * max(1, np.abs(expected).max()))
    else:
        shares = model.predict_proba(X)
        assert_allclose(shares.sum(axis=1), 1)
        # A decision within rounding of zero may fall either way.
        assert np.isclose(shares, model.predict_proba(plain), atol=1e-3).mean() > 0.7


def _check_single(model, X, plain, y):
    expected, scale = plain_scores(model, plain)
    method = "score_samples" if hasattr(model, "means_") else "decision_function"
    found = getattr(model, method, model.predict)(X)
    assert_allclose(found.ravel(), expected.ravel(), atol=1e-4 * scale + 1e-9)
    if isinstance(model, hm.GaussianMixture):
        assert_allclose(model.weights_ @ model.means_, plain.mean(axis=0), atol=1e-4)
    elif isinstance(model, hm.BayesianGaussianMixture):
        assert_allclose(model.mean_prior_, plain.mean(axis=0), atol=1e-9)
    elif isinstance(model, hm.PegasosClassifier):
        assert_allclose(model.coef_, clone(model).fit(plain, y).coef_, atol=1e-4)
    elif not model.certificate_.converged:
        # On noise, a ν-machine's optimum can be w = 0, or have no margin.
        assert isinstance(model, hm.NuSVC | hm.OneClassSVM)
        allows_zero = model.certificate_.dual < 1e-8 and model.certificate_.primal > -1e-8
        assert allows_zero or model.kernel == "sigmoid"
    else:
        assert hm.certify(model, plain, y).gap <= 1.1 * getattr(model, "max_gap", model.tol)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_any_shape_type_and_layout(name, level):
    for_seeds(20, check_layout, name)
