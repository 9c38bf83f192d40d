"""Sums, products, quotients and powers."""

from __future__ import annotations

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, Operand, Scalar
from dualgrad.native.elementwise import FUNCTIONS
from dualgrad.native.lanes import lanewise
from dualgrad.native.vector_math import packed
from dualgrad.ops import promotion
from dualgrad.ops.families import ANY_NUMBER, INEXACT, SIGNED, Pointwise
from dualgrad.ops.pointwise.natively import one_pass
from dualgrad.ops.registry import ELEMENTWISE, FOREACH, METHOD, OUT, operator, primitive


@operator(ELEMENTWISE, names="", symbol="add")
@primitive(ANY_NUMBER)
def _add(input: Array, other: Array) -> Array:
    return input + other


@operator(ELEMENTWISE, names="", symbol="sub")
@primitive(SIGNED)
def _sub(input: Array, other: Array) -> Array:
    return input - other


@one_pass
def _add_times(input: Tensor, other: Tensor, alpha: Operand) -> Tensor:
    return _add(input, mul(other, promotion.convert(alpha, other.dtype)))


@one_pass
def _sub_times(input: Tensor, other: Tensor, alpha: Operand) -> Tensor:
    return _sub(input, mul(other, promotion.convert(alpha, other.dtype)))


def _fitting(name: str, input: Operand, other: Operand, alpha: Scalar) -> list[Tensor]:
    """The operands in one dtype, which `alpha` must fit."""
    operands = promotion.promote(name, input, other)
    dtype = operands[0].dtype
    is_plain = type(alpha) is int or (type(alpha) is float and dtype.is_inexact)
    if (
        not is_plain
        and dtype.category
        and promotion.common_dtype([operands[0], alpha]) is not dtype
    ):
        raise RuntimeError(f"{name}: alpha={alpha} does not fit operands of {dtype}")
    return operands


