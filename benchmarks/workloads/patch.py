"""scikit-learn's own classes under the patch, on the everyday tables.

V4 is against the same call without the patch, and should never be under 1×. V4-own is against
hingemix's class of the same name, and should be at least two thirds.
"""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from sklearn import mixture, svm
from sklearn.base import is_classifier

import hingemix
from benchmarks import tables
from benchmarks.measure import best_time
from benchmarks.workload import Peer, Row, Suite, Timed, expect, workload
from benchmarks.workloads.everyday import CHECKED_ROWS, linear_objective, outputs

LEAST_ROWS_FOR_OWN = 2000
# Patching makes Python forget its caches of methods, so a quick call is repeated for this long.
SECONDS_PER_PATCH = 0.02


def c_machine(table):
    return svm.SVR() if table.is_regression else svm.SVC()


def nu_machine(table):
    """The default ν is infeasible where a class is rare, so it is lowered there."""
    if table.is_regression:
        return svm.NuSVR()
    counts = np.bincount(table.y)
    largest = 2 * counts.min() / (counts.min() + counts.max())
    return svm.NuSVC(nu=min(0.5, 0.9 * largest))


def linear_machine(table):
    return (svm.LinearSVR if table.is_regression else svm.LinearSVC)(random_state=0)


KERNEL_MACHINES = {
    "`SVC` or `SVR`": c_machine,
    "`NuSVC` or `NuSVR`": nu_machine,
    "`OneClassSVM(nu=0.1)`": lambda _: svm.OneClassSVM(nu=0.1),
}
OTHER_MODELS = {
    "`LinearSVC` or `LinearSVR`": linear_machine,
    "`GaussianMixture(4)`": lambda _: mixture.GaussianMixture(4, random_state=0),
    "`BayesianGaussianMixture`, 4 components": lambda _: mixture.BayesianGaussianMixture(
        n_components=4, random_state=0
    ),
}
PREDICTING = "`SVC` or `SVR`", "`GaussianMixture(4)`"


def timed(run: Callable, *, is_patched: bool) -> Timed:
    if is_patched:
        hingemix.patch_sklearn()
    try:
        with warnings.catch_warnings(action="ignore"):
            return best_time(run, SECONDS_PER_PATCH)
    finally:
        hingemix.unpatch_sklearn()


def is_as_good(found, expected, table) -> bool:
    X, some = table.X, table.X[:: len(table.X) // CHECKED_ROWS + 1]
    if hasattr(found, "means_"):
        return np.isclose(found.lower_bound_, expected.lower_bound_, rtol=1e-5, atol=1e-3)
    if isinstance(found, svm.LinearSVC | svm.LinearSVR):
        # LIBLINEAR may have stopped early. Both models penalise their intercepts.
        ours, theirs = (
            linear_objective(one, X, table.y, table.is_regression) + np.sum(one.intercept_**2) / 2
            for one in (found, expected)
        )
        return ours <= theirs * (1 + 2e-4)
    if is_classifier(found):
        return np.mean(found.predict(some) == expected.predict(some)) >= 0.98
    ours, theirs = outputs(found, some), outputs(expected, some)
    return np.abs(ours - theirs).mean() <= 0.01 * max(1, theirs.std())


def fit_case(table_name, make, against_own=False):
    table = tables.table(table_name)
    model, other = make(table), make(table)
    if against_own:
        other = getattr(hingemix, type(model).__name__)()
        other.set_params(**{"nu": model.nu} if "nu" in other.get_params() else {})

    def check(ours, answers):
        for peer, theirs in answers.items():
            expect(is_as_good(ours, theirs, table), f"{table_name}: the model is not {peer}'s")
        return ""

    ours, theirs = (partial(one.fit, table.X, table.y) for one in (model, other))
    name = "hingemix" if against_own else "scikit-learn"
    peer = Peer(name, partial(timed, theirs, is_patched=False))
    return Row(table_name, partial(timed, ours, is_patched=True), [peer], check)


def prediction_case(table_name, make, n_rows):
    table = tables.table(table_name)
    model = timed(partial(make(table).fit, table.X, table.y), is_patched=True).answer
    predict = partial(model.predict, np.resize(table.X, (n_rows, table.X.shape[1])))

    def check(ours, answers):
        for theirs in answers.values():
            is_same = np.isclose(ours, theirs, atol=1e-6).mean() >= 0.999
            expect(is_same, f"{table_name}: the predictions differ")
        return ""

    peer = Peer("scikit-learn", partial(timed, predict, is_patched=False))
    return Row(table_name, partial(timed, predict, is_patched=True), [peer], check)


def cases(case: Callable[..., Row], *arguments, least_rows: int = 0) -> Iterator[Row]:
    names = (name for name in tables.NAMES if len(tables.table(name).X) >= least_rows)
    return (case(name, *arguments) for name in names)


@workload("V4")
def fits():
    for work, make in (KERNEL_MACHINES | OTHER_MODELS).items():
        yield Suite(f"Patched {work}", cases(fit_case, make), "models as without the patch")


@workload("V4-predict")
def predictions():
    for work in PREDICTING:
        make = (KERNEL_MACHINES | OTHER_MODELS)[work]
        for n_rows, rows in ((2000, "2,000 rows"), (1, "one row")):
            found = cases(prediction_case, make, n_rows)
            yield Suite(f"Patched {work}, prediction of {rows}", found, "as without the patch")


@workload("V4-own")
def fits_against_our_classes():
    for work, make in KERNEL_MACHINES.items():
        found = cases(fit_case, make, True, least_rows=LEAST_ROWS_FOR_OWN)
        title = f"Patched {work} against our own class, from {LEAST_ROWS_FOR_OWN:,} rows"
        yield Suite(title, found, "the same models")
