"""Switches for recording the tape. Each belongs to the thread or task that set it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast

from dualgrad.core.modes import current_mode, set_mode

F = TypeVar("F", bound=Callable[..., Any])


def is_grad_enabled() -> bool:
    """Whether operators are being recorded for `backward`."""
    return current_mode().grad


def is_inference_mode_enabled() -> bool:
    """Whether `inference_mode` is on."""
    return current_mode().inference


def _switch(grad: bool, inference: bool | None) -> tuple[bool, bool]:
    """Set the flags, and return the old ones."""
    mode = current_mode()
    inference = mode.inference if inference is None else inference
    set_mode(mode.interpreter.mode(grad and not inference, inference, mode.beneath))
    return mode.grad, mode.inference


class _GradSwitch:
    """A context manager and decorator, with or without parentheses."""

    _flags: tuple[bool, bool | None]
    _previous: tuple[tuple[bool, bool], ...] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        bare = args and callable(args[0])
        return cast(Self, cls()(args[0])) if bare else super().__new__(cls)

    def __enter__(self) -> None:
        self._previous += (_switch(*self._flags),)

    def __exit__(self, *_: object) -> None:
        _switch(*self._previous[-1])
        self._previous = self._previous[:-1]

    def __call__(self, function: F) -> F:
        flags = self._flags

        def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            previous = _switch(*flags)
            try:
                return function(*args, **kwargs)
            finally:
                _switch(*previous)

        def plain(*args: Any, **kwargs: Any) -> Any:
            return call(function, *args, **kwargs)

        def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            # The switch holds while the generator runs, and not while it is suspended.
            inner = function(*args, **kwargs)
            resume, value = inner.send, None
            while True:
                try:
                    item = call(resume, value)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, value = inner.send, (yield item)
                except BaseException as error:
                    resume, value = inner.throw, error

        wrapper = generator if inspect.isgeneratorfunction(function) else plain
        return cast(F, functools.wraps(function)(wrapper))


class no_grad(_GradSwitch):
    """Record nothing for `backward`. Tangents still flow."""

    _flags = (False, None)


class enable_grad(_GradSwitch):
    """Record again inside `no_grad`."""

    _flags = (True, None)


class inference_mode(_GradSwitch):
    """Like `no_grad`, but `enable_grad` does not undo it."""

    def __init__(self, mode: bool = True) -> None:
        self._flags = (not mode, mode)


class set_grad_enabled(_GradSwitch):
    """Turn recording on or off: for good when called, or for a block or a function."""

    def __init__(self, mode: bool) -> None:
        self._flags = (bool(mode), None)
        self._previous = (_switch(*self._flags),)

    def __enter__(self) -> None:
        previous = _switch(*self._flags)
        self._previous = self._previous or (previous,)

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)
