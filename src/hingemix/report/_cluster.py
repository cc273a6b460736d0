"""The report of a clustering by a Gaussian mixture: its text, tables and figures.

``shown`` lists the features to draw, starting with the one that best separates the components.
"""

import math
import textwrap
from collections.abc import Mapping, Sequence

import matplotlib.figure
import numpy as np
from matplotlib.collections import PathCollection
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from hingemix import plot
from hingemix.io import PreparedModel, listing
from hingemix.mixture import Clustering, Family, GaussianMixtureSearch, Statistic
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

_MOST_RANKED = 5
_MOST_FEATURES_SHOWN = 5
_HIGH_UNCERTAINTY = 0.2
# In standard deviations of all rows.
_MARKED_CONTRAST = 0.5
_MOST_TRAITS = 3
_MOST_PROFILED_COLUMNS = 30
_CLUSTERS_PER_TABLE = 6
_LONGEST_LABEL, _PANEL_LETTERS = 40, 20
_SCALINGS = {
    "none": "They are not scaled.",
    "standard": "Each is scaled to a standard deviation of 1.",
    "range": "Each is scaled to the range from −1 to 1.",
    "max": "All are divided by the largest value.",
}


def cluster_report(
    found: Clustering,
    profile: Sequence[Statistic],
    model: PreparedModel,
    X: NDArray,
    names: Sequence[str],
    left_out: Mapping[str, str],
    source: str,
    notes: Sequence[str],
) -> Report:
    shown = _features_by_separation(found)[:_MOST_FEATURES_SHOWN]
    sections: dict[str, Sequence[Block]] = {
        "The clusters": [_overview(found, profile), *_cluster_figures(model, X, shown)],
        "Each cluster against the whole": _profiles(profile, left_out),
        "Data and method": [_data(found.sizes.sum(), model, names, left_out), *_method(found)],
        "Choosing the model": _choice(found.search) if found.search else [],
        "Uncertainty": [_uncertainty(found), _uncertainty_figure(found, model, X, shown)],
        "Agreement with other columns": _agreement(found) if found.agreements else [],
        "Convergence": [_convergence(found), _convergence_figure(model)],
    }
    return Report(
        title="Clusters by a Gaussian mixture",
        subtitle=f"Data: {source}",
        highlights=cluster_highlights(found),
        notes=notes,
        sections=[Section(title, blocks) for title, blocks in sections.items() if blocks],
        footer=footer(found.model.random_state),
    )


def cluster_highlights(found: Clustering) -> list[tuple[str, str]]:
    criterion = found.search.criterion if found.search else "bic"
    return [
        ("Components", str(found.model.n_components)),
        ("Family", found.model.covariance_type),
        (criterion.upper(), f"{found.scores[criterion]:,.1f}"),
        ("Mean uncertainty", f"{found.uncertainty.mean():.1%}"),
    ]


def ranking_table(search: GaussianMixtureSearch) -> Table:
    results = search.results_
    scores = results[search.criterion]
    rows = [
        [
            results["covariance_type"][j],
            f"{results['n_components'][j]:,}",
            f"{results['n_parameters'][j]:,}",
            *(f"{results[name][j]:,.1f}" for name in ("bic", "icl")),
            f"{scores[j] - search.best_score_:,.1f}",
        ]
        # Families that coincide, as they do for one component, are listed once.
        for j in np.unique(scores, return_index=True)[1][:_MOST_RANKED]
        if not results["degenerate"][j]
    ]
    header = ["Family", "Components", "Parameters", "BIC", "ICL", "Behind by"]
    return Table(header, rows, f"The best models by {search.criterion.upper()}.", marked_row=0)


def _features_by_separation(found: Clustering) -> list[int]:
    """The features, by the share of their variance that lies between the components."""
    mixture = found.model._mixture()
    between = mixture.weights @ (mixture.means - mixture.weights @ mixture.means) ** 2
    within = (mixture.weights[:, None] * mixture.variances).sum(axis=0)
    return np.argsort(-between / within, kind="stable").tolist()


