"""The study's figures, with their captions and sizes."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray
from scipy import sparse

from hingemix._study.experiment import Curve, Study
from hingemix.plot import _study as plot
from hingemix.report._document import Figure
from hingemix.report._figures import PAGE_WIDTH, draw, draw_panels

_TITLE_INCHES = 0.26
_MOST_PICTURES = 30
_WORST_SHOWN = 16
_MOST_WEIGHTS = 15


def validation_figure(study: Study) -> Figure:
    chart = partial(
        plot.validation_error, study.settings.grid, study.validation_errors, study.best_lambda
    )
    return draw("validation_error", "Validation error against λ.", chart, width=0.8, height=2.5)


def accuracy_figure(study: Study) -> Figure:
    curve = study.curve
    lines = [curve.train_accuracy, curve.test_accuracy]
    subject = "Training and test accuracy"
    return _against_time("accuracy", subject, plot.accuracy_curves, curve, lines)


def objective_figure(study: Study) -> Figure:
    optimum = study.comparison.optimum if study.comparison else None
    bounds = (optimum.lower, optimum.upper) if optimum else None
    chart = partial(plot.objective_curve, optimum=bounds)
    return _against_time("objective", "The objective", chart, study.curve, [study.curve.objective])


def _against_time(
    name: str, subject: str, chart: Callable[..., Axes], curve: Curve, lines: list[NDArray]
) -> Figure:
    # The first steps are wild, and beside them the rest of the run would be one flat line.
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


def confusion_figure(study: Study) -> Figure:
    classes = study.splits.classes.tolist()
    width = 0.4 if len(classes) <= 3 else 0.6 if len(classes) <= 12 else 0.8
    # Long names stand beside and below the matrix.
    if max(len(str(label)) for label in classes) > 5:
        width += 0.12
    chart = partial(plot.confusion_matrix, study.confusion, classes)
    caption = "The confusion matrix of the test split. Shading follows the share of each row."
    return draw("confusion_matrix", caption, chart, width, 0.92 * width * PAGE_WIDTH)


def theta_pictures(study: Study, image_shape: tuple[int, ...]) -> Figure:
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


def theta_bars(study: Study, feature_names: Sequence[str] | None) -> Figure:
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


def mistake_pictures(study: Study, image_shape: tuple[int, ...]) -> Figure:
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
