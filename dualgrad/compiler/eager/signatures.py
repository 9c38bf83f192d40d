"""Gives a fused function code for each signature that it meets.

Its `run` is a chain, newest first. Each link takes the arrays of one signature and hands others on,
and at the end is `specialise`, which adds a link.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.eager.blocks import Blocked, Itemised
from dualgrad.compiler.trace.source import Miss
from dualgrad.core.modes import quiet
from dualgrad.core.rows import Fused, Split
from dualgrad.core.types import Array
from dualgrad.native.elementwise import NATIVE_DTYPES
from dualgrad.native.rows import Operand, Role

#: How many programs one signature may have, if it branches on a number or needs its value.
MAX_PROGRAMS = 4
#: Further signatures of one function are looked up at each call.
MAX_LINKS = 12

Signature = tuple[Operand, ...]


def specialise(fused: Fused, *arrays: Array) -> Any:
    """`fused.run`, for arrays that no link has taken."""
    if not all(type(x) is np.ndarray and x.size for x in arrays):
        return None
    signature = _signature(fused.split, arrays)
    if signature is None or (found := _code(fused, signature, arrays)) is None:
        return None
    blocked, numbers = found
    if signature not in fused.linked and len(fused.linked) < MAX_LINKS:
        fused.linked.add(signature)
        fused.run = _link(blocked, numbers, fused.run)
    result = blocked.alone(*arrays, *numbers)
    return None if result is NotImplemented else result


def _link(
    blocked: Blocked, numbers: Sequence[Array], rest: Callable[..., Any]
) -> Callable[..., Any]:
    if not numbers:
        return blocked.function(rest)
    run = blocked.alone

    def with_numbers(*arrays: Array) -> Any:
        result = run(*arrays, *numbers)
        return rest(*arrays) if result is NotImplemented else result

    return with_numbers


def _signature(split: Split, arrays: Sequence[Array]) -> Signature | None:
    """What the arrays have in common with all others that one kernel can take."""
    if split.cores:
        fits = all(x.ndim > 1 for x in arrays)
        return tuple([Operand(Role.ROWS, x.dtype, ()) for x in arrays]) if fits else None
    if split.dims is None:
        return tuple([Operand(Role.ROWS if x.ndim else Role.SHARED, x.dtype, ()) for x in arrays])
    lead, rows, shared = arrays[0].ndim - split.dims, arrays[: split.count], arrays[split.count :]
    if lead < 1 or any(x.shape[:lead] != arrays[0].shape[:lead] for x in rows):
        return None
    operands = [Operand(Role.ROWS, x.dtype, x.shape[lead:]) for x in rows]
    return *operands, *[Operand(Role.SHARED, x.dtype, x.shape) for x in shared]


@functools.lru_cache(1024)
def _programs(key: object, split: Split, signature: object) -> list[Blocked]:
    return []


def _code(
    fused: Fused, signature: Signature, arrays: Sequence[Array]
) -> tuple[Blocked, Sequence[Array]] | None:
    """The code that holds for the function's numbers, and its arguments for them."""
    programs = _programs(fused.key, fused.split, signature)
    for blocked in programs:
        if type(numbers := blocked.numbers(*fused.numbers)) is not Miss:
            return blocked, numbers
    if len(programs) >= MAX_PROGRAMS:
        return None
    blocked = (Itemised if fused.split.cores else Blocked)(signature)
    if all(x.dtype in NATIVE_DTYPES for x in arrays):
        try:
            quiet().run(blocked.compile, fused, arrays)  # Away from the caller's settings.
        except (RuntimeError, ValueError, IndexError, TypeError):
            return None  # The plain way raises it again, with the real shapes in its message.
    programs.append(blocked)
    return blocked, blocked.numbers(*fused.numbers)
