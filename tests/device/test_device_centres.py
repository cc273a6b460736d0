"""Passes of the machines on centres through PyTorch."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier

from hingemix import NystroemSVC, NystroemSVR, certify
from hingemix.svm._nystroem import solver
from tests.scale.samples import classes, in_blocks

CASES = {
    "two classes": (NystroemSVC(20), 2, np.asarray),
    "four classes": (NystroemSVC(30, decision_function_shape="ovo"), 4, np.float32),
    "far away": (NystroemSVC(20, gamma=0.3), 2, lambda X: X + 1e7 * (X[:, :1] > 1)),
    "polynomial": (NystroemSVR(20, kernel="poly", degree=2), 2, sparse.csr_array),
    "streamed": (NystroemSVR(20), 2, lambda X: in_blocks(X, 500)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_device_reaches_the_native_optimum(case, device, monkeypatch):
    monkeypatch.setattr(solver, "_WORK_OF_PYTHON", 0)
    model, n_classes, convert = CASES[case]
    X, y = classes(1200, 5, n_classes)
    rows, weights = convert(X), np.arange(len(y)) % 3
    native = clone(model).set_params(tol=1e-9).fit(rows, y, weights)
    ours = clone(native).set_params(device=device).fit(rows, y, weights)
    assert certify(ours, rows, y, weights).converged
    method = "decision_function" if is_classifier(model) else "predict"
    assert np.abs(getattr(ours, method)(rows) - getattr(native, method)(rows)).max() <= 1e-3


def test_a_pass_stays_on_the_card(card):
    X, y = classes(20_000, 10)
    model = NystroemSVC(20, device="cuda").fit(X, y)
    per_pass = 8 * 2 * (20 + 4)
    assert X.nbytes <= card.bytes_sent <= 1.25 * X.nbytes
    assert model.n_iter_[0] * per_pass <= card.bytes_fetched <= 50 * per_pass


def test_rows_that_do_not_fit_are_sent_in_each_pass(card):
    X, y = classes(1500, 100)
    card.free_bytes = card.capacity = X.nbytes * 3
    model = NystroemSVC(5, device="cuda").fit(X, y)
    assert card.bytes_sent >= model.n_iter_[0] * X.nbytes
    assert certify(model, X, y).converged


def test_refusals(torch):
    X, y = classes(100)
    with pytest.raises(ValueError, match="cannot be used with a callable kernel"):
        NystroemSVC(kernel=np.inner, device="cpu").fit(X, y)
    with pytest.raises(ValueError, match="cannot be used with Dask"):
        NystroemSVC(device="cpu").fit(pytest.importorskip("dask.array").from_array(X), y)
