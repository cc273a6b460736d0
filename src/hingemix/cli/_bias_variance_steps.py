"""What ``hingemix bias-variance`` settles before its one library call, and its JSON after."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from hingemix._versions import versions
from hingemix.cli._fit_data import is_too_many_classes
from hingemix.ensemble import BaggingCurve, Terms
from hingemix.io import Dataset, Split, take_rows
from hingemix.svm import SVC, SVR, LinearSVC, LinearSVR

#: A classifier and a regressor of each kind.
_MEMBERS = {
    "tree": (DecisionTreeClassifier, DecisionTreeRegressor),
    "neighbours": (KNeighborsClassifier, KNeighborsRegressor),
    "svm": (SVC, SVR),
    "linear-svm": (LinearSVC, LinearSVR),
}
_FLAGS = {"C": "--C", "gamma": "--gamma", "max_depth": "--max-depth", "n_neighbors": "--neighbours"}


def usual_loss(data: Dataset) -> tuple[str, list[str]]:
    """The loss that suits the targets, and a note where that was a guess."""
    y = np.asarray(data.train.y)
    if y.dtype.kind == "U":
        return "zero_one", []
    if y.dtype.kind == "f" or is_too_many_classes(count := len(np.unique(y)), len(y)):
        return "squared", ["The targets look continuous, so the loss is squared."]
    note = f"The targets are taken for {count} classes; --loss squared takes them for quantities."
    return "zero_one", [note] if count > 2 else []


def make_member(kind: str, loss: str, given: dict[str, Any]) -> Any:
    member = _MEMBERS[kind][loss == "squared"]()
    parameters = {name: value for name, value in given.items() if value is not None}
    if idle := [_FLAGS[name] for name in parameters if name not in member.get_params()]:
        raise ValueError(f"--model {kind} takes no {' or '.join(idle)}.")
    if loss == "log" and kind == "linear-svm":
        raise ValueError("--loss log needs probabilities, which --model linear-svm does not give.")
    if loss == "log" and kind == "svm":
        parameters["probability"] = True
    return member.set_params(**parameters)


def choose_rows(
    data: Dataset, test_share: float, max_rows: int, seed: int
) -> tuple[Split, Split, list[str]]:
    """Training and test rows, and a note on each choice."""
    if not 0 < test_share < 1:
        raise ValueError(f"--test-share must lie between 0 and 1; got {test_share:g}.")
    random, notes = np.random.default_rng(seed), []
    train, test = data.train, data.test or data.validation
    train_rows = random.permutation(train.X.shape[0])
    if test is None:
        test = train
        test_rows, train_rows = np.split(train_rows, [round(test_share * len(train_rows))])
        if not len(test_rows) or len(train_rows) < 2:
            raise ValueError(
                f"{train.X.shape[0]:,} rows are too few to test on {100 * test_share:g}% of them."
            )
        notes.append(f"The data has no test split, so a random {100 * test_share:g}% is held out.")
    else:
        test_rows = random.permutation(test.X.shape[0])
        if data.test is None:
            notes.append("The data has no test split, so its validation split stands in.")
    if test.y is None:
        raise ValueError("The test split has no labels, so it cannot be scored.")
    for name, rows in ("training", train_rows), ("test", test_rows):
        if 0 < max_rows < len(rows):
            notes.append(
                f"A random {max_rows:,} of the {len(rows):,} {name} rows are used; "
                "--max-rows changes that."
            )
    kept = slice(max_rows or None)
    return (
        take_rows(train, np.sort(train_rows[kept])),
        take_rows(test, np.sort(test_rows[kept])),
        notes,
    )


def only(data: Dataset, train: Split, test: Split) -> Dataset:
    return replace(data, train=train, validation=None, test=test)


def results(curve: BaggingCurve) -> dict[str, Any]:
    def terms(result: Any) -> dict[str, Any]:
        values = {name: getattr(result, name) for name in Terms._fields}
        return values | {"standard_errors": result.standard_errors._asdict()}

    return {
        "loss_name": curve.unbagged.loss_name,
        "rounds": curve.unbagged.n_rounds,
        "noise_separated": curve.unbagged.noise_separated,
        "sizes": curve.sizes,
        **terms(curve),
        "unbagged": terms(curve.unbagged),
        "output_variance": curve.output_variance,
        "output_variance_error": curve.output_variance_error,
        "law": curve.law(),
        "sigma2": curve.sigma2,
        "rho": curve.rho,
        "versions": versions(),
    }
