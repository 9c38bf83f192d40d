"""Distributions over proportions."""

# ruff: noqa: RUF012 (`arg_constraints` is a read-only table)

from __future__ import annotations

from collections.abc import Sequence

import dualgrad as dg
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand
from dualgrad.distributions import constraints
from dualgrad.distributions.distribution import Distribution
from dualgrad.ops.random.gamma import _sample_dirichlet


class Dirichlet(Distribution):
    """Shares that sum to 1, with a density in proportion to `prod(x ** (concentration - 1))`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        (self.concentration,) = self._broadcast(concentration)
        shape = self.concentration.shape
        if not shape:
            raise ValueError("Dirichlet: concentration needs a last dimension, one for each share")
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def mode(self) -> Tensor:
        """If every concentration is below 1, it is the corner of the largest."""
        excess = (self.concentration - 1).clamp(min=0)
        peaked = (self.concentration >= 1).any(-1, keepdim=True)
        corner = self.concentration.argmax(-1, keepdim=True) == dg.arange(self.event_shape[0])
        weights = dg.where(peaked, excess, corner)
        return weights / weights.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        total = self._total
        return self.mean * (total - self.concentration) / (total * (total + 1))

    def mean_log(self) -> Tensor:
        """The expected logarithm of each share."""
        return self.concentration.digamma() - self._total.digamma()

    def log_normaliser(self) -> Tensor:
        """The logarithm of the integral of the unscaled density."""
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return _sample_dirichlet(self.concentration.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        return dg.xlogy(self.concentration - 1, value).sum(-1) - self.log_normaliser()

    def entropy(self) -> Tensor:
        return self.log_normaliser() - ((self.concentration - 1) * self.mean_log()).sum(-1)


class Beta(Distribution):
    """A density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = dict.fromkeys(["concentration1", "concentration0"], constraints.positive)
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None
    ) -> None:
        self.concentration1, self.concentration0 = self._broadcast(concentration1, concentration0)
        super().__init__(self.concentration1.shape, validate_args=validate_args)

    @property
    def shares(self) -> Dirichlet:
        """The distribution of `(x, 1 - x)`."""
        pairs = dg.stack([self.concentration1, self.concentration0], -1)
        return Dirichlet(pairs, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self.shares.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self.shares.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self.shares.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.shares.rsample(sample_shape)[..., 0].contiguous()

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        rest = dg.special.xlog1py(self.concentration0 - 1, -value)
        return dg.xlogy(self.concentration1 - 1, value) + rest - self.shares.log_normaliser()

    def entropy(self) -> Tensor:
        return self.shares.entropy()
