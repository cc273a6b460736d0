"""The figures of a Gaussian mixture, and of a search among mixtures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from hingemix.mixture import Family
from hingemix.plot._axes import BLUE, GREY, PALETTE, axes_or_new, plain

Feature = int | str

MOST_POINTS = 5000
_COLOURS = (*PALETTE, "#332288", "#999933", "#882255", "#44aa99", "#661100", "#888888")
# A family's colour shows its volume and shape, and its line and marker its orientation.
_FAMILY_COLOURS = dict(zip(("VV", "VE", "EV", "EE", "VI", "EI"), PALETTE, strict=True))
_FAMILY_LINES = {"I": ":s", "E": "--^", "V": "-o"}
# In two dimensions, 95% of a Gaussian lies within this many deviations.
_RADIUS = np.sqrt(-2 * np.log(0.05))


def criterion_curves(search: Any, *, zoom: bool = False, ax: Axes | None = None) -> Axes:
    """Draw a search's BIC or ICL against the number of components, with a line for each family.

    The chosen model is ringed. Models in which a component collapsed leave gaps.

    Parameters
    ----------
    search : GaussianMixtureSearch
        A fitted search.
    zoom : bool, default=False
        Show only the best quarter of the scores.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import GaussianMixtureSearch, plot
    >>> search = GaussianMixtureSearch([1, 2, 3], random_state=0).fit(load_iris().data)
    >>> ax = plot.criterion_curves(search)
    """
    ax, results = axes_or_new(ax), search.results_
    sizes, scores = results["n_components"], results[search.criterion]
    names = np.array(results["covariance_type"])
    for name in dict.fromkeys(results["covariance_type"]):
        code, own = Family.named(name).code, names == name
        style = {
            "color": _FAMILY_COLOURS.get(code[:2], "black"),
            "lw": 1.1,
            "ms": 3.5,
            "label": name,
        }
        ax.plot(sizes[own], scores[own], _FAMILY_LINES.get(code[2:], "x-"), **style)  # type: ignore[arg-type]
    best = search.best_score_
    ax.plot(sizes[search.best_index_], best, "o", ms=12, mfc="none", mec="black", mew=1.2)
    if zoom and (span := np.nanquantile(scores, 0.25) - best) > 0:
        ax.set_ylim(best - 0.08 * span, best + 1.05 * span)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False, scilimits=(-9, 9))
    ax.set(xlabel="Components", ylabel=f"{search.criterion.upper()} (lower is better)")
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize="small", labelspacing=0.3)
    return ax


def mixture_ellipses(
    model: Any, X: ArrayLike, features: Sequence[Feature] = (0, 1), ax: Axes | None = None
) -> Axes:
    """Draw the rows, coloured by component, and an ellipse that holds 95% of each component.

    Parameters
    ----------
    model : GaussianMixture or GaussianMixtureSearch
        A fitted model, or what ``hingemix.load`` returned.
    X : array-like or data frame of shape (n_samples, n_features)
        Rows with all of the model's features. Of more than 5,000, a fixed sample is drawn.
    features : pair of int or str, default=(0, 1)
        The positions or names of the features on the two axes.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import GaussianMixture, plot
    >>> X = load_iris().data
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> ax = plot.mixture_ellipses(model, X, features=(2, 3))
    """
    marginal = _Marginal.of(model, X, features, 2)
    ax = axes_or_new(ax)
    colours = np.take(_COLOURS, marginal.responsibilities.argmax(axis=1), mode="wrap")
    size = float(np.clip(5000 / len(marginal.points), 2.5, 14))
    ax.scatter(marginal.points[:, 0], marginal.points[:, 1], size, colours, alpha=0.6, lw=0)
    _draw_ellipses(ax, marginal, coloured=True)
    return ax


def mixture_uncertainty(
    model: Any, X: ArrayLike, features: Sequence[Feature] = (0, 1), ax: Axes | None = None
) -> Axes:
    """Draw the rows, shaded by 1 minus their largest responsibility, and the 95% ellipses.

    Parameters
    ----------
    model : GaussianMixture or GaussianMixtureSearch
        A fitted model, or what ``hingemix.load`` returned.
    X : array-like or data frame of shape (n_samples, n_features)
        Rows with all of the model's features. Of more than 5,000, a fixed sample is drawn.
    features : pair of int or str, default=(0, 1)
        The positions or names of the features on the two axes.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import GaussianMixture, plot
    >>> X = load_iris().data
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> ax = plot.mixture_uncertainty(model, X)
    """
    marginal = _Marginal.of(model, X, features, 2)
    ax = axes_or_new(ax)
    uncertainty = 1 - marginal.responsibilities.max(axis=1)
    order = np.argsort(uncertainty)
    x, y = marginal.points[order].T
    sizes = np.clip(3000 / len(uncertainty), 1.5, 8) * (1 + 8 * uncertainty[order])
    top = max(0.5, uncertainty.max())
    dots = ax.scatter(x, y, sizes, uncertainty[order], cmap="viridis_r", vmin=0, vmax=top, lw=0)
    ax.figure.colorbar(dots, ax=ax, label="Uncertainty")
    _draw_ellipses(ax, marginal, coloured=False)
    return ax


def mixture_density(model: Any, X: ArrayLike, feature: Feature = 0, ax: Axes | None = None) -> Axes:
    """Draw a histogram of one feature, the mixture's density, and each component's part of it.

    Parameters
    ----------
    model : GaussianMixture or GaussianMixtureSearch
        A fitted model, or what ``hingemix.load`` returned.
    X : array-like or data frame of shape (n_samples, n_features)
        Rows with all of the model's features. Of more than 5,000, a fixed sample is drawn.
    feature : int or str, default=0
        The position or name of the feature.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import GaussianMixture, plot
    >>> X = load_iris().data
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> ax = plot.mixture_density(model, X, feature=2)
    """
    marginal = _Marginal.of(model, X, [feature], 1)
    ax = axes_or_new(ax)
    values = marginal.points[~np.isnan(marginal.points)]
    edges = _bin_edges(values)
    heights = ax.hist(values, edges.tolist(), density=True, color="#d9dee3")[0]
    grid = np.linspace(edges[0], edges[-1], 400)
    deviations = np.sqrt(marginal.covariances[:, 0])
    parts = np.exp(-0.5 * ((grid - marginal.means) / deviations) ** 2) / deviations
    parts *= marginal.weights[:, None] / np.sqrt(2 * np.pi)
    for k, part in enumerate(parts):
        ax.plot(grid, part, color=_COLOURS[k % len(_COLOURS)], lw=1.2)
    ax.plot(grid, parts.sum(axis=0), "--", color="black", lw=0.9)
    # A very narrow component would flatten everything else.
    ax.set_ylim(0, min(ax.get_ylim()[1], 2 * np.max(heights)))
    ax.set(xlabel=marginal.names[0], ylabel="Density")
    return ax


def likelihood_curve(model: Any, ax: Axes | None = None) -> Axes:
    """Draw the mean log-likelihood at each iteration of EM.

    Parameters
    ----------
    model : GaussianMixture or GaussianMixtureSearch
        A fitted model, or what ``hingemix.load`` returned.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import GaussianMixture, plot
    >>> X = load_iris().data
    >>> model = GaussianMixture(3, random_state=0).fit(X)
    >>> ax = plot.likelihood_curve(model)
    """
    ax, bounds = axes_or_new(ax), getattr(model, "best_estimator_", model).lower_bounds_
    ax.plot(range(1, len(bounds) + 1), bounds, "-o" if len(bounds) < 50 else "-", color=BLUE, ms=3)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.ticklabel_format(axis="y", useOffset=False)
    ax.set(xlabel="Iteration", ylabel="Mean log-likelihood")
    return ax


@dataclass
class _Marginal:
    """A mixture and some of the rows, restricted to one or two features."""

    names: list[str]
    points: NDArray
    responsibilities: NDArray
    weights: NDArray
    means: NDArray
    covariances: NDArray

    @classmethod
    def of(cls, model: Any, X: Any, features: Sequence[Feature], count: int) -> "_Marginal":
        from sklearn.utils import resample

        if len(features) != count:
            raise ValueError(f"This figure shows {count} features; got {features!r}.")
        if len(X) > MOST_POINTS:
            X = resample(X, replace=False, n_samples=MOST_POINTS, random_state=0)
        responsibilities, names = (
            model.predict_proba(X),
            list(getattr(model, "feature_names_in_", ())),
        )
        # What `load` returns for a command's model knows the columns, and holds the estimator.
        if hasattr(type(model), "transform"):
            X, names = model.transform(X), model.preparation.feature_names
            model = getattr(model, "_model", model).estimator
        model = getattr(model, "best_estimator_", model)
        kept = model._positions([names.index(f) if f in names else f for f in features])
        mixture = model._mixture()
        covariances = mixture.matrices
        return cls(
            [plain(names[j]) if names else f"Feature {j}" for j in kept],
            np.asarray(X, dtype=float)[:, kept],
            responsibilities,
            mixture.weights,
            mixture.means[:, kept],
            covariances[:, kept][:, :, kept],
        )


def _draw_ellipses(ax: Axes, marginal: _Marginal, *, coloured: bool) -> None:
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    circle = _RADIUS * np.column_stack([np.cos(angles), np.sin(angles)])
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for k, (mean, covariance) in enumerate(zip(marginal.means, marginal.covariances, strict=True)):
        variances, axes = np.linalg.eigh(covariance)
        outline = mean + (circle * np.sqrt(np.maximum(variances, 0))) @ axes.T
        colour = _COLOURS[k % len(_COLOURS)] if coloured else GREY
        ax.add_patch(Polygon(outline, fill=False, edgecolor=colour, lw=1.2 if coloured else 0.7))
        ax.annotate(str(k), mean, ha="center", va="center", weight="bold", path_effects=halo)
    ax.autoscale_view()
    ax.set(xlabel=marginal.names[0], ylabel=marginal.names[1])


def _bin_edges(values: NDArray) -> NDArray:
    """For integers, each bin spans equally many of them; otherwise the heights would alternate."""
    count = int(np.clip(1.5 * len(values) ** 0.5, 5, 60))
    if not len(values) or (values % 1).any():
        return np.histogram_bin_edges(values, count)
    width = np.ceil((np.ptp(values) + 1) / count)
    return values.min() - 0.5 + width * np.arange(np.ptp(values) // width + 2)
