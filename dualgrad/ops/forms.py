"""The forms derived from an operator: in-place, `out=`, `_copy`, `_foreach` and symbols."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dualgrad.core import dtypes
from dualgrad.core.aliasing import refresh
from dualgrad.core.devices import memory_format
from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.core.types import Operand
from dualgrad.ops.promotion import OperandError

Function = Callable[..., Any]
_CONTIGUOUS = memory_format.contiguous_format


class NotDense(NotImplementedError):
    """An operator asked for the array of a tensor that has none. See Note [Compound tensors]."""

    def __init__(self, tensor: Any, name: str = "this operation") -> None:
        super().__init__(
            f"{name} has no form for a {tensor._kind} tensor; call {tensor._remedy} first"
        )
        self.tensor = tensor

    def __reduce__(self) -> tuple[Any, ...]:
        return NotImplementedError, self.args

    def redirect(self, name: str, function: Function, args: Any, kwargs: Any) -> Any:
        """Hand the call that failed to the tensor's kind."""
        overrides = self.tensor._overrides
        handler = overrides.get(name) or overrides.get(function)
        if handler is None:
            raise NotDense(self.tensor, name) from None
        try:
            return handler(function, *args, **kwargs)
        except Exception as error:
            error.__suppress_context__ |= error.__context__ is self
            raise


def _named(name: str, function: Function, wrapper: Function, note: str = "") -> Function:
    functools.update_wrapper(wrapper, function)
    wrapper.__name__ = wrapper.__qualname__ = name
    wrapper.__module__ = "dualgrad"  # Lets pickle find it.
    wrapper.__doc__ = f"{function.__doc__}\n\n{note}" if note else function.__doc__
    return wrapper


def _blame_non_tensor(name: str, function: Function, args: Any, kwargs: Any) -> None:
    """Called after an AttributeError, which is what a list in place of a tensor leads to."""
    signature = inspect.signature(function)
    for key, value in signature.bind(*args, **kwargs).arguments.items():
        if signature.parameters[key].annotation == "Tensor" and not isinstance(value, Tensor):
            raise TypeError(
                f"{name}: argument {key!r} must be a tensor, got {type(value).__name__}; "
                "convert it with dualgrad.tensor()"
            ) from None


def checked(name: str, function: Function) -> Function:
    """The function, with a clear error for an argument that is not a tensor."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except NotDense as error:
            return error.redirect(name, function, args, kwargs)
        except AttributeError:
            _blame_non_tensor(name, function, args, kwargs)
            raise

    return _named(name, function, call)


def with_out(name: str, function: Function) -> Function:
    """Like `checked`, and takes `out=`."""

    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        try:
            result = function(*args, **kwargs)
        except NotDense as error:
            result = error.redirect(name, function, args, kwargs)
        except AttributeError:
            _blame_non_tensor(name, function, args, kwargs)
            raise
        if out is None:
            return result
        several = isinstance(result, tuple)
        pairs = list(zip(out, result, strict=True)) if several else [(out, result)]
        for target, value in pairs:
            _check_castable(name, value, target)
        for target, value in pairs:
            if target.shape != value.shape:
                target.data = target.new_empty(value.shape)
            target.copy_(value)
        return getattr(result, "_make", tuple)(out) if several else out

    return _named(name, function, call)


def _check_castable(name: str, value: Tensor, target: Tensor) -> None:
    if not dtypes.can_cast(value.dtype, target.dtype):
        raise RuntimeError(
            f"{name}: the result is {value.dtype}, which a tensor of {target.dtype} cannot hold; "
            "use the form that returns a new tensor"
        )


def in_place(name: str, function: Function) -> Function:
    """Compute the pure result, then write it into the first argument."""

    def call(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        try:
            if current_mode().grad and any(map(_has_history, (input, *args, *kwargs.values()))):
                # The tape may save the arguments, so it gets copies of those about to change.
                storage = storage_of(input)

                def spared(x: Any) -> Any:
                    return x.clone() if isinstance(x, Tensor) and x._storage is storage else x

                kwargs = {key: spared(value) for key, value in kwargs.items()}
                result = function(*map(spared, (input, *args)), **kwargs)
            else:
                result = function(input, *args, **kwargs)
            if result._data.shape != input._data.shape:
                _check_fits(name, result, input)
        except NotDense as error:
            return _in_place_compound(error, name, function, (input, *args), kwargs)
        if result._data.dtype is not input._data.dtype:
            _check_castable(name, result, input)
        return input.copy_(result)

    return _named(name, function, call, "The result is written into the first argument.")


def _check_fits(name: str, result: Tensor, target: Tensor) -> None:
    if result.shape != target.shape:
        raise RuntimeError(
            f"{name}: the result has shape {tuple(result.shape)}, which does not fit into "
            f"{tuple(target.shape)}; use the form that returns a new tensor"
        )


def _in_place_compound(
    error: NotDense, name: str, function: Function, args: Any, kwargs: Any
) -> Tensor:
    """The kind's own in-place form if it has one, or else its pure form and a copy."""
    target: Tensor = args[0]
    if current_mode().grad and name not in error.tensor._overrides:
        args = [x.clone() if x is target else x for x in args]
    result: Tensor = error.redirect(name, function, args, kwargs)
    if result is target:
        return target
    _check_fits(name, result, target)
    _check_castable(name, result, target)
    return target.copy_(result)


def _has_history(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return False
    current = value if value._view is None else refresh(value)
    return current._tags is not None or current._node is not None


def copying(name: str, function: Function) -> Function:
    """A view operator whose results have memory of their own."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if isinstance(result, Tensor):
            return result.clone(memory_format=_CONTIGUOUS)
        return tuple([view.clone(memory_format=_CONTIGUOUS) for view in result])

    return with_out(name, _named(name, function, call, "The result is a copy, not a view."))


def for_each(name: str, function: Function, returns: bool) -> Function:
    """An operator mapped over lists. An argument that is not a list serves every tensor."""

    def call(*args: Any, **kwargs: Any) -> Any:
        values = (*args, *kwargs.values())
        lengths = [len(x) for x in values if isinstance(x, list | tuple)]
        if not lengths:
            raise TypeError(f"{name}: expected a list of tensors; put a single one in brackets")
        if not lengths[0] or len(set(lengths)) > 1:
            raise RuntimeError(f"{name}: needs non-empty lists of one length, got {lengths}")
        columns = [x if isinstance(x, list | tuple) else [x] * lengths[0] for x in values]
        rows, count = zip(*columns, strict=True), len(args)
        if kwargs:
            results = [
                function(*row[:count], **dict(zip(kwargs, row[count:], strict=True)))
                for row in rows
            ]
        else:
            results = [function(*row) for row in rows]
        return tuple(results) if returns else values[0]

    call.__name__ = call.__qualname__ = name
    call.__doc__ = f"Apply `{function.__name__}` to each tensor of a list."
    return call


def symbol_signature(input: Tensor, other: Operand) -> Tensor:
    """What the stubs say of every binary symbol."""
    raise NotImplementedError


def symbol(function: Function, reflected: bool = False) -> Function:
    """A method such as `__add__`, which leaves unknown types to the other operand."""

    def direct(input: Tensor, other: Any) -> Any:
        try:
            return function(input, other)
        except NotDense as error:
            return error.redirect(function.__name__, function, (input, other), {})
        except OperandError:
            return NotImplemented

    def swapped(input: Tensor, other: Any) -> Any:
        try:
            return function(other, input)
        except NotDense as error:
            return error.redirect(function.__name__, function, (other, input), {})
        except OperandError:
            return NotImplemented

    return swapped if reflected else direct
