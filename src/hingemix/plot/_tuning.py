"""The cross-validated score of each C and γ."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from numpy.typing import NDArray
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from hingemix.plot._axes import BLUE, ORANGE, axes_or_new, plain

_MOST_TICKS = 10


def validation_surface(search: Any, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the mean validation score over the grid of C and γ, and mark the chosen candidate.

    With one γ or none, it is a curve against C, in a band of one deviation among the folds.

    Parameters
    ----------
    search : SVCCV or SVRCV
        A fitted search. Of several values of ε, the best is drawn.
    metric : str, default=None
        Which of several metrics; by default, the one that chose the model.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from hingemix import SVCCV, plot
    >>> search = SVCCV(Cs=[0.1, 1, 10], gammas=[0.1, 1]).fit(*load_iris(return_X_y=True))
    >>> ax = plot.validation_surface(search)
    """
    check_is_fitted(search, "cv_results_")
    results = search.cv_results_
    known = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    metric = metric or (search.refit if search.refit in known else known[0])
    if metric not in known:
        raise ValueError(f"metric must be one of {known}; got {metric!r}.")
    usual = "R²" if is_regressor(search) else "accuracy"
    name = metric if metric != "score" else search.scoring or usual
    name = {"roc_auc": "AUC", "r2": "R²"}.get(name, name) if isinstance(name, str) else name
    title = f"Cross-validated {plain(name) if isinstance(name, str) else 'score'}"
    shape = len(search.Cs_), len(getattr(search, "epsilons_", [0])), max(1, len(search.gammas_))
    index = getattr(search, "best_index_", results[f"rank_test_{metric}"].argmin())
    row, layer, column = map(int, np.unravel_index(index, shape))
    means, spreads = (
        results[f"{part}_test_{metric}"].reshape(shape)[:, layer] for part in ("mean", "std")
    )
    best = (row, column) if hasattr(search, "best_index_") else None

    ax = axes_or_new(ax)
    if shape[2] > 1:
        _draw_grid(ax, search, means, best, title)
        return ax
    order = np.argsort(search.Cs_)
    Cs, mean, spread = np.asarray(search.Cs_)[order], means[order, 0], spreads[order, 0]
    ax.fill_between(Cs, mean - spread, mean + spread, color=BLUE, alpha=0.15, linewidth=0)
    ax.plot(Cs, mean, "o-", color=BLUE)
    if best:
        ax.plot(search.Cs_[best[0]], means[best], "o", color=ORANGE, markersize=9, label="chosen")
        ax.legend()
    ax.set(xscale="log", xlabel="C", ylabel=title)
    return ax


def _draw_grid(
    ax: Axes, search: Any, means: NDArray, best: tuple[int, int] | None, title: str
) -> None:
    finite = means[np.isfinite(means)]
    # The worst scores would otherwise take up the whole range of colours.
    low = np.quantile(finite, 0.25) if len(finite) else 0.0
    image = ax.imshow(means, origin="lower", aspect="auto", cmap="Blues", vmin=low)
    ax.figure.colorbar(
        image, ax=ax, label=title, extend="min" if (finite < low).any() else "neither"
    )
    if max(means.shape) <= _MOST_TICKS:
        for (row, column), mean in np.ndenumerate(means):
            ink = "white" if mean - low > 0.6 * (finite.max(initial=low) - low) else "black"
            text = f"{mean:.3f}" if abs(mean) < 10 else f"{float(f'{mean:.3g}'):g}"
            ax.text(column, row, text, ha="center", va="center", color=ink, size="small")
    if best:
        corner = best[1] - 0.5, best[0] - 0.5
        frame = Rectangle(corner, 1, 1, fill=False, edgecolor=ORANGE, linewidth=2.5, zorder=3)
        ax.add_patch(frame).set_clip_on(False)
    for axis, values in (ax.xaxis, search.gammas_), (ax.yaxis, search.Cs_):
        ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
        axis.set_ticks(ticks, [_tick(values[k]) for k in ticks])
    ax.set(xlabel="γ", ylabel="C")
    ax.grid(False)


def _tick(value: float | str) -> str:
    return plain(value) if isinstance(value, str) else f"{float(f'{value:.3g}'):g}"