def _data(
    n_rows: int, model: PreparedModel, names: Sequence[str], left_out: Mapping[str, str]
) -> Paragraph:
    text = f"The mixture describes {n_rows:,} rows by these columns: {listing(names)}. "
    if (units := model.preparation.log_units) is not None:
        logged = (names[j] for j in np.flatnonzero(units).tolist())
        text += f"It takes the logarithm of {listing(logged)}. "
    text += _SCALINGS[model.preparation.scale]
    if model.preparation.changes_values:
        text += " Tables and figures are in the data's own units, and the likelihood is not."
    if left_out:
        text += f" Not used: {listing(f'{name} ({why})' for name, why in left_out.items())}."
    return Paragraph(text)


def _method(found: Clustering) -> list[Block]:
    name = found.model.covariance_type
    return [
        Paragraph(
            "Each cluster is one component of the density that the rows are taken to come from,"
        ),
        Formula("𝑝(𝑥) = ∑ₖ 𝜋ₖ 𝑁(𝑥 | 𝜇ₖ, Σₖ),"),
        Paragraph(
            "whose parameters are fitted by expectation-maximisation (EM). A component's "
            "responsibility for a row is the probability that it produced the row, and the row's "
            "label is the most responsible component. A family's three letters say whether the "
            "components' volume, shape and orientation are Equal, Variable or the Identity. In the "
            f"family {name}, the components are {Family.named(name).description}."
        ),
    ]


def _choice(search: GaussianMixtureSearch) -> list[Block]:
    results = search.results_
    text = (
        f"Of {len(results['bic']):,} models, the search chose by {search.criterion.upper()}. "
        "BIC is −2 ln(likelihood) + (parameters) × ln(rows), and ICL adds a penalty for overlap "
        "between the components. Lower is better; a lead of less than 2 means little, and one of "
        "more than 10 is strong evidence."
    )
    if n_collapsed := results["degenerate"].sum():
        text += (
            f" In {n_collapsed:,} of the models a component collapsed onto rows with no spread in "
            "some direction, so they have no score."
        )
    return [Paragraph(text), _criterion_figure(search), ranking_table(search)]


def _overview(found: Clustering, profile: Sequence[Statistic]) -> Table:
    rows = [
        [str(k), _traits(profile, k), f"{size:,}", f"{size / found.sizes.sum():.1%}"]
        for k, size in enumerate(found.sizes)
    ]
    header = ["Cluster", "What sets it apart (all rows in brackets)", "Rows", "Share"]
    return Table(header, rows, "The clusters in brief.", text_columns=2)


def _traits(profile: Sequence[Statistic], k: int) -> str:
    """The columns in which a cluster is furthest from the whole."""
    skewed = {one.column for one in profile if one.kind == "median"}
    traits: dict[str, str] = {}
    # Of a column's categories, one that is common in the cluster says more than one that is rare.
    strengths = {
        j: one.contrasts[k] if one.kind == "share" else abs(one.contrasts[k])
        for j, one in enumerate(profile)
        if not (one.kind == "mean" and one.column in skewed)
    }
    for j in sorted(strengths, key=lambda j: -strengths[j]):
        if strengths[j] >= _MARKED_CONTRAST:
            one = profile[j]
            whole, *clusters = _numbers(one)
            traits.setdefault(one.column, f"{_label(one)} {clusters[k]} ({whole})")
    return "; ".join(list(traits.values())[:_MOST_TRAITS]) or "Nothing stands out"


def _profiles(profile: Sequence[Statistic], left_out: Mapping[str, str]) -> list[Block]:
    strongest = sorted(profile, key=lambda one: -max(map(abs, one.contrasts)))
    columns = list(dict.fromkeys(one.column for one in strongest))
    shown = [one for one in profile if one.column in columns[:_MOST_PROFILED_COLUMNS]]
    text = (
        "Numbers are means in the data's own units, without the missing cells. A column of "
        "categories has the share of rows for each of its commonest values. ▲ and ▼ mark a cluster "
        "that lies at least half a standard deviation above or below the whole."
    )
    if len(columns) > _MOST_PROFILED_COLUMNS:
        text += (
            f" Of {len(columns):,} columns, these are the {_MOST_PROFILED_COLUMNS} in which the "
            "clusters differ most; results.json has them all."
        )
    if varied := [name for name, why in left_out.items() if why == "text" and name not in columns]:
        text += f" No value is common in {listing(varied)}."
    blocks: list[Block] = [Paragraph(text)]
    count = len(profile[0].clusters)
    groups = {
        "Columns that formed the clusters": [one for one in shown if one.column not in left_out],
        "Columns that the fit did not see": [one for one in shown if one.column in left_out],
    }
    for caption, group in groups.items():
        for clusters in np.array_split(range(count), math.ceil(count / _CLUSTERS_PER_TABLE)):
            header = ["Column", "All rows", *(f"Cluster {k}" for k in clusters)]
            if rows := [_profile_row(one, clusters) for one in group]:
                blocks.append(Table(header, rows, f"{caption}."))
    return blocks


