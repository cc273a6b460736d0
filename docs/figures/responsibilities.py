"""The densities of ½N(0, 1) + ½N(1, 1), and the responsibilities of its components."""

import matplotlib.pyplot as plt
import numpy as np

from hingemix import GaussianMixture

model = GaussianMixture.from_parameters([0.5, 0.5], [0, 1], [1, 1])
x = np.linspace(-4, 5, 300)[:, None]
density, shares = np.exp(model.score_samples(x)), model.predict_proba(x)

figure, (left, right) = plt.subplots(1, 2, figsize=(7.4, 3))
left.plot(x, density[:, None] * shares, label=["component 1", "component 2"])
left.plot(x, density, color="black", label="mixture")
left.set(xlabel="$x$", ylabel="Density")
right.plot(x, shares)
right.set(xlabel="$x$", ylabel="Responsibility")
for share in model.predict_proba([[0]])[0]:
    right.plot(0, share, "o", color="black")
    right.annotate(
        f"{share:.2f}", (0, share), (-9, 0), textcoords="offset points", ha="right", va="center"
    )
for ax in left, right:
    ax.axvline(0, color="grey", linestyle="--", linewidth=0.8, zorder=0)
figure.legend(loc="outside upper center", ncols=3)
