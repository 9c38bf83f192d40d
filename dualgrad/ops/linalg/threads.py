"""Keeps OpenBLAS on one thread for matrices that are too small to gain from more.

Its threads wait for each other at every step, so beside one busy process a factorisation can take
hundreds of times longer. Afterwards they spin, and hold up dualgrad's own. The count belongs to the
whole process: the first kernel to start lowers it, and the last to finish puts it back.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from dualgrad.core.primitive import PRIMITIVES
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array
from dualgrad.ops.families import BROADCASTING
from dualgrad.ops.registry import primitive

R = TypeVar("R")

#: Below this many elements in each operand, OpenBLAS uses one thread of its own accord.
_TINY = 512
#: The multiplications in one factorisation or system from which threads pay.
LARGE = 512**3


class _Count(NamedTuple):
    """One library's functions for its number of threads."""

    get: Callable[[], int]
    set: Callable[[int], object]


_lock = threading.Lock()
#: The threads that are inside a limited call, and the counts to put back after them.
_inside: set[int] = set()
_lowered: list[tuple[_Count, int]] = []


@functools.cache
def _counts() -> list[_Count]:
    """NumPy and SciPy may each bring a library. Other kinds of BLAS are left alone.

    threadpoolctl only finds them, since its own setter ignores all but one Python thread.
    """
    import scipy.linalg  # noqa: F401
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(internal_api="openblas").lib_controllers
    return [
        _Count(getattr(library.dynlib, name), getattr(library.dynlib, name.replace("get", "set")))
        for library in found
        for name in library.check_symbols
        if library.threading_layer == "pthreads" and hasattr(library.dynlib, name)
    ]


def _restore() -> None:
    for count, before in _lowered:
        count.set(before)
    _lowered.clear()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _inside.clear()
    _restore()


os.register_at_fork(after_in_child=_after_fork)


def on_one_thread(function: Callable[..., R], *args: Any) -> R:
    """Call a function while OpenBLAS is limited to one thread. Such calls must not nest."""
    counts, thread = _counts(), threading.get_ident()
    try:
        with _lock:
            _inside.add(thread)
            for count in counts:
                if (before := count.get()) > 1:
                    _lowered.append((count, before))
                    count.set(1)
        return function(*args)
    finally:
        with _lock:
            _inside.discard(thread)
            if not _inside:
                _restore()


def _work(operands: Sequence[Any]) -> int:
    """About how many multiplications one matrix of the first operand takes."""
    largest = max([math.prod(x.shape[-2:]) for x in operands if type(x) is np.ndarray])
    return largest * int(min(operands[0].shape[-2:]))


@overload
def lapack_primitive(kernel: Callable[..., Array]) -> Callable[..., Tensor]: ...
@overload
def lapack_primitive(
    kernel: Callable[..., tuple[Array, ...]],
) -> Callable[..., tuple[Tensor, ...]]: ...
def lapack_primitive(kernel: Any) -> Any:
    """A primitive on stacks of matrices that factorises its first operand, or solves with it."""

    @functools.wraps(kernel)
    def sparing_threads(*args: Any) -> Any:
        operands = args[0] if made.variadic else args
        for operand in operands:
            if type(operand) is np.ndarray and operand.size >= _TINY:
                return on_one_thread(kernel, *args) if _work(operands) < LARGE else kernel(*args)
        return kernel(*args)

    function = primitive(BROADCASTING)(kernel)
    made = PRIMITIVES[kernel.__name__.lstrip("_")]
    made.kernel = sparing_threads
    return function
