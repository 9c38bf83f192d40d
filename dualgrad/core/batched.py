"""What a tensor holds, in place of an array, inside `vmap`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from dualgrad.core.modes import Interpreter
    from dualgrad.core.tensor import Tensor


class BatchedValueError(RuntimeError):
    """Python asked for the values of a tensor that stands for a whole batch."""


class Batched:
    """Looks like one row of `whole`, and stands for all of them."""

    __slots__ = ("dtype", "level", "ndim", "shape", "strides", "whole")

    def __init__(self, level: Interpreter, whole: Tensor) -> None:
        data = whole._data
        self.level, self.whole = level, whole
        self.dtype, self.ndim = data.dtype, data.ndim - 1
        self.shape, self.strides = data.shape[1:], data.strides[1:]

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise RuntimeError(
            "a tensor that vmap batches was used outside that vmap; return it from the function, "
            "and pass it to a custom Function as an argument"
        )