@operator(ELEMENTWISE | FOREACH)
def add(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """`input + alpha * other`."""
    if type(alpha) is int and alpha == 1:
        return _add(input, other)
    return _add_times(*_fitting("add", input, other, alpha), alpha)


@operator(ELEMENTWISE | FOREACH, names="sub subtract")
def sub(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """`input - alpha * other`."""
    if type(alpha) is int and alpha == 1:
        return _sub(input, other)
    return _sub_times(*_fitting("sub", input, other, alpha), alpha)


@operator()
def rsub(input: Operand, other: Operand, *, alpha: Scalar = 1) -> Tensor:
    """`other - alpha * input`."""
    if type(alpha) is int and alpha == 1:
        return _sub(other, input)
    return _sub_times(*_fitting("rsub", other, input, alpha), alpha)


@operator(ELEMENTWISE | FOREACH, names="mul multiply", symbol="mul")
@primitive(ANY_NUMBER)
def mul(input: Array, other: Array) -> Array:
    """The product of each pair of elements."""
    return input * other


@operator(ELEMENTWISE, symbol="truediv")
@primitive(INEXACT)
def true_divide(input: Array, other: Array) -> Array:
    """The quotient of each pair of elements, as a floating-point number."""
    return input / other


@operator(ELEMENTWISE | FOREACH, names="neg negative", symbol="neg")
@primitive(SIGNED)
def neg(input: Array) -> Array:
    """Each element with its sign changed."""
    return -input


@operator(METHOD, symbol="pos")
def positive(input: Tensor) -> Tensor:
    """The tensor itself."""
    if not input.dtype.category:
        raise RuntimeError("positive is not defined for booleans; convert them with .to()")
    return input


@operator(ELEMENTWISE | FOREACH, names="abs absolute", symbol="abs")
@primitive(SIGNED)
def abs(input: Array) -> Array:
    """The magnitude of each element."""
    return np.abs(input)


@operator(ELEMENTWISE)
@primitive(ANY_NUMBER)
def sgn(input: Array) -> Array:
    """Each element divided by its magnitude; zero stays zero."""
    if input.dtype.kind == "c":
        return np.sign(input)
    return np.subtract(input > 0, input < 0, dtype=np.int8).astype(input.dtype)


@operator(ELEMENTWISE | FOREACH)
def sign(input: Tensor) -> Tensor:
    """1 for each positive element, -1 for each negative one, and otherwise 0."""
    if input.is_complex():
        raise NotImplementedError(f"sign is not defined for {input.dtype}; use sgn")
    return sgn(input)


@primitive(INEXACT)
def _conj_physical(input: Array) -> Array:
    return np.conjugate(input)


@operator(METHOD)
@operator(ELEMENTWISE, names="conj_physical")
def conj(input: Tensor) -> Tensor:
    """The complex conjugate of each element. A real tensor is returned as it is."""
    return _conj_physical(input) if input._data.dtype.kind == "c" else input


@operator(METHOD, names="resolve_conj resolve_neg")
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, since no conjugation or negation is ever left pending."""
    return input


@operator(METHOD, names="is_conj is_neg")
def is_conj(input: Tensor) -> bool:
    """False, since no conjugation or negation is ever left pending."""
    return False


@primitive(SIGNED)
def _square(input: Array) -> Array:
    return input * input


@operator(ELEMENTWISE)
def square(input: Tensor) -> Tensor:
    """Each element times itself."""
    return _square(input if input.dtype.category else input.long())


@primitive(SIGNED)
def _pow(input: Array, exponent: Array) -> Array:
    if input.dtype.kind != "i":
        return np.power(input, exponent)
    # A negative power of an integer truncates to zero, unless the base is 1 or -1.
    negative = exponent < 0
    result: Array = np.power(input, np.where(negative, exponent & 1, exponent))
    return result * (~negative | (np.abs(input) == 1))


@primitive(INEXACT)
def _power(input: Array, exponent: float) -> Array:
    """A fixed real exponent, for which NumPy and the compiler have shortcuts."""
    if exponent in (3, 4, -0.5) and input.dtype.kind == "f":  # NumPy has none for these.
        return lanewise(FUNCTIONS["power"][1], 7, exponent)(input)
    return input**exponent


@operator(ELEMENTWISE | FOREACH, symbol="pow")
def pow(input: Operand, exponent: Operand) -> Tensor:
    """Each element raised to a power."""
    if isinstance(input, Tensor) and type(exponent) in (int, float):
        assert isinstance(exponent, int | float)
        if input._data.dtype.kind in dtypes.INEXACT or type(exponent) is float:
            squared = exponent == 2 and input._data.dtype.kind in dtypes.INEXACT
            return _square(input) if squared else _power(input, exponent)
        if exponent < 0:
            raise RuntimeError(
                f"pow: integers cannot be raised to the negative power {exponent}; "
                "convert them with .float()"
            )
    return _pow(input, exponent)


@operator(METHOD | OUT)
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """Each element raised to a power, in double precision."""
    operands = [promotion.as_operand("float_power", x) for x in (input, exponent)]
    wide = dtypes.promote_types(promotion.common_dtype(operands), dtypes.float64)
    base, power = operands
    real_number = not (isinstance(power, Tensor) or wide.is_complex)
    return pow(
        promotion.convert(base, wide), power if real_number else promotion.convert(power, wide)
    )


@operator(names="Tensor.float_power_")
def float_power_(input: Tensor, exponent: Operand) -> Tensor:
    """`float_power`, written into a tensor that has the result's dtype."""
    wide = dtypes.promote_types(promotion.common_dtype([input, exponent]), dtypes.float64)
    if input.dtype is not wide:
        raise RuntimeError(
            f"float_power_: the result is {wide}, but the tensor is {input.dtype}; use float_power"
        )
    return input.pow_(exponent)


@operator(ELEMENTWISE | FOREACH)
def reciprocal(input: Tensor) -> Tensor:
    """One divided by each element."""
    return true_divide(1, input)


@operator(OUT)
@primitive(Pointwise("f"))
def complex(real: Array, imag: Array) -> Array:
    """Complex numbers from their real and imaginary parts."""
    if real.dtype == np.float32:
        return lanewise(packed, 4)(real, imag).view(np.complex64)
    result = np.empty(np.broadcast(real, imag).shape, np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result
