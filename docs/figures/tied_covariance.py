"""One set of rows, with a covariance for each component and with one for all."""

import matplotlib.pyplot as plt

from hingemix import GaussianMixture, plot

covariances = [[[1.5, 0.9], [0.9, 0.9]], [[0.2, 0], [0, 1.2]], [[0.9, -0.3], [-0.3, 0.3]]]
means = [[-3, 1], [4, 1.5], [1, -3.5]]
truth = GaussianMixture.from_parameters([0.7, 0.15, 0.15], means, covariances, random_state=0)
X, _ = truth.sample(400)

figure, axes = plt.subplots(1, 2, figsize=(7.4, 3.3), sharex=True, sharey=True)
for ax, family in zip(axes, ["full", "tied"], strict=True):
    model = GaussianMixture(3, covariance_type=family, means_init=means).fit(X)
    plot.mixture_ellipses(model, X, ax=ax)
    ax.set(title=family.capitalize(), xlabel="$x_1$", ylabel="$x_2$", xlim=(-7, 8), ylim=(-6.5, 5))
