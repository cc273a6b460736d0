"""``fit --auto``, honest scores, the report, and ``predict`` on tables as people have them."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics, svm
from sklearn.model_selection import StratifiedKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import hingemix as hm
from hingemix._fitting import auto, looks_like_amounts
from hingemix.cli import _predictions
from tests.stress.test_hostile_text import LABELS, NAMES, Page


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loans(n=400, seed=0):
    """One loan in eight goes bad, more often with a high debt."""
    rng = np.random.default_rng(seed)
    debt, town = rng.normal(size=n), rng.choice(["Oslo", "Lund", "Turku"], n)
    is_bad = rng.random(n) < 1 / (1 + np.exp(2.6 - 1.5 * debt))
    return pd.DataFrame(
        {
            "LoanId": [f"{k:05}" for k in range(seed * n, seed * n + n)],
            "debt": (2e4 + 5e3 * debt).round(),
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.integers(20, 70, n)),
            "town": town,
            "state": np.where(is_bad, "bad", "good"),
        }
    )


def rents(n=300, seed=0):
    """A rent that winds with the size and the season."""
    rng = np.random.default_rng(seed)
    size, days = rng.uniform(20, 120, n), rng.integers(0, 730, n)
    rent = 9000 + 2000 * np.sin(size / 15) + 900 * np.cos(days / 58.13) + rng.normal(0, 300, n)
    let = (pd.Timestamp("2021-01-01") + pd.to_timedelta(days, "D")).strftime("%d.%m.%Y")
    return pd.DataFrame({"size": size.round(1), "let": let, "rent": rent.round().astype(int)})


def write(table, name="data.csv", **options):
    table.to_csv(name, index=False, **options)
    return name


def test_auto_on_a_rare_class(cli, run):
    write(loans()), write(new := loans(2000, 1), "new.csv")
    outcome = cli("fit", "data.csv", "--target", "state", "--auto", "--test", "new.csv", "--json")
    found = json.loads(outcome.out)
    for said in "identifiers: 'LoanId'", "'bad' is rare", "for AUC", "linear model wins", "median":
        assert sum(said in line for line in found["choices"]) == 1 and said in outcome.err
    assert "Warning" not in outcome.err and found["test_recall_bad"] > 60
    model, is_bad = hm.load("model.hmx"), new.state == "bad"
    risk, called = model.predict_proba(new)[:, 0], model.predict(new)
    assert type(model) is hm.TableModel and risk.mean() == pytest.approx(is_bad.mean(), abs=0.03)
    expected = {
        "auc": metrics.roc_auc_score(is_bad, risk),
        "balanced_accuracy": 100 * metrics.balanced_accuracy_score(new.state, called),
        "precision_bad": 100 * metrics.precision_score(new.state, called, pos_label="bad"),
        "baseline_accuracy": 100 * (1 - is_bad.mean()),
    }
    assert {key: found[f"test_{key}"] for key in expected} == pytest.approx(expected)
    assert expected["auc"] > 0.78 and "is rare" in cli("show", "model.hmx").out

    write(new.rename(columns=str.upper).assign(TOWN=new.town.str.lower() + " "), "new.csv")
    again = run(
        "predict",
        "model.hmx",
        "new.csv",
        "--keep",
        "loanid,debt",
        "--probabilities",
        "--out",
        "o.csv",
    )
    written = pd.read_csv("o.csv", dtype={"LOANID": str})
    assert list(written)[:3] == ["LOANID", "DEBT", "prediction"]
    assert list(written.LOANID) == list(new.LoanId) and again["auc"] == found["test_auc"]
    np.testing.assert_allclose(written.probability_bad, risk)


def test_auto_on_amounts_with_dates_and_intervals(cli, run):
    write(rents(), sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    write(new := rents(2000, 1), "new.csv")
    found = run("fit", "data.csv", "--target", "rent", "--auto")
    assert found["model"] == "SVR" and found["dates"] == ["let"] and found["cv_r2"] > 0.88
    scored = run("predict", "model.hmx", "new.csv", "--interval", 0.9, "--out", "o.csv")
    written = pd.read_csv("o.csv")
    # Quantiles of 300 errors, tried on 2,000 rows, have a standard error of 1.9 points.
    assert scored["coverage"] == pytest.approx(90, abs=3 * 1.9)
    assert scored["coverage"] == pytest.approx(
        100 * new.rent.between(written.lower, written.upper).mean()
    )
    assert scored["mae"] == pytest.approx(metrics.mean_absolute_error(new.rent, written.prediction))
    assert scored["baseline_mae"] == pytest.approx((new.rent - new.rent.mean()).abs().mean())
    assert "such as 0.9" in cli("predict", "model.hmx", "new.csv", "--interval", 90).err
    assert "Dates and free text cannot be exported" in cli("export", "model.hmx", "m.model").err


def test_auto_on_free_text_with_a_class_of_one_row(run, tmp_path):
    rng = np.random.default_rng(0)
    topics = [*rng.choice(["card", "loan", "fee"], 90).tolist(), "other"]
    texts = [f"please help with my {topic} number {rng.integers(100, 999)}" for topic in topics]
    found = run(
        "fit", write(pd.DataFrame({"text": texts, "label": topics})), "--auto", "--report", "r"
    )
    assert found["model"] == "LinearSVC" and found["cv_accuracy"] > 95
    assert hm.load("model.hmx").predict({"text": "A FEE?"}).tolist() == ["fee"]
    assert "weigh most" in Page(tmp_path / "r/report.html").text


def test_a_flag_overrides_auto(run):
    command = "fit", write(loans(150)), "--target", "state", "--auto", "--folds", 2
    flags = (
        "--gamma",
        0.5,
        "--C",
        2,
        "--class-weight",
        "none",
        "--scale",
        "range",
        "--scoring",
        "f1",
    )
    found = run(*command, *flags, "--features", "LoanId,debt")
    assert found["columns"] == ["LoanId", "debt"] and found["scale"] == "range"
    assert found["criterion"].endswith("f1") and found["cv_folds"] == 2
    assert {"C": 2, "gamma": 0.5, "class_weight": None}.items() <= found["parameters"].items()
    assert run(*command, "--model", "linear-svc", "--bag", 3)["model"] == "BaggingClassifier"
    assert hm.load("model.hmx").predict_proba(loans(5)).shape == (5, 2)
    assert "cv_auc" in run(*command, "--model", "one-class")


def test_a_large_table_is_tuned_on_a_sample_that_keeps_the_rare_class(run, monkeypatch):
    monkeypatch.setitem(auto._MOST_TUNING_ROWS, "classes", 120)
    seen, tune = [], auto.tune
    monkeypatch.setattr(auto, "tune", lambda *a, **k: (seen.append(a[2].y), tune(*a, **k)))
    found = run("fit", write(table := loans()), "--target", "state", "--auto", "--folds", 2)
    assert len(seen[0]) == 120 and sum(seen[0] == "bad") == sum(table.state == "bad")
    assert found["rows"] == 400


@pytest.mark.parametrize("kind", ["linear-svc", "svc", "linear-svr", "svr"])
def test_the_export_of_an_automatic_model_predicts_the_same(kind, run):
    runtime = pytest.importorskip("onnxruntime")
    table = loans(150).drop(columns="LoanId")
    flags = ("state", "--class-weight", "none") if kind.endswith("svc") else ("debt",)
    run("fit", write(table), "--auto", "--model", kind, "--folds", 2, "--C", 1, "--target", *flags)
    names = [name.partition("=") for name in run("export", "model.hmx", "m.onnx")["features"]]
    X = np.column_stack([table[name] == v if v else table[name] for name, _, v in names])
    session = runtime.InferenceSession("m.onnx")
    found = session.run(None, {session.get_inputs()[0].name: X.astype(np.float32)})[0].ravel()
    expected = hm.load("model.hmx").predict(table).tolist()
    assert found.tolist() == (expected if kind.endswith("svc") else pytest.approx(expected))


def test_without_test_rows_the_scores_are_cross_validated(run, cli):
    table = loans(200)[["debt", "state"]]
    command = (
        "fit",
        write(table),
        "--scale",
        "standard",
        "--class-weight",
        "balanced",
        "--tol",
        1e-7,
    )
    peer = make_pipeline(StandardScaler(), svm.SVC(class_weight="balanced", tol=1e-7))
    cv, found = StratifiedKFold(5, shuffle=True, random_state=0), run(*command)
    scores = cross_validate(
        peer, table[["debt"]], table.state, cv=cv, scoring=["accuracy", "roc_auc"]
    )
    assert found["cv_accuracy"] == pytest.approx(100 * scores["test_accuracy"].mean())
    assert found["cv_auc"] == pytest.approx(scores["test_roc_auc"].mean(), abs=3e-3)
    assert found["cv_accuracy_std"] == pytest.approx(100 * scores["test_accuracy"].std())
    printed = cli(*command).out
    assert re.search(r"CV accuracy .*% ± .*majority class", printed) and "Training" not in printed
    assert "Training accuracy" in cli(*command, "--folds", 0).out


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("flags", ["", "--class-weight balanced", "--target debt --model svr"])
def test_a_model_of_noise_gets_a_warning(flags, seed, cli):
    table = loans(200, seed)[["debt", "state"]]
    command = "fit", "data.csv", "--scale", "standard", *flags.split()
    write(table.assign(debt=np.random.default_rng(seed).permutation(table.debt)))
    assert "Warning: The model is no better than the baseline" in cli(*command).err


@pytest.mark.parametrize("kind", ["one-class", "mixture"])
def test_labels_give_an_auc_for_outliers(kind, run):
    rng = np.random.default_rng(0)
    normal = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"]).assign(label="fine")
    new = pd.concat([normal[:40], normal[40:50].assign(a=2.5, label="odd")])
    found = run("fit", write(normal[50:]), "--model", kind, "--test", write(new, "new.csv"))
    expected = metrics.roc_auc_score(new.label == "odd", -hm.load("model.hmx").score_samples(new))
    assert found["test_auc"] == pytest.approx(expected) and expected > 0.8
    assert kind != "mixture" or found["test_baseline_log_density"] == found["test_log_density"]


def test_scores_that_add_up_stay_exact_when_answers_are_sampled(run, monkeypatch):
    loans(600).drop(columns=["LoanId", "age"]).to_parquet("data.parquet")
    for flags, key in (
        (["--target", "state"], "accuracy"),
        (["--target", "debt", "--model", "svr"], "r2"),
    ):
        run("fit", "data.parquet", "--folds", 0, *flags)
        whole = run("predict", "model.hmx", "data.parquet")
        monkeypatch.setattr(_predictions, "_MOST_KEPT_ANSWERS", 100)
        assert run("predict", "model.hmx", "data.parquet", "--stream")[key] == pytest.approx(
            whole[key]
        )


def test_one_refusal_has_every_cause_and_its_remedies_work(cli):
    table = loans(90).assign(name=[f"person {k}" for k in range(90)], day="03/04/2020")
    command = "fit", write(table), "--target", "state", "--gamma", "1,2"
    refusal = cli(*command).err.partition("Error")[2]
    assert all(cause in refusal for cause in ("--tune", "'age'", "'name'", "'day'", "--auto"))
    remedies = "--tune", "--C", 1, "--fill-missing", "--ignore", "name", "--date-order", "dmy"
    outcome = cli(*command, *remedies)
    assert outcome.code == 0 and re.search("identifiers.*'LoanId'", outcome.err)


def test_predict_takes_the_order_of_dates(cli, run):
    table = rents(60)
    days = pd.to_datetime(table.let, dayfirst=True)
    run("fit", write(table.assign(let=days)), "--target", "rent", "--model", "linear-svr")
    unclear = days.dt.day <= 12
    write(table.assign(let=days.dt.strftime("%m/%d/%Y"))[unclear], "new.csv")
    assert "--date-order mdy" in cli("predict", "model.hmx", "new.csv").err
    found = run("predict", "model.hmx", "new.csv", "--date-order", "mdy")["predictions"]
    assert (
        found["prediction"]
        == hm.load("model.hmx").predict(table.assign(let=days)[unclear]).tolist()
    )


def test_rows_without_a_target_and_its_other_spellings(cli, run):
    table = loans(60)[["debt", "state"]]
    table.loc[:2, "state"], table.loc[3, "state"] = None, "GOOD"
    outcome = cli("fit", write(table), "--test", "data.csv", "--json")
    found = json.loads(outcome.out)
    assert found["rows"] == 57 and found["classes"] == ["bad", "good"]
    assert re.search(
        r"a guess; --target.*lacks 3 .* left out.*'GOOD' count as one", outcome.err, re.S
    )
    scored = run("predict", "model.hmx", "data.csv")
    called = np.array(scored["predictions"]["prediction"])
    expected = 100 * np.mean(called[3:] == table.state[3:].str.lower())
    assert len(called) == 60 and scored["accuracy"] == found["test_accuracy"] == pytest.approx(
        expected
    )


@pytest.mark.parametrize(
    ("values", "name", "expected"),
    [
        (np.arange(1000) % 56 + 44, None, True),
        (np.random.default_rng(0).poisson(5, 1000), "visits", True),
        (np.arange(1000) % 26 + 1, None, False),
        (np.random.default_rng(0).poisson(5, 1000), "Class", False),
        (np.arange(1000) % 5 * 10, "stars", False),
    ],
)
def test_amounts_are_told_from_classes(values, name, expected):
    assert looks_like_amounts(values, name) is expected


def test_amounts_taken_as_classes_get_a_note(cli):
    table = pd.DataFrame({"a": np.arange(200) % 20, "b": np.arange(200) % 20 + 44})
    assert (
        "--model svr gives regression"
        in cli("fit", write(table), "--target", "b", "--folds", 0).err
    )


@pytest.mark.parametrize(
    ("flags", "figures"),
    [
        ("--auto --target state", "calibration confusion importance ranking tuning"),
        ("--auto --target debt --model linear-svr", "importance residuals tuning"),
        ("--target town --kernel poly --bag 5 --scale range", "confusion importance ranking"),
        ("--target state --model mixture", "importance ranking"),
    ],
)
def test_the_report_keeps_text_as_text(flags, figures, run, tmp_path):
    table = loans(90).drop(columns="LoanId").rename(columns={"age": NAMES[0]})
    towns = dict(zip(["Oslo", "Lund", "Turku"], LABELS, strict=True))
    write(table.replace(towns | {"bad": NAMES[1]}).assign(**{NAMES[3]: table.debt % 7}))
    (tmp_path / "r").mkdir()
    (tmp_path / "r/residuals.png").write_text("from an earlier run")
    found = run("fit", "data.csv", "--fill-missing", "--folds", 2, "--report", "r", *flags.split())
    assert sorted(path.stem for path in tmp_path.glob("r/*.png")) == figures.split()
    text = Page(tmp_path / found["report"]).text
    assert all(part in text for part in (NAMES[0], "Baseline", "certificate"))
    assert "cv_auc" not in found or f"{found['cv_auc']:.4f}" in text


def test_passengers_take_one_refusal_or_none(cli):
    k = np.arange(90)
    tickets = [f"{'A/' * (i % 5 == 0)}{1000 + i}" for i in range(90)]
    columns = {"Name": [f"person{i}" for i in k], "Ticket": tickets}
    write(pd.DataFrame(columns | {"Age": np.where(k % 9, k % 40, np.nan), "label": k % 40 > 20}))
    refusal = cli("fit", "data.csv").err.partition("Error")[2]
    assert all(word in refusal for word in ("'Name'", "'Ticket'", "'Age'", "--auto"))
    found = json.loads(cli("fit", "data.csv", "--auto", "--C", "1", "--json").out)
    assert found["columns"] == ["Age"]


def test_one_misspelt_label_is_not_a_rare_class(cli):
    table = loans(100).assign(state=lambda rows: np.where(rows.debt > 2e4, "bad", "good"))
    table.loc[0, "state"] = "goood"
    options = "--target", "state", "--auto", "--model", "linear-svc", "--json"
    outcome = cli("fit", write(table), *options)
    assert "too few to learn from: 'goood'" in outcome.err
    assert json.loads(outcome.out)["parameters"]["class_weight"] is None


def test_a_model_remembers_what_was_missing(run):
    table = loans(120).drop(columns="LoanId").assign(owns=np.arange(120) % 2 == 0)
    table.loc[::5, "town"], table.loc[::7, "debt"] = None, np.nan
    coded = table.fillna({"age": -999, "debt": 0, "town": "unknown"})
    codes = "--missing", "-999", "--missing", "0", "--missing", "unknown"
    run("fit", write(coded), "--target", "state", "--fill-missing", "--scale", "standard", *codes)
    model = hm.load("model.hmx")
    expected = model.decision_function(table)
    np.testing.assert_array_equal(model.decision_function(coded), expected)
    np.testing.assert_array_equal(model.decision_function(coded.to_dict("records")), expected)
    coded.to_parquet("coded.parquet", index=False)
    for source in ["data.csv"], ["coded.parquet"], ["coded.parquet", "--stream"]:
        run("predict", "model.hmx", *source, "--decisions", "--out", "o.csv")
        np.testing.assert_allclose(pd.read_csv("o.csv").iloc[:, -1], expected, atol=1e-9)


def test_a_class_called_na_can_be_kept(cli, run):
    regions = np.resize(["NA", "EU", "AS", ""], 80)
    command = "fit", write(pd.DataFrame({"x": np.arange(80) % 4, "region": regions}))
    assert "pass --text 'region'" in cli(*command, "--target", "region").err
    assert hm.load("model.hmx").classes_.tolist() == ["AS", "EU"]
    run(*command, "--target", "region", "--text", "Region")
    assert hm.load("model.hmx").predict({"x": [0, 1, 2]}).tolist() == ["NA", "EU", "AS"]
    assert run("predict", "model.hmx", "data.csv", "--text", "region")["accuracy"] == 100
