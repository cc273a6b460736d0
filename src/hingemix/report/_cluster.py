"""The write-up of a clustering by a Gaussian mixture."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from hingemix.io import PreparedModel, listing
from hingemix.mixture import Clustering, Family, GaussianMixtureSearch, diagonals
from hingemix.report import _cluster_figures as figures
from hingemix.report._document import Block, Formula, Paragraph, Report, Section, Table, footer

_MOST_RANKED = 5
_MOST_FEATURES_SHOWN = 5
_DOUBTFUL = 0.2


def cluster_report(
    found: Clustering,
    model: PreparedModel,
    X: NDArray,
    names: Sequence[str],
    left_out: Mapping[str, str],
    source: str,
    notes: Sequence[str],
) -> Report:
    shown = _most_telling(found)[:_MOST_FEATURES_SHOWN]
    sections: dict[str, Sequence[Block]] = {
        "Data and method": [*_data(found.sizes.sum(), names, left_out), *_method(found)],
        "Choosing the model": _choice(found.search) if found.search else [],
        "The components": [_components(found, names, shown), *figures.clusters(model, X, shown)],
        "Uncertainty": [_uncertainty(found), figures.uncertainty(found, model, X, shown)],
        "Agreement with other columns": _agreement(found) if found.agreements else [],
        "Convergence": [_convergence(found), figures.convergence(model)],
    }
    return Report(
        title="Clusters by a Gaussian mixture",
        subtitle=f"Data: {source}",
        highlights=highlights(found),
        notes=notes,
        sections=[Section(title, blocks) for title, blocks in sections.items() if blocks],
        footer=footer(found.model.random_state),
    )


def highlights(found: Clustering) -> list[tuple[str, str]]:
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


def _most_telling(found: Clustering) -> list[int]:
    """The features, by the share of their variance that lies between the components."""
    mixture = found.model._mixture()
    between = mixture.weights @ (mixture.means - mixture.weights @ mixture.means) ** 2
    within = (mixture.weights[:, None] * diagonals(mixture.covariances)).sum(axis=0)
    return np.argsort(-between / within, kind="stable").tolist()


def _data(n_rows: int, names: Sequence[str], left_out: Mapping[str, str]) -> list[Block]:
    text = f"The mixture describes {n_rows:,} rows by these columns, unscaled: {listing(names)}."
    if left_out:
        text += f" Not used: {listing(f'{name} ({why})' for name, why in left_out.items())}."
    return [Paragraph(text)]


def _method(found: Clustering) -> list[Block]:
    name = found.model.covariance_type
    return [
        Paragraph("Each row is taken to be drawn from the density"),
        Formula("𝑝(𝑥) = ∑ₖ 𝜋ₖ 𝑁(𝑥 | 𝜇ₖ, Σₖ),"),
        Paragraph(
            "whose parameters are fitted by expectation-maximisation (EM). A component's "
            "responsibility for a row is the probability that it produced the row, and the row's "
            "label is the most responsible component. A family's three letters say whether the "
            "components' volume, shape and orientation are Equal, Variable or the Identity. In the "
            f"family {name}, the components are {_describe(Family.named(name).code)}."
        ),
    ]


def _describe(code: str) -> str:
    volume, shape, orientation = ({"E": "equal", "V": "variable"}.get(letter) for letter in code)
    if shape is None:
        return f"spheres of {volume} volume"
    if orientation is None:
        return f"ellipsoids along the axes, of {volume} volume and {shape} shape"
    return f"ellipsoids of {volume} volume, {shape} shape and {orientation} orientation"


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
    return [Paragraph(text), figures.criterion(search), ranking_table(search)]


def _components(found: Clustering, names: Sequence[str], shown: list[int]) -> Table:
    model, shown = found.model, sorted(shown)
    rows = [
        [str(k), f"{size:,}", f"{weight:.1%}", *map(_number, mean[shown])]
        for k, (size, weight, mean) in enumerate(
            zip(found.sizes, model.weights_, model.means_, strict=True)
        )
    ]
    caption = "Each component's rows, weight and mean"
    if len(shown) < len(names):
        caption += f", in the {len(shown)} columns that separate the components most"
    # A zero-width space lets a long name wrap.
    titles = [names[j].replace("_", "_\u200b") for j in shown]
    return Table(["Component", "Rows", "Weight", *titles], rows, caption + ".")


def _number(value: float) -> str:
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e12 else f"{value:#.4g}"


def _uncertainty(found: Clustering) -> Paragraph:
    doubt = found.uncertainty
    return Paragraph(
        "A row's uncertainty is 1 minus its largest responsibility: the chance that its label is "
        f"wrong, if the model is right. The mean is {doubt.mean():.1%}, and it is above "
        f"{_DOUBTFUL:.0%} for {np.sum(doubt > _DOUBTFUL):,} of the {len(doubt):,} rows."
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
