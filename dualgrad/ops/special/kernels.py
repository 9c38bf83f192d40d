"""What the kernels of special functions share."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cache

from dualgrad.core.types import Array


@cache
def scipy_special(name: str) -> Callable[..., Array]:
    """A function of `scipy.special`, which is imported at the first call."""
    function: Callable[..., Array] = getattr(importlib.import_module("scipy.special"), name)
    return function
