"""Extreme values, weights and settings give a finite model or a refusal that names its cause."""

import re
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import is_regressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

import hingemix as hm
from tests.stress.estimators import ESTIMATORS, answers, dense, plain_scores, targets
from tests.stress.seeded import for_seeds, pick

_SIZES = (5e-324, 1e-300, 1e-160, 1e-45, 1e-20, 1e-8, 1e8, 1e19, 1e38, 1e80, 1e154, 1e300, 1.7e308)
_SETTINGS = ("C", "gamma", "coef0", "epsilon", "lamda", "nu", "reg_covar", "intercept_scaling")
_NAMES_A_CAUSE = re.compile(
    r"\b(X|y|C|nu|ν|λ|gamma|coef0|lamda|reg_covar|weights?|sample_weight|[Ss]cale|Rescale|class"
    r"|intercept_scaling|(n_)?samples?|rows)\b"
)


def distort(rng, values):
    """One of the ways in which real numbers go wild."""
    values, size = np.clip(values, -1, 1), pick(rng, *_SIZES)
    kind = pick(rng, "scaled", "shifted", "outlier", "column", "repeated", "constant")
    if kind == "scaled":
        values *= size
    elif kind == "shifted":
        values += size
    elif kind == "outlier":
        values.flat[rng.integers(values.size)] = pick(rng, size, -size)
    elif kind == "column":
        values.T[0] *= size
    elif kind == "repeated":
        values = values[rng.integers(min(2, len(values)), size=len(values))]
    else:
        values[:] = pick(rng, 0, size)
    return values


def store(rng, model, X):
    if pick(rng, True, False, False):
        largest = np.finfo(np.float32).max
        X = np.clip(X, -largest, largest).astype(np.float32)
    is_sparse = model.__sklearn_tags__().input_tags.sparse and pick(rng, True, False, False)
    return sparse.csr_array(X) if is_sparse else X


def draw_case(rng, name):
    """A model, the arguments of its fit, and rows to predict. One or two things are extreme."""
    model = ESTIMATORS[name](rng)
    wild = rng.choice(["X", "X", "y", "weights", "setting", "new rows"], pick(rng, 1, 1, 2))
    X = rng.normal(size=(pick(rng, 2, 6, 6, 20, 20, 20, 70, 70, 260), pick(rng, 1, 2, 5, 18)))
    fit = {"X": store(rng, model, distort(rng, X) if "X" in wild else X)}
    fit["y"] = targets(rng, model, len(X))
    if "y" in wild and is_regressor(model):
        fit["y"] = distort(rng, fit["y"])
    if "weights" in wild and has_fit_parameter(model, "sample_weight"):
        fit["sample_weight"] = np.abs(distort(rng, rng.random(len(X))))
    settings = [key for key in model.get_params() if key.split("__")[-1] in _SETTINGS]
    if "setting" in wild and settings:
        model.set_params(**{pick(rng, *settings): pick(rng, *_SIZES)})
    return model, fit, store(rng, model, distort(rng, X)) if "new rows" in wild else fit["X"]


def check_extreme(rng, name):
    model, fit, new_rows = draw_case(rng, name)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("error", RuntimeWarning)
        try:
            model.fit(**fit)
            _check_fit(getattr(model, "best_estimator_", model), fit, warned)
            found = answers(model, new_rows)
        except ValueError as error:
            assert _NAMES_A_CAUSE.search(str(error)), error
            return
    for method, values in found.items():
        assert np.isfinite(dense(values)).all(), method
    if "predict_proba" in found:
        np.testing.assert_allclose(found["predict_proba"].sum(axis=1), 1, rtol=1e-5)


def _check_fit(model, fit, warned):
    for name in ("coef_", "dual_coef_", "intercept_", "weights_", "means_", "covariances_"):
        assert np.isfinite(dense(vars(model).get(name, 0))).all(), name
    if not hasattr(model, "certificate_") or hasattr(model, "estimators_"):
        return
    assert not np.isnan(model.certificate_.gap)
    if not model.certificate_.converged:
        assert warned
    elif not model.certificate_.stationarity_only:
        _check_optimum(model, fit)


def _check_optimum(model, fit):
    """The objective, computed afresh, is near the dual bound, or as near as rounding can show."""
    afresh = hm.certify(model, **fit)
    # Of several binary problems, the two certificates may describe different ones.
    primal, dual = afresh.primal, (afresh if len(model.intercept_) > 1 else model.certificate_).dual
    with np.errstate(all="ignore"):
        scale = max(1.0, plain_scores(model, dense(fit["X"]).astype(np.float64))[1])
        scale += np.abs(fit["y"]).max() if is_regressor(model) else 0
        costs = getattr(model, "C", 1) * np.sum(fit.get("sample_weight", fit["X"].shape[0]))
        rounding = 1e-12 * costs * scale ** (1 + ("squared" in getattr(model, "loss", "")))
        allowed = 2 * getattr(model, "max_gap", model.tol) * abs(primal) + rounding + 1e-300
    assert np.isfinite([primal, dual]).all()
    assert primal - dual <= allowed


@pytest.mark.parametrize("name", ESTIMATORS)
def test_extreme_input(name):
    for_seeds(40, check_extreme, name)


@pytest.mark.parametrize("model", [hm.LinearSVC(), hm.PegasosClassifier(), hm.SVC(kernel="linear")])
def test_scores_that_overflow_are_refused(model):
    model.fit([[-0.1, 0.1], [0.1, -0.1]] * 50, [0, 1] * 50)
    with pytest.raises(ValueError, match=r"the value 1\.7e\+308"):
        model.predict([[1.7e308, -1.7e308]])


def test_a_start_that_rounding_makes_look_optimal_has_not_converged():
    y = np.random.default_rng(0).normal(size=20)
    with pytest.warns(ConvergenceWarning, match="Scale the data"):
        hm.NuSVR(kernel="linear").fit(np.full((20, 5), 1e19), y, np.linspace(0.1, 0.8, 20))


def test_bagging_takes_no_huge_score_for_that_of_an_absent_class():
    X, y = np.random.default_rng(0).normal(size=(60, 4)) * 1e19, np.arange(60) % 3
    bag = hm.BaggingClassifier(hm.PegasosClassifier(), 3, random_state=0).fit(X, y)
    expected = np.mean([member.decision_function(X) for member in bag.estimators_], axis=0)
    np.testing.assert_allclose(bag.decision_function(X), expected)


def test_certify_agrees_with_a_nu_classifier_that_has_no_margin():
    X, y = np.random.default_rng(0).integers(6, size=(30, 2)), np.arange(30) % 2
    with pytest.warns(ConvergenceWarning):
        model = hm.NuSVC(kernel="sigmoid").fit(X, y)
    assert hm.certify(model, X, y).primal == pytest.approx(model.certificate_.primal, rel=0.01)
