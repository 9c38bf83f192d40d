"""Safetensors files: dualgrad's own, with a structure in their metadata, and plain ones."""

from __future__ import annotations

import json
import zlib
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from dualgrad.core.tensor import wrap
from dualgrad.core.types import Array
from dualgrad.serialization.elements import ELEMENTS
from dualgrad.serialization.errors import CheckpointError, check_depth
from dualgrad.serialization.structure import Decoder, Encoder

VERSION = 1
_VERSION, _STRUCTURE, _CHECKSUM = "dualgrad.version", "dualgrad.structure", "dualgrad.crc32"
#: The format's own limit.
_MAX_HEADER_BYTES = 100_000_000
_BY_CODE = {element.code: element for element in ELEMENTS}
#: Only NumPy's arrays can be of these types.
_UNSIGNED = {"U16": "<u2", "U32": "<u4", "U64": "<u8"}


def _checksum(structure: str, arrays: dict[str, Array]) -> str:
    total = zlib.crc32(structure.encode(errors="replace"))
    for _, array in sorted(arrays.items()):
        total = zlib.crc32(json.dumps(array.shape).encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def _header_length(data: bytes) -> int:
    return int.from_bytes(data[:8], "little")


def write(value: Any) -> bytes:
    """The contents of a file that holds a value."""
    encoder = Encoder()
    structure = json.dumps(encoder.encode(value), separators=(",", ":"))
    if len(json.dumps(structure)) > _MAX_HEADER_BYTES // 2:  # The rest is for the tensors' entries.
        raise ValueError("save: the plain values take over 50 MB; store long lists as tensors")
    checksum = _checksum(structure, encoder.arrays)
    metadata = {_VERSION: str(VERSION), _STRUCTURE: structure, _CHECKSUM: checksum}
    data: bytes = safetensors.numpy.save(encoder.arrays, metadata)
    if _header_length(data) > _MAX_HEADER_BYTES:
        raise ValueError(f"save: {len(encoder.arrays)} tensors are too many for a file; stack them")
    return data


def recognises(data: bytes) -> bool:
    return data[8:9] == b"{"


def read(data: bytes) -> Any:
    """The value in a file of dualgrad's, or else a dict of the tensors."""
    try:
        entries = dict(safetensors.deserialize(data))  # type: ignore[no-untyped-call]
        header = json.loads(data[8 : 8 + _header_length(data)])
    except (safetensors.SafetensorError, ValueError, RecursionError) as error:
        raise CheckpointError(f"it is truncated or corrupt ({error})") from None
    metadata = header.get("__metadata__") or {}
    own = metadata.keys() & {_VERSION, _STRUCTURE, _CHECKSUM}
    if own and metadata.get(_VERSION) != str(VERSION):
        raise CheckpointError(
            f"it has format version {metadata.get(_VERSION)!r}, and this release reads version "
            f"{VERSION}; upgrade dualgrad"
        )
    arrays = {name: _array(name, entries[name], bool(own)) for name in header if name in entries}
    if not own:
        return {name: wrap(array) for name, array in arrays.items()}
    structure = metadata.get(_STRUCTURE, "")
    if metadata.get(_CHECKSUM) != _checksum(structure, arrays):
        raise CheckpointError("it is corrupt: its contents do not match their checksum")
    try:
        return Decoder(arrays).decode(json.loads(structure))
    except RecursionError:
        check_depth(len(structure))
        raise
    except ValueError as error:
        raise CheckpointError(f"its structure is not valid JSON ({error})") from None


def _array(name: str, entry: dict[str, Any], own: bool) -> Array:
    code, shape, raw = entry["dtype"], entry["shape"], entry["data"]
    if code in _BY_CODE:
        flat = _BY_CODE[code].decode(raw)
    elif own and code in _UNSIGNED:
        flat = np.frombuffer(raw, _UNSIGNED[code])
    else:
        raise CheckpointError(f"tensor {name!r} has the type {code}, which dualgrad lacks")
    try:
        return flat.reshape(shape)
    except ValueError:
        raise CheckpointError(f"tensor {name!r} has the impossible shape {shape[:8]}") from None
