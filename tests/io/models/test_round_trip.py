import pickle
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from sklearn import svm
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import RepeatedKFold
from sklearn.pipeline import make_pipeline

import hingemix as hm
from hingemix.io._models.schemas import SCHEMAS
from hingemix.mixture import COVARIANCE_TYPES
from tests.io.models.zoo import (
    BYTES,
    CODES,
    NAMES,
    SIGNS,
    SPARSE,
    ZOO,
    X,
    assert_same,
    fitted,
    outputs,
)


@pytest.fixture(scope="module")
def reloaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.hmx"

    def reload(model):
        hm.save(model, path)
        return hm.load(path)

    return reload


@pytest.mark.parametrize("name", ZOO)
def test_every_attribute_and_output_survives(name, reloaded):
    model, rows = fitted(name)
    loaded = reloaded(model)
    assert_same(model, loaded)
    assert_same(outputs(model, rows), outputs(loaded, rows))
    assert_same(model, pickle.loads(pickle.dumps(loaded)))


def test_the_zoo_has_every_class():
    models = [make()[0] for make in ZOO.values()] + fitted("bagged_rare_class")[0].estimators_
    assert {type(model).__name__ for model in models} == set(SCHEMAS)


@pytest.mark.parametrize("rows", [X, SPARSE])
def test_bagged_machines_store_and_load_one_pool(rows, tmp_path):
    model = hm.BaggingClassifier(hm.SVC(), 5).fit(rows, NAMES, 1 + CODES, groups=np.arange(30) // 2)
    hm.save(model, tmp_path / "model.hmx")
    names = safetensors.numpy.load_file(tmp_path / "model.hmx")
    assert sum(name.endswith(("._pool", "._pool.data")) for name in names) == 1
    loaded = hm.load(tmp_path / "model.hmx")
    assert len({id(member._model.vectors) for member in loaded.estimators_}) == 1
    assert_same(model.estimators_samples_, loaded.estimators_samples_)


@pytest.mark.parametrize(
    "model",
    [
        hm.SVCCV(2, kernel="linear", cv=2),
        hm.SVCCV(2, 2, RepeatedKFold(n_splits=2, n_repeats=2), scoring=["accuracy"], refit=False),
        hm.SVCCV(np.array([1.0, 2.0]), 1, [(np.arange(20), np.arange(20, 30))], probability=True),
        hm.BaggingClassifier(hm.SVCCV(1, 1, 2), 2),
        hm.BaggingClassifier(hm.SVC(), 2, max_features=2),
        hm.BaggingClassifier(hm.LinearSVC(), 2, bootstrap_features=True),
    ],
)
@pytest.mark.parametrize("labels", [SIGNS, NAMES])
def test_other_searches_and_ensembles(model, labels, reloaded):
    model.set_params(random_state=0).fit(pd.DataFrame(X, columns=list("abc")), labels)
    assert_same(model, reloaded(model))


@pytest.mark.parametrize("name", ["svc", "linear_svc", "nu_svr", "one_class"])
def test_a_loaded_svm_can_be_certified_and_warm_started(name, reloaded):
    model, rows, targets = ZOO[name]()
    loaded = reloaded(model.set_params(warm_start=True).fit(rows, targets))
    assert hm.certify(loaded, rows, targets) == hm.certify(model, rows, targets)
    assert_same(model.fit(rows, targets), loaded.fit(rows, targets))


@pytest.mark.parametrize("name", ["pegasos", "mixture"])
def test_partial_fit_goes_on_as_if_never_saved(name, reloaded):
    model = fitted(name)[0]
    loaded = reloaded(model)
    assert_same(model.partial_fit(X[:12], NAMES[:12]), loaded.partial_fit(X[:12], NAMES[:12]))
    assert_same(model, reloaded(model))


@pytest.mark.parametrize("family", COVARIANCE_TYPES)
@pytest.mark.parametrize("rows", [X.astype(np.float32), X[:, :1]])
def test_every_covariance_family(family, rows, reloaded):
    model = hm.GaussianMixture(2, covariance_type=family, random_state=0).fit(rows)
    assert_same(model, reloaded(model))
    assert_same(model.marginal([0]), reloaded(model.marginal([0])))


def test_unusual_but_valid_fits(reloaded):
    with pytest.warns(UserWarning, match="collapsed"):
        collapsed = hm.GaussianMixture(3, reg_covar=0).fit(np.ones((5, 2), np.float32))
    for model in [
        collapsed,
        hm.GaussianMixture(2, max_iter=0, fixed={"means"}, means_init=X[:2].T.copy().T).fit(X),
        hm.GaussianMixture.from_parameters([1, 0], [0, 1], [1, 2]),
        hm.LinearSVC(penalty="l1").fit(X, CODES).sparsify(),
        hm.LinearSVC().fit(X, CODES, CODES > 0),
        hm.SVC(probability=True, max_gap=np.inf, C=np.float32(2)).fit(X, CODES, CODES > 0),
        hm.PolynomialKernelMap(0).set_output(transform="pandas").fit(X),
    ]:
        assert_same(model, reloaded(model))


@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-(2**63), 2**63 - 1]),
        np.array([1, 2**64 - 1], np.uint64),
        np.array([3, 200], np.uint8),
        np.array([3, 200], ">i4"),
        np.array([1.0, 2.0], np.float32),
        np.array(["", "0" * 64]),
        np.array(["=1+1", 'a "b"\n\x00 猫 \ud800'], object),
        np.array(["2024-01-01", "2025-01-01"], "M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(labels, reloaded):
    model = hm.SVC().fit(X, labels[(SIGNS > 0).astype(int)])
    assert_same(model.predict(X).tolist(), reloaded(model).predict(X).tolist())
    assert reloaded(model).classes_.dtype == model.classes_.dtype.newbyteorder("=")


@given(st.lists(st.text(max_size=6), min_size=3, max_size=3, unique=True))
def test_any_text_serves_as_column_names_labels_and_keys(reloaded, words):
    frame, labels = pd.DataFrame(X, columns=words), np.array(words, object)[CODES]
    model = hm.LinearSVC(class_weight={words[0]: 2}).fit(frame, labels)
    assert_same(model, reloaded(model))


@pytest.mark.parametrize(
    "bits", [np.random.MT19937, np.random.PCG64, np.random.Philox, np.random.SFC64]
)
@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.Generator])
def test_a_random_generator_goes_on_with_the_same_draws(kind, bits, reloaded):
    model = hm.PegasosClassifier(random_state=kind(bits(5))).fit(X, SIGNS)
    model.random_state.standard_normal(3)
    loaded = reloaded(model).random_state
    assert_same(deepcopy(model.random_state).standard_normal(9), loaded.standard_normal(9))


