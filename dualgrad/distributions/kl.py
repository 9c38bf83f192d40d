"""The Kullback-Leibler divergence between two distributions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, get_args

import dualgrad as dg
from dualgrad.core import shapes
from dualgrad.core.tensor import Tensor
from dualgrad.distributions.continuous import Exponential, Gamma, LogNormal, Normal, Uniform
from dualgrad.distributions.discrete import Bernoulli, Categorical, Poisson, weighted
from dualgrad.distributions.distribution import Distribution, Independent, sum_last
from dualgrad.distributions.multivariate import MultivariateNormal
from dualgrad.distributions.simplex import Beta, Dirichlet

Rule = Callable[[Any, Any], Tensor]
_RULES: dict[tuple[type, type], Rule] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[Rule], Rule]:
    """Decorate the function that gives `kl_divergence` for two classes and their subclasses."""
    if not all(isinstance(t, type) and issubclass(t, Distribution) for t in (type_p, type_q)):
        raise TypeError(f"register_kl: expected subclasses of Distribution, got {type_p}, {type_q}")

    def register(rule: Rule) -> Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The expected value under `p` of `p.log_prob(x) - q.log_prob(x)`, for each of the batch."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _RULES:
            if p.event_shape != q.event_shape:
                raise ValueError(
                    f"kl_divergence: the events must have one shape, got {tuple(p.event_shape)} "
                    f"and {tuple(q.event_shape)}"
                )
            return _RULES[pair](p, q)
    raise NotImplementedError(
        f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}; "
        "add one with register_kl, or average log_prob over samples"
    )


def _gap(ratio: Tensor) -> Tensor:
    """How far the logarithm lies below its tangent at 1."""
    return ratio - 1 - ratio.log()


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return ((ratio - 1) * (ratio + 1) + shift.square()) / 2 - ratio.log()


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    return _gap(q.rate / p.rate)


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + (b.lgamma() - a.lgamma()) + a * (ratio - 1) - b * ratio.log()


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    unscaled = ((p.concentration - q.concentration) * p.mean_log()).sum(-1)
    return unscaled + (q.log_normaliser() - p.log_normaliser())


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p.shares, q.shares)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread = dg.linalg.solve_triangular(q.factor, p.factor, upper=False).square().sum((-2, -1))
    squares = spread - p.event_shape[0] + q.squared_distance(p.loc)
    return squares / 2 + (q.log_volume() - p.log_volume())


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError(
            "kl_divergence: both Independents must take the same number of dimensions, got "
            f"{p.reinterpreted_batch_ndims} and {q.reinterpreted_batch_ndims}"
        )
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


# Discrete distributions


def _outcome(p: tuple[Tensor, Tensor], q: tuple[Tensor, Tensor], q_has_probs: bool) -> Tensor:
    """One outcome's term, from its probability and the logarithm of that under each."""
    term = weighted(*p) - weighted(p[0], q[1])
    # From logits, a probability of 0 may have underflowed, and its logarithm is still right.
    return dg.where((p[0] > 0) & (q[0] == 0), math.inf, term) if q_has_probs else term


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    pairs = zip(p.outcomes(), q.outcomes(), strict=True)
    no, yes = (_outcome(*pair, "probs" in vars(q)) for pair in pairs)
    return no + yes


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    if p.param_shape[-1] != q.param_shape[-1]:
        raise RuntimeError(
            "kl_divergence: both Categoricals must have the same number of outcomes, got "
            f"{p.param_shape[-1]} and {q.param_shape[-1]}"
        )
    return _outcome((p.probs, p.logits), (q.probs, q.logits), "probs" in vars(q)).sum(-1)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + (q.rate - p.rate)


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(Poisson, Bernoulli)
def _infinite(p: Distribution, q: Distribution) -> Tensor:
    """`p` reaches where `q` does not."""
    shape = shapes.broadcast("kl_divergence", p.batch_shape, q.batch_shape)
    return p.mean.new_full(shape, math.inf)


# Between families of continuous distributions, `q.log_prob` is linear in a few statistics of `x`,
# so their expected values under `p` give every pair.

_Scalar = Beta | Exponential | Gamma | Normal | Uniform


def _bounds(p: _Scalar) -> tuple[Tensor | float, Tensor | float]:
    if isinstance(p, Uniform):
        return p.low, p.high
    return -math.inf if isinstance(p, Normal) else 0, 1 if isinstance(p, Beta) else math.inf


def _mean_log(p: _Scalar, mirrored: bool = False) -> Tensor:
    """The expected value of `log(x)`, or if mirrored of `log(1 - x)`."""
    if isinstance(p, Beta):
        return p.shares.mean_log()[..., int(mirrored)]
    if isinstance(p, Uniform):
        low, high = (1 - p.high, 1 - p.low) if mirrored else (p.low, p.high)
        low, high = (dg.where(x > 0, x, 1) for x in (low, high))  # `x log x` is 0 at both 0 and 1.
        return (high * high.log() - low * low.log()) / (p.high - p.low) - 1
    assert not isinstance(p, Normal)
    shape = p.concentration if isinstance(p, Gamma) else dg.ones_like(p.rate)
    return shape.digamma() - p.rate.log()


def _mean_log_prob(p: _Scalar, q: _Scalar) -> Tensor:
    if isinstance(q, Uniform):
        return -q.entropy()
    if isinstance(q, Normal):
        return 0.5 - q.entropy() - (p.variance + (p.mean - q.loc).square()) / q.variance / 2
    if isinstance(q, Exponential):
        return q.rate.log() - q.rate * p.mean
    if isinstance(q, Gamma):
        return (q.concentration - 1) * _mean_log(p) - q.rate * p.mean - q.log_normaliser()
    unscaled = (q.concentration1 - 1) * _mean_log(p) + (q.concentration0 - 1) * _mean_log(p, True)
    return unscaled - q.shares.log_normaliser()


def _across_families(p: _Scalar, q: _Scalar) -> Tensor:
    (low, high), (least, greatest) = _bounds(p), _bounds(q)
    covered = (low >= least) & (high <= greatest)
    if covered is False:
        return _infinite(p, q)
    divergence = -p.entropy() - _mean_log_prob(p, q)
    return divergence if covered is True else dg.where(covered, divergence, math.inf)


for _pair in itertools.product(get_args(_Scalar), get_args(_Scalar)):
    _RULES.setdefault(_pair, _across_families)
