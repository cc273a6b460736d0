"""What ``hingemix cluster`` finds: a mixture, its clusters, and the columns that they match."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import adjusted_rand_score

from hingemix._compute.rows import Floats, Indices
from hingemix.mixture._estimator import GaussianMixture
from hingemix.mixture._search import AllCollapsed, GaussianMixtureSearch

_MOST_CATEGORIES = 30


@dataclass(frozen=True)
class Agreement:
    """The clusters against a column of categories that the fit did not see."""

    column: str
    adjusted_rand_index: float
    categories: list[str]
    #: Rows by category and component.
    counts: Indices


@dataclass(frozen=True)
class Clustering:
    """A fitted mixture, and what it says about the rows that were labelled."""

    model: GaussianMixture
    #: None if the size and the family were given.
    search: GaussianMixtureSearch | None
    responsibilities: Floats
    labels: Indices
    #: "log_likelihood", "bic" and "icl".
    scores: dict[str, float]
    #: The closest first.
    agreements: list[Agreement]
    #: The size of each cluster, if the labels are only those of a sample.
    all_sizes: Indices | None = None

    @property
    def uncertainty(self) -> Floats:
        return 1 - self.responsibilities.max(axis=1)

    @property
    def sizes(self) -> Indices:
        if self.all_sizes is not None:
            return self.all_sizes
        return np.bincount(self.labels, minlength=self.model.n_components)


def find_clusters(
    X: NDArray,
    sizes: Sequence[int],
    families: Sequence[str],
    others: Mapping[str, NDArray],
    criterion: str,
    all_rows: Any,
    **settings: Any,
) -> Clustering:
    """Fit ``all_rows``, and label ``X``, which is either the same rows or a sample of them.

    ``others`` holds columns to compare with the clusters. ``settings`` are parameters that the
    mixture and the search share.
    """
    is_given = len(sizes) == len(families) == 1
    # A given model is searched for too, since the search has the better starts.
    search = GaussianMixtureSearch(sizes, families, criterion=criterion, **settings)
    try:
        model = search.fit(all_rows).best_estimator_
    except AllCollapsed:
        if not is_given:
            raise
        settings["reg_covar"] = search.reg_covar or GaussianMixture().reg_covar
        model = GaussianMixture(sizes[0], covariance_type=families[0], **settings).fit(all_rows)
    responsibilities = model.predict_proba(X).astype(np.float64, copy=False)
    labels = model.predict(X)
    scores = {
        "log_likelihood": len(all_rows) * model.score(all_rows),
        "bic": model.bic(all_rows),
        "icl": model.icl(all_rows),
    }
    compared = (_compare(name, one, labels, model.n_components) for name, one in others.items())
    agreements = sorted(filter(None, compared), key=lambda one: -one.adjusted_rand_index)
    return Clustering(
        model, None if is_given else search, responsibilities, labels, scores, agreements
    )


def _compare(name: str, column: NDArray, labels: Indices, n_components: int) -> Agreement | None:
    """Compares the rows where the column has a value. None unless it has a few categories."""
    is_text = column.dtype.kind in "OU"
    known = np.not_equal(column.astype(object), np.array(None)) if is_text else ~np.isnan(column)
    values = set(column[known].tolist())
    if not 2 <= len(values) <= min(_MOST_CATEGORIES, len(column) // 2):
        return None
    positions = {value: k for k, value in enumerate(sorted(values))}
    codes = np.array([positions[value] for value in column[known].tolist()])
    counts = np.zeros((len(values), n_components), np.int64)
    np.add.at(counts, (codes, labels[known]), 1)
    categories = [value if is_text else f"{value:.15g}" for value in positions]
    return Agreement(name, float(adjusted_rand_score(codes, labels[known])), categories, counts)
