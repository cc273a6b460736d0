"""``hingemix fit --auto`` against `GridSearchCV`, over the same candidates and folds."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from sklearn import svm
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import datasets
from benchmarks.workload import Peer, Row, expect, workload
from hingemix.cli import main

_PEERS = {"linear": svm.LinearSVC, "rbf": svm.SVC}


def fit_automatically(path, target):
    """The whole command: reading, tuning, the last fit, calibration, scores and saving."""
    printed = io.StringIO()
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        out = str(Path(folder, "model.hmx"))
        main(["fit", str(path), "--target", target, "--auto", "--json", "--out", out])
    return json.loads(printed.getvalue())


def grid_search(path, found):
    import pandas as pd

    table = pd.read_csv(path, na_values=" ")
    numbers = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    grid = [{"model": [_PEERS[one["kernel"]](**one["parameters"])]} for one in found["candidates"]]
    search = GridSearchCV(
        Pipeline([("columns", columns), ("model", svm.SVC())]),
        grid,
        cv=StratifiedKFold(5, shuffle=True, random_state=0),
        scoring="roc_auc",
        n_jobs=-1,
    )
    return search.fit(table[found["columns"]], table[found["target"]])


@workload("T1")
def telco():
    path = datasets.data_path("telco", "Telco-Customer-Churn.csv")
    found = fit_automatically(path, "Churn")

    def check(ours, peers):
        scores = [one["score"] for one in ours["candidates"]]
        for name, peer in peers.items():
            apart = np.abs(peer.cv_results_["mean_test_score"] - scores).max()
            expect(apart < 0.005, f"a candidate's AUC is {apart:.2g} from {name}'s")
        return f"cross-validated AUC {ours['cv_auc']:.3f}"

    yield Row(
        f"`fit --auto`, {len(found['candidates'])} candidates × 5 folds, telco",
        ours=lambda: fit_automatically(path, "Churn"),
        peers=[Peer("scikit-learn", lambda: grid_search(path, found), needs="pandas")],
        check=check,
    )
