"""What the everyday suite lacks: small tables with many features, and rows that are no array."""

from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks import tables
from benchmarks.workload import Peer, Row, Suite, expect, workload
from benchmarks.workloads.everyday import INTEL, SCIKIT_LEARN, fit, kernel_case


def wide_case(n_rows, n_features, is_regression):
    """Eight factors and noise, as in measurements of gene expression or of spectra."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(n_rows, 8))
    X = factors @ random.normal(size=(8, n_features)) + random.normal(size=(n_rows, n_features))
    y = factors[:, 0] + random.normal(size=n_rows) / 2
    table = tables.Table(X / 3, y if is_regression else y > 0, is_regression)
    return kernel_case(f"{n_rows:,} × {n_features:,}", {}, table=table)


@workload("V5")
def wide_tables():
    shapes = list(product((40, 150, 400, 1000), (200, 1000, 7000)))
    for name in ("SVC", "SVR"):
        cases = (wide_case(*shape, is_regression=name == "SVR") for shape in shapes)
        work = f"`{name}`, 12 made-up tables of 40 to 1,000 rows × 200 to 7,000 features"
        yield Suite(work, cases, "converged; predictions as the peers'")


def forms():
    X, y, _ = tables.table("breast cancer")
    labels = np.array(["malignant", "benign"])[y]
    frame = pd.DataFrame(X)
    yield "lists", X.tolist(), labels.tolist()
    yield "CSR matrix", sparse.csr_matrix(np.where(X > 1, X, 0)), labels
    yield "frame without names", frame, pd.Series(y)
    yield "frame", frame.add_prefix("x"), pd.Series(labels)
    yield "frame with booleans", frame.add_prefix("x").assign(b=X[:, 0] > 0), labels


def form_case(form, X, y, predicts):
    first_row = X[:1]

    @cache
    def call_of(module):
        if predicts:
            return partial(fit(module, "SVC", {}, X, y).predict, first_row)
        return partial(fit, module, "SVC", {}, X, y)

    def peer(title, package):
        module = f"{package}.svm"
        return Peer(title, lambda: call_of(module)(), module, prepare=partial(call_of, module))

    def check(ours, answers):
        for title, theirs in answers.items():
            first, second = (one if predicts else one.predict(X) for one in (ours, theirs))
            expect(np.mean(first == second) >= 0.98, f"{form}: predictions differ from {title}'s")
        return ""

    return Row(form, call_of("hingemix"), [peer(*SCIKIT_LEARN), peer(*INTEL)], check)


@workload("V6")
def other_forms():
    for predicts, work in ((False, "`SVC` on breast cancer"), (True, "Its prediction of one row")):
        cases = (form_case(*form, predicts) for form in forms())
        yield Suite(f"{work}, as lists, a CSR matrix or a data frame", cases, "as the peers'")
