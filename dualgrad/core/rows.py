"""Marks the operators that eager mode runs as native code when their operands are large.

Note [Eager fusion]
Such an operator treats each row of its leading dimensions alone. Its plain definition is compiled
once for a block of rows, and that program runs over as many blocks as there are. So nothing is
written twice, a new number of rows compiles nothing, and the path depends on the arguments alone.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from dualgrad.core.modes import current_mode

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Rows:
    """How an operator divides into rows. The default suits a pointwise one."""

    #: From the call's arguments to the dimensions in one row, or to None for the plain way.
    dims: Callable[..., int | None] | None = None
    #: How many of the leading operands have rows. All rows share the others.
    count: int = 1
    #: Whether the result has no rows but is their sum. It must be linear in the last operand.
    summed: bool = False
    #: The elements in the first operand from which native code is worth its fixed cost.
    least: int = 1 << 15
    #: About how many of them a block has, which keeps its intermediates in the nearest caches.
    block: int = 4096


ELEMENTS = Rows()


@functools.cache
def native() -> Any:
    """The compiler's side of this, which sits above the operators."""
    return importlib.import_module("dualgrad.compiler.eager")


def fused(rows: Rows = ELEMENTS) -> Callable[[F], F]:
    """Mark a composite whose first parameter is `input`. See Note [Eager fusion]."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(input: Any, *args: Any, **kwargs: Any) -> Any:
            if current_mode().eager and getattr(input._data, "size", 0) >= rows.least:
                return native().call_composite(function, rows, (input, *args), kwargs)
            return function(input, *args, **kwargs)

        return cast(F, call)

    return decorate
