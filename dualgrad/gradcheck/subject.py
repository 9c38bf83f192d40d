"""The user's function as a function of its variables, wherever it keeps them.

For each call the variables' own `Tensor` objects are given other contents, and get theirs back
afterwards. So a closure or a module sees the change, and nothing of the user's is ever written to.
"""

from __future__ import annotations

import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.aliasing import refresh
from dualgrad.core.generator import Generator, default_generator
from dualgrad.core.tensor import Tensor, storage_of, wrap
from dualgrad.core.types import Array
from dualgrad.nn import Module
from dualgrad.ops.compound import stored_of
from dualgrad.ops.shape.lattice import overlaps_itself

_SLOTS = ("_data", "_node", "_tags", "_view", "_storage", "_grad")
#: How to read the state of a source of random numbers, and how to set it.
_Stream = tuple[Callable[[], Any], Callable[[Any], Any]]


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What containers and modules hold, each with the way to it.

    A sparse or nested tensor counts as the values that it stores.
    """
    if isinstance(value, Module):
        for key, tensor in (*value.named_parameters(), *value.named_buffers()):
            yield f"{name}.{key}", stored_of(tensor)
    elif isinstance(value, tuple | list | Mapping):
        for place, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from named_leaves(f"{name}[{place!r}]", child)
    else:
        yield name, stored_of(value)


class Subject:
    """A call of a function. Its variables are the tensors in it that require grad."""

    #: What messages call the result.
    result_name = "output"
    #: The outputs of the first call, by name.
    outputs: dict[str, Tensor]

    def __init__(
        self, func: Callable[..., Any], inputs: Any, kwargs: Mapping[str, Any] | None = None
    ) -> None:
        self.func, self.kwargs = func, dict(kwargs or {})
        self.args = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
        owner = getattr(func, "__self__", func)
        roots = {f"input {i}": arg for i, arg in enumerate(self.args)}
        roots |= {f"argument {key}": value for key, value in self.kwargs.items()}
        roots |= {type(owner).__name__: owner} if isinstance(owner, Module) else {}
        found: dict[int, tuple[str, Any]] = {}
        for root in roots.items():
            for name, value in named_leaves(*root):
                found.setdefault(id(value), (name, value))
        tensors = [(name, refresh(x)) for name, x in found.values() if isinstance(x, Tensor)]
        self.names = [name for name, x in tensors if x.requires_grad]
        self.variables = [x for _, x in tensors if x.requires_grad]
        self.constants = [x for _, x in tensors if not x.requires_grad]
        self.generators = [x for _, x in found.values() if isinstance(x, Generator)]
        #: Whether calls get double precision in place of every narrower floating-point type.
        self.promoted = False
        #: The streams that the function draws from, each with the state that a call starts in.
        self.drawn: list[tuple[_Stream, Any]] = []

    @contextmanager
    def started(self) -> Iterator[list[Tensor]]:
        """Make the first call, and give its variables. Random state is put back at the end."""
        streams: list[_Stream] = [(random.getstate, random.setstate)]
        streams += [(np.random.get_state, np.random.set_state)]
        streams += [(g.get_state, g.set_state) for g in (default_generator, *self.generators)]
        self.drawn = before = [(stream, stream[0]()) for stream in streams]
        try:
            self.promoted = any(_wide(x._data.dtype) != x._data.dtype for x in self.variables)
            try:
                self.outputs = self(leaves := self.leaves())
            except (RuntimeError, TypeError):
                if not self.promoted:
                    raise
                self.promoted = False  # It mixes the inputs with narrow tensors of its own.
                self.outputs = self(leaves := self.leaves())
            self.drawn = [(s, old) for s, old in before if _differ(s[0](), old)]
            yield leaves
        finally:
            self._rewind()

    def _rewind(self) -> None:
        for (_, set_state), state in self.drawn:
            set_state(state)

    def copy(self, tensor: Tensor, values: Array | None = None) -> Tensor:
        """A tensor's values, or others, with its strides in new memory."""
        like = tensor._data
        dtype = _wide(like.dtype) if self.promoted else like.dtype
        if like.flags.forc or overlaps_itself(like):
            array = np.empty_like(like, dtype)
        else:
            strides = [stride // like.itemsize * dtype.itemsize for stride in like.strides]
            spans = [stride * (size - 1) for stride, size in zip(strides, like.shape, strict=True)]
            memory = np.zeros(sum(map(abs, spans)) // dtype.itemsize + 1, dtype)
            array = np.ndarray(like.shape, dtype, memory, -sum(min(0, x) for x in spans), strides)
        array[...] = like if values is None else values
        return wrap(array)

    def leaves(self) -> list[Tensor]:
        """New leaves with the variables' values."""
        return [self.copy(x).requires_grad_() for x in self.variables]

    def __call__(self, values: Sequence[Tensor]) -> dict[str, Tensor]:
        """The outputs that can have a derivative, by name, with these values for the variables."""
        tensors = [*self.variables, *self.constants]
        contents = [*values, *map(self.copy, self.constants)]
        own = [_contents(x) for x in tensors]
        self._rewind()
        try:
            for tensor, other in zip(tensors, contents, strict=True):
                _fill(tensor, _contents(other))
            found = named_leaves(self.result_name, self.func(*self.args, **self.kwargs))
            # An output may be a variable or a view of one, so it is read before they change back.
            return {
                name: _fill(wrap(None), _contents(refresh(y)), view=False)
                for name, y in found
                if isinstance(y, Tensor) and y.dtype.is_inexact
            }
        finally:
            for tensor, state in zip(tensors, own, strict=True):
                _fill(tensor, state)


def _contents(tensor: Tensor) -> list[Any]:
    storage_of(tensor)
    return [getattr(tensor, slot) for slot in _SLOTS]


def _fill(tensor: Tensor, contents: list[Any], view: bool = True) -> Tensor:
    for slot, value in zip(_SLOTS, contents, strict=True):
        setattr(tensor, slot, value)
    tensor._view = tensor._view if view else None
    return tensor


def _wide(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(dtype, float) if dtype.kind in dtypes.INEXACT else dtype


def _differ(state: Any, other: Any) -> bool:
    return pickle.dumps(state) != pickle.dumps(other)
