"""The report of ``hingemix fit``, for a colleague who did not run it."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from hingemix import plot
from hingemix._fitting import SCORE_NAMES, Assessment, Outcome, column_importance
from hingemix.io import Categories, Dates, Words, is_mixture, is_streamed, listing, take_rows
from hingemix.report._document import Block, Paragraph, Report, Section, Table, footer
from hingemix.report._figures import draw, draw_panels

#: The figures that a report may have. Those of an earlier run are removed.
FIT_FIGURES = ("confusion", "ranking", "calibration", "residuals", "importance", "tuning")
_MOST_LISTED, _MOST_BARS, _MOST_CURVES, _MOST_WORDS = 40, 12, 6, 8
_MEANINGS = {
    "accuracy": "The share of rows whose class is right",
    "balanced_accuracy": "The same, if all classes were equally common",
    "auc": "How often a row of a class is ranked above a row of another",
    "r2": "The share of the targets' variance that is explained",
    "rmse": "The root of the mean squared error",
    "mae": "The mean size of an error",
    "outliers": "The share of rows that are flagged",
    "log_density": "How well the rows fit; higher is better",
}


def fit_report(
    outcome: Outcome, summary: dict[str, Any], source: str, choices: Sequence[str], seed: int
) -> Report:
    """``summary`` is what ``show`` says of the model."""
    main = outcome.assessments[0]
    sections: dict[str, Iterator[Block]] = {
        "The data": _data(outcome),
        "The choices": _choices(outcome, summary, choices),
        "The scores": _scores(outcome),
        "The errors": _errors(outcome, main),
        "The probabilities": _probabilities(main),
        "What matters": _importance(outcome, seed),
        "Is the fit finished?": _certificate(summary),
    }
    target = outcome.data.target_name
    is_supervised = "accuracy" in main.scores or "rmse" in main.scores
    return Report(
        title=f"A model of {target}" if target and is_supervised else "A model of the data",
        subtitle=f"Data: {source}",
        highlights=[
            (f"{_title(key)} ({baseline})" if baseline else _title(key), score.partition(" ±")[0])
            for key in list(main.scores)[:3]
            for score, baseline in [main.described(key)]
        ],
        notes=[*filter(None, [main.warning]), *outcome.notes],
        sections=[
            Section(title, blocks) for title, own in sections.items() if (blocks := list(own))
        ],
        footer=footer(seed),
    )


def _title(key: str) -> str:
    return SCORE_NAMES[key][0].upper() + SCORE_NAMES[key][1:]


def _data(outcome: Outcome) -> Iterator[Block]:
    data, preparation = outcome.data, outcome.model.preparation
    names, rows = preparation.column_names, data.train
    others = "".join(
        f" The {name} split has {split.X.shape[0]:,} more rows."
        for name, split in data.splits.items()
        if name != "train"
    )
    width = f"{preparation.width:,} features"
    width = f"{len(names):,} column{'s' * (len(names) > 1)}, which give {width}" if names else width
    yield Paragraph(f"The model was fitted to {rows.X.shape[0]:,} rows and {width}.{others}")
    if not names or is_streamed(rows):
        return
    lines = [
        [name, "numbers", _range(column), f"{np.isnan(column).sum():,}"]
        for name, column in zip(names[:_MOST_LISTED], rows.X.T, strict=False)
    ]
    for name, encoder in preparation.named():
        kind = {Categories: "categories", Dates: "dates", Words: "free text"}[type(encoder)]
        n_missing = sum(not (cell and cell.strip()) for cell in rows.text[name])
        lines.append([name, kind, _values(encoder), f"{n_missing:,}"])
    caption = "The columns" if len(names) <= _MOST_LISTED else f"The first {_MOST_LISTED} columns"
    header = ["Column", "Holds", "Values", "Missing"]
    yield Table(header, lines[:_MOST_LISTED], f"{caption} of the training rows.", text_columns=3)


def _range(column: Any) -> str:
    seen = column[~np.isnan(column)]
    return f"{seen.min():,.7g} to {seen.max():,.7g}" if len(seen) else "none"


def _values(encoder: Any) -> str:
    if isinstance(encoder, Words):
        return f"{encoder.width:,} words"
    if isinstance(encoder, Dates):
        if encoder.are_times_alone:
            return "times of day"
        return " to ".join(str(np.datetime64(int(day), "D")) for day in encoder.ends)
    values = [*encoder.values, *encoder.rare]
    text = ", ".join(values)
    return text if len(text) <= 48 else f"{len(values):,} different ones"


def _choices(outcome: Outcome, summary: dict[str, Any], choices: Sequence[str]) -> Iterator[Block]:
    yield Paragraph(f"The model is {summary['description']}.")
    if choices:
        yield Table(["What was decided, and why"], [[choice] for choice in choices])
    searches = [one for one in (outcome.search, *outcome.rivals) if one is not None]
    if searches:

        def surfaces(figure: matplotlib.figure.Figure) -> None:
            for ax, search in zip(
                figure.subplots(1, len(searches), squeeze=False)[0], searches, strict=True
            ):
                plot.validation_surface(search, ax=ax)
                ax.set_title(
                    f"Kernel: {getattr(getattr(search, 'estimator', search), 'kernel', 'linear')}"
                )

        caption = (
            "The cross-validated score of each candidate. A larger C follows the training rows "
            "more closely, and a larger γ allows a more winding function."
        )
        yield draw_panels("tuning", caption, surfaces, 0.6 if len(searches) == 1 else 1.0, 2.8)


def _where_from(found: Assessment, is_tuned: bool) -> str:
    n_rows = f"{found.n_rows:,}"
    if found.source == "train":
        return f"The {n_rows} training rows. The model has seen them, so these are too optimistic."
    if found.source == "oob":
        return f"{n_rows} training rows, each predicted by the members that did not see it."
    if found.source != "cv":
        return f"The {n_rows} {found.source} rows, which had no part in the fit or in any choice."
    text = f"{n_rows} training rows that were held out, and predicted by a model of the others."
    if found.n_folds > 1:
        text = (
            f"Cross-validation: each of {found.n_folds} parts of the rows was predicted by a model "
            "of the others. After ± stands the deviation among the parts."
        )
    return (
        text + " These rows also served for tuning, so the scores may be a little high." * is_tuned
    )


def _scores(outcome: Outcome) -> Iterator[Block]:
    yield Paragraph(
        "A score says little by itself. Beside each stands the baseline: what one gets without "
        "looking at the columns."
    )
    held_out = [one for one in outcome.assessments if one.source != "train"]
    for found in held_out or outcome.assessments:
        rows = [[_title(key), _MEANINGS[key], *found.described(key)] for key in found.scores]
        caption = " ".join([_where_from(found, outcome.search is not None), *found.notes])
        yield Table(["Score", "Meaning", "Model", "Baseline"], rows, caption, text_columns=2)


def _errors(outcome: Outcome, found: Assessment) -> Iterator[Block]:
    if "rmse" in found.scores:
        yield from _residuals(found)
    if found.classes is not None and found.confusion is not None:
        classes, counts = found.classes.tolist(), found.confusion
        size = min(1.0, 0.42 + 0.03 * len(classes))
        caption = "The confusion matrix. Right predictions lie on the diagonal."
        yield draw(
            "confusion",
            caption,
            lambda ax: plot.confusion_matrix(counts, classes, ax),
            size,
            6 * size,
        )
        yield _class_table(found)
    if "auc" in found.scores:
        yield _ranking(found)


def _class_table(found: Assessment) -> Table:
    lines = found.by_class()
    caption = (
        "Recall is the share of a class's rows that are found. Precision is the share of its "
        "predictions that are right."
    )
    if len(lines) > _MOST_BARS:
        lines = sorted((one for one in lines if one[1]), key=lambda one: one[2] or 0)[:_MOST_BARS]
        caption = f"The {len(lines)} classes with the lowest recall. {caption}"
    rows = [
        [str(label), f"{size:,}", *("–" if one is None else f"{one:.1f}%" for one in shares)]
        for label, size, *shares in lines
    ]
    return Table(["Class", "Rows", "Recall", "Precision"], rows, caption)


def _rarer(found: Assessment) -> int:
    sizes = np.asarray(found.confusion).sum(axis=1)
    return int(sizes[1] <= sizes[0])


def _ranking(found: Assessment) -> Block:
    answers, codes = found.answers, np.asarray(found.codes)
    scores = np.asarray(answers.probabilities if answers.scores is None else answers.scores)
    if found.classes is not None and len(found.classes) > 2:
        classes, sizes = found.classes, np.asarray(found.confusion).sum(axis=1)
        shown = [k for k in np.argsort(-sizes, kind="stable")[:_MOST_CURVES] if sizes[k]]
        curves = {str(classes[k]): (codes == k, scores[:, k]) for k in shown}
        which = "each class" if len(shown) == len(classes) else f"the {len(shown)} largest classes"
        caption = f"The ROC curve of {which} against the rest. The dashed line is chance."
        return draw("ranking", caption, lambda ax: plot.roc_curves(curves, ax), 0.6, 3.4)
    name, is_wanted = "the outliers", codes == 1
    scores = scores if scores.ndim == 1 else scores[:, 1]
    if found.classes is not None:
        name, is_wanted = repr(found.classes.tolist()[_rarer(found)]), codes == _rarer(found)
    scores = scores if found.classes is not None and _rarer(found) else -scores

    def panels(figure: matplotlib.figure.Figure) -> None:
        left, right = figure.subplots(1, 2)
        plot.roc_curves({name: (is_wanted, scores)}, left)
        plot.precision_recall(is_wanted, scores, right)

    caption = (
        f"Finding {name}, as the threshold moves: the ROC curve, and precision against recall. "
        "The dashed lines are chance."
    )
    return draw_panels("ranking", caption, panels, 1.0, 3.2)


def _residuals(found: Assessment) -> Iterator[Block]:
    y, predicted = np.asarray(found.answers.y, float), np.asarray(found.answers.predicted)
    half, most = np.quantile(np.abs(y - predicted), [0.5, 0.9])

    def rounded(value: float) -> str:
        return f"{float(f'{value:.3g}'):,.10g}"

    yield Paragraph(
        f"Half of the predictions are within {rounded(half)} of the truth, and nine in ten are "
        f"within {rounded(most)}."
    )

    def panels(figure: matplotlib.figure.Figure) -> None:
        left, right = figure.subplots(1, 2)
        plot.predictions(y, predicted, left)
        plot.residuals(y - predicted, right)

    caption = "The predictions, and their residuals. A perfect one lies on the dashed line."
    yield draw_panels("residuals", caption, panels, 1.0, 3.2)


def _probabilities(found: Assessment) -> Iterator[Block]:
    given = found.answers.probabilities
    if given is None or found.classes is None or found.source == "oob":
        return
    if len(found.classes) == 2:
        chosen = np.full(len(given), _rarer(found))
        subject = f"of {found.classes.tolist()[_rarer(found)]!r}"
    else:
        chosen, subject = given.argmax(axis=1), "of the most probable class"
    happened, said = np.asarray(found.codes) == chosen, given[np.arange(len(given)), chosen]
    yield Paragraph(
        f"On average, the probability {subject} is {said.mean():.1%}. It came true for "
        f"{happened.mean():.1%} of the rows."
    )
    caption = (
        "Calibration. Each point is a group of rows with similar probabilities. Where it lies on "
        "the dashed line, they can be taken at their word. The bars show the uncertainty."
    )
    yield draw("calibration", caption, lambda ax: plot.calibration(happened, said, ax), 0.55, 3.3)


def _importance(outcome: Outcome, seed: int) -> Iterator[Block]:
    model, rows = outcome.model, outcome.data.train
    rows = take_rows(rows, rows.X.spans[0]) if is_streamed(rows) else rows
    found = column_importance(model, rows, seed)
    if found is None:
        yield Paragraph("This model has too many features to examine one by one.")
        return
    answer = "prediction" if is_regressor(model.estimator) else "decision value"
    answer = "log-density" if is_mixture(model.estimator) else answer
    names, sizes = found.names[:_MOST_BARS], found.sizes[:_MOST_BARS]
    if len(names) > 1:
        yield Paragraph(
            f"The model relies most on {listing(map(repr, names[:3]))}. That does not show a "
            "cause, and columns that say the same thing share their credit."
        )
        method = "exact Shapley values" if found.is_exact else "shuffling one column at a time"
        caption = f"How far each column moves the {answer}, by {method}, on {found.n_rows:,} rows."
        title, height = f"Mean change of the {answer}", 0.8 + 0.22 * len(names)
        yield draw(
            "importance", caption, lambda ax: plot.importances(sizes, names, title, ax), 0.8, height
        )
    yield from _telling_words(outcome)


def _telling_words(outcome: Outcome) -> Iterator[Block]:
    """Only a linear model has a weight for each word."""
    preparation = outcome.model.preparation
    estimator = getattr(outcome.model.estimator, "best_estimator_", outcome.model.estimator)
    if (
        hasattr(estimator, "kernel")
        or not hasattr(estimator, "coef_")
        or sparse.issparse(estimator.coef_)
    ):
        return
    weights, titles = (
        np.atleast_2d(estimator.coef_),
        getattr(estimator, "classes_", ["lower", "higher"]),
    )
    weights = np.vstack([-weights, weights]) if len(weights) == 1 else weights
    for name, words in preparation.named(Words):
        own = weights[
            :_MOST_BARS, preparation.feature_columns == preparation.column_names.index(name)
        ]
        rows = [
            [str(title), ", ".join(words.vocabulary[j] for j in np.argsort(-line)[:_MOST_WORDS])]
            for title, line in zip(titles, own, strict=False)
        ]
        some = f" These are the first {len(rows)} classes." * (len(rows) < len(titles))
        yield Table(
            ["Towards", "Words"],
            rows,
            f"The words of {name!r} that weigh most.{some}",
            text_columns=2,
        )


def _certificate(summary: dict[str, Any]) -> Iterator[Block]:
    if "converged" in summary:
        status = "had settled" if summary["converged"] else "was still rising"
        yield Paragraph(
            f"The likelihood {status} after {summary['n_iter']:,} rounds. A mixture has no "
            "certificate: another start may find a better one."
        )
    if "steps" in summary:
        yield Paragraph(f"Pegasos took {summary['steps']:,} steps. It gives no certificate.")
    if "certificate" not in summary:
        return
    found = summary["certificate"]
    gap = f"{100 * float(found['gap']):.2g}%" if float(found["gap"]) >= 1e-6 else "0.0001%"
    if found["stationarity_only"]:
        bound = "With this kernel, that shows only that no small change would improve it."
    else:
        bound = (
            "Fitting means making a cost as small as possible. The certificate proves that no "
            f"model with these settings has a cost more than {gap} below this one's."
        )
    if found["restricted"]:
        bound += " It compares only models on the same centres. An exact SVM may cost less."
    verdict = (
        "Yes: the solver met all its stopping rules."
        if found["converged"]
        else "No: the solver stopped early. Scale the columns, lower C or allow more time."
    )
    yield Paragraph(f"{verdict} {bound}")
    yield Paragraph(
        "That speaks of the arithmetic, and not of the model's use. Only the scores above show "
        "how well it predicts."
    )
