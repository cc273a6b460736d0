"""What ``hingemix cluster`` finds: a mixture, its clusters, and what sets each apart."""

from collections import Counter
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
_MOST_PROFILED_CATEGORIES = 8
# A column of names or dates has no value that is common enough to describe a cluster.
_LEAST_PROFILED_SHARE = 0.02


@dataclass(frozen=True)
class Agreement:
    """The clusters against a column of categories that the fit did not see."""

    column: str
    adjusted_rand_index: float
    categories: list[str]
    #: Rows by category and component.
    counts: Indices


@dataclass(frozen=True)
class Statistic:
    """One number that describes a column, for all rows and for each cluster's."""

    column: str
    #: "mean", "median", or "share" of the rows in a category.
    kind: str
    category: str | None
    whole: float
    #: NaN for a cluster that has no value.
    clusters: list[float]
    #: The clusters' distances from the whole, in standard deviations of all rows.
    contrasts: list[float]
    #: The standard deviation of all rows.
    deviation: float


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


def profile_clusters(
    columns: Mapping[str, NDArray], logarithms: Mapping[str, Floats], found: Clustering
) -> list[Statistic]:
    """Each cluster against the whole, in the data's units. A column of objects holds categories.

    ``logarithms`` has the transformed values of skewed columns, which also get a median.
    """
    members = [np.flatnonzero(found.labels == k) for k in range(found.model.n_components)]

    def summary(values: Floats, of: Any) -> Floats:
        parts = (part[~np.isnan(part)] for part in (values, *(values[rows] for rows in members)))
        return np.array([of(part) if len(part) else np.nan for part in parts])

    def statistic(name: str, kind: str, values: Floats, category: str | None = None) -> Statistic:
        whole, *clusters = summary(values, np.median if kind == "median" else np.mean).tolist()
        compared = logarithms[name] if kind == "median" else values
        means, deviation = summary(compared, np.mean), np.nanstd(compared)
        contrasts = np.nan_to_num((means[1:] - means[0]) / (deviation or np.inf)).tolist()
        return Statistic(name, kind, category, whole, clusters, contrasts, float(np.nanstd(values)))

    profile = []
    for name, column in columns.items():
        if column.dtype == object:
            for category in _common_categories(column):
                has_it = np.equal(column, np.array(category, object)).astype(np.float64)
                profile.append(statistic(name, "share", has_it, category))
        elif not np.isnan(column).all():
            kinds = ("mean", "median") if name in logarithms else ("mean",)
            profile += [statistic(name, kind, column.astype(np.float64)) for kind in kinds]
    return profile


def _common_categories(column: NDArray) -> list[str | None]:
    """The commonest first. None stands for the missing cells."""
    counts = Counter(column.tolist())
    is_few = len(counts) <= min(_MOST_PROFILED_CATEGORIES, len(column) / 2)
    least = 1 if is_few else max(2, _LEAST_PROFILED_SHARE * len(column))
    return [value for value, n in counts.most_common(_MOST_PROFILED_CATEGORIES) if n >= least]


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
