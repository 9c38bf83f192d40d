"""The text of a generated function, and the objects that it refers to."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Miss:
    """What a compiled variant returns when it does not apply to a call."""

    reason: str


class Source:
    """Lines of guards. Users' values and text enter them only as names of constants.

    Another thread that meets a stand-in adds lines too, at any moment. So every name comes from
    one counter, and is defined before it is published.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}
        #: The name of each expression in varying numbers, which is computed once.
        self.expressions: dict[str, str] = {}
        #: Whether any number has been given a stand-in.
        self.has_stand_ins = False
        self._names: dict[int, str] = {}
        self._numbers = itertools.count()

    def constant(self, value: Any) -> str:
        if value is None or isinstance(value, bool):
            return repr(value)
        if id(value) not in self._names:
            name = f"c{next(self._numbers)}"
            self.constants[name] = value
            self._names.setdefault(id(value), name)
        return self._names[id(value)]

    def knows(self, value: Any) -> bool:
        return id(value) in self._names

    def fresh(self) -> str:
        return f"v{next(self._numbers)}"

    def variable(self, expression: str) -> str:
        """A name for the value that an expression has at each call."""
        if expression.isidentifier():
            return expression
        name = self.fresh()
        self.lines.append(f"{name} = {expression}")
        return name

    def miss_if(self, condition: str, reason: str) -> None:
        self.lines.append(f"if {condition}: return {self.constant(Miss(reason))}")


def same(a: Any, b: Any) -> bool:
    """Whether two plain values are interchangeable, which 1 and 1.0, or 0.0 and -0.0, are not."""
    if type(a) is not type(b):
        return False
    return repr(a) == repr(b) if isinstance(a, float | complex | np.inexact) else bool(a == b)


def any_same(names: list[str]) -> str:
    """The source of a test of whether any two of these are one object."""
    if len(names) == 2:
        return " is ".join(names)
    return f"len({{*map(id, [{', '.join(names)}])}}) != {len(names)}"
