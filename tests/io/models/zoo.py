"""A small fitted model of every kind, and ways to compare them."""

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.model_selection import StratifiedKFold

import hingemix as hm
from hingemix.svm import KernelModel

METHODS = ("predict", "decision_function", "predict_proba", "score_samples", "transform")

# No random generator, so that the rows of the stored files never change.
_STEPS = np.arange(30)
CODES = _STEPS % 3
X = np.round(np.sin(np.outer(_STEPS + 1, [1.3, 2.9, 4.1])) + 1.5 * np.eye(3)[CODES], 3)
NAMES = np.array(["ash", "birch", "cedar"])[CODES]
SIGNS = np.where(CODES == 0, -1, 1)
VALUES = X @ [1.0, -2.0, 0.5]
SPARSE = sparse.csr_array(np.where(X > 0.3, X, 0))
BYTES = (50 * (X + 1)).astype(np.uint8)

#: By name: the unfitted model, its rows and its targets.
ZOO = {
    "pegasos": lambda: (hm.PegasosClassifier(0.1, average=True, curve_points=3), X, NAMES),
    "linear_svc": lambda: (hm.LinearSVC(loss="hinge", class_weight={-1: 2.0}), SPARSE, SIGNS),
    "linear_svr": lambda: (hm.LinearSVR(), X, VALUES),
    "svc": lambda: (hm.SVC(probability=True, random_state=0), X, NAMES),
    "svc_bytes": lambda: (hm.SVC(kernel="poly", degree=2), BYTES, SIGNS),
    "svc_sparse": lambda: (hm.SVC(kernel="linear"), sparse.csr_matrix(SPARSE), CODES),
    "svc_precomputed": lambda: (hm.SVC(kernel="precomputed"), X @ X.T, CODES),
    "nu_svc": lambda: (hm.NuSVC(nu=0.3), X.astype(np.float32), SIGNS),
    "svr": lambda: (hm.SVR(), SPARSE, VALUES),
    "svr_without_support": lambda: (hm.SVR(epsilon=100), X, VALUES),
    "nu_svr": lambda: (hm.NuSVR(), X, VALUES),
    "one_class": lambda: (hm.OneClassSVM(nu=0.3), X, None),
    "nystroem_svc": lambda: (hm.NystroemSVC(9, probability=True), X, NAMES),
    "nystroem_svr": lambda: (hm.NystroemSVR(8), SPARSE, VALUES),
    "polynomial_map": lambda: (hm.PolynomialKernelMap(coef0=1), X, None),
    "mixture": lambda: (hm.GaussianMixture(2, covariance_type="VEV", random_state=0), X, None),
    "bayesian_mixture": lambda: (hm.BayesianGaussianMixture(3, random_state=0), X, None),
    "mixture_search": lambda: (
        hm.GaussianMixtureSearch(range(1, 3), ["EII", "tied"], random_state=0),
        X,
        None,
    ),
    "tuned": lambda: (
        hm.SVCCV([1, 10], [0.5, "scale"], StratifiedKFold(2, shuffle=True, random_state=0)),
        X,
        NAMES,
    ),
    "tuned_regressor": lambda: (hm.SVRCV([1, 10], [0.5], 2, epsilons=[0, 0.2]), X, VALUES),
    "bagged_svc": lambda: (hm.BaggingClassifier(hm.SVC(), 3, random_state=0), SPARSE, NAMES),
    "bagged_rare_class": lambda: (
        hm.BaggingClassifier(hm.PegasosClassifier(0.1), 4, max_features=2, random_state=0),
        X,
        _STEPS == 7,
    ),
    "bagged_svr": lambda: (
        hm.BaggingRegressor(hm.SVR(), 3, max_samples=3, oob_score=True, random_state=0),
        X,
        VALUES,
    ),
}


def fitted(name):
    """The model and its rows."""
    model, rows, targets = ZOO[name]()
    return model.fit(rows, targets), rows


def outputs(model, rows):
    found = {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}
    return {name: one.toarray() if sparse.issparse(one) else one for name, one in found.items()}


def assert_same(left, right, where="model"):
    """Equal in type and value, all the way down."""
    if isinstance(left, float):
        assert left == right or (left != left and right != right), where
        return
    assert type(left) is type(right), where
    if isinstance(left, dict):
        assert left.keys() == right.keys(), where
        for key in left:
            assert_same(left[key], right[key], f"{where}.{key}")
    elif isinstance(left, list | tuple):
        assert_same(dict(enumerate(left)), dict(enumerate(right)), where)
    elif sparse.issparse(left):
        assert_same(left.toarray(), right.toarray(), where)
    elif isinstance(left, np.ndarray):
        assert (left.dtype, left.shape) == (right.dtype, right.shape), where
        assert_same(left.tolist(), right.tolist(), where)
    elif isinstance(left, BaseEstimator) or hasattr(left, "get_n_splits"):
        assert_same(vars(left), vars(right), where)
    elif isinstance(left, KernelModel):
        assert_same(left.__getstate__(), right.__getstate__(), where)
    else:
        assert left == right, where
