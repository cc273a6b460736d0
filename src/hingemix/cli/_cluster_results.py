"""A clustering as the contents of ``labels.csv`` and ``results.json``, and remarks on it."""

from dataclasses import asdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hingemix._versions import versions
from hingemix.cli._cluster_columns import Columns
from hingemix.mixture import Clustering

# Further digits would double the file and say nothing.
_DECIMALS = 8


def label_columns(found: Clustering) -> dict[str, NDArray]:
    shares = found.responsibilities.round(_DECIMALS)
    return {
        "component": found.labels,
        **{f"responsibility_{k}": column for k, column in enumerate(shares.T)},
        "uncertainty": found.uncertainty.round(_DECIMALS),
    }


def results(found: Clustering, columns: Columns) -> dict[str, Any]:
    model, search = found.model, found.search
    return {
        "n_components": model.n_components,
        "covariance_type": model.covariance_type,
        **found.scores,
        "n_parameters": model.n_parameters_,
        "converged": model.converged_,
        "rows": found.sizes.sum(),
        "columns": columns.names,
        "left_out": columns.left_out,
        "sizes": found.sizes,
        "weights": model.weights_,
        "means": model.means_,
        "covariances": model.covariances_,
        "lower_bounds": model.lower_bounds_,
        "agreement": [asdict(one) for one in found.agreements],
        "criterion": search.criterion if search else None,
        "search": _rows(search.results_) if search else None,
        "seed": model.random_state,
        "versions": versions(),
    }


def _rows(table: dict[str, Any]) -> list[dict[str, Any]]:
    """JSON has no NaN, so a collapsed model's scores are null."""
    return [
        {
            name: None if isinstance(value, float) and np.isnan(value) else value
            for name, value in zip(table, row, strict=True)
        }
        for row in zip(*table.values(), strict=True)
    ]


def remarks(found: Clustering, X: NDArray) -> list[str]:
    """What a reader of the results must know."""
    model, notes = found.model, []
    if (gaps := np.isnan(X)).any():
        notes.append(
            f"Missing cells: {gaps.sum():,}, in {gaps.any(axis=1).sum():,} of the rows. "
            "Such a row is fitted and labelled by the values that it has."
        )
    if n_empty := gaps.all(axis=1).sum():
        notes.append(f"Rows with no value at all: {n_empty:,}. They go to the largest component.")
    if found.search is not None:
        sizes = found.search.results_["n_components"]
        if model.n_components == sizes.max() > sizes.min():
            notes.append(
                f"The best size, {sizes.max()}, is the largest tried, so a larger one may score "
                "better: raise --components. Several components may be describing one cluster."
            )
    if model.collapsed_.any():
        numbers = ", ".join(map(str, np.flatnonzero(model.collapsed_)))
        notes.append(f"Collapsed components: {numbers}. The likelihood and BIC are inflated.")
    if not model.converged_:
        notes.append("EM did not converge: raise --max-iter.")
    return notes
