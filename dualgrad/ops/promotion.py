"""Bringing tensors and Python numbers to one dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import quiet
from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import DType, Operand, Scalar

PYTHON_NUMBERS = (float, int, bool, complex)


class OperandError(TypeError):
    """An operand is neither a tensor nor a number."""


def as_operand(name: str, value: Any) -> Operand:
    """Accept NumPy's arrays and numbers in place of tensors and Python's."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.number | np.bool_) or (
        isinstance(value, np.generic) and value.dtype.name in dtypes.BY_NAME  # From ml_dtypes.
    ):
        number: Scalar = value.item()
        return number
    if isinstance(value, float | int | complex):
        return value
    if isinstance(value, np.ndarray):
        dtype = dtypes.from_numpy_dtype(value.dtype.newbyteorder("="))
        copy: Tensor = PRIMITIVES["constant"].call(value.astype(dtype.numpy))
        return copy
    raise OperandError(
        f"{name}: expected a tensor or a number, got {type(value).__name__}; "
        "convert it with dualgrad.tensor()"
    )


def common_dtype(operands: Sequence[Operand]) -> DType:
    """The result's dtype. Tensors with dimensions count most, then 0-d tensors, then numbers."""
    ranks: list[DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Tensor):
            rank, dtype = (0 if operand._data.ndim else 1), operand.dtype
        else:
            rank, dtype = 2, dtypes.scalar_dtype(operand)
        seen = ranks[rank]
        ranks[rank] = dtype if seen is None else dtypes.promote_types(seen, dtype)
    result = dtypes.promote_weakly(ranks[0], dtypes.promote_weakly(ranks[1], ranks[2]))
    assert result is not None
    return result


def inexact(dtype: DType) -> DType:
    """The dtype itself, or the default one in place of an integer or boolean type."""
    return dtype if dtype.is_inexact else dtypes.get_default_dtype()


def _constant(value: Scalar, dtype: np.dtype[Any]) -> Tensor:
    fits = dtype.kind in dtypes.INEXACT and abs(value) < 65504
    source = np.array(value, dtype if fits else None)
    array = quiet().run(source.astype, dtype)
    array.flags.writeable = False  # Tells a trace that it may keep the value.
    return wrap(array)


_cached_constant = functools.lru_cache(4096)(_constant)
_cached_zero = functools.lru_cache(64)(lambda text, value, dtype: _constant(value, dtype))


def constant(value: Scalar, dtype: np.dtype[Any]) -> Tensor:
    """A shared, read-only 0-d tensor. Operators must not return it."""
    if value or type(value) is int:
        return _cached_constant(value, dtype)
    return _cached_zero(repr(value), value, dtype)  # The two zeros are equal as keys.


def convert(operand: Operand, dtype: DType) -> Tensor:
    """An operand as a tensor of the given dtype. A number's may be shared: see `constant`."""
    if isinstance(operand, Tensor):
        return operand if operand._data.dtype is dtype.numpy else operand.to(dtype)
    if type(operand) in PYTHON_NUMBERS:
        return constant(operand, dtype.numpy)
    # A compiled function's varying number, which the trace has to see.
    made: Tensor = PRIMITIVES["full"].call((), operand, dtype)
    return made


def promote(name: str, *values: Any, to_inexact: bool = False) -> list[Tensor]:
    """Tensors of one dtype, from tensors and numbers."""
    first = values[0]._data.dtype if isinstance(values[0], Tensor) else None
    ready = first is not None and (first.kind in dtypes.INEXACT or not to_inexact)
    if ready and all(isinstance(x, Tensor) and x._data.dtype is first for x in values[1:]):
        return list(values)
    operands = [as_operand(name, value) for value in values]
    dtype = common_dtype(operands)
    return [convert(operand, inexact(dtype) if to_inexact else dtype) for operand in operands]


def same_dtype(name: str, first: Tensor, *others: Tensor) -> None:
    """For operators that do not promote."""
    for other in others:
        if other._data.dtype is not first._data.dtype:
            raise RuntimeError(
                f"{name}: operands must have one dtype, got {first.dtype} and {other.dtype}; "
                f"convert one with .to({other.dtype}) or the other with .to({first.dtype})"
            )
