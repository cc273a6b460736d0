"""The report of a bagging curve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hingemix.ensemble import BaggingCurve, BiasVariance
from hingemix.plot import LOSS_TITLES, bias_variance_curve, term_titles, variance_law
from hingemix.report._document import Block, Formula, Paragraph, Report, Section, Table, footer
from hingemix.report._figures import draw

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_DECOMPOSITIONS = {
    "squared": (
        "loss = (bias² + noise) + variance",
        "Bias² is the squared distance from the mean prediction to the target, and variance is the "
        "spread of the predictions around that mean. Both are corrected for the finite number of "
        "rounds.",
    ),
    "zero_one": (
        "loss = (bias + noise) + net variance",
        "A row's main prediction is the class that it gets most often. Bias is the share of rows "
        "where that is wrong, and variance is how often a prediction differs from it. Differing "
        "costs where the main prediction is right and may help where it is wrong; net variance is "
        "the balance. The terms are not corrected for the finite number of rounds.",
    ),
    "log": (
        "loss = (bias + noise) + variance",
        "A row's central prediction is the normalised geometric mean of its probabilities. Bias is "
        "the loss of that, and variance is the mean Kullback–Leibler divergence of the predictions "
        "from it. The unit is the nat, and a probability counts as at least 10⁻¹⁵. The terms are "
        "not corrected for the finite number of rounds.",
    ),
}


@dataclass(frozen=True)
class Setup:
    """What was bagged, and on which data."""

    source: str
    model: str
    train_rows: int
    test_rows: int
    n_features: int
    scale: str
    seed: int


def bias_variance_report(curve: BaggingCurve, setup: Setup, notes: Sequence[str]) -> Report:
    return Report(
        title="What bagging does to bias and variance",
        subtitle=f"Data: {setup.source}. Member: {setup.model}.",
        highlights=bias_variance_highlights(curve),
        notes=notes,
        sections=[
            Section("Method", _method(curve, setup)),
            Section("Bias and variance", _terms(curve)),
            Section("The law of averaging", _law(curve)),
        ],
        footer=footer(setup.seed),
    )


def bias_variance_highlights(curve: BaggingCurve) -> list[tuple[str, str]]:
    return [
        ("Loss without bagging", _number(curve.unbagged.loss, curve)),
        (f"Loss with {curve.sizes[-1]:,} members", _number(curve.loss[-1], curve)),
        ("Correlation ρ", f"{curve.rho:.2f}"),
    ]


def terms_table(curve: BaggingCurve) -> Table:
    titles, unit = term_titles(curve), _unit(curve)

    def cells(result: BiasVariance) -> list[str]:
        pairs = ((getattr(result, term), getattr(result.standard_errors, term)) for term in titles)
        return [f"{unit.digits(value)} ± {unit.digits(error)}" for value, error in pairs]

    rows = [[f"{size:,}", *cells(result)] for size, result in curve.by_size.items()]
    suffix = f" ({unit.symbol.strip()})" if unit.symbol else ""
    return Table(
        ["Members", *(title.capitalize() + suffix for title in titles.values())],
        [["no bagging", *cells(curve.unbagged)], *rows],
        f"{LOSS_TITLES[curve.unbagged.loss_name]} and its parts on resampled training sets, each "
        "with its standard error.",
    )


class _Unit(NamedTuple):
    size: float
    symbol: str
    places: int

    def digits(self, value: float) -> str:
        return f"{value / self.size:z.{self.places}f}"


def _unit(curve: BaggingCurve) -> _Unit:
    """One unit for all the terms, so that they can be compared easily."""
    if curve.unbagged.loss_name == "zero_one":
        return _Unit(0.01, "%", 2)
    power = math.floor(math.log10(max(curve.loss.max(), curve.unbagged.loss) or 1))
    if -2 <= power <= 3:
        return _Unit(1, "", min(4, 3 - power))
    return _Unit(10.0**power, " ×10" + str(power).translate(_SUPERSCRIPTS), 3)


def _number(value: float, curve: BaggingCurve) -> str:
    unit = _unit(curve)
    return unit.digits(value) + unit.symbol


def _method(curve: BaggingCurve, setup: Setup) -> list[Block]:
    formula, meaning = _DECOMPOSITIONS[curve.unbagged.loss_name]
    scaled = "" if setup.scale == "none" else f", scaled by the rule “{setup.scale}”"
    return [
        Paragraph(
            f"There are {setup.train_rows:,} training rows and {setup.test_rows:,} test rows, with "
            f"{setup.n_features:,} features{scaled}. Each of {curve.unbagged.n_rounds:,} rounds "
            "takes a bootstrap sample of the training rows as its training set. That set holds "
            "only about 63% of the different rows, so even the loss without bagging is usually "
            "higher than that of a direct fit to all of them. The round fits one model to its "
            f"whole set, and {curve.sizes[-1]:,} members to bootstrap samples of it. The first B "
            "members are the ensemble of size B. Averaged over the rounds and test rows,"
        ),
        Formula(formula),
        Paragraph(
            f"{meaning} Each test row has only one target, so noise cannot be told from bias."
        ),
    ]


def _terms(curve: BaggingCurve) -> list[Block]:
    def change(values: Sequence[float]) -> str:
        return f"from {_number(values[0], curve)} to {_number(values[-1], curve)}"

    why = (
        "A mean of members has the bias of one member, so only sampling error moves the bias."
        if curve.unbagged.loss_name == "squared"
        else "Under this loss, unlike squared loss, averaging can move the bias too."
    )
    caption = (
        "The loss and its parts against the number of members, in bands of two standard errors. "
        "Dotted lines are for one model fitted to a round’s whole training set."
    )
    return [
        Paragraph(
            f"Between 1 and {curve.sizes[-1]:,} members, variance goes "
            f"{change(curve.variance.tolist())} and bias {change(curve.bias.tolist())}. {why} A "
            "member sees about 63% of its training set's rows, so it is not the model that is "
            f"fitted to all of them, whose bias is {_number(curve.unbagged.bias, curve)} and whose "
            f"variance is {_number(curve.unbagged.variance, curve)}."
        ),
        draw("bias_variance", caption, partial(bias_variance_curve, curve), height=3.2),
        terms_table(curve),
    ]


def _law(curve: BaggingCurve) -> list[Block]:
    is_squared = curve.unbagged.loss_name == "squared"
    output = (
        "a prediction"
        if is_squared
        else "a probability or a vote for each class, and its variance is summed over the classes"
    )
    caption = (
        "The measured variance, with two standard errors, beside the law. σ² and ρ come from all "
        "members, so the last point is on the line by construction; the others test it."
    )
    sigma2 = _number(curve.sigma2, curve) if is_squared else f"{curve.sigma2:.4f}"
    return [
        Paragraph(
            f"A member's output is {output}. If it has the variance σ², and two members have the "
            "correlation ρ across training sets, then the mean of B members has the variance"
        ),
        Formula("ρσ² + (1 − ρ)σ²/B", r"\rho \sigma^2 + \frac{(1 - \rho) \sigma^2}{B}."),
        Paragraph(
            f"Here σ² = {sigma2} and ρ = {curve.rho:.2f}. More members can remove at "
            f"most {1 - curve.rho:.0%} of one member's variance; the rest comes from the training "
            "set, which they all share."
        ),
        draw("variance_law", caption, partial(variance_law, curve), height=3.0),
    ]
