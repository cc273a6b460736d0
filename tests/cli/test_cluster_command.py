"""``hingemix cluster``, from a file to labels, a model that other commands accept, and a report."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import adjusted_rand_score

import hingemix
from hingemix.cli._cluster import choose_columns
from hingemix.io._data import Dataset, Split
from tests.mixture import plain_em
from tests.mixture.plain_em import blobs, with_gaps

MARKUP = "<b>$x^$</b>"


@pytest.fixture
def run(cli, tmp_path):
    def run(data, *options):
        outcome = cli("cluster", data, "--out", tmp_path / "out", "--json", *options)
        assert outcome.code == 0, outcome.err
        results = json.loads(outcome.out)
        assert results == json.loads((tmp_path / "out" / "results.json").read_text())
        return results, pd.read_csv(tmp_path / "out" / "labels.csv"), outcome.err

    return run


def write(folder, **columns):
    pd.DataFrame(columns).to_csv(folder / "data.csv", index=False)
    return folder / "data.csv"


def test_a_table_with_gaps_text_and_markup(run, cli, tmp_path):
    X, kinds = blobs(300, 3, 3, seed=1, spread=8)
    X = with_gaps(X, 0.03)
    table = {"id": range(300), "a": X[:, 0], MARKUP: X[:, 1], "c": X[:, 2]}
    path = write(tmp_path, **table, kind=np.array(["<i>", "=1+1", "z"])[kinds])
    results, labels, notes = run(path, "--components", "2-4", "--family", "vvv,tied")

    assert (results["n_components"], results["columns"]) == (3, ["a", MARKUP, "c"])
    assert set(results["left_out"]) == {"id", "kind"}
    assert "Columns used: 'a'" in notes
    assert results["bic"] == pytest.approx(min(row["bic"] for row in results["search"]))
    saved = hingemix.load(tmp_path / "out" / "model.hmx")
    joint = plain_em.log_joint(X, *plain_em.parameters(saved.estimator))
    assert results["log_likelihood"] == pytest.approx(logsumexp(joint, axis=1).sum())
    shares = softmax(joint, axis=1)
    assert_allclose(labels.filter(like="responsibility"), shares, atol=1e-8)
    assert_allclose(labels["uncertainty"], 1 - shares.max(axis=1), atol=1e-8)
    assert_array_equal(labels["component"], shares.argmax(axis=1))
    [agreement] = results["agreement"]
    assert agreement["adjusted_rand_index"] == adjusted_rand_score(kinds, labels["component"])
    assert agreement["counts"] == pd.crosstab(kinds, labels["component"]).to_numpy().tolist()

    html = (tmp_path / "out" / "report.html").read_text()
    assert html.count("data:image/png") == 5
    assert "&lt;b&gt;" in html
    assert "<b>" not in html
    assert "<i>" not in html

    pd.read_csv(path).iloc[:, ::-1].to_csv(path, index=False)
    predicted = pd.read_csv(io.StringIO(cli("predict", tmp_path / "out" / "model.hmx", path).out))
    assert_allclose(predicted, labels.drop(columns="uncertainty"), atol=1e-8)
    assert "GaussianMixture" in cli("show", tmp_path / "out" / "model.hmx").out


def test_a_given_model_in_one_dimension(cli, tmp_path):
    path = write(tmp_path, x=blobs(100, 1, 2, spread=20)[0].ravel())
    (tmp_path / "criterion.png").write_text("from an earlier search")
    outcome = cli("cluster", path, "--components", 2, "--family", "full", "--out", tmp_path)
    assert "50; 50" in outcome.out
    assert json.loads((tmp_path / "results.json").read_text())["search"] is None
    assert not (tmp_path / "criterion.png").exists()


def test_a_given_model_that_collapses_is_written_with_a_warning(run, tmp_path):
    path = write(tmp_path, x=[0.5, 1.5] * 10, y=[1.5, 4.5] * 10)
    _, labels, notes = run(path, "--components", 2, "--family", "full")
    assert "Collapsed components: 0, 1" in notes
    assert adjusted_rand_score([0, 1] * 10, labels["component"]) == 1


def test_sparse_rows(run, cli, tmp_path):
    X, y = blobs(80, 2, 2, spread=20)
    dump_svmlight_file(X, y, str(tmp_path / "data.svm"), zero_based=False)
    _, labels, _ = run(tmp_path / "data.svm", "--components", "1,2", "--criterion", "icl")
    assert adjusted_rand_score(y, labels["component"]) == 1
    outcome = cli("predict", tmp_path / "out" / "model.hmx", tmp_path / "data.svm")
    assert_array_equal(pd.read_csv(io.StringIO(outcome.out))["component"], labels["component"])


def test_old_faithful(run, data_dir):
    results, _, _ = run(data_dir / "faithful" / "geyser.csv")
    assert (results["covariance_type"], results["n_components"]) == ("EEE", 3)
    assert results["bic"] <= 2314.316


def test_penguins(run, data_dir):
    results, labels, _ = run(data_dir / "penguins" / "penguins.csv", "--components", 3)
    assert set(results["left_out"]) == {"species", "island", "sex", "year"}
    assert results["agreement"][0]["column"] == "species"
    assert results["agreement"][0]["adjusted_rand_index"] > 0.9
    assert len(labels) == 344


def test_all_cytometry_events(run, data_dir):
    path = data_dir / "flow_cytometry" / "flowcal_ecoli.csv.gz"
    results, labels, _ = run(path, "--components", 3, "--family", "full")
    assert results["columns"] == ["FSC", "SSC", "FL1", "FL2", "FL3"]
    assert len(labels) == 319_396
    assert results["converged"]


def chosen(are_named=False, **columns):
    data = Dataset(Split(np.column_stack(list(columns.values()))), feature_names=tuple(columns))
    return choose_columns(data, are_named=are_named).names


def test_which_columns_are_measurements():
    random = np.random.default_rng(0)
    ages, codes = np.sort(random.integers(18, 80, 200)), random.integers(5, size=200)
    unfit = {"zero": np.zeros(200), "rare": np.eye(200)[0] / 2, "code": codes, "label": ages}
    unfit |= {"n": np.arange(200), "event_time": ages}
    assert chosen(age=ages, time=random.permutation(ages), **unfit) == ["age", "time"]
    assert chosen(are_named=True, **unfit) == list(unfit)
    assert chosen(first=codes, second=codes[::-1], zero=np.zeros(200)) == ["first", "second"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"x": [1.5, 2, 4]}, ["--components", "3-2"], "--components"),
        ({"x": [1.5, 2, 4]}, ["--components", "1-999999999"], "--components"),
        ({"x": [1.5, 2, 4]}, ["--components", "4"], "3 rows"),
        ({"x": [1.5, 2, 4]}, ["--family", "VVX"], "--family"),
        ({"x": [1.5, 2, 4]}, ["--log", "y"], "columns in use: 'x'; got 'y'"),
        ({"x": [1.5, 2, 4]}, ["--keep", "y"], "no column 'y'"),
        ({"x": ["a", "b"], "y": ["c", "d"]}, ["--header"], "every column is text"),
        ({"x": [1, 1], "y": [2, 2]}, [], "never vary"),
    ],
)
def test_mistakes_give_one_message(cli, tmp_path, columns, options, message):
    outcome = cli("cluster", write(tmp_path, **columns), "--out", tmp_path / "out", *options)
    assert outcome.code == 1
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_the_data_are_never_overwritten(cli, tmp_path):
    path = write(tmp_path, x=[1.5, 2, 4]).rename(tmp_path / "labels.csv")
    before = path.read_bytes()
    assert "would overwrite" in cli("cluster", path, "--out", tmp_path).err
    assert path.read_bytes() == before


def customers(n_rows=300):
    random, kinds = np.random.default_rng(0), np.arange(n_rows) % 3
    table = {
        "ID": [f"{k:05}" for k in range(n_rows)],
        "age": np.clip(random.normal(np.take([22, 45, 68], kinds), 5), 18, 75).round(),
        "Spend": np.exp(random.normal(np.take([3, 8, 5.5], kinds), 0.5)).round(2),
        "plan": np.take(["=basic", "gold", "=Basic"], kinds),
        "component": kinds / 2,
    }
    return pd.DataFrame(table), kinds


@pytest.mark.parametrize(("log", "stream"), [("auto", []), ("spend", ["--stream"])])
def test_scaled_and_logged_columns(run, cli, tmp_path, log, stream):
    table, kinds = customers()
    table.loc[5, "Spend"] = np.nan
    table.to_parquet(path := tmp_path / "data.parquet")
    options = ["--components", 3, "--family", "EII", "--scale", "standard", "--log", log, *stream]
    results, labels, _ = run(path, *options, "--keep", "id,component", "--ignore", "component")
    assert adjusted_rand_score(kinds, labels["component"]) > 0.98
    assert results["log"] == ["Spend"]
    written = pd.read_csv(tmp_path / "out" / "labels.csv", dtype=str)
    assert list(written)[:3] == ["ID", "component_input", "component"]
    assert written["ID"].tolist() == table["ID"].tolist()

    file = tmp_path / "out" / "model.hmx"
    saved, plain = hingemix.load(file), table[["age"]].assign(Spend=np.log(table["Spend"]))
    assert_allclose(saved.transform(table), (plain - plain.mean()) / plain.std(ddof=0), atol=1e-3)
    assert_array_equal(saved.predict(table), labels["component"])
    predicted = pd.read_csv(io.StringIO(cli("predict", file, path).out))
    assert_array_equal(predicted["component"], labels["component"])
    assert np.isfinite(saved.predict_proba({"age": [20, 20], "Spend": [0, -5]})).all()
    assert "--log cannot be exported" in cli("export", file, tmp_path / "m.onnx").err

    groups = table.assign(gold=table["plan"] == "gold").groupby(labels["component"])
    profile = {(one["column"], one["kind"], one["category"]): one for one in results["profile"]}
    assert_allclose(profile["age", "mean", None]["clusters"], groups["age"].mean())
    assert_allclose(profile["Spend", "mean", None]["whole"], table["Spend"].mean())
    assert_allclose(profile["Spend", "median", None]["clusters"], groups["Spend"].median())
    assert_allclose(profile["plan", "share", "gold"]["clusters"], groups["gold"].mean())
    assert len(profile) == 5
    html = (tmp_path / "out" / "report.html").read_text()
    assert f"▲\u00a0{groups['age'].mean().max():.1f}<" in html
    assert "plan = gold 100% (33%)" in html


def test_figures_are_in_the_units_and_range_of_the_data(run, tmp_path):
    table = customers()[0][["age", "Spend"]]
    options = ["--components", 1, "--family", "full", "--scale", "range", "--log", "Spend"]
    run(write(tmp_path, **table), *options)
    model = hingemix.load(tmp_path / "out" / "model.hmx")
    ax = hingemix.plot.mixture_ellipses(model, table, ax=Figure().add_subplot())
    assert_allclose(ax.collections[0].get_offsets(), table)
    assert ax.patches[0].get_xy()[:, 0].min() < 5
    assert_allclose(ax.get_xlim(), [18, 75], atol=1)
    assert_allclose(ax.get_ylim(), table["Spend"].agg(["min", "max"]), rtol=0.15)
    assert_allclose(
        ax.texts[0].xy, [table["age"].mean(), np.exp(np.log(table["Spend"]).mean())], 1e-3
    )
