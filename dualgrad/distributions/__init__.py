"""Probability distributions whose densities, moments and samples have derivatives."""

from dualgrad.distributions import constraints, kl
from dualgrad.distributions.continuous import Exponential, Gamma, LogNormal, Normal, Uniform
from dualgrad.distributions.discrete import Bernoulli, Categorical, Poisson
from dualgrad.distributions.distribution import Distribution, Independent
from dualgrad.distributions.kl import kl_divergence, register_kl
from dualgrad.distributions.multivariate import MultivariateNormal
from dualgrad.distributions.simplex import Beta, Dirichlet

__all__ = [
    "Bernoulli", "Categorical", "Poisson",
    "Beta", "Exponential", "Gamma", "LogNormal", "Normal", "Uniform",
    "Dirichlet", "MultivariateNormal", "Independent", "Distribution",
    "constraints", "kl", "kl_divergence", "register_kl",
]  # fmt: skip
