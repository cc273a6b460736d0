"""Contours of an objective of two variables, with its constraints and stationary points."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from hingemix.plot._axes import BLUE, GREEN, GREY, ORANGE, PINK, axes_or_new, plain

if TYPE_CHECKING:
    from hingemix.lagrange import StationaryPoints

Limits = tuple[float, float, float, float]

_MARKS = {
    "minimum": ("v", BLUE),
    "maximum": ("^", ORANGE),
    "saddle": ("D", GREEN),
    "undetermined": ("o", PINK),
}


def lagrange_contours(
    result: StationaryPoints,
    *,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a problem of two variables. The region that its inequalities exclude is shaded.

    The dotted contours are those through the stationary points.

    Parameters
    ----------
    result : StationaryPoints
        What ``hingemix.lagrange.stationary_points`` returned.
    limits : tuple of (left, right, bottom, top), default=None
        By default, a square around the points and the region that the constraints enclose.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from hingemix import plot
    >>> from hingemix.lagrange import stationary_points
    >>> ax = plot.lagrange_contours(stationary_points("x + y", "x^2 + y^2 = 2"))
    """
    if len(result.variables) != 2:
        raise ValueError(
            f"A contour plot needs two variables; the problem has {len(result.variables)}."
        )
    ax = axes_or_new(ax)
    points = np.array([list(each.point.values()) for each in result], dtype=float).reshape(-1, 2)
    left, right, bottom, top = limits = limits or _choose_limits(result, points)
    x, y, height, *constraints = _tabulate(result, limits, 400)
    if height.count():
        # Quantiles spread the lines evenly, however steep the objective is at the edges.
        levels = np.quantile(height.compressed(), np.linspace(0.04, 0.96, 9))
        levels[np.abs(levels) < 1e-9 * np.median(np.abs(levels))] = 0
        levels = np.unique([float(f"{level:.3g}") for level in levels])
        lines = ax.contour(x, y, height, levels, colors=GREY, linewidths=0.6)
        ax.clabel(lines, fmt="%g", fontsize="x-small")
        # The contour through a stationary point touches the active constraint there.
        touching = np.unique([float(each.value) for each in result])
        if 0 < len(touching) <= 6 and np.isfinite(touching).all():
            ax.contour(x, y, height, touching, colors=BLUE, linewidths=0.9, linestyles="dotted")
    for constraint, (_, relation) in zip(constraints, result.constraints, strict=True):
        if relation != "=":
            ax.contourf(x, y, constraint, [0, np.inf], colors=GREY, alpha=0.15)
        style = "dashed" if relation == "<" else "solid"
        ax.contour(x, y, constraint, [0], colors="black", linewidths=1.6, linestyles=style)
    for kind, (marker, colour) in _MARKS.items():
        if chosen := [i for i, each in enumerate(result) if each.kind == kind]:
            ax.plot(*points[chosen].T, marker, color=colour, markersize=9, mec="white", label=kind)
    if result:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlim=(left, right), ylim=(bottom, top), title=plain(f"f = {result.objective}", 60))
    ax.set(xlabel=plain(result.variables[0]), ylabel=plain(result.variables[1]))
    ax.set_box_aspect(1)
    ax.grid(False)
    return ax


def _tabulate(result: StationaryPoints, limits: Limits, size: int) -> list[np.ma.MaskedArray]:
    """x, y, the objective and each constraint on a grid, masked where they are undefined."""
    from hingemix.lagrange import evaluate, smoothness

    x, y = np.meshgrid(np.linspace(*limits[:2], size), np.linspace(*limits[2:], size))
    grid = dict(zip(result.variables, (x, y), strict=True))
    tables = [np.ma.asarray(x), np.ma.asarray(y)]
    for function in [result.objective, *(function for function, _ in result.constraints)]:
        with np.errstate(all="ignore"):
            table = np.ma.masked_invalid(evaluate(function, grid, np) + 0 * x)
            # Across a pole the function changes sign without passing through any level.
            for divisor in (part for part, relation in smoothness(function) if relation == "!="):
                slopes = np.gradient(np.sign(evaluate(divisor, grid, np) + 0 * x))
                table[np.any(slopes, axis=0)] = np.ma.masked
        tables.append(table)
    return tables


def _choose_limits(result: StationaryPoints, points: NDArray) -> Limits:
    """A square around the points, widened to show the constraints and what they enclose."""
    x, y, half_width = 0.0, 0.0, 3.0
    if len(points):
        x, y = (points.min(axis=0) + points.max(axis=0)) / 2
        half_width = 0.9 * np.ptp(points, axis=0).max() or 1.5 * np.abs(points).max() or 2
    squares = [(x - r, x + r, y - r, y + r) for r in half_width * 1.25 ** np.arange(30)]
    if not result.constraints:
        return squares[0]
    inside = np.array(
        [np.ma.filled(np.ma.stack(_tabulate(result, s, 60)[3:]), 1) <= 0 for s in squares]
    )
    shares = inside.mean(axis=(2, 3))
    visible = np.min(shares * (1 - shares), axis=1) > 0
    # Stay near the listed points, even if a distant constraint is then out of view.
    first = 0 if len(points) else int(visible.argmax())
    region = inside.min(axis=1)
    enclosed = region.sum(axis=(1, 2)) == region[:, 2:-2, 2:-2].sum(axis=(1, 2))
    return squares[first + int((visible & enclosed)[first : first + 6].argmax())]
