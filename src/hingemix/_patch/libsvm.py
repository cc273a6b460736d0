"""LIBSVM's training and prediction, as scikit-learn calls them, on our kernel machines.

scikit-learn has one compiled module for dense rows and one for sparse rows. Their functions take
the same things in different forms. ``Dense`` and ``Sparse`` turn those into a ``Problem`` to train
or a ``Machine`` that predicts.

LIBSVM's decision for a pair of classes favours the first. That holds for two classes as well, where
the public attributes of scikit-learn, and ours, have the opposite sign.
"""

import math
from collections.abc import Callable
from functools import partial, partialmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn import get_config

from hingemix import svm
from hingemix._compute.rows import Floats
from hingemix._patch.fallback import (
    ALTERED,
    LEAST_WORK,
    TOO_SMALL,
    attempt,
    fit_quietly,
    quietly,
    require,
)
from hingemix._patch.stand_in import StandIn

# In the order of LIBSVM's numbers for them.
_MACHINES = ("SVC", "NuSVC", "OneClassSVM", "SVR", "NuSVR")
_KERNELS = ("linear", "poly", "rbf", "sigmoid", "precomputed")
_CLASSIFIERS = _MACHINES[:2]
# Work is counted in LIBSVM's multiplications. A kernel value costs this much beside its features.
_COST_OF_A_VALUE = 40
# On the same rows, LIBSVM needs about this many times the kernel values of a C-classifier.
_EFFORT = {"SVC": 1, "NuSVC": 4, "OneClassSVM": 2.5, "SVR": 10, "NuSVR": 8}
_EFFORT_OF_PROBABILITIES = 3
# LIBSVM's own limit allows this many steps for each row. A lower one may be meant to end the fit.
_AMPLE_STEPS_PER_ROW = 100
# A multiplier this close to its bound is at it, but for rounding.
_AT_BOUND = 1 - 1e-9
# The outputs of all free support vectors lie within ``tol``, so some of them give their mean.
_MOST_FREE_VECTORS = 128
_GIVEN_KERNEL = "with a precomputed or callable kernel, LIBSVM is as fast"
_NO_FREE_VECTOR = "no support vector is free, so LIBSVM's rounding chooses the intercept"


class Solution(NamedTuple):
    """What ``libsvm.fit`` returns."""

    support: NDArray[np.int32]
    vectors: Any
    counts: NDArray[np.int32]
    coefficients: Floats
    intercepts: Floats
    slopes: Floats
    offsets: Floats
    status: int
    steps: NDArray[np.intc]


