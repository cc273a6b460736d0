"""The report of a Pegasos study: its text, tables and figures."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy import sparse

from hingemix import plot
from hingemix._study import RELATIVE_GAP, Comparison, Curve, Study
from hingemix.io import Dataset
from hingemix.report._document import (
    Block,
    Figure,
    Formula,
    Paragraph,
    Report,
    Section,
    Table,
    footer,
)
from hingemix.report._figures import PAGE_WIDTH, draw, draw_panels

_WORST_LISTED = 10
_TITLE_INCHES = 0.26
_MOST_PICTURES = 30
_WORST_SHOWN = 16
_MOST_WEIGHTS = 15


def study_report(study: Study, dataset: Dataset, source: str, notes: Sequence[str]) -> Report:
    classes = study.splits.classes
    task = f"{classes[0]} against {classes[1]}" if len(classes) == 2 else f"{len(classes)} classes"
    return Report(
        title=f"A linear SVM by Pegasos: {task}",
        subtitle=f"Data: {source}",
        highlights=study_highlights(study),
        notes=notes,
        sections=[
            Section("Data and method", [*_data(study, dataset), *_method(study)]),
            Section("Choosing λ", _search(study)),
            Section("The final run", _final_run(study)),
            Section("Convergence", _convergence(study)),
            Section("What the model learned", [_theta(study, dataset)]),
            Section("Mistakes", _mistakes(study, dataset)),
        ],
        footer=footer(study.settings.seed),
    )


def study_highlights(study: Study) -> list[tuple[str, str]]:
    facts = [
        ("Best λ", f"{study.best_lambda:g}"),
        ("Training accuracy", f"{study.curve.train_accuracy[-1]:.2f}%"),
        ("Test accuracy", f"{study.curve.test_accuracy[-1]:.2f}%"),
    ]
    if study.comparison:
        facts.append(("Above optimum", _excess(study.comparison)))
    return facts


def validation_table(study: Study) -> Table:
    grid = study.settings.grid
    pairs = zip(grid, study.validation_errors, strict=True)
    return Table(
        ["λ", "Validation error"],
        [[f"{lamda:g}", f"{error:.2f}%"] for lamda, error in pairs],
        "Validation error for each λ.",
        marked_row=grid.index(study.best_lambda),
        text_columns=0,
    )


def _excess(comparison: Comparison) -> str:
    least, most = comparison.excess
    if most is None:
        return f"≥ {_percent(least)}" if least >= 100 * RELATIVE_GAP else "unknown"
    if _percent(least) == _percent(most):
        return _percent(most)
    return f"{_percent(least)[:-1] if least >= 100 * RELATIVE_GAP else 0}–{_percent(most)}"


def _percent(value: float) -> str:
    """Two digits, down to the exact solver's tolerance."""
    if value < 100 * RELATIVE_GAP:
        return f"< {100 * RELATIVE_GAP:g}%"
    return f"{float(f'{value:.2g}'):,.9g}%"


def _data(study: Study, dataset: Dataset) -> list[Block]:
    splits, shape = study.splits, dataset.image_shape
    n_features = splits.train.X.shape[1]
    form = (
        f"is a picture of {shape[0]} × {shape[1]} pixels"
        if shape
        else f"has {n_features:,} features"
    )
    if dataset.feature_names and dataset.target_name:
        form += f", and its class is in the column “{dataset.target_name}”"
    parts = {"Training": splits.train, "Validation": splits.validation, "Test": splits.test}
    uses = ["Fits the models", "Chooses λ", "Only measures the result"]
    if splits.search is not splits.train:
        uses[1] += "; taken from the training rows"
    shown = splits.classes.tolist() if len(splits.classes) <= 3 else []
    rows = [
        [name, use, *(f"{np.sum(part.codes == k):,}" for k in range(len(shown))), f"{len(part):,}"]
        for (name, part), use in zip(parts.items(), uses, strict=True)
    ]
    header = ["Split", "Use", *(f"Class {label}" for label in shown), "Rows"]
    return [
        Paragraph(f"Each row {form}. {study.scaling}"),
        Table(header, rows, "The splits.", text_columns=2),
    ]


def _method(study: Study) -> list[Block]:
    classes = study.splits.classes
    if len(classes) == 2:
        labels = (
            f"Class {classes[1]} has the label y = +1 and class {classes[0]} has y = −1. "
            "The model predicts the sign of θ·x, with no intercept, and θ should minimise"
        )
    else:
        labels = (
            "Each class has its own θ, trained with y = +1 for that class and y = −1 for the rest. "
            "The model predicts the class with the highest θ·x, with no intercept. "
            "Each θ should minimise"
        )
    return [
        Paragraph(labels),
        Formula("𝐹(𝜃) = (1/𝑁) ∑ max(0, 1 − 𝑦 𝜃·𝑥) + (𝜆/2) ‖𝜃‖²,"),
        Paragraph(
            "where the sum runs over the N training rows. Pegasos does so by stochastic "
            "sub-gradient descent. Step t draws one row at random, sets η = 1/(λt) and multiplies "
            "θ by 1 − λη. If the row had y θ·x < 1, it then adds η y x. An epoch is N steps, and "
            "the result is the last θ."
        ),
    ]


