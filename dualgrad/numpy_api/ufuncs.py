"""NumPy's and SciPy's ufuncs. Each ufunc says itself which dtypes it computes in."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

import dualgrad as dg
from dualgrad.core import dtypes, tree
from dualgrad.core.tensor import Tensor
from dualgrad.numpy_api import bridge, reductions
from dualgrad.numpy_api.bridge import Function, Unmapped


def _keeping_nan(function: Function) -> Function:
    return lambda x, *rest: dg.where(x.isnan(), x.detach(), function(x, *rest))


def _gamma(x: Tensor) -> Tensor:
    whole = x.detach().floor()
    sign = dg.where((x < 0) & (whole % 2 == 1) | (x == 0) & x.signbit(), -1, 1)
    return (sign * x.lgamma().exp()).masked_fill((x < 0) & (x == whole), dg.nan)


_SAME_NAME = """
    add subtract multiply divide negative absolute square sqrt float_power remainder fmod
    floor_divide exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sin cos tan arcsin arccos
    arctan arctan2 hypot sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg floor ceil trunc
    maximum minimum fmax fmin copysign signbit nextafter isnan isinf isfinite less less_equal
    greater greater_equal not_equal logical_and logical_or logical_xor logical_not bitwise_and
    bitwise_or bitwise_xor gcd lcm matmul
"""
NUMPY: dict[str, Function] = {name: getattr(dg, name) for name in _SAME_NAME.split()} | {
    "cbrt": lambda x: (x.abs() ** (1 / 3)).copysign(x.detach()),
    "conjugate": lambda x: x.conj_physical() if x.is_complex() else x.clone(),
    "degrees": dg.rad2deg,
    "divmod": lambda x, y: (x // y, x % y),
    "equal": dg.eq,
    "fabs": dg.abs,
    "heaviside": _keeping_nan(dg.heaviside),
    "invert": dg.bitwise_not,
    "left_shift": dg.bitwise_left_shift,
    "matvec": lambda a, x: (a @ x[..., None])[..., 0],
    "modf": lambda x: (x.frac().masked_fill(x.isinf(), 0), x.trunc()),
    "positive": dg.clone,
    "power": dg.pow,
    "radians": dg.deg2rad,
    "reciprocal": dg.reciprocal,
    "right_shift": dg.bitwise_right_shift,
    "rint": dg.round,
    "sign": _keeping_nan(dg.sgn),
    "vecdot": lambda x, y: (x.conj()[..., None, :] @ y[..., None])[..., 0, 0],
}

#: NumPy orders and rounds complex numbers too.
_REAL_ONLY = "maximum minimum fmax fmin less less_equal greater greater_equal rint".split()  # noqa: SIM905

_SPECIAL = """
    gammaln psi gammainc gammaincc erf erfc erfcx erfinv ndtr ndtri log_ndtr expit logit entr xlogy
    xlog1py expm1 log1p exp2 i0 i0e i1 i1e
"""
SCIPY: dict[str, Function] = {name: getattr(dg.special, name) for name in _SPECIAL.split()} | {
    "gamma": _gamma,
    "j0": dg.special.bessel_j0,
    "j1": dg.special.bessel_j1,
    "k0": dg.special.modified_bessel_k0,
    "k0e": dg.special.scaled_modified_bessel_k0,
    "k1": dg.special.modified_bessel_k1,
    "k1e": dg.special.scaled_modified_bessel_k1,
    "log_expit": dg.nn.functional.logsigmoid,
    "y0": dg.special.bessel_y0,
    "y1": dg.special.bessel_y1,
}

_FOLDS: dict[tuple[np.ufunc, str], Function] = {
    (np.add, "reduce"): reductions.sum,
    (np.multiply, "reduce"): reductions.prod,
    (np.maximum, "reduce"): reductions.max,
    (np.minimum, "reduce"): reductions.min,
    (np.logical_and, "reduce"): reductions.all,
    (np.logical_or, "reduce"): reductions.any,
    (np.logaddexp, "reduce"): reductions.logsumexp,
    (np.add, "accumulate"): reductions.cumsum,
    (np.multiply, "accumulate"): reductions.cumprod,
}


@functools.cache
def _mapped(ufunc: np.ufunc, method: str) -> Function | None:
    if fold := _FOLDS.get((ufunc, method)):
        return functools.partial(fold, axis=0)
    name = ufunc.__name__
    if ufunc is getattr(np, name, None):
        operator, real_only = NUMPY.get(name), name in _REAL_ONLY
    elif ufunc is getattr(sys.modules.get("scipy.special"), name, None):
        operator, real_only = SCIPY.get(name), True
    else:
        return None

    def call(*inputs: Any, dtype: Any = None) -> Any:
        assert operator is not None
        operands = [bridge.as_operand(value) for value in inputs]
        wanted = None if dtype is None else bridge.dtype_of(dtype).numpy
        loop = _loop(ufunc, tuple(map(bridge.type_of, operands)), wanted)
        if real_only and loop[0].kind == "c":
            raise Unmapped("it for complex numbers")
        results = operator(*map(bridge.cast, operands, loop))
        return tree.tree_map(lambda result: bridge.cast(result, loop[-1]), results)

    def outer(left: Any, right: Any, dtype: Any = None) -> Any:
        left, right = bridge.as_tensor(left), bridge.as_tensor(right)
        return call(left.reshape((*left.shape, *[1] * right.ndim)), right, dtype=dtype)

    methods: dict[str, Function] = {"__call__": call, "outer": outer}
    return operator and methods.get(method)


@functools.cache
def _loop(ufunc: np.ufunc, inputs: tuple[Any, ...], result: Any) -> tuple[np.dtype[Any], ...]:
    """The dtypes of the inputs and then the results, in the loop that NumPy would pick."""
    fixed = {} if result is None else {"signature": (None,) * ufunc.nin + (result,) * ufunc.nout}
    return ufunc.resolve_dtypes((*inputs, *[None] * ufunc.nout), **fixed)  # type: ignore[arg-type]


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Any, options: dict[str, Any]) -> Any:
    """What `Tensor.__array_ufunc__` returns."""
    for value in inputs:
        if not isinstance(value, Tensor | np.ndarray) and hasattr(value, "__array_ufunc__"):
            return NotImplemented
    try:
        return bridge.attempt(_mapped(ufunc, method), inputs, options)
    except Unmapped as reason:
        name = f"{ufunc.__name__}.{method}".removesuffix(".__call__")
        result = bridge.in_numpy(name, reason, getattr(ufunc, method), inputs, options)
    if out := options.get("out"):
        return out[0] if len(out) == 1 else result
    return tree.tree_map(_tensor_if_possible, result)


def _tensor_if_possible(value: Any) -> Any:
    plain = type(value) is np.ndarray or isinstance(value, np.generic)
    return dg.tensor(value) if plain and value.dtype in dtypes.FROM_NUMPY else value
