"""Element types and the rules that combine them."""

from __future__ import annotations

from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np


class Category(IntEnum):
    """Kinds of number, each of which can hold the ones before it."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
FROM_NUMPY: dict[np.dtype[Any], dtype] = {}


class dtype:
    """The type of a tensor's elements. There is one object for each type."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.itemsize = self.numpy.itemsize
        self.category = Category(_CATEGORIES[self.numpy.kind])
        self.is_floating_point = self.category is Category.FLOAT
        self.is_complex = self.category is Category.COMPLEX
        self.is_inexact = self.category >= Category.FLOAT
        self.is_signed = self.numpy.kind not in "bu"
        FROM_NUMPY[self.numpy] = self

    def to_real(self) -> dtype:
        """The type of the real part."""
        return FROM_NUMPY[np.finfo(self.numpy).dtype] if self.is_complex else self

    def to_complex(self) -> dtype:
        """The narrowest complex type that holds this one."""
        return promote_types(self, complex64)

    def __repr__(self) -> str:
        return f"dualgrad.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy_dtype, (self.name,)


bool_ = dtype("bool")
uint8, int8, int16, int32, int64 = map(dtype, ("uint8", "int8", "int16", "int32", "int64"))
float16, float32, float64 = map(dtype, ("float16", "float32", "float64"))
complex64, complex128 = map(dtype, ("complex64", "complex128"))

_default = float32


def get_default_dtype() -> dtype:
    """The type that Python floats and factory functions get."""
    return _default


def set_default_dtype(d: dtype) -> None:
    """Set the type that Python floats and factory functions get, in every thread."""
    global _default
    if not (isinstance(d, dtype) and d.is_floating_point):
        raise TypeError(f"set_default_dtype: expected a floating-point dtype, got {d!r}")
    _default = d


def from_numpy_dtype(numpy_dtype: Any) -> dtype:
    """The counterpart of a NumPy type."""
    found = FROM_NUMPY.get(np.dtype(numpy_dtype))
    if found is None:
        known = ", ".join(d.name for d in FROM_NUMPY.values())
        raise TypeError(
            f"a tensor cannot hold NumPy's {numpy_dtype}; convert with astype() to one of {known}"
        )
    return found


def as_dtype(value: dtype | type) -> dtype:
    """Accept Python's number types in place of a dtype."""
    if isinstance(value, dtype):
        return value
    if value in (bool, int, float, complex):
        return from_numpy_dtype(value)
    raise TypeError(f"expected a dtype such as dualgrad.float32, got {value!r}")


def scalar_dtype(value: complex) -> dtype:
    """The type that a Python number gets by default."""
    if isinstance(value, float):
        return _default
    if isinstance(value, int):
        return bool_ if isinstance(value, bool) else int64
    return _default.to_complex()


@cache
def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The narrowest type that holds both. Integers never widen a floating-point type."""
    low, high = sorted((type1, type2), key=lambda d: d.category)
    if high.is_inexact and not low.is_inexact:
        return high
    return FROM_NUMPY[np.promote_types(low.numpy, high.numpy)]


def promote_weakly(strong: dtype | None, weak: dtype | None) -> dtype | None:
    """Combine two types, where `weak` counts only if it is of a higher category."""
    if strong is None or weak is None:
        return strong or weak
    if weak.category <= strong.category:
        return strong
    return strong.to_complex() if strong.is_floating_point else weak


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of one type may be written into a tensor of the other."""
    return from_.category <= to.category


class finfo:
    """The limits of a floating-point or complex type."""

    def __init__(self, type: dtype | None = None) -> None:
        type = _default if type is None else as_dtype(type)
        if not type.is_inexact:
            raise TypeError(f"finfo: {type} is not a floating-point type; use iinfo")
        info = np.finfo(type.numpy)
        self.bits, self.dtype = info.bits, info.dtype.name
        self.eps, self.resolution = float(info.eps), 10.0**-info.precision
        self.min, self.max = float(info.min), float(info.max)
        self.tiny = self.smallest_normal = float(info.smallest_normal)


class iinfo:
    """The limits of an integer type."""

    def __init__(self, type: dtype) -> None:
        type = as_dtype(type)
        if type.category is not Category.INTEGER:
            raise TypeError(f"iinfo: {type} is not an integer type; use finfo")
        info = np.iinfo(type.numpy)
        self.bits, self.dtype, self.min, self.max = info.bits, type.name, info.min, info.max