def _search(study: Study) -> list[Block]:
    errors = study.validation_errors
    tie = " Of the values that tie, that is the largest." if errors.count(min(errors)) > 1 else ""
    return [
        Paragraph(
            f"Each λ was trained for {study.settings.epochs_per_lambda:,} epochs on "
            f"{len(study.splits.search):,} rows, and scored on "
            f"{len(study.splits.validation):,} validation rows that it had not seen. "
            f"The lowest error, {min(errors):.2f}%, is at λ = {study.best_lambda:g}.{tie} "
            "The test split plays no part in this choice."
        ),
        _validation_figure(study),
        validation_table(study),
    ]


def _final_run(study: Study) -> list[Block]:
    splits, curve = study.splits, study.curve
    rejoined = ", the validation rows among them" if splits.search is not splits.train else ""
    test = curve.test_accuracy[-1]
    return [
        Paragraph(
            f"With λ = {study.best_lambda:g}, Pegasos ran for {study.settings.epochs:,} epochs "
            f"({curve.steps[-1]:,} steps) on all {len(splits.train):,} training rows{rejoined}. "
            f"That took {curve.seconds[-1]:.3g} s, on a clock that excludes evaluation. Training "
            f"accuracy is {curve.train_accuracy[-1]:.2f}% and test accuracy is {test:.2f}%, with a "
            f"standard error of {np.sqrt(test * (100 - test) / len(splits.test)):.2f} points."
        ),
        _accuracy_figure(study),
    ]


def _convergence(study: Study) -> list[Block]:
    name = "F" if len(study.coef) == 1 else "F, averaged over the classes,"
    text = f"The objective {name} ends at {study.curve.objective[-1]:.5g}."
    if study.comparison:
        text += " " + _beside_optimum(study.comparison)
    return [Paragraph(text), _objective_figure(study)]


def _beside_optimum(comparison: Comparison) -> str:
    optimum = comparison.optimum
    solver = "An exact solver for the same problem (LinearSVC with the hinge loss and C = 1/(λN))"
    excess = f"Pegasos's excess over it is therefore {_excess(comparison)}."
    if not optimum.converged:
        return (
            f"{solver} stopped before it converged. Its duality gap still proves that the minimum "
            f"lies between {optimum.lower:.5g} and {optimum.upper:.5g}. {excess}"
        )
    text = (
        f"{solver} finds a minimum of {optimum.upper:.5g}, which its duality gap certifies to "
        f"within {100 * RELATIVE_GAP:g}%. {excess} The exact θ has a test accuracy of "
        f"{comparison.test_accuracy:.2f}%"
    )
    if comparison.distance is None:
        return text + "."
    return f"{text}, and Pegasos's differs from it by {_percent(comparison.distance)} of its norm."


def _theta(study: Study, dataset: Dataset) -> Block:
    if dataset.image_shape:
        return _theta_pictures(study, dataset.image_shape)
    return _theta_bars(study, dataset.feature_names)


def _mistakes(study: Study, dataset: Dataset) -> list[Block]:
    classes, count = study.splits.classes, len(study.mistakes.positions)
    text = f"The model misclassifies {count:,} of the {len(study.splits.test):,} test rows."
    if not count:
        return [Paragraph(text), _confusion_figure(study)]
    wrong = study.confusion - np.diag(np.diag(study.confusion))
    true, predicted = np.unravel_index(wrong.argmax(), wrong.shape)
    text += (
        f" Its commonest mistake, with {wrong.max():,} of them, is to take class {classes[true]} "
        f"for class {classes[predicted]}."
    )
    shape = dataset.image_shape
    worst = _mistake_pictures(study, shape) if shape else _mistake_table(study)
    return [Paragraph(text), _confusion_figure(study), worst]


def _mistake_table(study: Study) -> Table:
    test, classes, mistakes = study.splits.test, study.splits.classes, study.mistakes
    rows = [
        [
            f"{test.rows[position] + 1:,}",
            str(classes[test.codes[position]]),
            str(classes[mistakes.predicted[rank]]),
            f"{-mistakes.margins[rank]:.3g}",
        ]
        for rank, position in enumerate(mistakes.positions[:_WORST_LISTED])
    ]
    origin = "test" if test.source == "test" else "given"
    caption = (
        "The worst test mistakes, by how far the true class's score falls short. "
        f"Rows count from 1 in the {origin} data."
    )
    return Table(["Row", "True class", "Predicted", "Score deficit"], rows, caption, text_columns=3)


def _validation_figure(study: Study) -> Figure:
    chart = partial(
        plot.validation_error, study.settings.grid, study.validation_errors, study.best_lambda
    )
    return draw("validation_error", "Validation error against λ.", chart, width=0.8, height=2.5)


def _accuracy_figure(study: Study) -> Figure:
    curve = study.curve
    lines = [curve.train_accuracy, curve.test_accuracy]
    subject = "Training and test accuracy"
    return _against_time("accuracy", subject, plot.accuracy_curves, curve, lines)


