"""Tensors filled with one value or with a pattern."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np

from dualgrad.core import devices, dtypes
from dualgrad.core.shapes import as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Device, Dims, DType, Layout, MemoryFormat, Operand, Shape
from dualgrad.ops import promotion
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.families import FACTORY
from dualgrad.ops.registry import OUT, operator, primitive


class Options(TypedDict, total=False):
    """The keywords that every factory takes."""

    dtype: DType | None
    device: Device | None
    layout: Layout | None
    requires_grad: bool
    pin_memory: bool
    memory_format: MemoryFormat | None


def make(name: str, build: Callable[[DType], Tensor], default: DType, options: Options) -> Tensor:
    """Build a tensor in the dtype that the options ask for, and apply the rest of them."""
    if not options:
        return build(default)
    if unknown := options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
    devices.check_device(options.get("device"))
    result = build(dtypes.as_dtype(options.get("dtype") or default))
    result = result.to(memory_format=options.get("memory_format"))
    return result.requires_grad_() if options.get("requires_grad") else result


@primitive(FACTORY)
def _full(shape: Shape, value: Any, dtype: DType) -> Array:
    if value == 0 and math.copysign(1, value.real) > 0:
        return np.zeros(shape, dtype.numpy)
    result = np.empty(shape, dtype.numpy)
    result[...] = np.array(value).astype(dtype.numpy)
    return result


def _filled(name: str, shape: Shape, value: Operand, default: DType, options: Options) -> Tensor:
    value = promotion.as_operand(name, value)

    def build(dtype: DType) -> Tensor:
        check_fits(name, shape, dtype)
        if isinstance(value, Tensor):
            return value.detach().to(dtype).expand(shape).clone()
        if isinstance(value, complex) and not dtype.is_complex:
            raise RuntimeError(f"{name}: the complex value {value} does not fit {dtype}")
        return _full(shape, value, dtype)

    return make(name, build, default, options)


def _filled_like(
    name: str, input: Tensor, shape: Shape, value: Operand, options: Options
) -> Tensor:
    if isinstance(input._data, np.ndarray):
        return _filled(name, shape, value, input.dtype, options)
    # Inside vmap the result is batched too, so that batched values can be written into it.
    zero = input.detach().reshape(-1)[:0].sum()
    fill = _filled(name, shape, value, input.dtype, options)
    return fill.where(zero == 0, fill)


@operator(OUT)
def full(size: Dims, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with one value."""
    dtype = promotion.common_dtype([promotion.as_operand("full", fill_value)])
    return _filled("full", as_shape("full", size), fill_value, dtype, options)


def _constant_factories(name: str, value: int, content: str) -> list[Callable[..., Tensor]]:
    def plain(*sizes: Dims, size: Dims | None = None, **options: Unpack[Options]) -> Tensor:
        shape = as_shape(name, sizes if size is None else size)
        return _filled(name, shape, value, dtypes.get_default_dtype(), options)

    def like(input: Tensor, **options: Unpack[Options]) -> Tensor:
        return _filled_like(f"{name}_like", input, input._data.shape, value, options)

    def new(
        input: Tensor, *sizes: Dims, size: Dims | None = None, **options: Unpack[Options]
    ) -> Tensor:
        shape = as_shape(f"new_{name}", sizes if size is None else size)
        return _filled_like(f"new_{name}", input, shape, value, options)

    plain.__doc__ = f"A tensor {content}."
    like.__doc__ = f"A tensor {content}, with the shape and dtype of another."
    new.__doc__ = f"A tensor {content}, with the dtype of this one."
    operator(names=f"Tensor.new_{name}")(new)
    return [operator(OUT, names=name)(plain), operator(names=f"{name}_like")(like)]


zeros, zeros_like = _constant_factories("zeros", 0, "of zeros")
ones, ones_like = _constant_factories("ones", 1, "of ones")
empty, empty_like = _constant_factories("empty", 0, "whose values are yet to be written")


