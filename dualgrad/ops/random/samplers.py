"""NumPy's samplers for laws with a parameter for each element, called through their C interface.

They draw what the methods of its generator do, whose checks alone take longer than a small draw.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native.elementwise import cast
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, loops, refuse_unless_below, span

#: Calls the C function with its state and then the given arguments, for a result of the given type.
Call = Callable[..., Value]


@dataclass(frozen=True, eq=False)
class Sampler:
    """One function of `numpy/random/distributions.h`, and how to use it."""

    symbol: str
    #: From the `Call` and one element's parameters, as doubles, to its draw.
    draw: Callable[..., Value]
    #: For each parameter, the ends of its range, and the message for a value outside that.
    demands: tuple[tuple[float, float, str], ...]

    def __call__(self, source: np.random.Generator, *parameters: Array) -> Array:
        """As a law: draws in the parameters' shape and dtype. If it refuses, it makes none."""
        dtype, bits = parameters[0].dtype, source.bit_generator
        wide = dtype if dtype.itemsize > 2 else np.dtype(np.float64)
        given = [np.asarray(each, wide, "C") for each in parameters]
        draws, state = np.empty_like(given[0]), bits.ctypes.bit_generator.value
        with bits.lock:
            if _sample(draws, _address(self.symbol), state, *given, by=self):
                return draws if wide is dtype else draws.astype(dtype)
        refusals = (
            f"{demand}, got {value}"
            for each, (low, high, demand) in zip(parameters, self.demands, strict=True)
            for value in each[~((each.astype(float) >= low) & (each.astype(float) <= high))]
        )
        raise RuntimeError(next(refusals))


@functools.cache
def _address(symbol: str) -> int:
    library = ctypes.CDLL(np.random._generator.__file__)
    return ctypes.cast(getattr(library, symbol), ctypes.c_void_p).value or 0


@loops
def _sample(draws: Strided, function: Value, state: Value, *given: Strided, by: Sampler) -> None:
    draws, parameters = draws.merged(0), [each.merged(0) for each in given]
    code, pointers = function.code, [x.convert("inttoptr", "ptr") for x in (function, state)]
    for i in span(draws.shape[0]):
        for each, (low, high, _) in zip(parameters, by.demands, strict=True):
            value = cast(each[i], "double")
            is_outside = ((value >= low) & (value <= high)) ^ True
            refuse_unless_below(cast(is_outside, "i64"), code.constant("i64", 1))

    def call(returns: str, *arguments: Value) -> Value:
        return code.call(pointers[0], returns, pointers[1], *arguments)

    for i in span(draws.shape[0]):
        drawn = by.draw(call, *[cast(each[i], "double") for each in parameters])
        draws[i] = cast(drawn, draws.scalar)
