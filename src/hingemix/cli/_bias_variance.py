"""``hingemix bias-variance``: from a data file to a bagging curve and its report."""

from dataclasses import asdict, replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from hingemix import ensemble, svm
from hingemix._scaling import Scale
from hingemix._versions import versions
from hingemix.cli._fit import is_too_many_classes, learn_preparation
from hingemix.cli._options import DataPath, with_data_options
from hingemix.cli._output import (
    JsonOption,
    display_name,
    print_facts,
    print_json,
    print_notes,
    print_table,
    to_json,
)
from hingemix.io import (
    Dataset,
    Split,
    check_folder,
    read_data,
    require_target,
    take_rows,
    write_files,
)

_FLAGS = {"C": "--C", "gamma": "--gamma", "max_depth": "--max-depth", "n_neighbors": "--neighbours"}
_RESAMPLED = (
    "These errors are those of resampled, and so smaller, training sets: each holds about 63% of "
    "the different training rows. A direct fit to all the rows usually has a lower error."
)


class _MemberKind(StrEnum):
    tree = "tree"
    neighbours = "neighbours"
    svm = "svm"
    linear_svm = "linear-svm"


class _LossName(StrEnum):
    squared = "squared"
    zero_one = "zero_one"
    log = "log"


def _parameter(flag: str, metavar: str, help: str, default: str, **limits: Any) -> Any:
    panel = "The member's parameters"
    return typer.Option(
        flag, metavar=metavar, help=help, show_default=default, rich_help_panel=panel, **limits
    )


@with_data_options(without=["no_target"])
def bias_variance(
    data: DataPath,
    reading: dict[str, Any],
    model: Annotated[
        _MemberKind, typer.Option(metavar="KIND", help=f"The member: {', '.join(_MemberKind)}.")
    ] = _MemberKind.tree,
    loss: Annotated[
        _LossName | None,
        typer.Option(
            metavar="NAME",
            help="squared for regression; zero_one or log for classes.",
            show_default="zero_one, or squared if the targets look continuous",
        ),
    ] = None,
    members: Annotated[
        int, typer.Option(metavar="B", min=2, max=10_000, help="The largest ensemble.")
    ] = 20,
    rounds: Annotated[
        int, typer.Option(metavar="N", min=5, max=100_000, help="How many training sets to draw.")
    ] = 30,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")] = Path("out"),
    max_rows: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="The most training rows, and test rows; 0 for all."),
    ] = 2000,
    test_share: Annotated[
        float, typer.Option(help="Share of the rows to test on, if no split is given.")
    ] = 0.3,
    scale: Annotated[
        Scale, typer.Option(metavar="RULE", help="standard, range or max, as in `hingemix fit`.")
    ] = Scale.none,
    fill_missing: Annotated[
        bool, typer.Option("--fill-missing", help="Give a missing number its column's median.")
    ] = False,
    C: Annotated[
        float | None, _parameter("--C", "NUMBER", "An SVM's cost of an error.", "1")
    ] = None,
    gamma: Annotated[
        float | None, _parameter("--gamma", "NUMBER", "The RBF kernel's γ.", "scale")
    ] = None,
    max_depth: Annotated[
        int | None, _parameter("--max-depth", "N", "A tree's depth.", "no limit", min=1)
    ] = None,
    neighbours: Annotated[
        int | None, _parameter("--neighbours", "K", "How many neighbours.", "5", min=1)
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", min=0, max=2**32 - 1, help="Seeds whatever is random.")
    ] = 0,
    n_jobs: Annotated[
        int | None, typer.Option(metavar="N", help="Parallel fits.", show_default="all cores")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show what bagging does to bias and variance, and write results.json and report.html.

    The errors are those of resampled training sets, and so usually higher than a direct fit's.

    Example: hingemix bias-variance digits --model svm --C 10 --out out
    """
    # Imported here, so that other commands and --help do not wait for the solvers or matplotlib.
    from hingemix.ensemble import bagging_curve, usual_sizes
    from hingemix.report import (
        Setup,
        bias_variance_report,
        report_files,
        terms_table,
    )
    from hingemix.report import bias_variance_highlights as highlights

    check_folder(out)
    dataset = read_data(data, **reading)
    print_notes(dataset.notes)
    require_target(dataset)
    name, notes = (loss.value, []) if loss else _default_loss(dataset)
    given = {"C": C, "gamma": gamma, "max_depth": max_depth, "n_neighbors": neighbours}
    member = _make_member(model.value, name, given)
    train, test, remarks = _choose_rows(dataset, test_share, max_rows, seed)
    notes += [*remarks, _RESAMPLED]
    print_notes(notes)
    chosen = replace(dataset, train=train, validation=None, test=test)
    preparation = learn_preparation(chosen, member, scale.value, fill_missing)
    X, X_test = preparation.apply(train), preparation.apply(test)

    settings: dict[str, Any] = {"n_rounds": rounds, "random_state": seed, "n_jobs": n_jobs}
    sizes = usual_sizes(members)
    curve = bagging_curve(
        member, X, train.y, X_test, test.y, sizes=sizes, loss=name, verbose=True, **settings
    )

    shape = X.shape[0], X_test.shape[0], X.shape[1]
    setup = Setup(display_name(data), str(member), *shape, scale.value, seed)
    summary = asdict(setup) | _results(curve) | {"notes": [*dataset.notes, *notes]}
    report = bias_variance_report(curve, setup, notes)
    write_files(out, {"results.json": to_json(summary) + "\n", **report_files(report)})
    if as_json:
        print_json(summary)
        return
    table = terms_table(curve)
    print_table(table.header, table.rows)
    typer.echo()
    print_facts([*highlights(curve), ("Report", str(out / "report.html"))])


def _default_loss(data: Dataset) -> tuple[str, list[str]]:
    """The loss that suits the targets, and a note where that was a guess."""
    y = np.asarray(data.train.y)
    if y.dtype.kind == "U":
        return "zero_one", []
    if y.dtype.kind == "f" or is_too_many_classes(count := len(np.unique(y)), len(y)):
        return "squared", ["The targets look continuous, so the loss is squared."]
    note = f"The targets are taken for {count} classes; --loss squared takes them for quantities."
    return "zero_one", [note] if count > 2 else []


def _make_member(kind: str, loss: str, given: dict[str, Any]) -> Any:
    from sklearn import neighbors, tree

    classifier, regressor = {
        "tree": (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor),
        "neighbours": (neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor),
        "svm": (svm.SVC, svm.SVR),
        "linear-svm": (svm.LinearSVC, svm.LinearSVR),
    }[kind]
    member = regressor() if loss == "squared" else classifier()
    parameters = {name: value for name, value in given.items() if value is not None}
    if inapplicable := [_FLAGS[name] for name in parameters if name not in member.get_params()]:
        raise ValueError(f"--model {kind} takes no {' or '.join(inapplicable)}.")
    if loss == "log" and kind == "linear-svm":
        raise ValueError("--loss log needs probabilities, which --model linear-svm does not give.")
    if loss == "log" and kind == "svm":
        parameters["probability"] = True
    return member.set_params(**parameters)


def _choose_rows(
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


def _results(curve: "ensemble.BaggingCurve") -> dict[str, Any]:
    def terms(result: Any) -> dict[str, Any]:
        values = {name: getattr(result, name) for name in ensemble.Terms._fields}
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
