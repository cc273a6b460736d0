"""Contours of an objective of two variables, with its constraints and stationary points."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.contour import ContourSet
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from hingemix.plot._axes import AMBER, BLUE, GREEN, GREY, ORANGE, PINK, axes_or_new, plain

if TYPE_CHECKING:
    from hingemix.lagrange import StationaryPoints

Limits = tuple[float, float, float, float]

_MARKS = {
    "minimum": ("v", BLUE),
    "maximum": ("^", ORANGE),
    "saddle": ("D", GREEN),
    "undetermined": ("o", PINK),
}
# The two gradients often lie on one line, so the thin arrow is drawn over the wide one.
_ARROWS = {"∇G": (AMBER, 5.0), "∇f": ("black", 1.3)}
_MOST_POINTS_WITH_ARROWS = 12


def lagrange_contours(
    result: StationaryPoints,
    *,
    limits: Limits | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a problem of two variables. The region that its inequalities exclude is shaded.

    The contours through the stationary points are dashed, and labelled with their value. Where a
    constraint G holds a point in place, arrows show the gradients ∇f and ∇G. They share one
    scale, except that very short ones are lengthened.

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
    contours = _draw_contours(ax, x, y, height, [float(each.value) for each in result])
    taken = [points]
    for constraint, (_, relation) in zip(constraints, result.constraints, strict=True):
        if relation != "=":
            ax.contourf(x, y, constraint, [0, np.inf], colors=GREY, alpha=0.15)
        style = "dashed" if relation == "<" else "solid"
        edge = ax.contour(x, y, constraint, [0], colors="black", linewidths=1.6, linestyles=style)
        taken += [np.asarray(path.vertices)[::4] for path in edge.get_paths()]
    for kind, (marker, colour) in _MARKS.items():
        if chosen := [i for i, each in enumerate(result) if each.kind == kind]:
            ax.plot(*points[chosen].T, marker, color=colour, markersize=9, mec="white", label=kind)
    handles, _ = ax.get_legend_handles_labels()
    if arrows := _gradients(result, points, limits):
        for name, (colour, width) in _ARROWS.items():
            handles.append(Line2D([], [], color=colour, linewidth=width, label=name))
            shape = f"simple,tail_width={width / 10},head_width={0.3 + width / 5},head_length=0.8"
            look = {"arrowstyle": shape, "color": colour, "lw": 0, "shrinkA": 4, "shrinkB": 0}
            for start, end in arrows[name]:
                ax.annotate("", tuple(end), tuple(start), arrowprops=look, annotation_clip=False)
                taken.append(np.linspace(start, end, 5))
    _label_contours(ax, contours, np.vstack(taken), limits)
    if result:
        ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1))
    ax.set(xlim=(left, right), ylim=(bottom, top), title=plain(f"f = {result.objective}", 60))
    ax.set(xlabel=plain(result.variables[0]), ylabel=plain(result.variables[1]))
    ax.set_box_aspect(1)
    ax.grid(False)
    return ax


def _draw_contours(
    ax: Axes, x: NDArray, y: NDArray, height: np.ma.MaskedArray, values: list[float]
) -> list[tuple[ContourSet, str, str, str]]:
    """Each set of lines, with the form, colour and size of its labels."""
    if not height.count():
        return []
    # Quantiles spread the lines evenly, however steep the objective is at the edges.
    shares, contours = np.linspace(0.04, 0.96, 9), []
    # The contour through a stationary point touches the active constraint there.
    touching = np.unique(values)
    if 0 < len(touching) <= 6 and np.isfinite(touching).all():
        lines = ax.contour(x, y, height, touching, colors=BLUE, linewidths=1.2, linestyles="--")
        contours.append((lines, "f = {:.4g}", BLUE, "medium"))
        # Another line very near one of these would hide it.
        own_shares = [(height < level).mean() for level in touching]
        shares = shares[np.abs(shares[:, None] - own_shares).min(axis=1) > 0.05]
    levels = np.quantile(height.compressed(), shares)
    levels[np.abs(levels) < 1e-9 * np.median(np.abs(levels))] = 0
    levels = np.unique([float(f"{level:.3g}") for level in levels])
    lines = ax.contour(x, y, height, levels, colors=GREY, linewidths=0.5, linestyles="-")
    return [*contours, (lines, "{:g}", GREY, "x-small")]


def _gradients(
    result: StationaryPoints, points: NDArray, limits: Limits
) -> dict[str, list[tuple[NDArray, NDArray]]]:
    """The start and end of an arrow for ∇f, and for each ∇G whose multiplier is not zero."""
    from hingemix.lagrange import evaluate

    if len(points) > _MOST_POINTS_WITH_ARROWS:
        return {}
    corner, size = np.array(limits[::2]), np.subtract(limits[1::2], limits[::2])
    steps, found = 1e-6 * np.diag(size), []
    for each, point in zip(result, points, strict=True):
        pairs = zip(result.constraints, each.multipliers or (), strict=False)
        active = [("∇G", function) for (function, _), multiplier in pairs if multiplier != 0]
        if not active or np.abs((point - corner) / size - 0.5).max() > 0.5:
            continue
        around = dict(zip(result.variables, (point + np.vstack([steps, -steps])).T, strict=True))
        for name, function in [*active, ("∇f", result.objective)]:
            with np.errstate(all="ignore"):
                values = evaluate(function, around, np) + np.zeros(4)
                gradient = (values[:2] - values[2:]) / (2 * steps.diagonal())
                length = np.hypot(*(gradient / size))
            if 0 < length < np.inf:
                found.append((name, point, gradient / length, length))
    if not found:
        return {}
    longest = max(length for *_, length in found)
    arrows: dict[str, list[tuple[NDArray, NDArray]]] = {name: [] for name in _ARROWS}
    for name, point, direction, length in found:
        arrows[name].append((point, point + 0.19 * max(length / longest, 0.4) * direction))
    return arrows


def _label_contours(
    ax: Axes, contours: list[tuple[ContourSet, str, str, str]], taken: NDArray, limits: Limits
) -> None:
    """Label each contour where it is farthest from the frame, from ``taken`` and from labels."""
    corner, size = np.array(limits[::2]), np.subtract(limits[1::2], limits[::2])
    taken = (taken - corner) / size
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    for lines, form, colour, font in contours:
        for level, path in zip(lines.levels, lines.get_paths(), strict=True):
            places = (np.asarray(path.vertices)[::3] - corner) / size
            if len(places) < 5:
                continue
            room = np.linalg.norm(places[:, None] - taken, axis=2).min(axis=1, initial=1)
            best = places[np.minimum(room, 0.5 - np.abs(places - 0.5).max(axis=1)).argmax()]
            x, y = corner + best * size
            ax.text(
                x, y, form.format(level), c=colour, size=font, ha="center", va="center", bbox=box
            )
            taken = np.vstack([taken, best])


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
