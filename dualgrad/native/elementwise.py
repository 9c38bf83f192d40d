"""The native code of each pointwise primitive, by its name."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.native import vector_math
from dualgrad.native.ir import BYTES, SCALARS, Value

NATIVE_DTYPES = frozenset(map(np.dtype, SCALARS))
#: The functions that can stop a program.
CHECKS = ("check_index", "require")
#: What a kernel returns when a check fails. The caller then runs eagerly, to get the real error.
FAILED = 1


def cast(x: Value, scalar: str) -> Value:
    if x.scalar == scalar:
        return x
    if scalar == "i1":
        return x.differs(0)
    to_float, grows = scalar in ("float", "double"), BYTES[scalar] > BYTES[x.scalar]
    if x.scalar == "i1":
        return x.convert("uitofp" if to_float else "zext", scalar)
    if not x.is_float:
        return x.convert("sitofp" if to_float else "sext" if grows else "trunc", scalar)
    if to_float:
        return x.convert("fpext" if grows else "fptrunc", scalar)
    limit = 1 << 8 * BYTES[scalar] - 1  # Out of range, LLVM's result would be undefined.
    return (x.intrinsic("fabs") < limit).select(x.convert("fptosi", scalar), -limit)


def maximum(a: Value, b: Value) -> Value:
    if a.is_float:
        return a.differs(a).select(a, (a > b).select(a, b))
    return a | b if a.scalar == "i1" else a.intrinsic("smax", b)


def minimum(a: Value, b: Value) -> Value:
    if a.is_float:
        return a.differs(a).select(a, (a < b).select(a, b))
    return a & b if a.scalar == "i1" else a.intrinsic("smin", b)


def _sign(x: Value) -> Value:
    return cast(x > 0, x.scalar) - cast(x < 0, x.scalar)


def _power(x: Value, exponent: float) -> Value:
    if exponent in (0.5, -0.5):
        return x.intrinsic("sqrt") if exponent > 0 else 1 / x.intrinsic("sqrt")
    if exponent == -1:
        return 1 / x
    if exponent not in (1, 2, 3, 4):
        return vector_math.from_libm("pow", x, x.code.constant(x.scalar, exponent))
    return x if exponent == 1 else _power(x, exponent - 1) * x


def fail_if(condition: Value) -> None:
    with condition.code.when(condition.any()):
        condition.code.ret(FAILED)


def _check_index(index: Value, low: int, size: int, *_: Any) -> Value:
    fail_if((index < low) | (index >= size))
    return (index < 0).select(index + size, index)


def _require(condition: Value, *_: Any) -> Value:
    fail_if(condition ^ True)
    return condition


def _logaddexp(a: Value, b: Value) -> Value:
    gap = a.equals(b).select(0, (a - b).intrinsic("fabs"))  # Equal infinities have no difference.
    return maximum(a, b) + vector_math.log1p(vector_math.exp(-gap))


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


#: These go lane by lane through the C library.
LIBM = ["tan", "asinh", "acosh", "pow", "fmod"]
_VECTORISED = ["exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf", "erfc", "sin", "cos"]
_VECTORISED += ["exp2", "log2", "log10", "sinh", "cosh", "atanh", "asin", "acos", "atan", "atan2"]
_VECTORISED += ["hypot", "nextafter"]

#: Each function with the NumPy kinds of operand that it takes.
FUNCTIONS: dict[str, tuple[str, Callable[..., Value]]] = {
    "add": ("fib", lambda a, b: a | b if a.scalar == "i1" else a + b),
    "mul": ("fib", operator.mul),
    "sub": ("fi", operator.sub),
    "neg": ("fi", operator.neg),
    "true_divide": ("f", operator.truediv),
    "square": ("fi", lambda x: x * x),
    "power": ("f", _power),
    "abs": ("fi", lambda x: x.intrinsic("fabs") if x.is_float else (x < 0).select(-x, x)),
    "sgn": ("fi", _sign),
    "maximum": ("fib", maximum),
    "minimum": ("fib", minimum),
    "relu": ("fi", lambda x: (x <= 0).select(0, x)),
    "where": ("fib", Value.select),
    "eq": ("fib", Value.equals),
    "ne": ("fib", Value.differs),
    "lt": ("fi", operator.lt),
    "le": ("fi", operator.le),
    "bitwise_and": ("ib", operator.and_),
    "bitwise_or": ("ib", operator.or_),
    "bitwise_xor": ("ib", operator.xor),
    "bitwise_not": ("ib", lambda x: x ^ -1),
    "check_index": ("i", _check_index),
    "require": ("b", _require),
    "round": ("f", _intrinsic("roundeven")),
    "signbit": ("f", lambda x: x.convert("bitcast", f"i{8 * BYTES[x.scalar]}") < 0),
    "logaddexp": ("f", _logaddexp),
    "rsqrt": ("f", lambda x: _power(x, -0.5)),
    **{name: ("f", _intrinsic(name)) for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    **{name: ("f", functools.partial(vector_math.from_libm, name)) for name in LIBM},
    **{name: ("f", getattr(vector_math, name)) for name in _VECTORISED},
}


def is_native(name: str, dtype: np.dtype[Any]) -> bool:
    """Whether a primitive has native code for operands of this dtype."""
    return name == "cast" or (name in FUNCTIONS and dtype.kind in FUNCTIONS[name][0])


def cost_of(name: str) -> int:
    """Roughly how many simple instructions a function is worth."""
    if name in (*LIBM, *_VECTORISED, "logaddexp"):
        return 20
    return 7 if name in ("true_divide", "sqrt", "rsqrt", "power") else int(name != "copy")
