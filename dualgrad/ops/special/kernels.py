"""What the kernels of special functions share."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand
from dualgrad.native.elementwise import declare_native
from dualgrad.native.ir import Value
from dualgrad.native.lanes import lanewise, on_threads
from dualgrad.native.vector_math import in_double
from dualgrad.ops.families import INEXACT
from dualgrad.ops.promotion import common_dtype
from dualgrad.ops.registry import primitive

#: From a vector in double precision and an order, to a function's derivative of that order.
Derivatives = Callable[[Array, int], Array]
#: About how many simple instructions a special function is worth, on vectors and in SciPy's code.
COST, _SCIPY_COST = 120, 100
#: From this many elements, SciPy's loops run on several threads.
_MANY = 4096
_SINGLE = np.dtype(np.float32)


class Smooth(NamedTuple):
    """A function that is closed under differentiation."""

    derivatives: Derivatives
    #: The native code of orders 0 and 1, from and to doubles, to the precision of a single.
    natively: Callable[[Value, int], Value]


@cache
def _library() -> Any:
    return importlib.import_module("scipy.special")


@cache
def scipy_special(name: str) -> Callable[..., Array]:
    """A function of `scipy.special`, which is imported at the first call."""
    function: Callable[..., Array] = getattr(_library(), name)
    if not isinstance(function, np.ufunc) or function.nout > 1:
        return function

    def call(*args: Any) -> Array:
        last = args[-1]
        if getattr(last, "size", 0) < _MANY or any(np.result_type(x) != last.dtype for x in args):
            return function(*args)
        with _library().errstate(all="ignore"):  # A loop has nobody to raise an error to.
            return on_threads(function, last.dtype, _SCIPY_COST)(*args)

    return call


def piecewise(
    x: Array, order: int, mask: Array, inside: Derivatives, outside: Derivatives
) -> Array:
    """Evaluate one method where the mask holds and another elsewhere, each on its own elements."""
    count = np.count_nonzero(mask)
    if count in (0, mask.size):
        return (inside if count else outside)(x, order)
    result = np.empty_like(x)
    for method, places in ((inside, np.flatnonzero(mask)), (outside, np.flatnonzero(~mask))):
        result[places] = method(x[places], order)
    return result


def of_singles(name: str, write: Callable[..., Value]) -> None:
    """Give a primitive native code for singles, which is written for doubles."""
    declare_native(name, "s", lambda *values: in_double(write, *values), COST)


def _nth_of_singles(x: Value, function: Smooth, order: int) -> Value:
    return in_double(lambda wide: function.natively(wide, order), x)


declare_native("nth_derivative", "s", _nth_of_singles, COST, lambda _, order: order < 2)


@primitive(INEXACT)
def nth_derivative(input: Array, function: Smooth, order: int) -> Array:
    """A function's derivative, given the order as a parameter.

    Its derivative is the same call with the next order. This serves functions whose closed-form
    derivative is 0/0 at a point or cancels in a tail, where each order needs a series of its own.
    """
    if input.dtype is _SINGLE and order < 2:
        return lanewise(_nth_of_singles, COST, function, order)(input)
    wide = input.astype(np.promote_types(input.dtype, np.float64), copy=False)
    result = function.derivatives(wide.ravel(), order)
    return result.astype(input.dtype, copy=False).reshape(input.shape)


def check_real(name: str, input: Operand) -> None:
    """Refuse a complex tensor or number."""
    if input._data.dtype.kind == "c" if isinstance(input, Tensor) else isinstance(input, complex):
        dtype = common_dtype([input])
        raise NotImplementedError(f"{name} is not defined for {dtype}; use real operands")


def real_function(name: str, input: Tensor, function: Smooth) -> Tensor:
    """Apply a function that is known on the real line only."""
    if not isinstance(input, Tensor) or input._data.dtype.kind == "c":
        check_real(name, input)
    return nth_derivative(input, function, 0)
