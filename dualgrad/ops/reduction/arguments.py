"""Checks and conversions that the reductions share."""

from __future__ import annotations

from dualgrad.core import dtypes
from dualgrad.core.shapes import wrap_dim, wrap_dims
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Dims, DType
from dualgrad.ops.indexing.lanes import check_ordered


def widened(input: Tensor, dtype: DType | None) -> Tensor:
    """The input in the dtype to accumulate in, which for integers and booleans is `int64`."""
    if dtype is not None or input._data.dtype.kind in "biu":
        return input.to(dtype or dtypes.int64)
    return input


def check_inexact(name: str, dtype: DType) -> None:
    """Refuse integers and booleans."""
    if not dtype.is_inexact:
        raise RuntimeError(f"{name}: expected floating-point numbers, got {dtype}; use .float()")


def check_floating(name: str, dtype: DType) -> None:
    """Refuse all but real floating-point numbers."""
    if not dtype.is_floating_point:
        raise RuntimeError(
            f"{name}: expected real floating-point numbers, got {dtype}; convert them first"
        )


def orderable_dims(name: str, input: Tensor, dim: Dims | None) -> tuple[int, ...]:
    """The dimensions along which to pick an element by its rank."""
    check_ordered(name, input)
    shape = input._data.shape
    dims = wrap_dims(name, dim, len(shape))
    if 0 in shape and any(shape[d] == 0 for d in dims):
        error = RuntimeError if dim is None else IndexError
        raise error(f"{name}: there is no element to pick along an empty dim of {shape}")
    return dims


def one_dim(name: str, input: Tensor, dim: int) -> tuple[Tensor, int]:
    """The input with at least one dimension, and the one to work along."""
    ndim = input._data.ndim
    return (input if ndim else input[None]), wrap_dim(name, dim, ndim)
