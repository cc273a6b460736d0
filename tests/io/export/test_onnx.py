"""Exported graphs, run by onnxruntime, against the models' own answers."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.metrics.pairwise import rbf_kernel

import hingemix
from hingemix import SVC, GaussianMixture
from tests.io.export.models import SVMS, fit, make_data, scaled

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def run_file(path, X):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    (source,) = session.get_inputs()
    assert source.type == "tensor(float)"
    answers = session.run(None, {source.name: np.asarray(X, np.float32)})
    for output, answer in zip(session.get_outputs(), answers, strict=True):
        assert list(answer.shape) == [len(X), *output.shape[1:]]
    return dict(zip([output.name for output in session.get_outputs()], answers, strict=True))


@pytest.fixture
def run(cli, tmp_path):
    def export_and_run(model, X):
        hingemix.save(model, tmp_path / "model.hmx")
        outcome = cli("export", tmp_path / "model.hmx", tmp_path / "model.onnx")
        assert outcome.code == 0, outcome.err
        return run_file(tmp_path / "model.onnx", X)

    return export_and_run


def check(run, model, X):
    methods = {
        "prediction" if is_regressor(getattr(model, "estimator", model)) else "label": "predict",
        "probabilities": "predict_proba",
        "scores": "decision_function",
        "log_density": "score_samples",
    }
    if hasattr(model, "decision_function"):
        del methods["log_density"]
    expected = {name: getattr(model, m)(X) for name, m in methods.items() if hasattr(model, m)}
    found = run(model, X)
    assert list(found) == list(expected)
    for name, values in expected.items():
        if name == "label":
            assert found[name].tolist() == values.tolist()
        else:
            np.testing.assert_allclose(found[name], values, rtol=1e-6, atol=1e-7, err_msg=name)


@pytest.mark.parametrize(("n_classes", "storage"), [(2, np.asarray), (4, sparse.csr_array)])
@pytest.mark.parametrize("model", SVMS, ids=repr)
def test_svms(run, model, n_classes, storage):
    X, y, new = make_data(n_classes)
    check(run, fit(clone(model), storage(X), y), new)


@given(
    seed=st.integers(0, 1000),
    n_classes=st.integers(2, 6),
    n_features=st.integers(1, 5),
    probability=st.booleans(),
    layout=st.sampled_from([{}, {"break_ties": True}, {"decision_function_shape": "ovo"}]),
    drops_class=st.booleans(),
)
def test_votes_and_probabilities(
    run, seed, n_classes, n_features, probability, layout, drops_class
):
    X, y, new = make_data(n_classes, seed, n_features)
    weights = y != 3 if drops_class else None
    check(run, SVC(probability=probability, random_state=0, **layout).fit(X, y, weights), new)


@pytest.mark.parametrize(
    "covariance_type", ["full", "tied", "diag", "spherical", "EEI", "EEE", "VEV"]
)
def test_mixtures(run, covariance_type):
    X, _, new = make_data()
    new[0] = 1024
    check(run, GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X), new)


def test_a_mixture_gives_no_label_to_a_row_with_a_gap(run):
    X, _, new = make_data()
    new[1, 2] = np.nan
    found = run(GaussianMixture(2, random_state=0).fit(X), new[:3])
    assert (found["label"] == -1).tolist() == [False, True, False]
    assert np.isnan(found["probabilities"][1]).all()


@pytest.mark.parametrize(
    "model",
    [SVC(C=1000.0, gamma=0.1), GaussianMixture(2, covariance_type="tied", random_state=0)],
    ids=repr,
)
def test_a_large_offset_cancels_nothing(run, model):
    X, y, new = make_data()
    X, new = ((rows + 1e6).astype(np.float32).astype(float) for rows in (X, new))
    check(run, clone(model).fit(X + 1e-3, y), new)


@pytest.mark.parametrize("labels", [["no", "sí <b>"], [False, True], [1.0, 2.0], [-(2**40), 2**40]])
def test_labels_stay_as_they_are(run, labels):
    X, y, new = make_data(2)
    check(run, SVC().fit(X, np.array(labels)[(y > 0).astype(int)]), new)


@pytest.mark.parametrize("model", [SVC(), hingemix.LinearSVR(), GaussianMixture(2)], ids=repr)
def test_scaling_and_filling_are_in_the_graph(run, model):
    X, y, new = make_data()
    new[::3, 1] = np.nan
    check(run, scaled(clone(model), X, y, [1, 0, -2, 3], [2, 0.5, 1, 9], [0, 0.7, 0, 0]), new)


def test_a_precomputed_kernel_takes_its_rows(run):
    X, y, new = make_data()
    rows = rbf_kernel(new, X).astype(np.float32).astype(float)
    check(run, SVC(kernel="precomputed").fit(rbf_kernel(X), y), rows)


def test_a_search_exports_its_best_model(run):
    X, y, new = make_data()
    check(run, hingemix.SVCCV(2, 2, 2).fit(X, y), new)
    check(run, hingemix.SVCCV(2, cv=2, kernel="linear").fit(X, y), new)
    check(run, hingemix.GaussianMixtureSearch([1, 2], random_state=0).fit(X), new)


def test_from_a_table_with_a_text_column(cli, tmp_path):
    X, y, _ = make_data()
    rows = [
        f"{a},{b},{'xy'[int(c > 0)]},k{label}" for (a, b, c, _), label in zip(X, y, strict=True)
    ]
    data, model, out = (tmp_path / name for name in ("data.csv", "m.hmx", "m.ONNX"))
    data.write_text("\n".join(["a,b,c,kind", *rows]))
    assert cli("fit", data, "--target", "kind", "--scale", "standard", "--out", model).code == 0
    outcome = cli("export", model, out, "--json")
    assert "0/1" in outcome.err
    features = json.loads(outcome.out)["features"]
    assert features == ["a", "b", "c=x", "c=y"]
    metadata = {entry.key: entry.value for entry in onnx.load(out, "protobuf").metadata_props}
    assert json.loads(metadata["features"]) == features
    table = {"a": X[:, 0], "b": X[:, 1], "c": np.where(X[:, 2] > 0, "y", "x")}
    found = run_file(out, np.column_stack([X[:, :2], X[:, 2] <= 0, X[:, 2] > 0]))
    assert found["label"].tolist() == hingemix.load(model).predict(table).tolist()


def test_a_model_too_large_for_the_format_is_refused_before_it_is_built(cli, tmp_path):
    values = np.random.default_rng(0).random(400)
    X = sparse.csr_array((values, np.arange(400), np.arange(401)), shape=(400, 10**6))
    hingemix.save(SVC(gamma=1.0).fit(X, np.arange(400) % 2), tmp_path / "wide.hmx")
    outcome = cli("export", tmp_path / "wide.hmx", tmp_path / "wide.onnx")
    assert outcome.code == 1
    assert "at most 2" in outcome.err
    assert not (tmp_path / "wide.onnx").exists()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_rows_on_the_boundary_of_one_class_stay_inside(run, kernel):
    X = np.random.default_rng(0).integers(1, 4, (200, 2)).astype(float)
    model = hingemix.OneClassSVM(kernel=kernel, nu=0.1, tol=1e-12).fit(X)
    assert (model.decision_function(X) == 0).any()
    assert (run(model, X)["label"] == model.predict(X)).all()
