"""The way in for NumPy's functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core.tensor import Tensor
from dualgrad.numpy_api import algebra, elementwise, reductions, shapes  # noqa: F401  (The entries.)
from dualgrad.numpy_api.bridge import Unmapped, attempt, in_numpy
from dualgrad.numpy_api.table import FUNCTIONS


def call_function(function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """What `Tensor.__array_function__` returns."""
    if not all(issubclass(kind, Tensor | np.ndarray) for kind in types):
        return NotImplemented
    try:
        return attempt(FUNCTIONS.get(function), args, kwargs)
    except Unmapped as reason:
        name = f"{function.__module__}.{function.__name__}"
        return in_numpy(name, reason, function, args, kwargs)
