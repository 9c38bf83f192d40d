"""Many uniform singles from one draw, as a hash of that key and of each element's place.

No element depends on another, so threads share them, and a compiled step computes each one where
it is used. The hash is Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw, "Parallel
random numbers: as easy as 1, 2, 3" (2011).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator
from dualgrad.core.rows import fused
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType, Shape
from dualgrad.native.elementwise import declare_native
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.creation.factories import iota
from dualgrad.ops.families import Pointwise
from dualgrad.ops.random.draws import draw
from dualgrad.ops.registry import primitive
from dualgrad.ops.shape.views import standalone

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
#: Longer rows are cut into short ones, or their counters would take more memory than the result.
_MOST_COLUMNS, _COLUMNS = 1 << 16, 1 << 10


def _first_word(x: Any, y: Any, first: Any, second: Any) -> Any:
    """Of 32-bit integers, in arrays or in native code: the counter `x, y` under a key."""
    keys = (first, second, first ^ second ^ _PARITY)
    x, y = x + first, y + second
    for stage in range(1, 6):
        for bits in _ROTATIONS[(stage - 1) % 2]:
            x = x + y
            y = ((y << bits) | ((y >> (32 - bits)) & ((1 << bits) - 1))) ^ x
        x, y = x + keys[stage % 3], y + (keys[(stage + 1) % 3] + stage)
    return x


@primitive(Pointwise("i"), differentiable=False)
def _threefry(row: Array, column: Array, first: Array, second: Array) -> Array:
    word: Array = _first_word(row, column, first, second)
    return word


declare_native("threefry", "i", _first_word, 110)


@fused()
def _fractions(row: Tensor, column: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return (_threefry(row, column, first, second) & 0xFFFFFF).float() * 2.0**-24


def _words(source: np.random.Generator, shape: Shape, _: DType) -> Array:
    return source.bit_generator.random_raw(shape).astype(np.int32)


def suits(shape: Shape, dtype: DType) -> bool:
    """Whether there are enough to pay for the extra steps, and few enough for the counter."""
    return dtype is dtypes.float32 and 1 << 15 <= math.prod(shape) < 1 << 31


def uniform_singles(name: str, shape: Shape, generator: Generator | None) -> Tensor:
    """From 0 up to, but without, 1."""
    check_fits(name, shape, dtypes.float32)
    key = draw(name, _words, (2,), dtypes.int32, generator)
    return _hashed(shape, key)


def _hashed(shape: Shape, key: Tensor) -> Tensor:
    """The counter's words are the place in the last few dimensions, and that in the others."""
    split = next(dim for dim in reversed(range(len(shape))) if math.prod(shape[dim:]) >= 256)
    if math.prod(shape[split:]) > _MOST_COLUMNS:
        count = math.prod(shape)
        rows = _hashed((-(-count // _COLUMNS), _COLUMNS), key)
        return standalone(rows.reshape(-1)[:count].reshape(shape))
    outer, inner = (*shape[:split], *[1] * (len(shape) - split)), shape[split:]
    row, column = (iota(math.prod(part)).int().reshape(part) for part in (outer, inner))
    return _fractions(row, column, key[0], key[1])
