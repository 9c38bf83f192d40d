"""Stand-ins for `math` and its functions, which keep a varying number an input of the program."""

from __future__ import annotations

import math
import types
from collections.abc import Callable
from typing import Any

from dualgrad.compiler.trace.numbers import traced_call

_NAMES = "sqrt exp expm1 log log1p log2 log10 pow sin cos tan tanh atan floor ceil fabs"


class _Function:
    """Passes for a function of `math`, also as a key."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, function.__name__

    def __call__(self, *args: Any) -> Any:
        return traced_call(self._function, args)

    def __eq__(self, other: object) -> bool:
        return self._function is original_of(other)

    def __hash__(self) -> int:
        return hash(self._function)


_FUNCTIONS = {name: _Function(getattr(math, name)) for name in _NAMES.split()}
_MODULE = types.ModuleType("math")
vars(_MODULE).update(vars(math) | _FUNCTIONS)
_PAIRS = [(math, _MODULE), *((getattr(math, name), x) for name, x in _FUNCTIONS.items())]
_STAND_INS = {id(original): stand_in for original, stand_in in _PAIRS}
_ORIGINALS = {id(stand_in): original for original, stand_in in _PAIRS}


def stand_in_for(value: Any) -> Any:
    return _STAND_INS.get(id(value), value)


def original_of(value: Any) -> Any:
    return _ORIGINALS.get(id(value), value)
