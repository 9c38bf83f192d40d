"""The table from NumPy's functions to their equivalents in operators."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from dualgrad.core.tensor import Tensor
from dualgrad.numpy_api.bridge import Function, as_tensor, promoted

F = TypeVar("F", bound=Function)
Axes = int | Sequence[int] | None
Conversion = Callable[[list[Any]], list[Tensor]]

FUNCTIONS: dict[Function, Function] = {}


def separately(values: list[Any]) -> list[Tensor]:
    """Each keeps its dtype."""
    return [as_tensor(value) for value in values]


def floating(values: list[Any]) -> list[Tensor]:
    """All get one dtype, which is float64 in place of an integer type."""
    return promoted(values, floating=True)


def implements(*functions: Function, convert: Conversion = separately) -> Callable[[F], F]:
    """Enter a function that has NumPy's parameters, or the first few and some keywords.

    The arguments annotated `Tensor` go through `convert` together. A call that does not fit the
    signature is left to NumPy.
    """

    def register(function: F) -> F:
        parameters = inspect.signature(function).parameters
        arrays = [
            (i, p.name) for i, p in enumerate(parameters.values()) if p.annotation == "Tensor"
        ]

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
            if keys := [key for pair in arrays for key in pair if key in given]:
                given.update(zip(keys, convert([given[key] for key in keys]), strict=True))
            return function(*[given.pop(i) for i in range(len(args))], **given)

        FUNCTIONS.update(dict.fromkeys(functions, call))
        return cast("F", call)

    return register


def axes_of(axis: Axes, ndim: int) -> tuple[int, ...]:
    """Non-negative axes; None means all of them."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def along(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """A tensor and one of its axes; None means the flattened tensor."""
    return (a.reshape(-1), 0) if axis is None else (a, axes_of(axis, a.ndim)[0])


def sizes(shape: Any) -> tuple[int, ...]:
    """A shape from an integer or a sequence of them."""
    return tuple(map(int, shape)) if np.ndim(shape) else (int(shape),)
