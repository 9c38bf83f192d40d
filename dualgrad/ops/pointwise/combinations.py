"""Composites of arithmetic and choices. Optimizers compile through them."""

from __future__ import annotations

from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Operand
from dualgrad.ops.pointwise.arithmetic import mul
from dualgrad.ops.pointwise.comparison import lt, where
from dualgrad.ops.pointwise.logic import isnan
from dualgrad.ops.pointwise.natively import one_pass
from dualgrad.ops.promotion import as_operand, promote, same_dtype
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, METHOD, OUT, operator


def _times(value: Operand, tensor: Tensor) -> Tensor:
    return tensor if type(value) is int and value == 1 else mul(tensor, value)


@one_pass
def _add_product(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand) -> Tensor:
    return input + _times(value, tensor1) * tensor2


@one_pass
def _add_quotient(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Operand) -> Tensor:
    return input + _times(value, tensor1) / tensor2


@one_pass
def _add_span(origin: Tensor, start: Tensor, end: Tensor, share: Operand) -> Tensor:
    return origin + (end - start) * share


@one_pass
def _from_the_nearer_end(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    near = weight.abs() < 0.5
    return where(near, start, end) + (end - start) * where(near, weight, weight - 1)


@operator(ELEMENTWISE)
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
    if not input._data.dtype is tensor1._data.dtype is tensor2._data.dtype:
        input, tensor1, tensor2 = promote("addcmul", input, tensor1, tensor2)
    if isinstance(value, float) and not input.dtype.is_inexact:
        value = int(value)
    return _add_product(input, tensor1, tensor2, value)


@operator(ELEMENTWISE)
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
    if not (tensor1.dtype.is_inexact or tensor2.dtype.is_inexact):
        raise RuntimeError(
            f"addcdiv: cannot divide {tensor1.dtype} by {tensor2.dtype}; convert one with .float()"
        )
    if not input._data.dtype is tensor1._data.dtype is tensor2._data.dtype:
        input, tensor1, tensor2 = promote("addcdiv", input, tensor1, tensor2)
    return _add_quotient(input, tensor1, tensor2, value)


@operator(ELEMENTWISE | FOREACH)
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`, taken from the nearer end so that both are met exactly."""
    same_dtype("lerp", input, end)
    if not input.dtype.is_inexact:
        raise NotImplementedError(f"lerp is not defined for {input.dtype}; use .float()")
    if not isinstance(weight, Tensor):
        origin, share = (input, weight) if abs(weight) < 0.5 else (end, weight - 1)
        return _add_span(origin, input, end, share)
    if weight.ndim:
        same_dtype("lerp", input, weight)
    return _from_the_nearer_end(input, end, weight.to(input.dtype))


def _or_nan(beyond: Tensor, bound: Operand) -> Tensor:
    """A bound that is NaN wins too."""
    if isinstance(bound, Tensor):
        return beyond | isnan(bound) if bound.is_floating_point() else beyond
    return beyond if bound == bound else beyond | True


def _bound(input: Tensor, given: Operand | None) -> Operand | None:
    """Native code takes a Python float as an input, but would be made anew for any other number."""
    if given is None or type(given) is float:
        return given
    bound = given if type(given) is int else as_operand("clamp", given)
    return float(bound) if type(bound) is int and input.dtype.is_floating_point else bound


@fused()
def _between(input: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    if low is not None:
        input = where(_or_nan(lt(input, low), low), low, input)
    return input if high is None else where(_or_nan(lt(high, input), high), high, input)


@operator(ELEMENTWISE, names="clamp clip")
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Each element moved into the range from `min` to `max`. If those cross, `max` wins."""
    if min is None and max is None:
        raise RuntimeError("clamp: give at least one of min and max")
    return _between(input, _bound(input, min), _bound(input, max))


@operator(ELEMENTWISE | FOREACH)
def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Each element, or `min` if that is larger. At a tie the derivative is the element's."""
    return clamp(input, min)


@operator(ELEMENTWISE | FOREACH)
def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Each element, or `max` if that is smaller. At a tie the derivative is the element's."""
    return clamp(input, None, max)


@operator(METHOD | OUT)
@fused()
def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, ignoring NaN. At a tie the derivative is that of `input`."""
    return where(input.ge(other) | isnan(other), input, other)


@operator(METHOD | OUT)
@fused()
def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, ignoring NaN. At a tie the derivative is that of `input`."""
    return where(input.le(other) | isnan(other), input, other)


@fused()
def _step(input: Tensor, values: Tensor) -> Tensor:
    return where(input == 0, values, (input > 0).to(input.dtype))


@operator(ELEMENTWISE)
def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """1 where the element is positive, `values` where it is zero, and 0 elsewhere."""
    same_dtype("heaviside", input, values)
    return _step(input.detach(), values)
