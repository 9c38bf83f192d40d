"""Element types and the rules that combine them.

Note [Half precision]
`float16`, `bfloat16` and `complex32` are for storage. Arithmetic on them runs in single precision
and is rounded once: the families in `ops.families` convert for their kernels, and a composite with
several steps converts to `dtype.wide` itself. NumPy lacks the last two, which come from ml_dtypes.
It gives `bfloat16` the kind "V", so test an array's kind against `FLOATING` or `INEXACT`.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np


class Category(IntEnum):
    """Kinds of number, each of which can hold the ones before it."""

    BOOL = 0
    INTEGER = 1
    FLOAT = 2
    COMPLEX = 3


#: The NumPy kinds of real floating-point arrays, and of all that can have a derivative.
FLOATING, INEXACT = "fV", "fcV"
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}
BY_NAME: dict[str, dtype] = {}
#: These two gain a type from ml_dtypes at its first use, before any tensor can have it.
FROM_NUMPY: dict[np.dtype[Any], dtype] = {}
#: From each half-precision type to the one that it is computed in.
WIDER: dict[np.dtype[Any], np.dtype[Any]] = {}


class dtype:
    """The type of a tensor's elements. There is one object for each type."""

    def __init__(self, name: str, wide: dtype | None = None) -> None:
        own = np.dtype(name)
        self._describe(name, own.kind, own.itemsize, wide)
        self.numpy = self._register(own)

    def _describe(self, name: str, kind: str, itemsize: int, wide: dtype | None) -> None:
        self.name, self.kind, self.itemsize = name, kind, itemsize
        self.category = Category(_CATEGORIES[kind])
        self.is_floating_point = self.category is Category.FLOAT
        self.is_complex = self.category is Category.COMPLEX
        self.is_inexact = self.category >= Category.FLOAT
        self.is_signed = kind not in "bu"
        #: The type that it is computed in. See Note [Half precision].
        self.wide: dtype = wide or self
        self.is_half = wide is not None
        BY_NAME[name] = self

    def _register(self, own: np.dtype[Any]) -> np.dtype[Any]:
        FROM_NUMPY[own] = self
        if self.is_half:
            WIDER[own] = self.wide.numpy
        return own

    def to_real(self) -> dtype:
        """The type of the real part."""
        return BY_NAME[f"float{4 * self.itemsize}"] if self.is_complex else self

    def to_complex(self) -> dtype:
        """The narrowest complex type that holds this one."""
        return promote_types(self, complex32 if self.is_inexact else complex64)

    def __repr__(self) -> str:
        return f"dualgrad.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_numpy_dtype, (self.name,)


class _Extension(dtype):
    """A half-precision type from ml_dtypes, which takes longer to import than all of dualgrad."""

    def __init__(self, name: str, wide: dtype) -> None:
        self._describe(name, wide.kind, wide.itemsize // 2, wide)

    @cached_property
    def numpy(self) -> np.dtype[Any]:  # type: ignore[override]
        import ml_dtypes

        return self._register(np.dtype(getattr(ml_dtypes, self.name)))


bool_ = dtype("bool")
uint8, int8, int16, int32, int64 = map(dtype, ("uint8", "int8", "int16", "int32", "int64"))
float32, float64 = map(dtype, ("float32", "float64"))
complex64, complex128 = map(dtype, ("complex64", "complex128"))
float16 = dtype("float16", float32)
bfloat16: dtype = _Extension("bfloat16", float32)
complex32: dtype = _Extension("complex32", complex64)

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
    if isinstance(numpy_dtype, str) and numpy_dtype in BY_NAME:
        return BY_NAME[numpy_dtype]
    given = np.dtype(numpy_dtype)
    found = FROM_NUMPY.get(given) or BY_NAME.get(given.name)
    if found is None or found.numpy != given:
        known = ", ".join(BY_NAME)
        raise TypeError(
            f"a tensor cannot hold NumPy's {numpy_dtype}; convert with astype() to one of {known}"
        )
    return found


def working(numpy_dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The NumPy type in which to compute on arrays of this one."""
    return WIDER.get(numpy_dtype, numpy_dtype)


def real_part(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """`array.real`, which NumPy gets wrong for `complex32`."""
    real: np.ndarray[Any, Any] = array.real
    if array.itemsize == 4 and array.dtype.kind == "c":
        real = array[..., None].view(np.float16)[..., 0]
    return real


def as_strided(array: np.ndarray[Any, Any], shape: Any, strides: Any) -> np.ndarray[Any, Any]:
    """NumPy's `as_strided`, which by itself fails on `complex32`."""
    plain = array.view(f"u{array.itemsize}") if array.dtype in WIDER else array
    view: np.ndarray[Any, Any] = np.lib.stride_tricks.as_strided(plain, shape, strides)
    if plain is not array:
        view = view.view(array.dtype)
    return view


@cache
def limits(numpy_dtype: np.dtype[Any]) -> Any:
    """`numpy.finfo`, for the types of ml_dtypes too."""
    if issubclass(numpy_dtype.type, np.inexact):
        return np.finfo(numpy_dtype)
    import ml_dtypes

    return ml_dtypes.finfo(numpy_dtype)  # type: ignore[no-untyped-call]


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
    if low in (high, high.to_real()):
        return high
    return FROM_NUMPY[np.promote_types(low.wide.numpy, high.wide.numpy)]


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
        info = limits(type.numpy)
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
