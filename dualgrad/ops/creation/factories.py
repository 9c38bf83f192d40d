"""Tensors filled with one value or with a pattern."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np

from dualgrad.core import devices, dtypes
from dualgrad.core.modes import current_mode
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.rows import fused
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
    if len(options) == 1 and type(dtype := options.get("dtype")) is DType:
        return build(dtype)
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
    devices.check_device(options.get("device"))
    if (layout := options.get("layout")) not in (None, devices.layout.strided):
        raise NotImplementedError(
            f"{name} makes dense tensors only, got layout={layout}; call to_sparse() on the "
            "result, or use sparse_coo_tensor()"
        )
    result = build(dtypes.as_dtype(options.get("dtype") or default))
    if order := options.get("memory_format"):
        result = result.to(memory_format=order)
    return result.requires_grad_() if options.get("requires_grad") else result


@primitive(FACTORY)
def _full(shape: Shape, value: Any, dtype: DType) -> Array:
    if value == 0 and math.copysign(1, value.real) > 0:
        return np.zeros(shape, dtype.numpy)
    result = np.empty(shape, dtype.numpy)
    # Only a cast wraps around, or rounds a large integer once.
    is_plain = type(value) is float and dtype.is_inexact
    result.fill(value if is_plain or value == 1 else np.array(value).astype(dtype.numpy))
    return result


def check_integer(name: str, value: Any, dtype: DType) -> None:
    """Refuse a number beyond an integer type. An unsigned type wraps small negative ones."""
    top = 2 ** (8 * dtype.itemsize - dtype.is_signed)
    if not -top <= value < top:
        raise RuntimeError(f"{name}: {value} does not fit {dtype}; use a wider dtype")


def _filled(name: str, shape: Shape, value: Operand, dtype: DType, options: Options) -> Tensor:
    if options:
        return make(name, lambda chosen: _filled(name, shape, value, chosen, {}), dtype, options)
    check_fits(name, shape, dtype)
    if type(value) is not int and type(value) is not float:
        value = promotion.as_operand(name, value)
        if isinstance(value, Tensor):
            return value.detach().to(dtype).expand(shape).clone()
        if isinstance(value, complex) and not dtype.is_complex:
            raise RuntimeError(f"{name}: the complex value {value} does not fit {dtype}")
    if not dtype.is_inexact and dtype is not dtypes.bool_ and type(value) in (int, float):
        check_integer(name, value, dtype)
    return _full(shape, value, dtype)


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
    value = promotion.as_operand("full", fill_value)
    dtype = value.dtype if isinstance(value, Tensor) else dtypes.scalar_dtype(value)
    return _filled("full", as_shape("full", size), value, dtype, options)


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


@operator()
def scalar_tensor(s: Operand, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor, in the default floating-point dtype unless another is given."""
    default = dtypes.scalar_dtype(1j if isinstance(s, complex) else 1.0)
    return _filled("scalar_tensor", (), s, default, options)


@operator()
def fill(input: Tensor, value: Operand) -> Tensor:
    """A copy with every element set to one value."""
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"fill: the value must be 0-d, got {value.shape}; use expand_as()")
    filler = promotion.convert(promotion.as_operand("fill", value), input.dtype)
    return filler.where(promotion.convert(True, dtypes.bool_), input)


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


def read_bounds(name: str, *bounds: Any) -> tuple[Any, Any, Any]:
    """A range's start, end and step, as Python numbers."""
    first, last, step = [x.item() if hasattr(x, "item") else x for x in bounds]
    if not (math.isfinite(last - first) and abs(step) > 0 and (last - first) / step >= 0):
        raise RuntimeError(f"{name}: steps of {step} never lead from {first} to {last}")
    return first, last, step


@fused()
def _stepped(counts: Tensor, first: float, step: float, dtype: DType) -> Tensor:
    """Computed in `int64` if both numbers are integers, and else in `float64`."""
    return ((counts if isinstance(first + step, int) else counts.double()) * step + first).to(dtype)


def progression(
    name: str, first: float, step: float, count: float, default: DType, options: Options
) -> Tensor:
    """`count` values from `first` on."""
    check_fits(name, (count := math.ceil(min(count, 2**63)),), dtypes.int64)

    def build(dtype: DType) -> Tensor:
        if (first, step) == (0, 1):
            return promotion.convert(iota(count), dtype)
        return _stepped(iota(count), first, step, dtype)

    return make(name, build, default, options)


@operator(OUT)
def arange(
    start: Operand = 0, end: Operand | None = None, step: Operand = 1, **options: Unpack[Options]
) -> Tensor:
    """Evenly spaced values from `start` up to, but without, `end`. One argument is the end."""
    bounds = (0, start, step) if end is None else (start, end, step)
    first, last, stride = read_bounds("arange", *bounds)
    exact, dtype = isinstance(first + last + stride, int), options.get("dtype")
    count = -((first - last) // stride) if exact else (last - first) / stride
    if dtype and not dtypes.as_dtype(dtype).is_inexact and abs(stride) >= 1:
        first, stride = int(first), int(stride)  # Integers must be evenly spaced too.
        count = -((first - int(last)) // stride) if dtype is dtypes.int64 else count
    default = dtypes.int64 if exact else dtypes.get_default_dtype()
    return progression("arange", first, stride, count, default, options)


@operator(OUT)
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix with ones on the diagonal and zeros elsewhere."""
    rows, columns = as_shape("eye", (n, n if m is None else m))

    def build(dtype: DType) -> Tensor:
        check_fits("eye", (rows, columns), dtype)
        if current_mode().eager or rows * columns <= 4096:  # A trace would keep a large constant.
            array = np.zeros((rows, columns), dtype.numpy)
            array.ravel()[: columns * columns : columns + 1] = 1
            made: Tensor = PRIMITIVES["constant"].call(array)
            return made
        return (iota(rows)[:, None] == iota(columns)).to(dtype)

    return make("eye", build, dtypes.get_default_dtype(), options)