def test_the_file_is_safetensors_and_keeps_bytes_as_bytes(tmp_path):
    model = hm.SVC().fit(BYTES, CODES)
    hm.save(model, tmp_path / "a.hmx")
    assert_same(safetensors.numpy.load_file(tmp_path / "a.hmx")["model._pool"].dtype, BYTES.dtype)
    hm.save(hm.load(tmp_path / "a.hmx"), str(tmp_path / "b.hmx"))
    assert (tmp_path / "a.hmx").read_bytes() == (tmp_path / "b.hmx").read_bytes()


class Subclass(hm.SVC):
    pass


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (hm.SVC(kernel=lambda A, B: A @ B.T), "model.kernel is a function"),
        (svm.SVC(), "only hingemix's own"),
        (make_pipeline(hm.SVC()), "Pipeline"),
        (Subclass(), "Subclass"),
        (hm.BaggingClassifier(n_estimators=2), "DecisionTreeClassifier, and only hingemix's own"),
        (hm.SVCCV(1, 1, 2, scoring=lambda model, X, y: 1.0), "model.scoring is a function"),
    ],
)
def test_what_cannot_be_stored_is_refused_and_the_old_file_stays(model, cause, tmp_path):
    path = tmp_path / "model.hmx"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=cause):
        hm.save(model.fit(X, SIGNS), path)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_mistakes_in_calling_save(tmp_path):
    with pytest.raises(NotFittedError):
        hm.save(hm.SVC(), tmp_path / "model.hmx")
    with pytest.raises(ValueError, match=r"save\(model, path\)"):
        hm.save("model.hmx", hm.SVC())
    model = fitted("svc")[0]
    model.intercept_[0] = np.nan
    with pytest.raises(ValueError, match="intercept_ holds NaN"):
        hm.save(model, tmp_path / "model.hmx")