def _profile_row(one: Statistic, clusters: NDArray) -> list[str]:
    whole, *numbers = _numbers(one)
    marks = np.where(np.array(one.contrasts) > 0, "▲\u00a0", "▼\u00a0")
    marks[np.abs(one.contrasts) < _MARKED_CONTRAST] = ""
    return [_label(one), whole, *(f"{marks[k]}{numbers[k]}" for k in clusters)]


def _label(one: Statistic) -> str:
    if one.kind == "mean":
        return one.column
    if one.kind == "median":
        return f"{one.column}, median"
    value = "(missing)" if one.category is None else one.category
    return f"{one.column} = {value[:_LONGEST_LABEL]}{'…' * (len(value) > _LONGEST_LABEL)}"


def _numbers(one: Statistic) -> list[str]:
    """The whole's and the clusters' numbers, to about a hundredth of the column's deviation."""
    values = np.array([one.whole, *one.clusters])
    form = ".0%"
    if one.kind != "share":
        step = (one.deviation or abs(one.whole) or 100) / 100
        # In a skewed column, a cluster's values can all be far smaller than the deviation.
        sizes = np.abs(values[np.abs(values) > 0])
        if len(sizes) and np.nanmin(values) >= 0:
            step = min(step, max(sizes.min() / 10, step / 1000))
        decimals = max(0, -math.floor(math.log10(step)))
        form = f"z,.{decimals}f" if decimals <= 8 and sizes.max(initial=0) < 1e15 else "z.4g"
    return ["–" if np.isnan(value) else format(value, form).replace("-", "−") for value in values]


def _uncertainty(found: Clustering) -> Paragraph:
    uncertainty = found.uncertainty
    return Paragraph(
        "A row's uncertainty is 1 minus its largest responsibility: the chance that its label is "
        f"wrong, if the model is right. The mean is {uncertainty.mean():.1%}, and it is above "
        f"{_HIGH_UNCERTAINTY:.0%} for {np.sum(uncertainty > _HIGH_UNCERTAINTY):,} of the "
        f"{len(uncertainty):,} rows."
    )


def _agreement(found: Clustering) -> list[Block]:
    closest = found.agreements[0]
    indices = listing(
        f"{one.adjusted_rand_index:z.2f} for {one.column}" for one in found.agreements
    )
    header = [closest.column, *map(str, range(found.model.n_components))]
    rows = [
        [category, *(f"{count:,}" for count in counts)]
        for category, counts in zip(closest.categories, closest.counts, strict=True)
    ]
    return [
        Paragraph(
            "The adjusted Rand index compares the clusters with categories that the fit did not "
            f"see. It is 1 for the same groups and near 0 for unrelated ones. Here it is {indices}."
        ),
        Table(header, rows, f"Rows by {closest.column} and component."),
    ]


def _convergence(found: Clustering) -> Paragraph:
    model = found.model
    text = "converged" if model.converged_ else "stopped before it converged"
    return Paragraph(
        f"The last run of EM {text}, at iteration {model.n_iter_:,}, with a log-likelihood of "
        f"{found.scores['log_likelihood']:,.2f} and {model.n_parameters_:,} free parameters. It "
        "began from the best of several trial fits. EM finds a local optimum: more --starts may "
        "find a better one."
    )


