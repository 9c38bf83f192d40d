"""NumPy's names for arguments, which PyTorch accepts beside its own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


def numpy_keywords(function: F) -> F:
    """Accept `axis=` for `dim=` and `keepdims=` for `keepdim=`."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        for alias, name in (("axis", "dim"), ("keepdims", "keepdim")):
            if alias in kwargs:
                if name in kwargs:
                    raise TypeError(f"{function.__name__}: pass {name} or {alias}, not both")
                kwargs[name] = kwargs.pop(alias)
        return function(*args, **kwargs)

    return cast(F, call)
