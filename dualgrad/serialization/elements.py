"""The element types that files hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.types import Array, DType


class Element(NamedTuple):
    """One type: its names in safetensors and in PyTorch's storages, and what it is loaded as."""

    code: str | None
    storage: str
    dtype: DType
    itemsize: int

    def decode(self, raw: bytes | bytearray | memoryview, byte_order: str = "<") -> Array:
        """A vector of the elements in some bytes, whose memory it may share."""
        if self.code == "BF16":  # The upper half of a float32.
            return (np.frombuffer(raw, f"{byte_order}u2").astype(np.uint32) << 16).view(np.float32)
        if self.code == "BOOL":
            return np.frombuffer(raw, np.uint8) != 0
        native = self.dtype.numpy
        stored = np.frombuffer(raw, native.str.replace(native.str[0], byte_order))
        return stored.astype(native, copy=False).view(native)


ELEMENTS = [
    Element("BOOL", "Bool", dtypes.bool_, 1),
    Element("U8", "Byte", dtypes.uint8, 1),
    Element("I8", "Char", dtypes.int8, 1),
    Element("I16", "Short", dtypes.int16, 2),
    Element("I32", "Int", dtypes.int32, 4),
    Element("I64", "Long", dtypes.int64, 8),
    Element("F16", "Half", dtypes.float16, 2),
    Element("BF16", "BFloat16", dtypes.float32, 2),
    Element("F32", "Float", dtypes.float32, 4),
    Element("F64", "Double", dtypes.float64, 8),
    Element("C64", "ComplexFloat", dtypes.complex64, 8),
    Element(None, "ComplexDouble", dtypes.complex128, 16),
]
DTYPES = {dtype.name: dtype for dtype in dtypes.FROM_NUMPY.values()}
