"""Distributions over whole numbers."""

# ruff: noqa: RUF012 (`arg_constraints` is a read-only table)

from __future__ import annotations

import math
from collections.abc import Sequence

import dualgrad as dg
from dualgrad.core.shapes import Size
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand
from dualgrad.distributions import constraints
from dualgrad.distributions.constraints import Constraint
from dualgrad.distributions.distribution import Distribution, derived
from dualgrad.ops.indexing.gather import checked_index, take_along


def weighted(weights: Tensor, logarithms: Tensor) -> Tensor:
    """The product, in which an impossible event with a weight of 0 counts for nothing."""
    return weights * dg.where((weights == 0) & logarithms.isinf(), 0, logarithms)


def _floored_log(probs: Tensor) -> Tensor:
    """A probability of 0 has most often underflowed, and should not make a loss infinite."""
    return probs.clamp(min=dg.finfo(probs.dtype).tiny).log()


class _Choice(Distribution):
    """One of a few outcomes, given by their probabilities or by logits."""

    has_enumerate_support = True

    def _either(self, probs: Operand | None, logits: Operand | None) -> Tensor:
        given = [x for x in (probs, logits) if x is not None]
        if len(given) != 1:
            raise ValueError(
                f"{type(self).__name__}: pass either probs or logits, got {len(given)}"
            )
        return self._broadcast(*given)[0]

    def _outcomes(self, values: Tensor, expand: bool) -> Tensor:
        column = values.reshape(-1, *[1] * len(self.batch_shape))
        return column.expand(-1, *self.batch_shape) if expand else column


class Bernoulli(_Choice):
    """1 with probability `probs`, or `sigmoid(logits)`, and otherwise 0."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    support = constraints.boolean

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = self._either(probs, logits)
        setattr(self, "logits" if probs is None else "probs", given)
        super().__init__(given.shape, validate_args=validate_args)

    @derived
    def probs(self) -> Tensor:
        """The probability of 1."""
        return self.logits.sigmoid()

    @derived
    def logits(self) -> Tensor:
        """The logarithm of the odds of 1."""
        (_, no), (_, yes) = self.outcomes()
        return yes - no

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self.batch_shape

    def outcomes(self) -> list[tuple[Tensor, Tensor]]:
        """The probability of 0 with its logarithm, then those of 1. Both tails are accurate."""
        if "logits" in vars(self):
            return [(x.sigmoid(), dg.functional.logsigmoid(x)) for x in (-self.logits, self.logits)]
        yes, no = self.probs, 1 - self.probs
        small = yes < 0.5
        log_no = dg.where(small, dg.where(small, -yes, 0).log1p(), _floored_log(no))
        return [(no, log_no), (yes, _floored_log(yes))]

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        probs = self.probs
        return dg.where(probs == 0.5, math.nan, (probs > 0.5).to(probs.dtype))

    @property
    def variance(self) -> Tensor:
        (no, _), (yes, _) = self.outcomes()
        return no * yes

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return dg.bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        (_, no), (_, yes) = self.outcomes()
        ones = dg.as_tensor(value, yes.dtype)
        return weighted(1 - ones, no) + weighted(ones, yes)

    def entropy(self) -> Tensor:
        no, yes = self.outcomes()
        return -weighted(*no) - weighted(*yes)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._outcomes(dg.arange(2, dtype=self.probs.dtype), expand)


class Categorical(_Choice):
    """An index into the last dimension of `probs` or `logits`, which need not be normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = self._either(probs, logits)
        if not (given.ndim and given.shape[-1]):
            raise ValueError(
                f"Categorical: the last dimension must list the outcomes, got shape {given.shape}"
            )
        if probs is None:
            self.logits = given.log_softmax(-1)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
        self._count = given.shape[-1]
        super().__init__(given.shape[:-1], validate_args=validate_args)

    @derived
    def probs(self) -> Tensor:
        """The probability of each outcome."""
        return self.logits.exp()

    @derived
    def logits(self) -> Tensor:
        """The logarithm of the probability of each outcome."""
        return _floored_log(self.probs)

    @derived
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._count - 1)

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return Size((*self.batch_shape, self._count))

    @property
    def mean(self) -> Tensor:
        """NaN, because the outcomes are labels."""
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    @property
    def variance(self) -> Tensor:
        return self.mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        if 0 in shape:
            return dg.zeros(shape, dtype=dg.int64)
        rows = self.probs.detach().reshape(-1, self._count)
        return dg.multinomial(rows, math.prod(sample_shape), True).T.reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        # One flat lookup, so that the gradient is not as large as samples times outcomes.
        outcomes = checked_index("Categorical", dg.as_tensor(value, dg.int64), self._count)
        starts = dg.arange(self.batch_shape.numel()).reshape(self.batch_shape) * self._count
        places = starts + outcomes
        return take_along(self.logits.reshape(-1), places.reshape(-1), 0).reshape(places.shape)

    def entropy(self) -> Tensor:
        return -weighted(self.probs, self.logits).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._outcomes(dg.arange(self._count), expand)


class Poisson(Distribution):
    """The number of independent events, of which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        (self.rate,) = self._broadcast(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    @property
    def variance(self) -> Tensor:
        return self.rate

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return dg.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._validate_sample(value)
        count, rate = self._broadcast(value, self.rate)
        return count.xlogy(rate) - rate - (count + 1).lgamma()
