"""EM in plain NumPy and SciPy, for tests to compare with."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from hingemix.mixture import COVARIANCE_TYPES

SCIKIT_LEARN_TYPES = ("full", "tied", "diag", "spherical")
ALL_TYPES = COVARIANCE_TYPES


def blobs(n_rows, d, n_components, seed=0, spread=3.0):
    """Rows from correlated Gaussians of different sizes, and their components."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(n_rows) % n_components)
    X = random.normal(size=(n_rows, d))
    for k in range(n_components):
        mixing = np.eye(d) * random.uniform(0.6, 1.4, d) + random.normal(size=(d, d)) / (3 * d**0.5)
        X[labels == k] = X[labels == k] @ mixing + spread * random.normal(size=d)
    return X, labels


def with_gaps(X, fraction, seed=0):
    return np.where(np.random.default_rng(seed).uniform(size=X.shape) < fraction, np.nan, X)


def identity_start(X, n_components, covariance_type):
    """Keywords for either library's estimator."""
    d = X.shape[1]
    shapes = {"tied": np.eye(d), "diag": np.ones((n_components, d))}
    shapes["spherical"] = np.ones(n_components)
    return {
        "n_components": n_components,
        "covariance_type": covariance_type,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": np.nan_to_num(X[:n_components]).astype(float),
        "precisions_init": shapes.get(covariance_type, np.array([np.eye(d)] * n_components)) / d,
    }


def matrices(model):
    """The covariances as (K, d, d), whatever the type."""
    n_components, d = model.means_.shape
    covariances = model.covariances_.astype(float)
    if model.covariance_type in ("diag", "spherical"):
        return covariances.reshape(n_components, -1, 1) * np.eye(d)
    return np.broadcast_to(covariances, (n_components, d, d))


def parameters(model):
    return model.weights_.astype(float), model.means_.astype(float), matrices(model)


def log_joint(X, weights, means, covariances):
    """ln(weight × density of the observed features), of shape (N, K)."""
    joint = np.tile(np.log(weights), (len(X), 1))
    observed = ~np.isnan(X)
    for seen in {row.tobytes(): row for row in observed}.values():
        rows = (observed == seen).all(axis=1)
        for k in range(len(weights) if seen.any() else 0):
            marginal = multivariate_normal(means[k, seen], covariances[k][np.ix_(seen, seen)])
            joint[rows, k] += marginal.logpdf(X[rows][:, seen])
    return joint


def condition(x, mean, covariance):
    """The mean and covariance of a whole row, given its observed features."""
    seen = ~np.isnan(x)
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    return mean + gain @ (x - mean)[seen], covariance - gain @ covariance[seen]


def em_step(X, weights, means, covariances, sample_weight=None, labels=None):
    """The unconstrained update, and the mean log-likelihood before it."""
    sample_weight = np.ones(len(X)) if sample_weight is None else sample_weight
    joint = log_joint(X, weights, means, covariances)
    if labels is not None:
        joint[(labels[:, None] >= 0) & (labels[:, None] != np.arange(len(weights)))] = -np.inf
    density = logsumexp(joint, axis=1)
    shares = np.exp(joint - density[:, None]) * sample_weight[:, None]
    new_means, new_covariances = np.empty_like(means), np.empty(covariances.shape)
    for k, share in enumerate((shares / shares.sum(axis=0)).T):
        filled, unseen = X.copy(), 0
        for i in np.flatnonzero(np.isnan(X).any(axis=1)):
            filled[i], remaining = condition(X[i], means[k], covariances[k])
            unseen = unseen + share[i] * remaining
        new_means[k] = share @ filled
        new_covariances[k] = (share * (filled - new_means[k]).T) @ (filled - new_means[k]) + unseen
    bound = np.average(density, weights=sample_weight)
    return shares.sum(axis=0) / shares.sum(), new_means, new_covariances, bound


def constrain(covariances, weights, covariance_type):
    d = covariances.shape[1]
    if covariance_type == "tied":
        return np.broadcast_to(np.average(covariances, axis=0, weights=weights), covariances.shape)
    if covariance_type == "spherical":
        return np.trace(covariances, axis1=1, axis2=2)[:, None, None] / d * np.eye(d)
    return covariances * np.eye(d) if covariance_type == "diag" else covariances
