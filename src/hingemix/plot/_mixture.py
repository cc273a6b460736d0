"""The figures of a Gaussian mixture, and of a search among mixtures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Polygon
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike, NDArray

from hingemix._scaling import signed_log, undo_signed_log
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
# Beyond the data's range, as a share of it, there is just room for the outermost dots.
_MARGIN = 0.015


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
    x, y = marginal.in_data_units(marginal.points).T
    ax.scatter(x, y, size, colours, alpha=0.6, lw=0)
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
    x, y = marginal.in_data_units(marginal.points[order]).T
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
    # On a logarithmic axis, these are the densities of the logarithm.
    heights = np.histogram(values, edges, density=True)[0]
    ax.stairs(heights, marginal.in_data_units(edges[:, None])[:, 0], fill=True, color="#d9dee3")
    grid = np.linspace(edges[0], edges[-1], 400)
    deviations = np.sqrt(marginal.covariances[:, 0])
    parts = np.exp(-0.5 * ((grid - marginal.means) / deviations) ** 2) / deviations
    parts *= marginal.weights[:, None] / np.sqrt(2 * np.pi)
    grid = marginal.in_data_units(grid[:, None])[:, 0]
    for k, part in enumerate(parts):
        ax.plot(grid, part, color=_COLOURS[k % len(_COLOURS)], lw=1.2)
    ax.plot(grid, parts.sum(axis=0), "--", color="black", lw=0.9)
    # A very narrow component would flatten everything else.
    ax.set_ylim(0, min(ax.get_ylim()[1], 2 * np.max(heights)))
    ax.set_ylabel("Density")
    marginal.set_axis(ax, 0, edges)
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
    """A mixture and some of the rows, restricted to one or two features.

    A model's scaling is undone. Its logarithms are not, since the components are Gaussian in them.
    """

    names: list[str]
    points: NDArray
    responsibilities: NDArray
    weights: NDArray
    means: NDArray
    covariances: NDArray
    #: For each feature, the unit of its logarithm, or 0.
    log_units: NDArray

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
        preparation = None
        # What `load` returns for a command's model knows the columns, and holds the estimator.
        if hasattr(type(model), "transform"):
            preparation = model.preparation
            X, names = model.transform(X), preparation.feature_names
            model = getattr(model, "_model", model).estimator
        model = getattr(model, "best_estimator_", model)
        kept = model._positions([names.index(f) if f in names else f for f in features])
        mixture = model._mixture()
        covariances = mixture.matrices

        def step(name: str, idle: float) -> NDArray:
            values = np.full(mixture.means.shape[1], idle)
            if (own := getattr(preparation, name, None)) is not None:
                values[: len(own)] = own
            return values[kept]

        offsets, divisors = step("offsets", 0.0), step("divisors", 1.0)
        return cls(
            [plain(names[j]) if names else f"Feature {j}" for j in kept],
            np.asarray(X, dtype=float)[:, kept] * divisors + offsets,
            responsibilities,
            mixture.weights,
            mixture.means[:, kept] * divisors + offsets,
            covariances[:, kept][:, :, kept] * np.outer(divisors, divisors),
            step("log_units", 0.0),
        )

    def in_data_units(self, points: NDArray) -> NDArray:
        pairs = zip(points.T, self.log_units, strict=True)
        return np.column_stack([undo_signed_log(x, unit) if unit else x for x, unit in pairs])

    def set_axis(self, ax: Axes, j: int, values: NDArray) -> None:
        """Name an axis, and end it where the values do, however far a component reaches."""
        axis, unit, values = "xy"[j], self.log_units[j], values[~np.isnan(values)]
        ax.set(**{f"{axis}label": self.names[j] + (" (log scale)" if unit else "")})
        if not len(values) or values.min() == values.max():
            return
        limits = np.array([values.min(), values.max()]) + np.ptp(values) * _MARGIN * np.array(
            [-1, 1]
        )
        if unit:
            functions = partial(signed_log, unit=unit), partial(undo_signed_log, unit=unit)
            getattr(ax, f"set_{axis}scale")("function", functions=functions)
            getattr(ax, f"{axis}axis").set_major_locator(_RoundLogLocator(unit))
            getattr(ax, f"{axis}axis").set_major_formatter(FuncFormatter(_plain_number))
            limits = undo_signed_log(limits, unit)
        ax.set(**{f"{axis}lim": tuple(limits)})


class _RoundLogLocator(MaxNLocator):
    """Round numbers that are about evenly spaced on an axis of `signed_log`."""

    def __init__(self, unit: float) -> None:
        self.unit = unit
        super().__init__(nbins=6)

    def set_params(self, **parameters: Any) -> None:
        super().set_params(**parameters)
        if "nbins" in parameters:
            self.n_gaps = parameters["nbins"] + 1

    def tick_values(self, vmin: float, vmax: float) -> Any:
        if 0 < vmax < 10 * vmin:
            return super().tick_values(vmin, vmax)
        powers = np.arange(np.floor(np.log10(self.unit)), np.log10(max(-vmin, vmax, self.unit)) + 1)
        gap = np.ptp(signed_log(np.array([vmin, vmax]), self.unit)) / self.n_gaps
        ticks: list[float] = []
        for value in (0, *np.outer([1, -1, 3, -3], 10**powers).ravel()):
            distances = np.abs(
                signed_log(np.array(ticks), self.unit) - signed_log(value, self.unit)
            )
            if vmin <= value <= vmax and (distances >= gap).all():
                ticks.append(value)
        return sorted(ticks)


def _plain_number(value: float, _: int) -> str:
    return f"{value:,.10g}".replace("-", "−")


def _draw_ellipses(ax: Axes, marginal: _Marginal, *, coloured: bool) -> None:
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    circle = _RADIUS * np.column_stack([np.cos(angles), np.sin(angles)])
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for k, (mean, covariance) in enumerate(zip(marginal.means, marginal.covariances, strict=True)):
        variances, axes = np.linalg.eigh(covariance)
        outline = mean + (circle * np.sqrt(np.maximum(variances, 0))) @ axes.T
        colour = _COLOURS[k % len(_COLOURS)] if coloured else GREY
        (mean,), outline = marginal.in_data_units(mean[None]), marginal.in_data_units(outline)
        ax.add_patch(Polygon(outline, fill=False, edgecolor=colour, lw=1.2 if coloured else 0.7))
        ax.annotate(str(k), mean, ha="center", va="center", weight="bold", path_effects=halo)
    ax.autoscale_view()
    for j, values in enumerate(marginal.points.T):
        marginal.set_axis(ax, j, values)


def _bin_edges(values: NDArray) -> NDArray:
    """For integers, each bin spans equally many of them; otherwise the heights would alternate."""
    count = int(np.clip(1.5 * len(values) ** 0.5, 5, 60))
    # Undoing a scaling leaves rounding errors in whole numbers.
    if not len(values) or np.ptp(values) < 0.5 or np.abs(values - values.round()).max() > 1e-6:
        return np.histogram_bin_edges(values, count)
    values = values.round()
    width = np.ceil((np.ptp(values) + 1) / count)
    return values.min() - 0.5 + width * np.arange(np.ptp(values) // width + 2)
