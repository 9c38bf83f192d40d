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

    def decode(self, raw: bytes | bytearray | memoryview, byte_order: str = "<") -> Array:
        """A vector of the elements in some bytes, whose memory it may share."""
        if self.code == "BOOL":
            return np.frombuffer(raw, np.uint8) != 0
        size = self.dtype.to_real().itemsize  # As integers, since NumPy lacks some of the types.
        parts = np.frombuffer(raw, f"{byte_order}u{size}")
        return parts.astype(f"=u{size}", copy=False).view(self.dtype.numpy)


ELEMENTS = [
    Element("BOOL", "Bool", dtypes.bool_),
    Element("U8", "Byte", dtypes.uint8),
    Element("I8", "Char", dtypes.int8),
    Element("I16", "Short", dtypes.int16),
    Element("I32", "Int", dtypes.int32),
    Element("I64", "Long", dtypes.int64),
    Element("F16", "Half", dtypes.float16),
    Element("BF16", "BFloat16", dtypes.bfloat16),
    Element("F32", "Float", dtypes.float32),
    Element("F64", "Double", dtypes.float64),
    Element("C64", "ComplexFloat", dtypes.complex64),
    Element(None, "ComplexDouble", dtypes.complex128),
]