def _criterion_figure(search: GaussianMixtureSearch) -> Figure:
    def panels(figure: matplotlib.figure.Figure) -> None:
        whole, close = figure.subplots(1, 2)
        plot.criterion_curves(search, ax=whole).legend().remove()
        plot.criterion_curves(search, zoom=True, ax=close).set_ylabel("")

    caption = (
        f"{search.criterion.upper()} of each size and family: all (left) and the best (right). "
        "The chosen model is ringed."
    )
    return draw_panels("criterion", caption, panels, height=3.4)


def _cluster_figures(model: PreparedModel, X: NDArray, shown: list[int]) -> list[Figure]:
    sample = f" {plot.MOST_POINTS:,} rows are drawn." if len(X) > plot.MOST_POINTS else ""
    if len(shown) == 1:
        caption = f"The rows, the fitted density (dashed) and each component's part of it.{sample}"
        return [draw("clusters", caption, lambda ax: plot.mixture_density(model, X, ax=ax), 0.8)]
    best = ", in the two columns that separate them most" if len(shown) > 2 else ""
    caption = f"The rows by component{best}. Each ellipse holds 95% of its component.{sample}"
    pair = sorted(shown[:2])
    main = draw("clusters", caption, lambda ax: plot.mixture_ellipses(model, X, pair, ax), 0.8, 4)
    return [main] if len(shown) == 2 else [main, _pairs_figure(model, X, sorted(shown))]


def _pairs_figure(model: PreparedModel, X: NDArray, features: list[int]) -> Figure:
    def panels(figure: matplotlib.figure.Figure) -> None:
        count = len(features)
        for row, column in zip(*np.tril_indices(count), strict=True):
            ax = figure.add_subplot(count, count, int(row * count + column + 1))
            if row == column:
                plot.mixture_density(model, X, features[row], ax).set(yticks=[], ylabel="")
            else:
                plot.mixture_ellipses(model, X, [features[column], features[row]], ax)
                ax.locator_params("y", nbins=4)
            ax.locator_params("x", nbins=2 if count > 3 else 3)
            is_lowest, is_leftmost = bool(row == count - 1), bool(column == 0)
            ax.tick_params(labelsize=7, labelbottom=is_lowest, labelleft=is_leftmost)
            ax.set_xlabel(_wrapped(ax.get_xlabel()) if is_lowest else "", size=7)
            ax.set_ylabel(_wrapped(ax.get_ylabel()) if is_leftmost else "", size=7)
            for dots in ax.findobj(PathCollection):
                dots.set_sizes(dots.get_sizes() / 3)
            for number in list(ax.texts):
                number.remove()

    caption = (
        "Each pair of columns, and on the diagonal each column's histogram and fitted density."
    )
    return draw_panels("pairs", caption, panels, height=0.9 * PAGE_WIDTH)


def _wrapped(label: str) -> str:
    # A cut inside a word could part a dollar sign from the backslash that keeps it text.
    text = label.replace("(log scale)", "(log\u00a0scale)")
    return textwrap.fill(text, _PANEL_LETTERS, break_long_words="\\" not in text)


def _uncertainty_figure(
    found: Clustering, model: PreparedModel, X: NDArray, shown: list[int]
) -> Figure:
    def panels(figure: matplotlib.figure.Figure) -> None:
        if len(shown) > 1:
            where, ranked = figure.subplots(1, 2, width_ratios=(5, 3))
            plot.mixture_uncertainty(model, X, sorted(shown[:2]), where)
        else:
            ranked = figure.add_subplot()
        shares = np.linspace(0, 1, 500)
        ranked.plot(shares, np.quantile(found.uncertainty, shares), color=plot.BLUE)
        ranked.xaxis.set_major_formatter(PercentFormatter(1))
        ranked.set(xlabel="Rows, surest first", ylabel="Uncertainty")

    caption = "How the uncertainty is spread over the rows."
    if len(shown) > 1:
        caption = "Where the uncertain rows lie (left), and how many there are (right)."
    return draw_panels("uncertainty", caption, panels, 1.0 if len(shown) > 1 else 0.7, 3.2)


def _convergence_figure(model: PreparedModel) -> Figure:
    caption = "The log-likelihood for each row, at each iteration of the last run."
    return draw("convergence", caption, lambda ax: plot.likelihood_curve(model, ax), 0.7, 2.6)
