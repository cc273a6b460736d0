"""The report of a Pegasos study: its text, tables and figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy import sparse

from hingemix import plot
from hingemix._study import (
    FAR_FROM_OPTIMUM,
    RELATIVE_GAP,
    Comparison,
    Curve,
    Study,
    baseline_accuracy,
    describe_tie,
    listed,
    standard_error,
)
from hingemix.io import Dataset
from hingemix.report._document import (
    Block,
    Code,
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
_COLOUR_BAR_WIDTH = 0.15
_MOST_PICTURES = 30
_WORST_SHOWN = 16
_MOST_WEIGHTS = 15

NUMPY_PEGASOS = """\
def train(theta0, Xtrain, ytrain, tot_iters, lamda):
    theta = np.ravel(theta0).astype(float)
    for t in range(1, tot_iters + 1):
        i = np.random.randint(len(ytrain))
        eta = 1 / (lamda * t)
        has_loss = ytrain[i] * (Xtrain[i] @ theta) < 1
        theta *= 1 - lamda * eta
        if has_loss:
            theta += eta * ytrain[i] * Xtrain[i]
    return theta.reshape(np.shape(theta0))"""


def study_report(
    study: Study, dataset: Dataset, source: str, notes: Sequence[str], author: str = ""
) -> Report:
    return Report(
        title=f"A linear SVM by Pegasos: {_task(study)}",
        subtitle=f"Data: {source}",
        highlights=study_highlights(study),
        notes=notes,
        sections=[
            Section("The data", _data(study, dataset)),
            Section("The algorithm", _method(study)),
            Section("The choice of λ", _search(study)),
            Section("The run", _run(study)),
            Section("The final accuracies", _accuracies(study)),
            Section("What the model learned", _theta(study, dataset)),
            Section("Mistakes", _mistakes(study, dataset)),
        ],
        footer=footer(study.settings.seed),
        author=author,
    )


def study_write_up(report: Report) -> Report:
    """The study's report in the course's four parts.

    The notes are left out, since they advise whoever runs the command. The text has their facts.
    """
    data, algorithm, choice, run, accuracies, theta, mistakes = report.sections
    listing: list[Block] = [Paragraph("In NumPy, the same steps are:"), Code(NUMPY_PEGASOS)]
    return replace(
        report,
        title="SVMs, bagging and Gaussian mixtures",
        subtitle=f"{report.title}. {report.subtitle}.",
        notes=[],
        sections=[
            replace(algorithm, blocks=[*algorithm.blocks, *listing]),
            replace(run, blocks=[*data.blocks, *run.blocks]),
            choice,
            replace(accuracies, blocks=[*accuracies.blocks, *theta.blocks, *mistakes.blocks]),
        ],
    )


def _task(study: Study) -> str:
    classes = study.splits.classes
    return f"{classes[0]} against {classes[1]}" if len(classes) == 2 else f"{len(classes)} classes"


def study_highlights(study: Study) -> list[tuple[str, str]]:
    facts = [
        ("Best λ", f"{study.search.best:g}" + (" (a tie)" if study.search.tied else "")),
        ("Training accuracy", f"{study.curve.train_accuracy[-1]:.2f}%"),
        ("Test accuracy", f"{study.curve.test_accuracy[-1]:.2f}%"),
    ]
    if study.comparison:
        facts.append(("Objective above optimum", _excess(study.comparison)))
    return facts


def validation_table(study: Study) -> Table:
    search, rows = study.search, []
    for k, lamda in enumerate(search.grid):
        remarks = ["best"] if lamda == search.best else ["tie"] if lamda in search.tied else []
        if lamda in search.far:
            remarks.append(f"≥ {_percent_at_least(search.excess[k])} above optimum")
        error = f"{search.errors[k]:.2f} ± {search.standard_errors[k]:.2f}%"
        rows.append([f"{lamda:g}", f"{search.mistakes[k]:,}", error, "; ".join(remarks)])
    return Table(
        ["λ", "Mistakes", "Validation error", "Remark"],
        rows,
        f"Each λ on the {search.n_rows:,} validation rows, with one standard error.",
        marked_row=search.grid.index(search.best),
        text_columns=0,
    )


def _percent_at_least(value: float) -> str:
    """Two digits, rounded down so that a lower bound stays one."""
    unit = 10 ** (math.floor(math.log10(value)) - 1)
    return _percent(value // unit * unit)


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
    if splits.test.source != "test":
        uses[2] += "; held out at random"
    shown = splits.classes.tolist() if len(splits.classes) <= 3 else []
    rows = [
        [name, use, *(f"{np.sum(part.codes == k):,}" for k in range(len(shown))), f"{len(part):,}"]
        for (name, part), use in zip(parts.items(), uses, strict=True)
    ]
    header = ["Split", "Use", *(f"Class {label}" for label in shown), "Rows"]
    text = f"Each row {form}. {study.scaling}"
    if splits.classes_ignored:
        text += " The data has two classes, labelled −1 and +1, and does not name them."
    return [
        Paragraph(text),
        Table(header, rows, "The splits.", text_columns=2),
    ]


def _method(study: Study) -> list[Block]:
    classes = study.splits.classes
    if len(classes) == 2:
        labels = (
            f"Class {classes[1]} has the label y = +1 and class {classes[0]} has y = −1. The model "
            "is a vector of weights, θ, with no intercept. A row’s decision is its dot product "
            "with θ, and the model predicts the sign of the decision."
        )
    else:
        labels = (
            "Each class has its own vector of weights, θ, with no intercept. It is trained with "
            "the label y = +1 for that class and y = −1 for the rest. A row’s decision is its dot "
            "product with θ, and the model predicts the class with the highest decision."
        )
    return [
        Paragraph(
            f"{labels} A support vector machine (SVM) chooses θ to minimise this objective on the "
            "N training rows:"
        ),
        Formula(
            "F(θ) = (1/N) Σᵢ max(0, 1 − yᵢ θᵀxᵢ) + (λ/2) ‖θ‖².",
            r"F(\theta) = \frac{1}{N} \sum_{i=1}^N \max(0, 1 - y_i \theta^\top x_i)"
            r" + \frac{\lambda}{2} \|\theta\|^2.",
        ),
        Paragraph(
            "The first term is the mean hinge loss. The second keeps the weights small, and λ sets "
            "its strength. Pegasos minimises F by stochastic sub-gradient descent. It starts from "
            "θ = 0. Step t draws one row i at random, with replacement, and moves against the "
            "sub-gradient for that row alone, with the step size"
        ),
        Formula("ηₜ = 1/(λt).", r"\eta_t = \frac{1}{\lambda t}."),
        Paragraph("If the row has a loss, the step shrinks θ and adds the row, times its label:"),
        Formula(
            "θₜ = (1 − ληₜ) θₜ₋₁ + ηₜ yᵢ xᵢ if yᵢ θₜ₋₁ᵀxᵢ < 1.",
            r"\theta_t = (1 - \lambda \eta_t) \theta_{t-1} + \eta_t y_i x_i"
            r" \qquad \text{if} \quad y_i \theta_{t-1}^\top x_i < 1.",
        ),
        Paragraph("Otherwise it only shrinks θ:"),
        Formula("θₜ = (1 − ληₜ) θₜ₋₁.", r"\theta_t = (1 - \lambda \eta_t) \theta_{t-1}."),
        Paragraph("An epoch is N steps. The result is the θ of the last step."),
    ]


def _search(study: Study) -> list[Block]:
    search = study.search
    text = (
        f"Each λ was trained for {study.settings.epochs_per_lambda:,} epochs on "
        f"{len(study.splits.search):,} rows, and scored on {search.n_rows:,} validation rows that "
        f"it had not seen. The lowest error, {min(search.errors):.2f}%, is at λ = {search.best:g}. "
    )
    if len(search.grid) > 1 and search.best in (search.grid[0], search.grid[-1]):
        text += "That is at the edge of the grid, so a better value may lie beyond it. "
    blocks: list[Block] = [Paragraph(text + "The test split plays no part in this choice.")]
    if tie := describe_tie(search):
        blocks.append(
            Paragraph(
                f"{tie} A tie means that the errors differ by at most one standard error, or by "
                "one row. Other validation rows could easily give another winner."
            )
        )
    if search.far:
        blocks.append(
            Paragraph(
                f"With λ = {listed(search.far)}, Pegasos had not converged. Its objective ended "
                f"more than {FAR_FROM_OPTIMUM}% above the lowest possible value. We "
                "know this because a multiple of one of the grid’s models does that much better. "
                "A small λ takes large steps and needs more epochs, so a longer run could have "
                "another error."
            )
        )
    return [*blocks, replace(_validation_figure(study), table=validation_table(study))]


def _run(study: Study) -> list[Block]:
    splits, curve = study.splits, study.curve
    rejoined = ", the validation rows among them" if splits.search is not splits.train else ""
    name = "F" if len(study.coef) == 1 else "F, averaged over the classes,"
    blocks: list[Block] = [
        Paragraph(
            f"With λ = {study.search.best:g}, which has the lowest validation error, Pegasos ran "
            f"for {study.settings.epochs:,} epochs ({curve.steps[-1]:,} steps) on all "
            f"{len(splits.train):,} training rows{rejoined}. That took {curve.seconds[-1]:.2g} s, "
            f"without the time for set-up and evaluation. The objective {name} ends at "
            f"{curve.objective[-1]:.5g}."
        )
    ]
    if study.comparison:
        blocks.append(Paragraph(_beside_optimum(study.comparison)))
    return [*blocks, *_objective_figures(study)]


def _accuracies(study: Study) -> list[Block]:
    train, test = study.curve.train_accuracy[-1], study.curve.test_accuracy[-1]
    text = (
        f"The final model has a training accuracy of {train:.2f}% and a test accuracy of "
        f"{test:.2f}%, whose standard error is {standard_error(test, len(study.splits.test)):.2f} "
        "percentage points. Always predicting the commonest class would score "
        f"{baseline_accuracy(study):.2f}% on the test rows."
    )
    if study.comparison and study.comparison.test_accuracy is not None:
        text += f" The exact solver’s model scores {study.comparison.test_accuracy:.2f}%."
    return [Paragraph(text), *_accuracy_figures(study)]


def _beside_optimum(comparison: Comparison) -> str:
    optimum = comparison.optimum
    text = (
        "The optimum is the θ with the lowest possible objective. “Above optimum” says how much "
        "higher Pegasos’s objective is, in percent. It measures how well the problem was solved, "
        "and is not an error rate. An exact solver (LinearSVC, with the hinge loss and "
        "C = 1/(λN)) "
    )
    if not optimum.converged:
        text += (
            "stopped before it converged, but it proves that the lowest objective lies between "
            f"{optimum.lower:.5g} and {optimum.upper:.5g}."
        )
    else:
        text += f"finds that the lowest is {optimum.upper:.5g}, to within {100 * RELATIVE_GAP:g}%."
    if (excess := _excess(comparison)) == "unknown":
        return f"{text} That range is too wide to say how near Pegasos came."
    text += f" So Pegasos ended {excess} above optimum."
    if comparison.distance is None:
        return text
    return f"{text} Its θ differs from the exact θ by {_percent(comparison.distance)} in norm."


def _theta(study: Study, dataset: Dataset) -> list[Block]:
    if dataset.image_shape:
        text = "θ has a weight for each pixel, so it can be drawn as a picture."
        return [Paragraph(text), _theta_pictures(study, dataset.image_shape)]
    text = "θ has a weight for each feature."
    return [Paragraph(text), _theta_bars(study, dataset.feature_names)]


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
            f"{mistakes.deficits[rank]:.3g}",
        ]
        for rank, position in enumerate(mistakes.positions[:_WORST_LISTED])
    ]
    origin = "test" if test.source == "test" else "given"
    caption = (
        "The worst test mistakes, by how far the true class’s decision falls short. "
        f"Rows count from 1 in the {origin} data."
    )
    return Table(["Row", "True class", "Predicted", "Shortfall"], rows, caption, text_columns=3)


def _validation_figure(study: Study) -> Figure:
    search = study.search
    chart = partial(
        plot.validation_error,
        search.grid,
        search.errors,
        search.best,
        standard_errors=search.standard_errors,
        far_from_optimum=search.far,
    )
    return draw("validation_error", "Validation error against λ.", chart, width=0.8, height=2.7)


def _accuracy_figures(study: Study) -> list[Figure]:
    curve = study.curve
    lines = [curve.train_accuracy, curve.test_accuracy]
    return _curves("accuracy", "Training and test accuracy", plot.accuracy_curves, curve, lines)


def _objective_figures(study: Study) -> list[Figure]:
    optimum = study.comparison.optimum if study.comparison else None
    bounds = (optimum.lower, optimum.upper) if optimum else None
    chart = partial(plot.objective_curve, optimum=bounds)
    return _curves("objective", "The objective", chart, study.curve, [study.curve.objective])


def _curves(
    name: str, subject: str, chart: Callable[..., Axes], curve: Curve, lines: list[NDArray]
) -> list[Figure]:
    """One figure against the epoch, and one against time."""
    # The first steps vary so widely that, on their scale, the rest of the run would look flat.
    late = max(0, min(np.searchsorted(curve.steps, curve.steps[-1] / 100), len(curve.steps) - 2))

    def panels(progress: NDArray, xlabel: str, figure: matplotlib.figure.Figure) -> None:
        left, right = figure.subplots(1, 2)
        series = np.array([progress, *lines])
        chart(*series, log=True, xlabel=xlabel, ax=left)
        chart(*series[:, late:], xlabel=xlabel, ax=right).set_ylabel("")
        figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=2)

    by_epoch = (
        f"{subject} against the epoch. Left: the whole run. "
        f"Right: enlarged, from epoch {curve.epochs[late]:,.3g} on."
    )
    by_time = f"{subject} against training time, over the same steps."
    return [
        draw_panels(f"{name}_by_epoch", by_epoch, partial(panels, curve.epochs, "Epoch"), 1, 2.4),
        draw_panels(name, by_time, partial(panels, curve.seconds, "Training time (s)"), 1, 2.4),
    ]


def _confusion_figure(study: Study) -> Figure:
    classes = study.splits.classes.tolist()
    width = 0.32 if len(classes) <= 3 else 0.6 if len(classes) <= 12 else 0.8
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
        caption = f"The weights θ. Red ones favour class {classes[1]}, and blue ones {classes[0]}."
        return _pictures("theta", caption, images, ["θ"], columns=1, width=0.3, signed=True)
    which = "each class" if len(coef) == len(classes) else f"the first {len(coef)} classes"
    caption = f"The weights θ of {which}. Red ones favour the class, and blue ones the others."
    columns = min(5, len(coef))
    titles = [str(label) for label in classes[: len(coef)]]
    return _pictures("theta", caption, images, titles, columns, 0.16 * columns, signed=True)


def _theta_bars(study: Study, feature_names: Sequence[str] | None) -> Figure:
    classes, sizes = study.splits.classes.tolist(), np.abs(study.coef).ravel()
    largest = np.argsort(-sizes, kind="stable")[:_MOST_WEIGHTS]
    problems, features = np.unravel_index(largest, study.coef.shape)
    names = [feature_names[j] if feature_names else f"feature {j + 1}" for j in features]
    which = "The weights" if len(largest) == len(sizes) else f"The {len(largest)} largest weights"
    if len(classes) == 2:
        meaning = f"Positive ones favour class {classes[1]}, and negative ones {classes[0]}"
    else:
        names = [f"{classes[k]}: {name}" for k, name in zip(problems, names, strict=True)]
        meaning = "Each is named by class and feature, and favours its class if positive"
    caption = f"{which} in θ. {meaning}. A weight’s size depends on its feature's scale."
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
            images, titles, columns, _TITLE_INCHES / side, signed=signed, colorbar=signed, ax=ax
        ),
        width + _COLOUR_BAR_WIDTH * signed,
        height,
    )