class Problem(NamedTuple):
    """The arguments of ``libsvm.fit``, under its names."""

    X: Any
    y: Floats
    svm_type: int
    kernel: str
    degree: int
    gamma: float
    coef0: float
    tol: float
    C: float
    class_weight: Floats
    sample_weight: Floats
    nu: float
    cache_size: float
    epsilon: float
    shrinking: int
    probability: int
    max_iter: int
    random_seed: int

    def solve(self) -> Solution:
        name = _MACHINES[self.svm_type]
        self._require_ours(name)
        X, y, weights = self._weighted_rows(name)
        machine = self._estimator(name)
        fit_quietly(machine, X, y, weights)
        require(machine.certificate_.converged, "hingemix's solver did not converge")
        model = machine._model
        # Where all bounds are equal, LIBSVM's sums are exact, and it takes our intercept.
        if name == "NuSVC" or (name == "SVC" and (self.class_weight != 1).any()):
            require(_has_free_vectors(machine, weights), _NO_FREE_VECTOR)
        sign = getattr(model, "sign", 1.0)
        return Solution(
            model.support,
            _support_vectors(model, X),
            # LIBSVM gives two classes to the machines that have none.
            model.counts if name in _CLASSIFIERS else model.counts.repeat(2),
            np.ascontiguousarray(sign * model.dense_coefficients),
            _mean_intercept(model, X, weights, self.tol)
            if name == "OneClassSVM"
            else sign * model.intercepts,
            getattr(model, "slopes", np.empty(0)),
            getattr(model, "offsets", np.empty(0)),
            0,
            np.atleast_1d(machine.n_iter_).clip(max=2**31 - 1).astype(np.intc),
        )

    def _require_ours(self, name: str) -> None:
        n_rows = self.X.shape[0]
        effort = _EFFORT[name] * (_EFFORT_OF_PROBABILITIES if self.probability else 1)
        work = effort * n_rows * (self.X.size + _COST_OF_A_VALUE * n_rows)
        require(self.kernel != "precomputed", _GIVEN_KERNEL)
        require(work >= LEAST_WORK["kernel fit"], TOO_SMALL)
        require(
            self.max_iter == -1 or self.max_iter >= _AMPLE_STEPS_PER_ROW * n_rows,
            "a low max_iter counts LIBSVM's steps",
        )
        require(math.isfinite(self.C), "C is infinite")
        kernel = svm.Kernel(self.kernel, self.gamma, self.coef0, self.degree)
        require(
            kernel.definition.is_definite(kernel),
            "the kernel is indefinite, so another solver may reach another local optimum",
        )
        if sparse.issparse(self.X):
            require(self.X.has_canonical_format, "X has repeated entries")

    def _weighted_rows(self, name: str) -> tuple[Any, NDArray, Floats]:
        """The rows, their targets, and weights that include those of their classes."""
        X, weights = self.X, self.sample_weight
        y: NDArray = self.y
        weights = weights if len(weights) else np.ones(len(y))
        is_valid = weights.ndim == 1 and weights.min() >= 0 and weights.max() < np.inf
        require(is_valid, "a weight is negative or not a number")
        if not (has_weight := weights > 0).all():
            require(has_weight.any(), "no row has weight")
            # LIBSVM drops these rows first, and ``support_`` then counts without them.
            X, y, weights = X[has_weight], y[has_weight], weights[has_weight]
        if name in _CLASSIFIERS:
            y = y.astype(np.int64)
            # LIBSVM's ν-classifier ignores the weights of classes.
            weights = weights * self.class_weight[y] if name == "SVC" else weights
            totals = np.bincount(y, weights, len(self.class_weight))
            require((totals > 0).all(), "a class has no weight")
        return X, y, weights

    def _estimator(self, name: str) -> Any:
        """Ours, with LIBSVM's rule for stopping and no other."""
        kind = getattr(svm, name)
        given = {key: value for key, value in self._asdict().items() if key != "class_weight"}
        given |= {"shrinking": bool(self.shrinking), "probability": bool(self.probability)}
        given |= {"random_state": int(self.random_seed), "max_gap": None}
        options = {key: given[key] for key in given.keys() & kind._parameter_constraints.keys()}
        if not self.probability:
            return kind(**options)
        require(name in _CLASSIFIERS, "hingemix has probabilities for classifiers only")
        from hingemix._patch.probability import CALIBRATED

        return CALIBRATED[name](**options)


def _support_vectors(model: Any, X: Any) -> Any:
    """The model's own copy, if it is just those rows as they were given."""
    vectors = model.vectors
    is_same = vectors.dtype == X.dtype and np.array_equal(
        model.vector_rows, np.arange(vectors.shape[0])
    )
    return vectors if is_same else X[model.support]


def _has_free_vectors(classifier: Any, weights: Floats) -> bool:
    """Whether each pair has a multiplier between its bounds, which fixes its intercept."""
    model = classifier._model
    shares = np.abs(model.dense_coefficients) / weights[model.support]
    pairs = svm.pairs_of_each_class(len(model.counts)).repeat(model.counts, axis=0).T
    # A ν-classifier's multipliers are divided by its margin, and their bound with them.
    bounds = np.full(len(model.intercepts), getattr(classifier, "C", 0.0), np.float64)
    np.maximum.at(bounds, pairs, shares)
    is_free = (shares > 0) & (shares < _AT_BOUND * bounds[pairs])
    return bool(np.bincount(pairs[is_free], minlength=len(bounds)).all())


