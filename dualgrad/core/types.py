"""Type aliases for signatures throughout the package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from dualgrad.core.devices import device, layout, memory_format
from dualgrad.core.dtypes import dtype

if TYPE_CHECKING:
    from dualgrad.core.tensor import Tensor

# `Any` is for what NumPy gives in place of a 0-d array, and for its many untyped results.
Array: TypeAlias = NDArray[Any] | Any
Shape: TypeAlias = tuple[int, ...]
Dims: TypeAlias = int | Sequence[int]
Scalar: TypeAlias = bool | int | float | complex
Operand: TypeAlias = "Tensor | Scalar"
DType: TypeAlias = dtype
Device: TypeAlias = device | str
Layout: TypeAlias = layout
MemoryFormat: TypeAlias = memory_format
