"""`compile`: keeps a function's variants, and decides when to trace and when to step aside."""

from __future__ import annotations

import functools
import inspect
import threading
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from dualgrad.compiler.attempt import Attempt
from dualgrad.compiler.trace.origin import users_line
from dualgrad.compiler.trace.places import ValueHistory
from dualgrad.compiler.trace.source import Miss
from dualgrad.compiler.variant import OVERLAPPING, RUN_EAGERLY, Variant
from dualgrad.core.modes import current_mode

P = ParamSpec("P")
R = TypeVar("R")

#: After this many traces, a call that matches none of them runs eagerly.
MAX_TRACES = 48
#: How many calls in a row may set up state before that counts as a side effect.
MAX_SET_UPS = 3
#: How many calls may have a side effect before no more are traced. One may be a set-up.
MAX_SIDE_EFFECTS = 3


class CompileError(RuntimeError):
    """A function compiled with `fullgraph=True` did something that a trace cannot hold."""


class CompileWarning(UserWarning):
    """A compiled function runs eagerly."""


class Compiled(Generic[P, R]):
    """A function that runs as native code where it can. Its attributes are the function's."""

    def __init__(self, function: Callable[P, R], on_obstacle: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._on_obstacle = function, on_obstacle
        self._variants: tuple[Variant, ...] = ()
        self._history, self._lock = ValueHistory(), threading.RLock()
        self._log: list[str] = []
        self._traces = self._set_ups = self._side_effects = 0
        self._obstacle: tuple[str, str] | None = None
        self._warned = False

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        mode, miss = current_mode(), None
        for variant in self._variants:
            result = variant(mode, args, kwargs)
            if type(result) is not Miss:
                return result  # type: ignore[no-any-return]
            if result is RUN_EAGERLY:
                return self._function(*args, **kwargs)
            miss = result if result is OVERLAPPING else miss or result
        # Under a transform or another trace, the operators have to be seen one by one.
        if not mode.eager or mode.beneath:
            return self._function(*args, **kwargs)
        if miss is OVERLAPPING:
            self._step_aside(miss.reason)
        elif self._obstacle or self._traces >= MAX_TRACES:
            why = f"calling it in over {MAX_TRACES} ways (last, {miss and miss.reason})"
            self._step_aside(*self._obstacle or (why,))
        elif self._lock.acquire(blocking=False):  # Other threads need not wait for a trace.
            try:
                return self._trace(args, kwargs, miss)
            finally:
                self._lock.release()
        return self._function(*args, **kwargs)

    def _trace(self, args: Any, kwargs: Any, miss: Miss | None) -> R:
        attempt = Attempt(self._function, args, kwargs, self._history)
        self._traces += 1
        again = miss.reason if miss else "the last call set up state"
        self._log.append(f"trace {self._traces}" + (f", because {again}:" if self._log else ":"))
        self._log += [f"  {line}" for line in attempt.summary]
        self._set_ups = self._set_ups + 1 if attempt.set_up else 0
        obstacle = attempt.obstacle or (attempt.set_up if self._set_ups > MAX_SET_UPS else None)
        if attempt.set_up:
            self._log.append("  not compiled yet, after {} at {}".format(*attempt.set_up))
        if attempt.variant and not obstacle:
            self._variants = (attempt.variant, *self._variants)
        elif attempt.variant and self._on_obstacle != "raise":
            self._variants = (*self._variants, attempt.variant)  # Last, so as to hide no other.
        elif obstacle:
            self._side_effects += 1
            if self._side_effects > MAX_SIDE_EFFECTS or self._set_ups > MAX_SET_UPS:
                self._obstacle = obstacle
        if obstacle:
            self._log.append("  runs eagerly, because of {} at {}".format(*obstacle))
            self._step_aside(*obstacle, depth=4)
        result: R = attempt.result
        return result

    def _step_aside(self, what: str, line: str | None = None, depth: int = 3) -> None:
        if self._on_obstacle == "ignore" or self._warned:
            return
        name = getattr(self._function, "__name__", type(self._function).__name__)
        message = (
            f"compile: {what} at {line or users_line(inspect.currentframe())} cannot be compiled"
        )
        if self._on_obstacle == "raise":
            raise CompileError(f"{message}; move it out of {name}, or leave out fullgraph=True")
        self._warned = True
        warnings.warn(f"{message}, so {name} runs eagerly", CompileWarning, stacklevel=depth)

    def explain(self) -> None:
        """Print each trace: why it was made, its kernels, and what still runs in NumPy."""
        print("\n".join(self._log) or "not called yet")

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        if name == "_function":
            raise AttributeError(name)
        return getattr(self._function, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A compiled module passes for the module, so that it can be a part of another."""
        return type(self._function if hasattr(self._function, "_modules") else self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function, self._on_obstacle)


@overload
def compile(model: Callable[P, R], fullgraph: bool = False, **hints: Any) -> Compiled[P, R]: ...
@overload
def compile(
    model: None = None, fullgraph: bool = False, **hints: Any
) -> Callable[[Callable[P, R]], Compiled[P, R]]: ...
def compile(model: Any = None, fullgraph: bool = False, **hints: Any) -> Any:
    """Make a function or a module run as native code, `backward` and optimizer steps included.

    It gives eager's results or it steps aside: a call that does something which a trace cannot
    hold runs eagerly, with one warning, or raises `CompileError` if `fullgraph` is set. PyTorch's
    `mode`, `backend`, `dynamic` and `options` are accepted and change nothing.
    """
    if unknown := hints.keys() - {"mode", "backend", "dynamic", "options"}:
        raise TypeError(f"compile() got an unexpected keyword argument {unknown.pop()!r}")
    if model is None:
        return functools.partial(compile, fullgraph=fullgraph)
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
    return Compiled(model, "raise" if fullgraph else "warn")


def quietly(function: Callable[P, R]) -> Compiled[P, R]:
    """`compile` for dualgrad's own hot functions, whose users did not ask for it."""
    return Compiled(function, "ignore")