def _mean_intercept(model: Any, X: Any, weights: Floats, tol: float) -> Floats:
    """LIBSVM centres the free support vectors on the boundary. Our own class keeps them inside."""
    free = model.support[model.dense_coefficients[0] < _AT_BOUND * weights[model.support]]
    require(len(free), _NO_FREE_VECTOR)
    some = free[:: -(-len(free) // _MOST_FREE_VECTORS)]
    intercepts = model.intercepts - quietly(model.decide, X[some], None).mean()
    # A linear kernel gives this if the origin lies among the rows.
    require(abs(intercepts[0]) > tol, "the optimum is near zero, so rounding chooses the labels")
    return intercepts


class Machine(NamedTuple):
    """A fitted machine as LIBSVM holds it. It is read anew for each call, so edits take effect."""

    vectors: Any
    counts: NDArray[np.int32]
    coefficients: Floats
    intercepts: Floats
    slopes: Floats
    offsets: Floats
    svm_type: int
    kernel: str
    degree: int
    gamma: float
    coef0: float

    def decision_function(self, X: Any) -> Floats:
        return self._decide(X, lambda model, decisions: decisions)

    def predict(self, X: Any) -> Floats:
        if _MACHINES[self.svm_type] in _CLASSIFIERS:
            return self._decide(X, _most_votes)
        values = self.decision_function(X)[:, 0]
        is_one_class = _MACHINES[self.svm_type] == "OneClassSVM"
        return np.where(values > 0, 1.0, -1.0) if is_one_class else values

    def predict_proba(self, X: Any) -> Floats:
        from hingemix._patch.probability import couple

        require(self.slopes.shape == self.offsets.shape == self.intercepts.shape, ALTERED)
        return self._decide(
            X, lambda _, decisions: couple(decisions * self.slopes + self.offsets, len(self.counts))
        )

    def _decide(self, X: Any, finish: Callable[[Any, Floats], NDArray]) -> NDArray:
        """The model has LIBSVM's signs, so ``finish`` may use its votes but not its classes."""
        rows = np.arange(self.vectors.shape[0])
        is_classifier = _MACHINES[self.svm_type] in _CLASSIFIERS
        counts = self.counts if is_classifier else np.array([len(rows)], np.int32)
        n_lines = len(counts) - 1 if is_classifier else 1
        require(
            self.vectors.shape[1] == X.shape[1]
            and counts.sum() == len(rows)
            and counts.min() >= 0
            and self.coefficients.size == n_lines * len(rows)
            and self.intercepts.shape == (n_lines * (n_lines + 1) // 2,)
            and self.vectors.dtype == self.coefficients.dtype == self.intercepts.dtype == X.dtype,
            ALTERED,
        )
        kernel = svm.Kernel(self.kernel, float(self.gamma), float(self.coef0), int(self.degree))
        coefficients = np.ascontiguousarray(self.coefficients).reshape(n_lines, -1)
        parts = kernel, self.vectors, rows, rows, counts, coefficients, self.intercepts
        if is_classifier:
            has_weight = np.ones(len(counts), bool)
            model: Any = svm.OneVsOneModel(*parts, has_weight, self.slopes, self.offsets, False)
        else:
            model = svm.KernelModel(*parts)
        return quietly(model.decide, X, None, partial(finish, model))


def _most_votes(model: Any, decisions: Floats) -> Floats:
    return model.votes(decisions, with_margins=False).argmax(axis=1).astype(np.float64)


def _require_ours_to_predict(method: str, kernel: str, counts: NDArray, sizes: tuple) -> None:
    """``sizes`` has the numbers of rows, of support vectors, and of the values that those store."""
    n_rows, n_vectors, n_values = sizes
    require(kernel != "precomputed", _GIVEN_KERNEL)
    # We read the support vectors once more than LIBSVM does, which one row cannot repay.
    work = (n_rows - 1) * (n_values + _COST_OF_A_VALUE * n_vectors)
    # Coupling takes some calls to NumPy for each class.
    n_stages = 1 + len(counts) * (method == "predict_proba")
    require(n_vectors and work >= n_stages * LEAST_WORK["kernel prediction"], TOO_SMALL)


class Dense(StandIn):
    def fit(self, X: Floats, y: Floats, **options: Any) -> tuple:
        def ours() -> Solution:
            self.require_silence()
            return Problem(X, y, **options).solve()

        name = _MACHINES[options["svm_type"]]
        return attempt(name, "fit", ours, lambda: self.module.fit(X, y, **options))

    def _apply(self, method: str, X: Floats, support: NDArray, *arrays: Any, **options: Any) -> Any:
        def ours() -> Floats:
            vectors, counts = arrays[:2]
            sizes = len(X), len(vectors), vectors.size
            _require_ours_to_predict(method, options["kernel"], counts, sizes)
            require(vectors.flags.c_contiguous, ALTERED)
            kernel = {key: value for key, value in options.items() if key != "cache_size"}
            return getattr(Machine(*arrays, **kernel), method)(X)

        theirs = partial(getattr(self.module, method), X, support, *arrays, **options)
        return attempt(_MACHINES[options["svm_type"]], "predict", ours, theirs)

    predict = partialmethod(_apply, "predict")
    predict_proba = partialmethod(_apply, "predict_proba")
    decision_function = partialmethod(_apply, "decision_function")


class Sparse(StandIn):
    def libsvm_sparse_train(self, *arguments: Any) -> tuple:
        width, values, columns, starts, y, svm_type, kernel, *options = arguments

        def ours() -> tuple:
            self.require_silence()
            X = sparse.csr_array((values, columns, starts), shape=(len(y), width))
            found = Problem(X, y, svm_type, _KERNELS[kernel], *options).solve()
            wants_array = get_config().get("sparse_interface") == "sparray"
            vectors = (sparse.csr_array if wants_array else sparse.csr_matrix)(found.vectors)
            arrays = found.coefficients.ravel(), found.intercepts, found.counts
            return found.support, vectors, *arrays, *found[5:]

        theirs = partial(self.module.libsvm_sparse_train, *arguments)
        return attempt(_MACHINES[svm_type], "fit", ours, theirs)

    def _apply(self, method: str, *arguments: Any) -> Floats:
        rows, vectors = arguments[:3], arguments[3:6]
        coefficients, intercepts, svm_type, kernel, degree, gamma, coef0 = arguments[6:13]
        counts, slopes, offsets = arguments[-3:]

        def ours() -> Floats:
            n_rows, n_vectors = len(rows[2]) - 1, len(vectors[2]) - 1
            sizes = n_rows, n_vectors, len(vectors[0])
            _require_ours_to_predict(method, _KERNELS[kernel], counts, sizes)
            # LIBSVM is not told the number of features.
            width = 1 + int(max(rows[1].max(initial=0), vectors[1].max(initial=0)))
            X = sparse.csr_array(rows, shape=(n_rows, width))
            stored = sparse.csr_array(vectors, shape=(n_vectors, width))
            require(
                X.has_canonical_format and stored.has_canonical_format, "X has repeated entries"
            )
            arrays = stored, counts, coefficients, intercepts, slopes, offsets
            machine = Machine(*arrays, svm_type, _KERNELS[kernel], degree, gamma, coef0)
            return getattr(machine, method)(X)

        theirs = partial(getattr(self.module, f"libsvm_sparse_{method}"), *arguments)
        return attempt(_MACHINES[svm_type], "predict", ours, theirs)

    libsvm_sparse_predict = partialmethod(_apply, "predict")
    libsvm_sparse_predict_proba = partialmethod(_apply, "predict_proba")
    libsvm_sparse_decision_function = partialmethod(_apply, "decision_function")
