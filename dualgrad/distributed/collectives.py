"""Calls that all processes make together.

None can be traced: processes retrace at different moments, and their calls would fall out of step.
"""

from __future__ import annotations

import math
import zlib
from enum import Enum
from typing import Any

import numpy as np

from dualgrad.autograd.call import tied
from dualgrad.core import dtypes
from dualgrad.core.aliasing import base_of
from dualgrad.core.grad_mode import is_grad_enabled, no_grad
from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor, read, wrap
from dualgrad.core.types import Array
from dualgrad.distributed.group import current

__all__ = ["ReduceOp", "all_gather", "all_reduce", "barrier", "broadcast"]

#: MPI counts elements in 32 bits.
_CHUNK = 2**30


class ReduceOp(Enum):
    """How `all_reduce` combines the processes' values."""

    SUM = "sum"
    AVG = "average"
    PRODUCT = "product"
    MIN = "minimum"
    MAX = "maximum"


_MPI_OPS = {"SUM": "SUM", "AVG": "SUM", "PRODUCT": "PROD", "MIN": "MIN", "MAX": "MAX"}


def _described(array: Array) -> str:
    return f"{array.dtype} of shape {array.shape}"


def _chunks(array: Array) -> list[Array]:
    flat = array.reshape(-1)
    return [flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK)]


def _all_reduce(input: Array, op: ReduceOp) -> Array:
    group = current()
    group.agree(f"take the {op.value} of {_described(input)}")
    # MPI has no arithmetic on booleans or half precision.
    wide = np.dtype(np.int32) if input.dtype.kind == "b" else dtypes.working(input.dtype)
    result = np.array(input, wide, order="C")
    ordering = op in (ReduceOp.MIN, ReduceOp.MAX) and result.dtype.kind == "f"
    # MPI leaves open whether a minimum or a maximum keeps NaN.
    missing = np.array(np.isnan(result) if ordering else [], np.uint8)
    for array, name in ((result, _MPI_OPS[op.name]), (missing, "MAX")):
        for chunk in _chunks(array):
            group.comm.Allreduce(group.mpi.IN_PLACE, chunk, getattr(group.mpi, name))
    if ordering:
        result[missing != 0] = math.nan
    if op is ReduceOp.AVG:
        result /= group.size
    return result.astype(input.dtype, copy=False)


def _broadcast(input: Array, source: int) -> Array:
    group = current()
    group.agree(f"broadcast from rank {source} a {_described(input)}")
    result = np.array(input, order="C")
    for chunk in _chunks(result.reshape(-1).view(np.uint8)):
        group.comm.Bcast(chunk, source)
    return result


def _values(name: str, tensor: Any, group: None) -> Array:
    current(group)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name}: expected a tensor, got {type(tensor).__name__}")
    if any(level.live for level in tensor._tags or ()):
        raise RuntimeError(f"{name} has no derivative and no batching rule; call it outside them")
    return read(tensor, f"{name}()")


def _overwrite(name: str, target: Tensor, values: Array) -> None:
    """A leaf is written outside the tape. Any other history would no longer fit the values."""
    if is_grad_enabled() and target.requires_grad and not base_of(target).is_leaf:
        reason = f"{name} has no derivative; give it a detached clone, or call it after backward()"
        target.copy_(tied(wrap(values), [target.clone()], reason))
    else:
        with no_grad():
            target.copy_(wrap(values))


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: None = None) -> None:
    """Combine the tensor with those of the other processes, in place."""
    values = _values("all_reduce", tensor, group)
    if not isinstance(op, ReduceOp):
        raise TypeError(f"all_reduce: op must be a ReduceOp, such as ReduceOp.SUM, got {op!r}")
    unordered = op in (ReduceOp.MIN, ReduceOp.MAX) and tensor.is_complex()
    if unordered or (op is ReduceOp.AVG and not tensor.dtype.is_inexact):
        raise ValueError(f"all_reduce: {tensor.dtype} has no {op.value}; convert it to floats")
    _overwrite("all_reduce", tensor, _all_reduce(values, op))


def broadcast(tensor: Tensor, src: int, group: None = None) -> None:
    """Overwrite the tensor with that of process `src`."""
    values = _values("broadcast", tensor, group)
    if not 0 <= src < current().size:
        raise ValueError(f"broadcast: {current().size} processes have no rank {src}")
    _overwrite("broadcast", tensor, _broadcast(values, src))


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: None = None) -> None:
    """Overwrite entry `i` of the list with the tensor of process `i`."""
    values, size = _values("all_gather", tensor, group), current().size
    if [(x.shape, x.dtype) for x in tensor_list] != [(tensor.shape, tensor.dtype)] * size:
        raise ValueError(f"all_gather: needs a list of {size} tensors, each {_described(values)}")
    received = [_broadcast(values, rank) for rank in range(size)]
    for target, value in zip(tensor_list, received, strict=True):
        _overwrite("all_gather", target, value)


def barrier(group: None = None) -> None:
    """Wait until every process has come this far."""
    current_mode().ground.untraceable("barrier()")
    current(group).agree("wait at a barrier")


def require_alike(what: str, description: str) -> None:
    """Raise in every process unless they all give the same description."""
    current().agree(f"{what} (fingerprint {zlib.crc32(description.encode()):08x})")
