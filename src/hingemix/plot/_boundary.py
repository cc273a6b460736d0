"""A model's decision regions in two dimensions, with an SVM's margins and support vectors."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import is_outlier_detector, is_regressor

from hingemix._streaming import load_together
from hingemix.plot._axes import GREY, PALETTE, axes_or_new, plain
from hingemix.svm import LinearSVC, OneVsOneClassifier, PegasosClassifier, class_pairs

_MOST_IN_LEGEND = 12
# A linear solver leaves the rows that lie on the margin about this far from it.
_MARGIN_TOLERANCE = 1e-3


def decision_boundary(
    model: Any,
    X: Any,
    y: ArrayLike | None = None,
    *,
    resolution: int = 300,
    ax: Axes | None = None,
) -> Axes:
    """Draw where a model of two features predicts each class, and the rows on top.

    An SVM also gets its margins, dashed, and a ring around each support vector. With several
    classes, each margin is drawn in the region of the class that it belongs to, and a support
    vector of any binary problem is ringed.

    Parameters
    ----------
    model : fitted classifier or OneClassSVM
        It may be a search, a pipeline, or what ``hingemix.load`` returned.
    X : array-like or data frame of shape (n_samples, 2)
        The rows to draw. Those that are support vectors are ringed.
    y : array-like of shape (n_samples,), default=None
        Their labels. A linear SVM needs them to find its support vectors.
    resolution : int, default=300
        The number of points on each side of the grid.
    ax : matplotlib.axes.Axes, default=None
        Where to draw; by default, on the axes of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from hingemix import SVC, plot
    >>> X, y = make_moons(noise=0.2, random_state=0)
    >>> ax = plot.decision_boundary(SVC().fit(X, y), X, y)
    """
    X, y = load_together(X, y)
    points = np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)
    labels = None if y is None else np.asarray(y).ravel()
    _check(points, labels, resolution)
    unwrapped = _UnwrappedModel(model, getattr(X, "columns", None), type(X))
    xs, ys = np.meshgrid(*(_axis(column, resolution) for column in points.T))
    grid = np.column_stack([xs.ravel(), ys.ravel()])
    classes, features = unwrapped.classes, unwrapped.features(grid)
    regions = np.searchsorted(classes, unwrapped.estimator.predict(features)).reshape(xs.shape)
    colours = _colours(len(classes))

    ax = axes_or_new(ax)
    extent = xs[0, 0], xs[0, -1], ys[0, 0], ys[-1, 0]
    shading: Any = {"cmap": ListedColormap(colours), "vmin": -0.5, "vmax": len(classes) - 0.5}
    ax.imshow(regions, origin="lower", extent=extent, aspect="auto", alpha=0.13, **shading)
    margins = _margins(unwrapped.estimator, features, regions.ravel())
    _draw_lines(ax, xs, ys, regions, margins)
    _draw_rows(ax, points, labels, classes, colours)
    rings = _is_support(unwrapped.estimator, unwrapped.features(points), labels)
    if rings.any():
        ring: Any = {"s": 70, "facecolors": "none", "edgecolors": "black", "linewidths": 0.7}
        ax.scatter(*points[rings].T, label="support vectors", **ring)
    names = ["$x_1$", "$x_2$"] if unwrapped.columns is None else map(plain, unwrapped.columns)
    ax.set(xlim=extent[:2], ylim=extent[2:], **dict(zip(("xlabel", "ylabel"), names, strict=True)))
    ax.grid(False)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


class _UnwrappedModel:
    """The final estimator of a pipeline or search, and the steps that prepare its features."""

    def __init__(self, model: Any, columns: Any, frame: Any) -> None:
        self.columns, self._frame, self._steps = columns, frame, []
        while True:
            if hasattr(model, "preparation"):
                self._steps.append(model)
                model = getattr(model, "_model", model).estimator
            elif hasattr(model, "steps"):
                self._steps += [model[:-1]] if len(model) > 1 else []
                model = model[-1]
            elif hasattr(model, "best_estimator_"):
                model = model.best_estimator_
            else:
                break
        self.estimator = model
        if is_regressor(model) or not (hasattr(model, "classes_") or is_outlier_detector(model)):
            raise ValueError("A decision boundary needs a fitted classifier or OneClassSVM.")
        self.classes = getattr(model, "classes_", np.array([-1, 1]))

    def features(self, points: NDArray) -> Any:
        first = self._steps[0] if self._steps else self.estimator
        takes_names = hasattr(first, "feature_names_in_") or hasattr(first, "preparation")
        named = takes_names and self.columns is not None
        X = self._frame(dict(zip(self.columns, points.T, strict=True))) if named else points
        for step in self._steps:
            X = step.transform(X)
        return X


def _check(points: NDArray, labels: NDArray | None, resolution: int) -> None:
    if points.ndim != 2 or points.shape[1] != 2 or not len(points):
        raise ValueError(f"A decision boundary needs two features; X has the shape {points.shape}.")
    if not np.isfinite(points).all():
        raise ValueError("X contains NaN or infinity.")
    if labels is not None and len(labels) != len(points):
        raise ValueError(f"X has {len(points):,} rows, but y has {len(labels):,}.")
    if not 2 <= resolution <= 2000:
        raise ValueError(f"resolution must be from 2 to 2,000; got {resolution}.")


def _axis(values: NDArray, resolution: int) -> NDArray:
    room = 0.08 * np.ptp(values) or 1.0
    return np.linspace(values.min() - room, values.max() + room, resolution)


def _colours(count: int) -> list[Any]:
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return list(colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def _margins(estimator: Any, features: Any, codes: NDArray) -> NDArray | None:
    """An SVM's smallest decision in favour of each row's class. The margin is where it is 1."""
    if isinstance(estimator, OneVsOneClassifier):
        decisions = estimator._model.sign * estimator._decide(features)
        first, second = class_pairs(len(estimator.classes_)).T
        sides = (codes[:, None] == first) * 1.0 - (codes[:, None] == second)
        return np.min(decisions * sides, axis=1, where=sides != 0, initial=np.inf)
    if not isinstance(estimator, LinearSVC | PegasosClassifier):
        return None
    return _signed_scores(estimator, features, codes)[np.arange(len(codes)), codes]


def _signed_scores(estimator: Any, features: Any, codes: NDArray) -> NDArray:
    """Each one-vs-rest score, times the sign that the row's class has in that problem."""
    scores = estimator.decision_function(features)
    scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    return np.where(codes[:, None] == np.arange(scores.shape[1]), scores, -scores)


