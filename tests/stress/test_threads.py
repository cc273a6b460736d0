"""Problems large enough to be shared among threads, whose results must not show it.

`python3 dev.py sanitize --threads` runs these under ThreadSanitizer.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import hingemix as hm
from tests.stress.estimators import answers, dense


def with_gaps(X):
    return np.where(X % 37 == 0, np.nan, X / 255)


STORAGE = {
    "bytes": lambda X: X,
    "scaled": lambda X: X / 255,
    "float32": lambda X: np.sqrt(X, dtype=np.float32) / 16,
    "sparse": lambda X: sparse.csr_array(np.sqrt(X / 255) * (X % 8 == 0)),
    "gaps": with_gaps,
}
# The model, and the rows, features, classes and storage of its data.
CASES = [
    (hm.PegasosClassifier(epochs=4), 6000, 400, 5, "scaled"),
    (hm.PegasosClassifier(epochs=2, average=True), 3000, 100, 5, "sparse"),
    (hm.LinearSVC(C=1e-5), 12_000, 200, 2, "bytes"),
    (hm.LinearSVC(C=0.1, loss="hinge"), 3000, 100, 4, "float32"),
    (hm.LinearSVC("l1", C=0.1), 2000, 200, 4, "sparse"),
    (hm.SVC(cache_size=4), 3000, 64, 2, "bytes"),
    (hm.SVC(), 2000, 64, 2, "float32"),
    (hm.SVC(probability=True), 1500, 100, 5, "scaled"),
    (hm.NuSVC(nu=0.2), 1500, 200, 2, "sparse"),
    (hm.SVR(), 1000, 64, 2, "float32"),
    (hm.SVCCV([1, 10], ["scale", 0.1], cv=3), 900, 64, 3, "float32"),
    (hm.SVCCV([0.1, 1], cv=2, kernel="linear"), 2000, 120, 3, "scaled"),
    (hm.BaggingClassifier(hm.SVC(), 6), 1000, 64, 2, "scaled"),
    (hm.BaggingClassifier(hm.LinearSVC(C=0.1), 4), 2500, 100, 2, "scaled"),
    (hm.PolynomialKernelMap(), 4000, 40, 2, "float32"),
    (hm.GaussianMixture(4), 30_000, 16, 4, "float32"),
    (hm.GaussianMixture(4, covariance_type="tied"), 60_000, 16, 4, "scaled"),
    (hm.GaussianMixture(4, covariance_type="diag"), 60_000, 16, 4, "bytes"),
    (hm.GaussianMixture(3), 12_000, 12, 3, "gaps"),
    (hm.GaussianMixtureSearch([2, 3], ["EII", "VVE"]), 20_000, 8, 3, "scaled"),
]


@pytest.mark.parametrize(("model", "n_rows", "width", "n_classes", "storage"), CASES, ids=str)
def test_threads_change_nothing(model, n_rows, width, n_classes, storage):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=n_rows)
    centres = rng.integers(40, size=(n_classes, width))
    X = STORAGE[storage]((centres[y] + rng.integers(200, size=(n_rows, width))).astype(np.uint8))
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    expected = answers(model.set_params(n_jobs=1).fit(X, y), X)
    assert expected
    assert all(np.isfinite(dense(values)).all() for values in expected.values())
    model.set_params(n_jobs=4).fit(X, y)
    # Callers may also share one fitted model among threads of their own.
    with ThreadPoolExecutor(2) as callers:
        for found in callers.map(answers, [model] * 2, [X] * 2):
            for method, values in expected.items():
                assert_array_equal(dense(found[method]), dense(values), method)
