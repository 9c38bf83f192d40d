"""Refusing a result that could never fit in memory, before any time is spent on it."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Sequence

from dualgrad.core.types import DType


class OutOfMemoryError(RuntimeError, MemoryError):
    """A result is larger than the machine's memory."""


def _installed_memory() -> int:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows, which itself refuses what it cannot supply.
        return sys.maxsize


_LIMIT = _installed_memory()


def check_fits(name: str, shape: Sequence[int], dtype: DType) -> None:
    """Refuse a new tensor that is larger than all the memory there is."""
    if (needed := math.prod(shape) * dtype.itemsize) > _LIMIT:
        raise OutOfMemoryError(
            f"{name}: {dtype} of shape {tuple(shape)} needs {needed >> 20:,} MiB, and this machine "
            f"has {_LIMIT >> 20:,} MiB; check the sizes, or work in parts"
        )
