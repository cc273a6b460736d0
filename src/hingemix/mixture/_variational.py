"""Variational Bayes for a Gaussian mixture, on the pass and the loop of EM.

Problem. The weights have a Dirichlet prior or a stick-breaking prior with concentration γ₀. Each
component's mean μₖ and precision Λₖ have a Gaussian–Wishart prior (m₀, β₀, ν₀, W₀). Find the
posterior q(z) q(π) q(μ, Λ) with the largest lower bound on the evidence.

Method. The E-step is that of EM, for Gaussians with the means mₖ and the covariances (νₖ Wₖ)⁻¹.
Only the constant of each component differs: in place of ln πₖ it is

    E[ln πₖ] + (E[ln |Λₖ|] − ln |νₖ Wₖ|) / 2 − d / (2 βₖ).

The M-step adds each component's count Nₖ, mean x̄ₖ and scatter matrix Sₖ to the prior:

    βₖ = β₀ + Nₖ      mₖ = m₀ + Nₖ (x̄ₖ − m₀) / βₖ
    νₖ = ν₀ + Nₖ      Wₖ⁻¹ = W₀⁻¹ + Nₖ (Sₖ + β₀ (x̄ₖ − m₀)(x̄ₖ − m₀)ᵀ / βₖ)

A tied covariance takes the average of these over the components. A diagonal one takes their
diagonals, and a spherical one the mean of each diagonal. These three rules are scikit-learn's.

Stopping rule. The lower bound changes by less than ``tol``, or ``max_iter`` is reached. As in
scikit-learn, the bound is a sum over the rows and lacks its constant terms.

Papers. Attias (2000), "A variational Bayesian framework for graphical models". Blei and Jordan
(2006), "Variational inference for Dirichlet process mixtures". The letters are those of Bishop
(2006), "Pattern Recognition and Machine Learning", section 10.2.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.special import betaln, digamma, gammaln

from hingemix._compute.rows import Floats
from hingemix.mixture._em import MStep, Run
from hingemix.mixture._families import Family
from hingemix.mixture._parameters import LOG_TWO_PI, Layout, Mixture, outer_products, read_mixture
from hingemix.mixture._statistics import Statistics

# An empty component keeps this much of reg_covar, which it needs if the prior is singular.
_LEAST_COUNT = 10 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class Prior:
    """What is believed before the rows are seen."""

    is_stick_breaking: bool
    #: γ₀
    concentration: float
    #: β₀
    mean_precision: float
    #: m₀
    mean: Floats
    #: ν₀
    degrees_of_freedom: float
    #: W₀⁻¹: a matrix, a diagonal or one variance.
    covariance: Floats

    @classmethod
    def of(cls, model: Any) -> "Prior":
        """From an estimator's attributes."""
        return cls(
            model.weight_concentration_prior_type == "dirichlet_process",
            float(model.weight_concentration_prior_),
            float(model.mean_precision_prior_),
            np.asarray(model.mean_prior_, np.float64),
            float(model.degrees_of_freedom_prior_),
            np.asarray(model.covariance_prior_, np.float64),
        )