def _draw_lines(
    ax: Axes, xs: NDArray, ys: NDArray, regions: NDArray, margins: NDArray | None
) -> None:
    from scipy.ndimage import gaussian_filter

    present = np.unique(regions)
    # The last region's edges are those of the others. Blurring hides the steps of the grid.
    for code in present[:-1]:
        inside = gaussian_filter((regions == code).astype(np.float64), 1.0, mode="nearest")
        ax.contour(xs, ys, inside, [0.5], colors="black", linewidths=1.2)
    if margins is not None and margins.min() < 1 < margins.max():
        heights = margins.reshape(xs.shape)
        ax.contour(xs, ys, heights, [1], colors=GREY, linewidths=0.9, linestyles="dashed")
        ax.plot([], [], "--", color=GREY, linewidth=0.9, label="margin")


def _draw_rows(
    ax: Axes, points: NDArray, labels: NDArray | None, classes: NDArray, colours: list[Any]
) -> None:
    dot: dict[str, Any] = {"s": 18, "linewidths": 0}
    others = np.ones(len(points), bool) if labels is None else ~np.isin(labels, classes)
    if others.any():
        ax.scatter(*points[others].T, color=GREY, **dot)
    for label, colour in zip(classes, colours, strict=True) if labels is not None else ():
        # A legend omits names that start with an underscore.
        name = "\u200b" * str(label).startswith("_") + plain(label)
        shown = name if len(classes) <= _MOST_IN_LEGEND else None
        ax.scatter(*points[labels == label].T, color=colour, label=shown, **dot)


def _is_support(estimator: Any, features: Any, labels: NDArray | None) -> NDArray:
    """Found by value, because the rows need not be the training rows in their order."""
    if isinstance(estimator, LinearSVC | PegasosClassifier) and labels is not None:
        codes = np.searchsorted(estimator.classes_, labels)
        smallest = _signed_scores(estimator, features, codes).min(axis=1)
        return np.isin(labels, estimator.classes_) & (smallest <= 1 + _MARGIN_TOLERANCE)
    vectors: Any = getattr(estimator, "support_vectors_", np.empty((0, 0)))
    if not vectors.shape[0]:
        return np.zeros(features.shape[0], bool)
    from scipy.spatial import KDTree

    vectors, rows = (m.toarray() if sparse.issparse(m) else m for m in (vectors, features))
    rows = np.asarray(rows, np.float64)
    # The model may have been fitted in float32.
    return KDTree(vectors).query(rows, p=np.inf)[0] <= 2e-7 * np.abs(rows).max(axis=1)
