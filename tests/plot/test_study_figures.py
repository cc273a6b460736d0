"""What the study's figures show."""

import numpy as np
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from hingemix import plot


def test_validation_errors_have_bars_and_far_runs_are_marked():
    options = {"standard_errors": [1, 0.5, 2], "far_from_optimum": [0.1]}
    ax = plot.validation_error([10, 1, 0.1], [8, 3, 4], 1, Figure().add_subplot(), **options)
    marks = {line.get_label(): line.get_xydata().tolist() for line in ax.lines}
    assert (marks["best"], marks["far from its optimum"]) == ([[1, 3]], [[0.1, 4]])
    assert_allclose(
        np.array(ax.collections[0].get_segments())[..., 1], [[7, 9], [2.5, 3.5], [2, 6]]
    )


def test_a_colour_bar_gives_all_pictures_one_scale_in_their_own_units():
    images = np.array([[[0.5, -1]], [[-4, 2]]])
    axes = Figure().subplots(2)
    plot.pictures(images, "ab", 2, signed=True, ax=axes[0])
    plot.pictures(images, "ab", 2, signed=True, colorbar=True, ax=axes[1])
    assert [image.get_clim() for image in axes[0].images] == [(-1, 1), (-4, 4)]
    assert [image.get_clim() for image in axes[1].images] == [(-4, 4), (-4, 4)]
    assert axes[1].child_axes[0].get_ylim() == (-4, 4)
