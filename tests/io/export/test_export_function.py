"""``export`` is the command's work, from Python."""

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.pipeline import make_pipeline

from hingemix import SVC, LinearSVC, TableModel, export, save
from tests.io.export.models import make_data

X, Y, NEW = make_data()


@pytest.mark.parametrize("name", ["out.model", "out.onnx"])
@pytest.mark.parametrize("model", [SVC(), TableModel(LinearSVC())], ids=repr)
def test_it_writes_the_commands_file(model, name, cli, tmp_path):
    if name.endswith("onnx"):
        pytest.importorskip("onnx")
    save(model.fit(X, Y), tmp_path / "model.hmx")
    assert cli("export", tmp_path / "model.hmx", tmp_path / name).code == 0
    export(model, str(tmp_path / f"own_{name}"))
    assert (tmp_path / f"own_{name}").read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_scikit_learns_model_keeps_its_labels(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    model = svm.SVC(probability=True, random_state=0).fit(X, Y)
    rows = np.random.default_rng(0).normal(size=(500, 4)).astype(np.float32)
    assert (model.classes_[model.predict_proba(rows).argmax(axis=1)] != model.predict(rows)).any()
    export(model, tmp_path / "out.onnx")
    labels = runtime.InferenceSession(tmp_path / "out.onnx").run(None, {"X": rows})[0]
    np.testing.assert_array_equal(labels, model.predict(rows))


def test_a_warning_lists_the_features_of_text_columns(tmp_path):
    table = pd.DataFrame({"size": X[:, 0], "soil": np.where(X[:, 1] > 0, "clay", "sand")})
    with pytest.warns(UserWarning, match="0/1 features.*soil=clay"):
        export(TableModel(LinearSVC()).fit(table, Y), tmp_path / "out.model")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (SVC, "not fitted"),
        (lambda: "model.hmx", "The order is"),
        (lambda: make_pipeline(SVC()).fit(X, Y), "skl2onnx"),
        (lambda: SVC(kernel=np.inner).fit(X, Y), "callable kernel"),
    ],
)
def test_refusals_leave_no_file(make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        export(make(), tmp_path / "out.model")
    assert not list(tmp_path.iterdir())