def _objective_figure(study: Study) -> Figure:
    optimum = study.comparison.optimum if study.comparison else None
    bounds = (optimum.lower, optimum.upper) if optimum else None
    chart = partial(plot.objective_curve, optimum=bounds)
    return _against_time("objective", "The objective", chart, study.curve, [study.curve.objective])


def _against_time(
    name: str, subject: str, chart: Callable[..., Axes], curve: Curve, lines: list[NDArray]
) -> Figure:
    # The first steps vary so widely that, on their scale, the rest of the run would look flat.
    late = min(np.searchsorted(curve.steps, curve.steps[-1] / 100), len(curve.steps) - 2)
    series = np.array([curve.seconds, *lines])

    def panels(figure: matplotlib.figure.Figure) -> None:
        left, right = figure.subplots(1, 2)
        chart(*series, log=True, ax=left).legend()
        chart(*series[:, late:], ax=right).set_ylabel("")

    caption = (
        f"{subject} against training time. Left: the whole run, on a logarithmic axis. "
        f"Right: from step {curve.steps[late]:,} on, enlarged."
    )
    return draw_panels(name, caption, panels, height=2.7)


def _confusion_figure(study: Study) -> Figure:
    classes = study.splits.classes.tolist()
    width = 0.4 if len(classes) <= 3 else 0.6 if len(classes) <= 12 else 0.8
    # Long names stand beside and below the matrix.
    if max(len(str(label)) for label in classes) > 5:
        width += 0.12
    chart = partial(plot.confusion_matrix, study.confusion, classes)
    caption = "The confusion matrix of the test split. Shading follows the share of each row."
    return draw("confusion_matrix", caption, chart, width, 0.92 * width * PAGE_WIDTH)


def _theta_pictures(study: Study, image_shape: tuple[int, ...]) -> Figure:
    classes, coef = study.splits.classes.tolist(), study.coef[:_MOST_PICTURES]
    images = coef.reshape(-1, *image_shape)
    if len(classes) == 2:
        caption = f"θ as a picture. Red pixels speak for class {classes[1]}, blue for {classes[0]}."
        return _pictures("theta", caption, images, ["θ"], columns=1, width=0.34, signed=True)
    which = "each class" if len(coef) == len(classes) else f"the first {len(coef)} classes"
    caption = f"θ of {which} as a picture. Red pixels speak for the class, and blue against it."
    columns = min(5, len(coef))
    titles = [str(label) for label in classes[: len(coef)]]
    return _pictures("theta", caption, images, titles, columns, 0.17 * columns, signed=True)


def _theta_bars(study: Study, feature_names: Sequence[str] | None) -> Figure:
    classes, sizes = study.splits.classes.tolist(), np.abs(study.coef).ravel()
    largest = np.argsort(-sizes, kind="stable")[:_MOST_WEIGHTS]
    problems, features = np.unravel_index(largest, study.coef.shape)
    names = [feature_names[j] if feature_names else f"feature {j + 1}" for j in features]
    which = "The weights" if len(largest) == len(sizes) else f"The {len(largest)} largest weights"
    if len(classes) == 2:
        meaning = f"Positive ones speak for class {classes[1]}, and negative for {classes[0]}"
    else:
        names = [f"{classes[k]}: {name}" for k, name in zip(problems, names, strict=True)]
        meaning = "Each is named by class and feature, and speaks for its class if positive"
    caption = f"{which} in θ. {meaning}. A weight's size depends on its feature's scale."
    chart = partial(plot.largest_weights, study.coef.ravel()[largest], names)
    return draw("theta", caption, chart, 0.85, 0.7 + 0.18 * len(names))


def _mistake_pictures(study: Study, image_shape: tuple[int, ...]) -> Figure:
    test, classes = study.splits.test, study.splits.classes
    worst = study.mistakes.positions[:_WORST_SHOWN]
    rows = test.X[worst].toarray() if sparse.issparse(test.X) else test.X[worst]
    pairs = zip(test.codes[worst], study.mistakes.predicted[:_WORST_SHOWN], strict=True)
    titles = [f"{classes[true]} → {classes[predicted]}" for true, predicted in pairs]
    caption = "The test mistakes made with most confidence, worst first: true → predicted class."
    columns = min(8, len(worst))
    images = rows.reshape(-1, *image_shape)
    return _pictures("mistakes", caption, images, titles, columns, columns / 8, signed=False)


def _pictures(
    name: str,
    caption: str,
    images: NDArray,
    titles: Sequence[str],
    columns: int,
    width: float,
    signed: bool,
) -> Figure:
    side = width * PAGE_WIDTH / (1.1 * columns)
    aspect = min(images.shape[1] / images.shape[2], 1.5)
    height = math.ceil(len(images) / columns) * (side * aspect + _TITLE_INCHES)
    return draw(
        name,
        caption,
        lambda ax: plot.pictures(
            images, titles, columns, _TITLE_INCHES / side, signed=signed, ax=ax
        ),
        width,
        height,
    )
