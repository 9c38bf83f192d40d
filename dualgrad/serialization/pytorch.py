"""PyTorch's files: a pickle whose tensors are views of storages that lie beside it.

Since PyTorch 1.6 these are entries of a zip archive. Before that, a file was five pickles (a magic
number, a version, facts about the machine, the value, the storages' keys) and then the storages.
"""

from __future__ import annotations

import io
import struct
import zipfile
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.devices import device
from dualgrad.core.shapes import Size
from dualgrad.core.storage import Storage
from dualgrad.core.tensor import Tensor, wrap
from dualgrad.core.types import Array
from dualgrad.nn.parameter import Parameter
from dualgrad.serialization.elements import ELEMENTS, Element
from dualgrad.serialization.errors import CheckpointError
from dualgrad.serialization.unpickle import Unpickler, check_tree, checked_key

_ZIP_MAGIC = b"PK\x03\x04"
_OLD_MAGIC = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little") + b"."
_MAX_DIMS = 64


@dataclass
class _Block:
    """A storage. It is made when the pickle first names it, and filled afterwards."""

    element: Element
    values: Array
    shared: Storage = field(default_factory=Storage)

    @property
    def stored_bytes(self) -> int:
        return len(self.values) * self.element.dtype.itemsize


@dataclass(frozen=True)
class _StorageType:
    element: Element


def _counts(values: Any) -> tuple[int, ...]:
    if len(values) > _MAX_DIMS or not all(type(n) is int and 0 <= n < 2**63 for n in values):
        raise ValueError("a size, stride or offset is not a count")
    return tuple(values)


def _tensor(
    block: _Block,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: Any = None,
    lazy: Any = None,
) -> Tensor:
    if lazy:
        raise CheckpointError(
            "a tensor in it is conjugated or negated lazily; "
            "save it after resolve_conj() and resolve_neg()"
        )
    values, shape, strides = block.values, _counts(shape), _counts(strides)
    last = _counts([offset])[0] + sum(
        (n - 1) * step for n, step in zip(shape, strides, strict=True)
    )
    if 0 in shape:
        array = np.empty(shape, values.dtype)
    elif last < len(values):
        steps = [step * values.itemsize for step in strides]
        array = np.ndarray(shape, values.dtype, values, offset * values.itemsize, steps)
    else:
        raise CheckpointError(f"a tensor of shape {shape} reaches past its {len(values)} elements")
    tensor = wrap(array)
    tensor._storage = block.shared
    return tensor.requires_grad_(requires_grad is True and tensor.dtype.is_inexact)


def _parameter(data: Tensor, requires_grad: bool, hooks: Any) -> Parameter:
    return Parameter(data, requires_grad is True and data.dtype.is_inexact)


def _ordered_dict(pairs: list[Any] | None = None) -> OrderedDict[Any, Any]:
    """Python 2 passed the items. They are used up, so that a file cannot multiply them."""
    result = OrderedDict((checked_key(key), value) for key, value in pairs or ())
    list.clear(pairs or [])
    return result


def _device(name: str, index: int | None = None) -> device:
    if name not in ("cpu", "cuda") or not isinstance(index, int | None):
        raise ValueError("an unknown device")
    return device(name, index)


_KNOWN: dict[str, Any] = {
    "collections.OrderedDict": _ordered_dict,
    "collections.Counter": lambda counts: counts,  # A scheduler's milestones, which stay a dict.
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch.Size": lambda sizes: Size(_counts(sizes)),
    "torch.device": _device,
    **{f"torch.{element.storage}Storage": _StorageType(element) for element in ELEMENTS},
    **{f"torch.{name}": dtype for name, dtype in dtypes.BY_NAME.items()},
}


class _Reader:
    def __init__(self, size: int) -> None:
        #: The bytes of the file that no storage has claimed.
        self.unclaimed = size
        self.blocks: dict[str, _Block] = {}

    def value(self, stream: io.BytesIO) -> Any:
        value = Unpickler(_KNOWN, self._block).load(stream)
        check_tree(value, (Tensor, dtypes.dtype, device))
        return value

    def _block(self, reference: Any) -> _Block:
        if type(reference) is not tuple or len(reference) > 6:
            raise ValueError("a reference to something other than a storage")
        kind, storage, key, _, count, *view = reference
        if kind != "storage" or type(key) is not str or any(view):
            raise ValueError("a reference to something other than a whole storage")
        element = storage.element
        if key not in self.blocks:
            self.unclaimed -= _counts([count])[0] * element.dtype.itemsize
            if self.unclaimed < 0:
                raise CheckpointError(f"storage {key!r:.50} claims more bytes than the file has")
            self.blocks[key] = _Block(element, np.empty(count, element.dtype.numpy))
        if self.blocks[key].element is not element:
            raise ValueError("a storage with two types")
        return self.blocks[key]

    def fill(self, key: str, raw: bytes, byte_order: str = "<") -> None:
        block = self.blocks.pop(key)
        if len(raw) != block.stored_bytes:
            raise CheckpointError(
                f"storage {key!r:.50} should have {block.stored_bytes} bytes, but has {len(raw)}"
            )
        block.values[...] = block.element.decode(raw, byte_order)


def recognises(data: bytes) -> bool:
    return data.startswith(_ZIP_MAGIC) or (data.startswith(b"\x80") and _OLD_MAGIC in data[:32])


def read(data: bytes) -> Any:
    """The tensors and plain values in a file of PyTorch's."""
    return _read_archive(data) if data.startswith(_ZIP_MAGIC) else _read_stream(data)


def _read_archive(data: bytes) -> Any:
    reader = _Reader(len(data))
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            # Every entry lies in one folder, whose name varies.
            entries = {info.filename.partition("/")[2]: info for info in archive.infolist()}

            def entry(name: str) -> bytes:
                if name not in entries:
                    raise CheckpointError(f"it is a zip archive without the entry {name!r:.50}")
                if entries[name].compress_type != zipfile.ZIP_STORED or entries[name].flag_bits & 1:
                    raise CheckpointError(f"its entry {name!r:.50} is compressed or encrypted")
                return archive.read(entries[name])

            big = "byteorder" in entries and entry("byteorder") == b"big"
            value = reader.value(io.BytesIO(entry("data.pkl")))
            for key in list(reader.blocks):
                reader.fill(key, entry(f"data/{key}"), ">" if big else "<")
            return value
    except _ZIP_ERRORS as error:
        raise CheckpointError(f"its zip archive is truncated or corrupt ({error})") from None


_ZIP_ERRORS = (
    zipfile.BadZipFile,
    EOFError,
    NotImplementedError,
    OverflowError,
    ValueError,
    struct.error,
)


def _read_stream(data: bytes) -> Any:
    reader, stream = _Reader(len(data)), io.BytesIO(data)
    *_, value, keys = [reader.value(stream) for _ in range(5)]
    listed = isinstance(keys, list) and all(type(key) is str for key in keys)
    if not listed or sorted(keys) != sorted(reader.blocks):
        raise CheckpointError("it is corrupt: its list of storages does not match its tensors")
    for key in keys:
        count = int.from_bytes(stream.read(8), "little")
        if count != len(reader.blocks[key].values):
            raise CheckpointError(f"it is truncated or corrupt at storage {key!r:.50}")
        reader.fill(key, stream.read(reader.blocks[key].stored_bytes))
    return value
