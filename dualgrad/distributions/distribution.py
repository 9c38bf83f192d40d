"""What all distributions share, and `Independent`, which regroups the dimensions of any."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import dualgrad as dg
from dualgrad.core import shapes
from dualgrad.core.shapes import Size
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand
from dualgrad.distributions import constraints
from dualgrad.distributions.constraints import Constraint
from dualgrad.ops import promotion
from dualgrad.ops.checks import require

T = TypeVar("T")


class derived(Generic[T]):
    """A property that an instance or a subclass may replace with a plain attribute.

    It is not cached, so its value has the history that the caller's grad mode and transforms need.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        return self if instance is None else self.compute(instance)  # type: ignore[return-value]

    if TYPE_CHECKING:

        def __set__(self, instance: Any, value: T) -> None: ...


class Distribution:
    """A batch of distributions over events. Samples have shape `sample + batch + event`.

    A subclass stores the parameters that `arg_constraints` names before it calls `__init__`, and
    defines `log_prob`, `support`, and `rsample` or else `sample`.
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, value in self._given().items():
                self._require(name, value, self.arg_constraints[name])

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters, and the values they are given."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, got {value!r}")
        Distribution._validate_args = value

    def _given(self) -> dict[str, Tensor]:
        """The parameters that are stored, and not derived from others."""
        return {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}

    def _broadcast(self, *parameters: Operand) -> Sequence[Tensor]:
        """Floating-point tensors of one shape and dtype, from tensors and numbers."""
        name = type(self).__name__
        tensors = promotion.promote(name, *parameters, to_inexact=True)
        shape = shapes.broadcast(name, *[x.shape for x in tensors])
        # The tensor that stands for a number is shared, and must not become an attribute.
        own = [
            x if isinstance(given, Tensor) else x.clone()
            for x, given in zip(tensors, parameters, strict=True)
        ]
        return [x if x.shape == shape else x.expand(shape) for x in own]

    def _require(self, what: str, value: Tensor, constraint: Constraint) -> None:
        message = f"{type(self).__name__}: {what} must be {constraint.description}"
        remedy = f"check the tensor of shape {tuple(value.shape)}, or pass validate_args=False"
        require(constraint.check(value.detach()), ValueError, f"{message}; {remedy}")

    def _validate_sample(self, value: Tensor) -> None:
        if not self._validate_args:
            return
        name, whole = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(
                f"{name}: the value must be a tensor, got {type(value).__name__}; "
                "convert it with dualgrad.tensor()"
            )
        pairs = zip(value.shape[::-1], whole[::-1], strict=False)
        event = value.shape[max(value.ndim - len(self.event_shape), 0) :]
        if event != self.event_shape or any(n != m and 1 not in (n, m) for n, m in pairs):
            raise ValueError(
                f"{name}: a value of shape {tuple(value.shape)} must end in the event shape "
                f"{tuple(self.event_shape)} and broadcast with {tuple(whole)}"
            )
        self._require("the value", value, self.support)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}")

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same distributions, repeated over a larger batch without copying."""
        expanded = copy.copy(self)
        expanded.batch_shape = Size(batch_shape)
        for name, value in self._given().items():
            setattr(
                expanded, name, value.expand(*batch_shape, *value.shape[len(self.batch_shape) :])
            )
        return expanded

    @derived
    def arg_constraints(self) -> Mapping[str, Constraint]:
        """The set that each parameter lies in."""
        return {}

    @derived
    def support(self) -> Constraint:
        """The set that samples lie in."""
        return constraints.independent(constraints.real, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of an event."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples that are constants to every derivative."""
        with dg.no_grad():
            return self.rsample(sample_shape).detach()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples as differentiable functions of the parameters."""
        raise self._lacks("rsample; use sample() and the gradient of log_prob()")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, of each event."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a sample up to the value."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The expected value of `-log_prob`."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a first dimension; with `expand`, for the whole batch."""
        raise self._lacks("finite support to enumerate")

    def __repr__(self) -> str:
        shown = [
            f"{name}: {value.item() if value.numel() == 1 else value.shape}"
            for name, value in self._given().items()
        ]
        return f"{type(self).__name__}({', '.join(shown)})"


def sum_last(values: Tensor, count: int) -> Tensor:
    """The sum over the last dimensions, of which there may be none."""
    return values.sum(tuple(range(-count, 0))) if count else values


def _of_base(name: str) -> Any:
    doc = getattr(Distribution, name).__doc__
    return property(lambda self: getattr(self.base_dist, name), doc=doc)


class Independent(Distribution):
    """Treats the last dimensions of another distribution's batch as part of its event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base = self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_rsample = base.has_rsample
        kept = len(base.batch_shape) - reinterpreted_batch_ndims
        if not 0 <= kept <= len(base.batch_shape):
            raise ValueError(
                f"Independent: cannot take {reinterpreted_batch_ndims} dimensions from a batch of "
                f"shape {tuple(base.batch_shape)}; pass from 0 to {len(base.batch_shape)}"
            )
        shape = base._extended_shape()
        super().__init__(shape[:kept], shape[kept:], validate_args)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        expanded, taken = super().expand(batch_shape), self.reinterpreted_batch_ndims
        expanded.base_dist = self.base_dist.expand((*batch_shape, *self.event_shape[:taken]))
        return expanded

    @derived
    def support(self) -> Constraint:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    # Regrouping dimensions changes neither the moments nor the draws.
    mean, mode, variance, sample, rsample = map(
        _of_base, ["mean", "mode", "variance", "sample", "rsample"]
    )

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"
