"""Constant tensors that depend on sizes alone, kept between calls while they are small."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array
from dualgrad.ops.creation.data import constant

#: One function keeps this many tables, each of up to this many elements.
_TABLES, _ELEMENTS = 64, 1 << 14


def table(build: Callable[..., Array]) -> Callable[..., Tensor]:
    """Turn a function from sizes to a new array into one that gives a tensor.

    The tensor may be shared and read-only, so an operator returns it only through `owned`.
    """
    kept: dict[tuple[Hashable, ...], Tensor] = {}

    @functools.wraps(build)
    def lookup(*sizes: Hashable) -> Tensor:
        if (found := kept.get(sizes)) is not None:
            return found
        array = build(*sizes)
        if array.size > _ELEMENTS:
            return constant(array)
        if len(kept) >= _TABLES:
            kept.clear()
        own = array.copy()
        own.flags.writeable = False  # Tells a trace that it may keep the values.
        return kept.setdefault(sizes, wrap(own))

    return lookup


def owned(found: Tensor) -> Tensor:
    """A table in memory that nothing else refers to."""
    return found if found._data.flags.writeable else constant(found._data.copy())
