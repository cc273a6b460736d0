import csv
import io
import json
import os
import re
import select
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import hingemix as hm


@pytest.fixture(autouse=True)
def trees(tmp_path, monkeypatch):
    """A table in trees.csv, in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    random, codes = np.random.default_rng(0), np.arange(90) % 3
    table = pd.DataFrame(
        {
            "height": (20 + 6 * codes + random.normal(0, 3, 90)).round(2),
            "soil": np.array(["clay", "sand", "peat"])[(codes + (random.random(90) < 0.4)) % 3],
            "mass": (900 + 300 * (codes == 1) + random.normal(0, 150, 90)).round(1),
            "label": np.array(["ash", "birch", "cedar"])[codes],
        }
    )
    table.to_csv("trees.csv", index=False)
    return table


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler()), ("range", MinMaxScaler((-1, 1)))]
)
def test_the_model_is_scikit_learns_pipeline(scale, scaler, trees, run):
    trees.loc[[3, 40], "mass"] = np.nan
    trees[:60].to_csv("train.csv", index=False)
    test = trees[60:].assign(height=trees.height.where(trees.index != 70), extra=1).iloc[:, ::-1]
    test.to_csv("test.csv", index=False)
    numbers = make_pipeline(SimpleImputer(strategy="median"), scaler), ["height", "mass"]
    columns = make_column_transformer(numbers, (OneHotEncoder(), ["soil"]))
    peer = make_pipeline(columns, svm.SVC(C=3, tol=1e-7)).fit(trees[:60], trees.label[:60])

    options = "--scale", scale, "--fill-missing", "--C", 3, "--tol", 1e-7
    fitted = run("fit", "train.csv", "--test", "test.csv", *options)
    assert fitted["certificate"]["converged"]
    assert fitted["test_accuracy"] == pytest.approx(100 * peer.score(test, test.label))
    found = run("predict", "model.hmx", "test.csv", "--decisions", "--out", "out.csv")
    assert found["accuracy"] == fitted["test_accuracy"]
    written, loaded = pd.read_csv("out.csv"), hm.load("model.hmx")
    assert list(written) == ["prediction", "decision_ash", "decision_birch", "decision_cedar"]
    assert list(written.prediction) == list(loaded.predict(test)) == list(peer.predict(test))
    np.testing.assert_allclose(written.iloc[:, 1:], peer.decision_function(test), atol=1e-5)

    hm.save(loaded, "again.hmx")
    assert run("show", "again.hmx").items() <= fitted.items()
    features = loaded.transform(trees[:60])
    assert hm.certify(loaded.estimator, features, trees.label[:60]).converged


@pytest.mark.parametrize(
    ("options", "name", "score"),
    [
        ("--model nu-svc --nu 0.3 --probability", "NuSVC", "accuracy"),
        ("--model linear-svc --penalty l1 --class-weight balanced", "LinearSVC", "accuracy"),
        ("--model pegasos --lambda 0.01 --epochs 50", "PegasosClassifier", "accuracy"),
        ("--target height --C 10", "SVR", "r2"),
        ("--target height --model nu-svr --kernel poly --degree 2 --coef0 1", "NuSVR", "r2"),
        ("--target height --model linear-svr --epsilon 1", "LinearSVR", "r2"),
        ("--model one-class --nu 0.2", "OneClassSVM", "outliers"),
        ("--model mixture --components 3 --family VEI", "GaussianMixture", "log_density"),
        ("--bag 5", "BaggingClassifier", "accuracy"),
        ("--bag 5 --target height --model linear-svr", "BaggingRegressor", "r2"),
        ("--tune --kernel linear --folds 3", "SVCCV", "accuracy"),
        ("--tune --model linear-svc --scoring f1", "LinearSVC", "accuracy"),
        ("--tune --target height --C 1,10 --gamma 0.3 --epsilon 0,1 --scoring mae", "SVRCV", "r2"),
        ("--tune --target height --model linear-svr --epsilon 1", "LinearSVR", "r2"),
        ("--tune --target height --model nu-svr --C 1,10 --gamma 0.3", "NuSVR", "r2"),
        ("--tune --C 1,10 --gamma scale,0.1 --bag 3", "BaggingClassifier", "accuracy"),
    ],
)
def test_every_kind_fits_predicts_and_shows(options, name, score, trees, run, cli):
    fitted = run("fit", "trees.csv", "--scale", "standard", *options.split())
    predicted = run("predict", "model.hmx", "trees.csv")
    assert fitted["model"] == name and name in cli("show", "model.hmx").out
    assert predicted[score] == fitted[f"train_{score}"]
    low, high = {"accuracy": (75, 100), "r2": (0.6, 1), "outliers": (15, 25)}.get(score, (-3, -2))
    assert low < predicted[score] <= high
    assert next(iter(predicted["predictions"].values())) == list(
        hm.load("model.hmx").predict(trees)
    )


def test_the_file_does_not_depend_on_the_threads(run, tmp_path):
    for n_jobs in 1, 2:
        run("fit", "trees.csv", "--bag", 3, "--probability", "--n-jobs", n_jobs, "--out", n_jobs)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_tuning_draws_the_surface_and_keeps_the_best(run, tmp_path):
    fitted = run("fit", "trees.csv", "--tune", "--gamma", "1e-5,1e3", "--out", "a/b.hmx")
    assert fitted["best_params"]["gamma"] == fitted["gamma"] == 1e-5
    assert (tmp_path / "a/b-validation.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("scale", ["none", "standard"])
@pytest.mark.parametrize("model", ["svc", "svr"])
def test_tuning_gives_the_held_out_scores_of_the_chosen_model(
    trees, run, monkeypatch, model, scale, kernel
):
    y = trees.height + np.random.default_rng(1).normal(0, 4, len(trees))
    table = trees[["soil", "height"]].assign(y=y if model == "svr" else np.where(y > 26, "b", "a"))
    table.to_csv("two.csv", index=False)
    command = "fit", "two.csv", "--model", model, "--scale", scale, "--kernel", kernel
    with monkeypatch.context() as patch:
        patch.setattr("hingemix._fitting.outcome.cross_validate", None)
        tuned = run(*command, "--tune", "--C", "0.3,3", "--tol", 1e-6)
    chosen = [word for name, value in tuned["best_params"].items() for word in (f"--{name}", value)]
    plain = run(*command, *chosen, "--tol", 1e-6)
    scores = [key for key in plain if key.startswith(("cv_", "train"))]
    assert len(scores) >= 4
    for key in scores:
        if isinstance(plain[key], float):
            assert tuned[key] == pytest.approx(plain[key], abs=2e-3), key
        else:
            assert key in tuned


@pytest.mark.parametrize("target", ["label", "height"])
def test_a_tuned_model_has_a_report(run, tmp_path, target):
    grid = "--C", "1,10", "--gamma", "0.1,1"
    run("fit", "trees.csv", "--target", target, "--tune", *grid, "--report", "r")
    assert "soil" in (tmp_path / "r" / "report.html").read_text(encoding="utf-8")


def test_tuning_under_a_limit_scores_the_model_as_it_was_fitted(run):
    command = "fit", "trees.csv", "--target", "height", "--epsilon", 1, "--max-iter", 5
    tuned = run(*command, "--tune", "--C", "1,1.1,1.2,1.3", "--gamma", 0.3)
    plain = run(*command, "--C", tuned["best_params"]["C"], "--gamma", 0.3)
    assert tuned["cv_r2"] == pytest.approx(plain["cv_r2"])


def notes_of(outcome):
    """A command that failed would also lack a note."""
    assert outcome.code == 0, outcome.err
    return outcome.err


def test_tuning_says_when_the_best_value_is_at_the_edge(trees, cli):
    def notes(gammas):
        return notes_of(cli("fit", "trees.csv", "--tune", "--C", 1000, "--gamma", gammas))

    assert "best gamma is at the edge" in notes("1e-5,1e3,1e4")
    assert "edge" not in notes("1e-30,1e-5,1e3")


def test_columns_in_unlike_units_are_pointed_out(trees, cli):
    trees.assign(mass=1000 * trees.mass.where(trees.index > 0), flat=1).to_csv("g.csv", index=False)
    command = "fit", "g.csv", "--fill-missing"
    assert re.search("'mass' spans .* 'height' only .* --scale standard", cli(*command).err)
    assert "spans" not in notes_of(cli(*command, "--scale", "standard"))
    assert "spans" not in notes_of(cli(*command, "--model", "mixture"))
    assert "spans" not in notes_of(cli("fit", "trees.csv"))


@pytest.mark.parametrize("unit", [1e3, 1e-3])
def test_the_advice_on_a_targets_unit_mends_the_fit(unit, trees, cli):
    trees.assign(height=unit * trees.height + 0.5).to_csv("units.csv", index=False)
    command = "fit", "units.csv", "--target", "height", "--scale", "standard", "--json"
    plain = cli(*command)
    advised = cli(*command, *re.search(r"Try (\S+) (\S+)\.\n", plain.err).groups())
    assert json.loads(plain.out)["train_r2"] < 0.1 < 0.6 < json.loads(advised.out)["train_r2"]
    assert "Try" not in advised.err + notes_of(cli("fit", "trees.csv", "--target", "height"))


def test_a_split_is_matched_by_name(trees, run):
    run("fit", "trees.csv", "--scale", "standard")
    model = hm.load("model.hmx")
    for table in trees.iloc[:, ::-1], trees.assign(age=1.5).iloc[:, ::-1]:
        table.to_csv("new.csv", index=False)
        data = hm.read_data("new.csv")
        np.testing.assert_array_equal(model.transform(data.train), model.transform(trees))
    with pytest.raises(ValueError, match="missing: 'mass'"):
        model.predict(hm.read_data("new.csv", ignore="mass").train)
    with pytest.raises(ValueError, match="one split"):
        model.predict(data)


def test_a_mixture_takes_gaps_and_gives_responsibilities(trees, cli):
    trees.assign(mass=trees.mass.where(trees.index > 3)).to_csv("gaps.csv", index=False)
    assert "left out" in cli("fit", "gaps.csv", "--model", "mixture", "--components", 2).err
    table = pd.read_csv(io.StringIO(cli("predict", "model.hmx", "gaps.csv").out))
    rows = pd.read_csv("gaps.csv")[["height", "mass"]].to_numpy()
    expected = hm.GaussianMixture(2, random_state=0).fit(rows).predict_proba(rows)
    np.testing.assert_allclose(table[["responsibility_0", "responsibility_1"]], expected)


def test_bytes_stay_bytes_and_a_plain_model_loads_as_itself(run):
    digits = hm.read_data("digits").train
    np.savez("d.npz", Xtrain=digits.X[:300], ytrain=digits.y[:300], Xtest=digits.X, ytest=digits.y)
    accuracy = 100 * svm.SVC().fit(digits.X[:300], digits.y[:300]).score(digits.X, digits.y)
    assert run("fit", "d.npz")["test_accuracy"] == pytest.approx(accuracy, abs=0.12)
    model = hm.load("model.hmx")
    assert type(model) is hm.SVC and model._model.vectors.dtype == np.uint8 and not model.verbose
    assert run("predict", "model.hmx", "d.npz")["rows"] == 1797
    assert run("predict", "model.hmx", "d.npz", "--split", "train")["rows"] == 300
    assert run("fit", "d.npz", "--scale", "max")["test_accuracy"] == pytest.approx(
        accuracy, abs=0.12
    )
    np.testing.assert_array_equal(hm.load("model.hmx").transform(digits.X), digits.X / 16)


@pytest.mark.parametrize("scale", ["none", "standard", "range", "max"])
def test_libsvm_indices_keep_their_meaning(scale, run, tmp_path):
    (tmp_path / "train.txt").write_text("1 0:3 40:1\n2 1:3\n3 2:3\n" * 5)
    (tmp_path / "new.txt").write_text("2:3\n1:3 99:7\n")
    run("fit", "train.txt", "--scale", scale)
    assert run("predict", "model.hmx", "new.txt") == {
        "rows": 2,
        "predictions": {"prediction": [3, 2]},
    }


def test_a_model_from_python_matches_columns_by_name(trees, cli):
    model = hm.LinearSVC().fit(trees[["mass", "height"]], trees.label)
    hm.save(model, "python.hmx")
    outcome = cli("predict", "python.hmx", "trees.csv", "--target", "label")
    assert outcome.out.split()[1:] == list(model.predict(trees[["mass", "height"]]))
    assert "Accuracy" in outcome.err and "Warning" not in outcome.err


def test_unknown_categories_and_labels_are_pointed_out(trees, cli):
    cli("fit", "trees.csv")
    trees.assign(soil="loam", label="oak").to_csv("new.csv", index=False)
    notes = cli("predict", "model.hmx", "new.csv").err
    assert "'loam'" in notes and "'oak'" in notes and "Accuracy: 0.00%" in notes


def test_labels_stay_text_in_the_csv(trees, cli):
    labels = {"ash": "=HYPERLINK(1)", "birch": 'a, "b"\nc', "cedar": "-1"}
    trees.replace(labels).to_csv("odd.csv", index=False)
    cli("fit", "odd.csv", "--scale", "standard")
    rows = list(csv.reader(io.StringIO(cli("predict", "model.hmx", "odd.csv").out)))
    assert {row[0] for row in rows[1:]} == {"'=HYPERLINK(1)", 'a, "b"\nc', "-1"}


def test_python_callers_are_told_what_the_model_needs(trees, run):
    run("fit", "trees.csv")
    model = hm.load("model.hmx")
    with pytest.raises(ValueError, match="missing: 'mass'"):
        model.predict(trees.drop(columns="mass"))
    with pytest.raises(ValueError, match="text columns 'soil'"):
        model.predict(np.ones((2, 2)))
    expected = list(model.predict(trees))
    assert list(model.predict(trees.to_dict("list"))) == expected
    assert list(model.predict(hm.read_data("trees.csv").train)) == expected
    assert not hasattr(model, "predict_proba") and model.certificate_.converged


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit trees.csv --C -1", "'C' parameter"),
        ("fit trees.csv --C 1,5", "need --tune"),
        ("fit trees.csv --gamma big", "--gamma takes numbers"),
        ("fit trees.csv --model linear-svc --gamma 1", "takes no --gamma"),
        ("fit trees.csv --model svr", "'label' holds text"),
        ("fit trees.csv --model svc --target mass", "continuous"),
        ("fit trees.csv --model pegasos --tune", "--tune is for"),
        ("fit trees.csv --model mixture --bag 3", "--bag is for"),
        ("fit trees.csv --no-target", "no labels"),
        ("fit trees.csv --text height", "too many for categories"),
        ("fit prices.csv --target price", "(--model svr)"),
        ("fit few_prices.csv --target price", "(--model svr)"),
        ("fit trees.csv --model nu-svc --tune", "GridSearchCV"),
        ("fit trees.csv --scoring auc", "needs --tune or --auto"),
        ("fit trees.csv --tune --scoring mae", "no score of a classifier"),
        (
            "fit trees.csv --auto --scoring neg_log_loss --model linear-svc",
            "takes no --probability",
        ),
        ("fit trees.csv --auto --folds 0", "--folds must be"),
        ("fit trees.csv --auto --report trees.csv", "is a file"),
        ("predict model.hmx trees.csv --interval 0.9", "--auto"),
        ("predict model.hmx trees.csv --keep age", "no column 'age'"),
        ("fit gaps.csv", "--fill-missing"),
        ("fit trees.csv --out trees.csv", "would overwrite"),
        ("fit trees.csv --out .", "is a folder"),
        ("predict model.hmx gaps.csv", "'mass'"),
        ("predict model.hmx narrow.csv", "missing: 'soil'"),
        ("predict model.hmx trees.csv --probabilities", "--probability"),
        ("predict model.hmx trees.csv --split test", "no test split"),
        ("predict model.hmx trees.csv --out model.hmx", "would overwrite"),
        ("predict trees.csv model.hmx", "trees.csv is not a hingemix model"),
        ("show absent.hmx", "absent.hmx"),
    ],
)
def test_a_mistake_gets_one_message_and_changes_no_file(command, cause, trees, cli, tmp_path):
    trees.assign(mass=trees.mass.where(trees.index > 0)).to_csv("gaps.csv", index=False)
    trees.drop(columns="soil").to_csv("narrow.csv", index=False)
    pd.DataFrame({"area": range(300), "price": range(300)}).to_csv("prices.csv", index=False)
    pd.DataFrame({"area": range(40), "price": range(40)}).to_csv("few_prices.csv", index=False)
    cli("fit", "trees.csv")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = cli(*command.split())
    assert outcome.code == 1 and cause in outcome.err and not outcome.out
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar():
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "hingemix", "fit", "trees.csv", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    shown = b""
    while b"100%" not in shown and select.select([screen], [], [], 1)[0]:
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert b"Fitting" in shown and json.loads(done.stdout)["rows"] == 90


def test_the_published_accuracy_on_svmguide1(data_dir, run):
    files = data_dir / "svmguide1/svmguide1", "--test", data_dir / "svmguide1/svmguide1.t"
    fitted = run("fit", *files, "--scale", "range", "--C", 2, "--gamma", 2)
    assert fitted["test_accuracy"] == pytest.approx(96.875, abs=0.03)
