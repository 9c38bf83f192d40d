"""The native code of each pointwise primitive, by its name."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.native import vector_angles, vector_math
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
        return vector_math.pow(x, x.code.constant(x.scalar, exponent))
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


def _floored(x: Value, y: Value) -> tuple[Value, Value]:
    """`fmod`, and whether the quotient's floor is one below its whole part."""
    left = vector_math.fmod(x, y)
    return left, left.differs(0) & ((left < 0) ^ (y < 0))


def _remainder(x: Value, y: Value) -> Value:
    left, is_below = _floored(x, y)
    return is_below.select(left + y, left).intrinsic("copysign", y)


def _floor_divide(x: Value, y: Value) -> Value:
    left, is_below = _floored(x, y)
    nearly = vector_math.in_double(lambda x, y, left: (x - left) / y, x, y, left)
    nearly = is_below.select(nearly - 1, nearly)
    whole = nearly.intrinsic("floor")
    whole = (nearly - whole > 0.5).select(whole + 1, whole)
    return y.equals(0).select(x / y, whole.intrinsic("copysign", x / y))


def _shift_left(x: Value, places: Value) -> Value:
    return places.compare("ult", 8 * BYTES[x.scalar]).select(x << places, 0)


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.intrinsic(name, *others)


_ELEMENTARY = "exp expm1 exp2 log log1p log2 log10 pow sigmoid erf erfc bell hypot nextafter fmod"
_ELEMENTARY += " sinh cosh tanh asinh acosh atanh binary_exponent"
_CIRCULAR = "sin cos tan asin acos atan atan2"

#: Each function with the NumPy kinds of operand that it takes, or "s" for singles alone.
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
    "bitwise_left_shift": ("i", _shift_left),
    "bitwise_right_shift": ("i", lambda x, n: x >> n.intrinsic("umin", 8 * BYTES[x.scalar] - 1)),
    "check_index": ("i", _check_index),
    "require": ("b", _require),
    "round": ("f", _intrinsic("roundeven")),
    "signbit": ("f", lambda x: vector_math.as_bits(x) < 0),
    "logaddexp": ("f", _logaddexp),
    "remainder": ("f", _remainder),
    "floor_divide": ("f", _floor_divide),
    "ldexp": ("s", vector_math.ldexp),
    "rsqrt": ("f", lambda x: _power(x, -0.5)),
    **{name: ("f", _intrinsic(name)) for name in ("sqrt", "floor", "ceil", "trunc", "copysign")},
    **{name: ("f", getattr(vector_math, name)) for name in _ELEMENTARY.split()},
    **{name: ("f", getattr(vector_angles, name)) for name in _CIRCULAR.split()},
}
#: Roughly how many simple instructions a function is worth, if not one.
_COSTS = {
    "copy": 0,
    **dict.fromkeys(["true_divide", "sqrt", "rsqrt", "power"], 7),
    **dict.fromkeys(f"{_ELEMENTARY} {_CIRCULAR} logaddexp ldexp remainder".split(), 20),
    **dict.fromkeys(["pow", "floor_divide"], 40),
}
#: For a primitive that has native code only for some parameters, whether it has for these.
_CONDITIONS: dict[str, Callable[..., bool]] = {}


def declare_native(
    name: str,
    kinds: str,
    write: Callable[..., Value],
    cost: int,
    condition: Callable[..., bool] | None = None,
) -> None:
    """Add a primitive whose native code lives beside its kernel."""
    FUNCTIONS[name], _COSTS[name] = (kinds, write), cost
    if condition:
        _CONDITIONS[name] = condition


def is_native(name: str, dtype: np.dtype[Any], params: Sequence[Any] = ()) -> bool:
    """Whether a primitive has native code for operands of this dtype."""
    kinds = FUNCTIONS[name][0] if name in FUNCTIONS else ""
    fits = name == "cast" or dtype.kind in kinds or ("s" in kinds and dtype == np.float32)
    return fits and (name not in _CONDITIONS or (bool(params) and _CONDITIONS[name](*params)))


def cost_of(name: str) -> int:
    """Roughly how many simple instructions a function is worth."""
    return _COSTS.get(name, 1)
