"""Sending calls of plain functions through a handler, at no cost to them at other times.

Precision is chosen for an operator as a whole: the product inside `linear` is to be lowered, and
the one inside `cholesky_inverse` is not. An interpreter sees only primitives, and a check at the
top of each operator would slow every call. So while any thread needs it, the function's code is
exchanged for a jump to its handler, which reaches the callers that imported it by name too.
Handlers pass on the calls of threads that do not need them. A primitive cannot have one, since it
writes its own code at first use.
"""

from __future__ import annotations

import functools
import inspect
import os
import threading
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from dualgrad.core.codegen import define

#: Called with the function as it was, and then the call's arguments.
Handler = Callable[..., Any]


def _jump(target: Callable[..., Any], cells: int) -> CodeType:
    """Code that calls `target`. To stand in for a closure's, it needs as many free variables."""
    names = [f"cell{i}" for i in range(cells)]
    lines = [
        f"def enclosing({', '.join(names)}):",
        "    def detour(*args, **kwargs):",
        *(f"        nonlocal {name}" for name in names),
        "        target = 'target'",
        "        return target(*args, **kwargs)",
        "    return detour",
    ]
    code: CodeType = define("enclosing", "\n".join(lines), {})(*names).__code__
    # It will run among the function's own globals, so it carries the target as a constant.
    return code.replace(co_consts=tuple(target if x == "target" else x for x in code.co_consts))


def _copy(function: Any) -> FunctionType:
    plain = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    plain.__kwdefaults__ = function.__kwdefaults__
    return plain


class Detours:
    """A set of functions with their handlers, which apply between `open` and the last `close`."""

    def __init__(self, handlers: dict[Any, Handler]) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._codes: list[tuple[Any, CodeType, CodeType]] = []
        for function, handler in handlers.items():
            function.__signature__ = inspect.signature(function)  # The jump's would say nothing.
            target = functools.partial(handler, _copy(function))
            jump = _jump(target, len(function.__closure__ or ()))
            self._codes.append((function, function.__code__, jump))
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()  # The thread that held the old one is gone.

    def open(self) -> None:
        with self._lock:
            if not self._users:
                for function, _, jump in self._codes:
                    function.__code__ = jump
            self._users += 1

    def close(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for function, own, _ in self._codes:
                    function.__code__ = own
