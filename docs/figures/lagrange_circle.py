"""The stationary points of a² + 2b² on the unit circle."""

import matplotlib.pyplot as plt

from hingemix import plot
from hingemix.lagrange import stationary_points

figure, ax = plt.subplots(figsize=(6.6, 4.8))
plot.lagrange_contours(stationary_points("a^2 + 2b^2", ["a^2 + b^2 = 1"]), ax=ax)