@dataclass(kw_only=True)
class Posterior(Mixture):
    """q(π) q(μ, Λ). As a mixture it has the expected weights, means and precisions."""

    #: Of a Dirichlet distribution, or in two rows those of each stick's beta distribution.
    concentrations: Floats
    #: βₖ
    mean_precisions: Floats
    #: νₖ, one for each covariance.
    degrees_of_freedom: Floats

    @classmethod
    def around(
        cls, gaussians: Mixture, concentrations: Any, mean_precisions: Any, degrees_of_freedom: Any
    ) -> "Posterior":
        """These Gaussians, with the constants of the variational E-step."""
        posterior = cls(
            gaussians.weights,
            gaussians.means,
            gaussians.covariances,
            gaussians.whiteners,
            gaussians.log_determinants,
            concentrations=np.asarray(concentrations, np.float64),
            mean_precisions=np.asarray(mean_precisions, np.float64),
            degrees_of_freedom=np.array(degrees_of_freedom, np.float64, ndmin=1),
        )
        d, degrees = gaussians.means.shape[1], posterior.degrees_of_freedom
        excess = digamma(posterior._half_degrees()).sum(axis=1) - d * np.log(degrees / 2)
        excess = excess - d / posterior.mean_precisions
        posterior.log_weights = posterior._expected_log_weights() + excess / 2
        return posterior

    def attributes(self, covariance_type: str, dtype: DTypeLike) -> dict[str, Any]:
        concentrations, degrees = self.concentrations, self.degrees_of_freedom
        return super().attributes(covariance_type, dtype) | {
            "weight_concentration_": (
                tuple(map(np.copy, concentrations)) if concentrations.ndim == 2 else concentrations
            ),
            "mean_precision_": self.mean_precisions,
            "degrees_of_freedom_": float(degrees[0]) if covariance_type == "tied" else degrees,
        }

    def log_normaliser(self) -> float:
        """The logarithm of the posterior's normalising constant, without its fixed terms."""
        (n_components, d), degrees = self.means.shape, self.degrees_of_freedom
        wisharts = gammaln(self._half_degrees()).sum(axis=1)
        wisharts -= degrees * (self.log_determinants + d * np.log(degrees / 2)) / 2
        if self.concentrations.ndim == 2:
            weights = betaln(*self.concentrations).sum()
        else:
            weights = gammaln(self.concentrations).sum() - gammaln(self.concentrations.sum())
        means = -d / 2 * np.log(self.mean_precisions).sum()
        return float(wisharts.sum() * (n_components / len(wisharts)) + weights + means)

    def entropy(self, statistics: Statistics) -> float:
        """−Σ r ln r over the responsibilities r of the E-step that gave ``statistics``.

        ln r is a component's log-density less the row's. The pass adds up the second. The first is
        quadratic in the row, so its sum follows from the statistics.
        """
        whiteners, shifts = self.whiteners, statistics.means - self.means
        if self.is_diagonal:
            squares = (whiteners * whiteners * (statistics.scatters + shifts * shifts)).sum(axis=1)
        else:
            squares = ((whiteners @ shifts[:, :, None]) ** 2).sum(axis=(1, 2))
            squares += (whiteners @ statistics.scatters * whiteners).sum(axis=(1, 2))
        constants = self.log_determinants + shifts.shape[1] * LOG_TWO_PI
        log_densities = self._log_weights() - (constants + squares) / 2
        # An empty component may have the log-density minus infinity.
        has_rows = statistics.counts > 0
        terms = statistics.counts[has_rows] * log_densities[has_rows]
        return statistics.log_likelihood - math.fsum(terms.tolist())

    def _half_degrees(self) -> Floats:
        """(νₖ − j) / 2, with a column for each j from 0 to d − 1."""
        return (self.degrees_of_freedom[:, None] - np.arange(self.means.shape[1])) / 2

    def _expected_log_weights(self) -> Floats:
        logs = digamma(self.concentrations) - digamma(self.concentrations.sum(axis=0))
        if logs.ndim == 1:
            return logs
        taken, left = logs
        taken[1:] += left[:-1].cumsum()
        return taken


def read_posterior(model: Any, covariance_type: str, *, to_score: bool = False) -> Posterior:
    """The posterior that an estimator's attributes hold now."""
    return Posterior.around(
        read_mixture(model, covariance_type, to_score=to_score),
        model.weight_concentration_,
        model.mean_precision_,
        model.degrees_of_freedom_,
    )


class VariationalMStep(MStep):
    """The posterior that the prior and the statistics give. ``reg_covar`` is added to each Sₖ."""

    def __init__(self, family: Family, reg_covar: float, prior: Prior) -> None:
        super().__init__(family, reg_covar)
        self.prior = prior

    def __call__(self, statistics: Statistics, current: Mixture | None = None) -> Posterior:
        prior, counts = self.prior, statistics.counts + _LEAST_COUNT
        concentrations, weights = self._weights(counts)
        mean_precisions = prior.mean_precision + counts
        shifts, pulls = statistics.means - prior.mean, prior.mean_precision / mean_precisions
        means = statistics.means - pulls[:, None] * shifts

        proportions = counts / counts.sum()
        scatters = statistics.in_layout(self.family.layout).scatters
        scatters = scatters + outer_products(
            np.sqrt(pulls)[:, None] * shifts, proportions, scatters
        )
        if self.family.layout is Layout.SHARED:
            counts = counts.mean(keepdims=True)
        degrees = prior.degrees_of_freedom + counts
        shape = (-1, *[1] * (scatters.ndim - 1))
        shares = (counts / degrees).reshape(shape)
        scatters = shares * scatters + prior.covariance / degrees.reshape(shape)
        ridge = shares * self._ridge_for(statistics)
        gaussians = self._constrained(weights, means, scatters, ridge, proportions, None)
        return Posterior.around(gaussians, concentrations, mean_precisions, degrees)

    def _weights(self, counts: Floats) -> tuple[Floats, Floats]:
        """The concentrations, and the expected weights."""
        if self.prior.is_stick_breaking:
            later = np.append(counts[:0:-1].cumsum()[::-1], 0)
            concentrations = np.array([1 + counts, self.prior.concentration + later])
            weights, left = concentrations / concentrations.sum(axis=0)
            weights[1:] *= left[:-1].cumprod()
        else:
            weights = concentrations = self.prior.concentration + counts
        return concentrations, weights / weights.sum()


@dataclass
class VariationalRun(Run):
    """Its lower bounds are those on the evidence, each taken after an iteration's M-step."""

    m_step: VariationalMStep
    mixture: Posterior

    def step(self) -> None:
        statistics = self.source.statistics(self.mixture, self.m_step.reg_covar)
        posterior = self.m_step(statistics)
        self._record(statistics, self.mixture.entropy(statistics) + posterior.log_normaliser())
        self.mixture = posterior
