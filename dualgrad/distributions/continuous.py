"""Distributions over real numbers."""

# ruff: noqa: RUF012 (`arg_constraints` is a read-only table)

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import dualgrad as dg
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand
from dualgrad.distributions import constraints
from dualgrad.distributions.constraints import Constraint
from dualgrad.distributions.distribution import Distribution, derived
from dualgrad.ops.random.gamma import _standard_gamma

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _Gaussian(Distribution):
    """A normal variable with mean `loc` and standard deviation `scale`, or a function of one."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    has_rsample = True

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self._broadcast(loc, scale)
        super().__init__(self.loc.shape, validate_args=validate_args)


class Normal(_Gaussian):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    support = constraints.real

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = dg.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + self.scale * noise

    def _standardised(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return (value - self.loc) / self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standardised(value).square() - self.scale.log() - LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        return dg.special.ndtr(self._standardised(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * dg.special.ndtri(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TWO_PI)


class LogNormal(_Gaussian):
    """The exponential of `Normal(loc, scale)`."""

    support = constraints.positive

    @property
    def base_dist(self) -> Normal:
        """The distribution of the logarithm."""
        return Normal(self.loc, self.scale, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        logarithm = dg.log(value)
        return self.base_dist.log_prob(logarithm) - logarithm

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.base_dist.cdf(dg.log(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf(value).exp()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class Uniform(Distribution):
    """Equal density from `low` up to, but without, `high`."""

    has_rsample = True

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        self.low, self.high = self._broadcast(low, high)
        super().__init__(self.low.shape, validate_args=validate_args)

    @derived
    def arg_constraints(self) -> Mapping[str, Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @derived
    def support(self) -> Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def mode(self) -> Tensor:
        return dg.full_like(self.low, math.nan)

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        drawn = self.icdf(dg.rand(self._extended_shape(sample_shape), dtype=self.low.dtype))
        # Rounding can reach `high`, whose density is 0. The step back has no slope.
        return (
            drawn - dg.where(drawn < self.high, 0, drawn - self.high.nextafter(self.low)).detach()
        )

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return dg.where((self.low <= value) & (self.high > value), -self.entropy(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Exponential(Distribution):
    """The wait for an event that happens at a constant `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        (self.rate,) = self._broadcast(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return dg.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Uniform numbers in single precision would cut the tail off at 17 times the mean.
        uniform = dg.rand(self._extended_shape(sample_shape), dtype=dg.float64)
        return self.icdf(uniform).to(self.rate.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return self.rate.log() - self.rate * value

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return -(-self.rate * value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -dg.log1p(-value) / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(Distribution):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(
        self, concentration: Operand, rate: Operand, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = self._broadcast(concentration, rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        drawn = _standard_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        # At 0 the density may be infinite.
        return (drawn / self.rate).clamp(min=dg.finfo(drawn.dtype).tiny)

    def log_normaliser(self) -> Tensor:
        """The logarithm of the integral of the unscaled density."""
        return self.concentration.lgamma() - self.concentration * self.rate.log()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return dg.xlogy(self.concentration - 1, value) - self.rate * value - self.log_normaliser()

    def cdf(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return dg.special.gammainc(self.concentration, self.rate * value)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape + shape.lgamma() - (shape - 1) * shape.digamma() - self.rate.log()