@operator()
def full_like(input: Tensor, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with one value, with the shape and dtype of another."""
    return _filled_like("full_like", input, input._data.shape, fill_value, options)


@operator(names="Tensor.new_full")
def new_full(input: Tensor, size: Dims, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with one value, with the dtype of this one."""
    return _filled_like("new_full", input, as_shape("new_full", size), fill_value, options)


@operator(names="fill_ Tensor.fill_")
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Set every element to one value."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill_: the value must be 0-d, got {value.shape}; use copy_()")
    return input.copy_(value)


@operator(names="zero_ Tensor.zero_")
def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    return input.copy_(0)


@primitive(FACTORY)
def iota(size: int) -> Array:
    """The integers from 0 to `size - 1`."""
    return np.arange(size, dtype=np.int64)


@operator(OUT)
def arange(
    start: Operand = 0, end: Operand | None = None, step: Operand = 1, **options: Unpack[Options]
) -> Tensor:
    """Evenly spaced values from `start` up to, but without, `end`. One argument is the end."""
    bounds: tuple[Any, ...] = (0, start, step) if end is None else (start, end, step)
    first, last, stride = (x.item() if hasattr(x, "item") else x for x in bounds)
    exact = all(isinstance(x, int) for x in (first, last, stride))
    if not stride or not math.isfinite(last - first) or (last - first) * stride < 0:
        raise RuntimeError(f"arange: steps of {stride} never lead from {first} to {last}")
    values = iota(-((first - last) // stride) if exact else math.ceil((last - first) / stride))
    if not exact or (first, stride) != (0, 1):
        values = (values if exact else values.double()) * stride + first
    return make("arange", values.to, dtypes.int64 if exact else dtypes.get_default_dtype(), options)


@operator(OUT)
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on the diagonal and zeros elsewhere."""
    rows, columns = as_shape("eye", (n, n if m is None else m))
    diagonal = iota(rows)[:, None] == iota(columns)
    return make("eye", diagonal.to, dtypes.get_default_dtype(), options)


def _spaced(name: str, start: Operand, end: Operand, steps: int, options: Options) -> Tensor:
    """Evenly spaced values in double precision."""
    first, last = (promotion.as_operand(name, x) for x in (start, end))
    if any(isinstance(x, Tensor) and x.ndim for x in (first, last)):
        raise RuntimeError(f"{name}: start and end must be numbers or 0-d tensors")
    (steps,), wanted = as_shape(name, steps), options.get("dtype")
    wide = dtypes.complex128 if promotion.common_dtype([first, last]).is_complex else dtypes.float64
    if wanted and wide.is_complex and not dtypes.as_dtype(wanted).is_complex:
        raise RuntimeError(f"{name}: complex ends do not fit {wanted}; pass a complex dtype")
    check_fits(name, (steps,), wide)
    if wanted and not dtypes.as_dtype(wanted).is_inexact and name == "linspace":
        first, last = (promotion.convert(x, dtypes.int64) for x in (first, last))
    first, last = (promotion.convert(x, wide) for x in (first, last))
    # Each half counts from its own end, so both ends are exact. Halving first cannot overflow.
    intervals, index = max(steps - 1, 1), iota(steps).double()
    half_step = (last / 2 - first / 2) / intervals
    rising, falling = first + half_step * (2 * index), last - half_step * (2 * (intervals - index))
    return rising.where(index < intervals / 2, falling)


def _default_for(values: Tensor) -> DType:
    return dtypes.scalar_dtype(1j if values.is_complex() else 1.0)


@operator(OUT)
def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`, both included."""
    values = _spaced("linspace", start, end, steps, options)
    return make("linspace", values.to, _default_for(values), options)


@operator(OUT)
def logspace(
    start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of `steps` evenly spaced values from `start` to `end`."""
    values = base ** _spaced("logspace", start, end, steps, options)
    return make("logspace", values.to, _default_for(values), options)
