"""Marks the functions that eager mode runs as native code.

Note [Eager fusion]
Such a function treats each row of its leading dimensions alone; for a pointwise one, a row is an
element. Its plain definition is traced and compiled once, for a block of rows, and that code runs
over as many blocks as there are. So nothing is written twice, a new number of rows compiles
nothing, and the path depends on the arguments alone. Wherever native code declines, as for complex
numbers or after a failed check, the plain definition runs.

A pointwise definition is traced on two elements, so it must not look at its operands' shapes.
Nor must one of `Matrices`, which may only multiply them, map them and reduce their rows.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False)
class Rows:
    """How an operator that is not pointwise divides into rows."""

    #: From the call's arguments to the dimensions in one row, or to None for the plain way.
    dims: Callable[..., int | None]
    #: How many of the leading operands have rows. All rows share the others.
    count: int = 1
    #: Whether the result has no rows but is their sum. It must be linear in the last operand.
    summed: bool = False
    #: The elements in the first operand from which it is worth compiling for a size of row.
    least: int = 1 << 15
    #: About how many of them a block has, which keeps its intermediates in the nearest caches.
    block: int = 4096
    #: The fewest rows in a block, for an operator that does little with each.
    height: int = 1


@dataclass(frozen=True, eq=False)
class Matrices:
    """How an operator divides into items of a few matrices. One kernel serves all their sizes."""

    #: From the call's arguments to the letters of each tensor's last two dimensions and then the
    #: result's, as in "ij jk ik", or to None for the plain way. The other dimensions broadcast.
    cores: Callable[..., str | None]


@dataclass(frozen=True)
class Split:
    """How one call divides into rows. The default is pointwise."""

    #: The dimensions in a row of the first operand, and how many operands have rows.
    dims: int | None = None
    count: int = 0
    block: int = 0
    height: int = 1
    #: How many of the last results are sums over the rows.
    sums: int = 0
    #: How many of the last operands with rows it is linear in, as a gradient is.
    linear: int = 0
    #: The letters of the operands and of the first result, if it divides into matrices instead.
    cores: tuple[str, ...] = ()

    @property
    def is_pointwise(self) -> bool:
        return self.dims is None and not self.cores


class Fused:
    """`run(*arrays)` gives a function's result, a tuple of several, or None for the plain way.

    Among several, a result may be None, as a gradient that does not exist is.
    """

    __slots__ = ("function", "key", "linked", "name", "numbers", "run", "split")

    def __init__(
        self,
        name: str,
        function: Callable[..., Sequence[Tensor | None]],
        split: Split,
        key: Hashable = None,
        numbers: Sequence[float] = (),
    ) -> None:
        #: It takes tensors and `numbers`. Those with one `key` differ only in their numbers.
        self.function, self.key, self.numbers = function, key or function, numbers
        self.name, self.split = name, split
        #: The signatures that `run` knows.
        self.linked: set[object] = set()
        self.run: Callable[..., Any] = lambda *arrays: compiler().specialise(self, *arrays)


@functools.cache
def compiler() -> Any:
    """The compiler's side of this, which sits above the operators."""
    return importlib.import_module("dualgrad.compiler.eager")


def fused(rows: Rows | Matrices | None = None) -> Callable[[F], F]:
    """Mark a composite that returns a tensor or a tuple of several. See Note [Eager fusion].

    Without `rows` it is pointwise, and native at any size. Floats may change from call to call,
    and so may a pointwise one's integers. Each value of any other argument is compiled for.
    It saves all its tensor arguments for backward.
    """

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if current_mode().eager:
                result = compiler().call_composite(function, rows, args, kwargs)
                if result is not None:
                    return result
            return function(*args, **kwargs)

        return cast(F, call)

    return decorate
