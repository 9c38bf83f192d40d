"""Nested values as JSON, with their tensors set aside by name."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.devices import device
from dualgrad.core.shapes import Size
from dualgrad.core.storage import address
from dualgrad.core.tensor import Tensor, read, storage_of, wrap
from dualgrad.core.types import Array
from dualgrad.nn.parameter import Parameter
from dualgrad.serialization.errors import CheckpointError, check_depth

#: Values that are stored as text: their class, and the conversions there and back.
_AS_TEXT: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "float": (float, repr, float),
    "complex": (complex, repr, complex),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "dtype": (dtypes.dtype, lambda dtype: dtype.name, dtypes.BY_NAME.__getitem__),
    "device": (device, str, device),
}
# A subclass comes before its base.
_SEQUENCES: dict[str, Any] = {"size": Size, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {"ordered_dict": OrderedDict, "dict": dict}


class Encoder:
    """Collects in `arrays` the tensors of the values that it encodes."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        # The name of each piece of memory, which is kept alive so that its address stays its own.
        self._names: dict[Any, tuple[str, Array]] = {}

    def encode(self, value: Any, path: tuple[Any, ...] = ()) -> Any:
        check_depth(len(path), ValueError)
        if isinstance(value, np.number | np.bool_ | np.str_):
            value = value.item()
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float and math.isfinite(value):
            return value
        if isinstance(value, Tensor):
            kind = "parameter" if isinstance(value, Parameter) else "tensor"
            return {kind: [*self._stored(read(value, "save()"), path), value.requires_grad]}
        if (
            type(value) is np.ndarray
            and (value.dtype.kind in "biufc" or value.dtype.name == "bfloat16")
            and value.dtype.char not in "gG"
        ):
            return {"array": [*self._stored(value, path), False]}
        if isinstance(value, list):
            return self._items(value, path)
        for kind, (cls, to_text, _) in _AS_TEXT.items():
            if type(value) is cls or (cls is dtypes.dtype and isinstance(value, cls)):
                return {kind: to_text(value)}
        for kind, cls in _SEQUENCES.items():
            if isinstance(value, cls):
                return {kind: self._items(value, path)}
        for kind, cls in _MAPPINGS.items():
            if isinstance(value, cls):
                return {kind: [self._items(pair, path, pair[0]) for pair in value.items()]}
        raise TypeError(
            f"save: the {type(value).__name__} at {list(path)} is no tensor, plain value or "
            "container of those; save a model's or an optimizer's state_dict()"
        )

    def _items(self, items: Any, path: tuple[Any, ...], *key: Any) -> list[Any]:
        return [self.encode(item, path + (key or (i,))) for i, item in enumerate(items)]

    def _stored(self, array: Array, path: tuple[Any, ...]) -> tuple[str, str]:
        """The name that an array is stored under, and its dtype's. Tied tensors get one name."""
        memory = (address(array), array.shape, array.strides, array.dtype)
        if memory not in self._names:
            name = stem = ".".join(map(str, path)).encode(errors="replace").decode() or "tensor"
            while name in self.arrays or name == "__metadata__":
                name = f"{stem if name == '__metadata__' else name}#{len(self.arrays)}"
            little = array.dtype.newbyteorder("<") if array.dtype.str[0] == ">" else array.dtype
            dense = np.asarray(array, little, order="C")
            if dense.dtype.kind == "c":
                dense = dense[..., None].view(dtypes.real_part(dense).dtype)
            self.arrays[name] = dense
            self._names[memory] = name, array
        return self._names[memory][0], array.dtype.name


class Decoder:
    """Undoes `Encoder`. Whatever it cannot have written is refused."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = arrays
        self._first: dict[str, Tensor] = {}

    def decode(self, node: Any, depth: int = 0) -> Any:
        check_depth(depth)
        if isinstance(node, list):
            return [self.decode(item, depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        try:
            ((kind, body),) = node.items()
            return self._tagged(kind, body, depth)
        except CheckpointError:
            raise
        except (KeyError, TypeError, ValueError, RuntimeError):
            raise CheckpointError(f"its structure has a malformed entry {list(node)[:3]}") from None

    def _tagged(self, kind: str, body: Any, depth: int) -> Any:
        if kind in _AS_TEXT and isinstance(body, str):
            return _AS_TEXT[kind][2](body)
        if not isinstance(body, list):
            raise TypeError
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](self.decode(body, depth))
        if kind in _MAPPINGS:
            return _MAPPINGS[kind](self.decode(pair, depth) for pair in body)
        name, dtype, requires_grad = body
        array = self._array(name, dtype)
        if kind == "array":
            return array
        tensor = wrap(array.view(dtypes.BY_NAME[dtype].numpy))
        tensor._storage = storage_of(self._first.setdefault(name, tensor))
        build: dict[str, Any] = {"tensor": Tensor.requires_grad_, "parameter": Parameter}
        return build[kind](tensor, requires_grad is True)

    def _array(self, name: str, dtype: str) -> Array:
        array = self.arrays[name]
        if array.dtype.kind == "f" and dtype == f"complex{array.itemsize * 16}":
            return array.view(dtypes.BY_NAME[dtype].numpy).squeeze(-1)
        if array.dtype.name != dtype:
            raise TypeError
        return array
