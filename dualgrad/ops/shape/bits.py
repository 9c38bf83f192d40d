"""Reading a tensor's bytes as another dtype."""

from __future__ import annotations

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.ops.families import View
from dualgrad.ops.registry import primitive


@primitive(View(), differentiable=False)
def _reinterpret(input: Array, dtype: DType) -> Array:
    return input.view(dtype.numpy)


def reinterpret(input: Tensor, dtype: DType) -> Tensor:
    """The same bytes in another dtype. The result has no derivative."""
    own, shape = input.dtype, input._data.shape
    if dtype.itemsize != own.itemsize and not (
        shape
        and (input.stride(-1) == 1 or shape[-1] == 1 or 0 in shape)
        and not shape[-1] * own.itemsize % dtype.itemsize
        and not any(step * own.itemsize % dtype.itemsize for step in input.stride()[:-1])
    ):
        raise RuntimeError(
            f"view: {own} of shape {shape} and strides {input.stride()} cannot be viewed as "
            f"{dtype}; the last dimension must be contiguous and hold whole elements of it"
        )
    return _reinterpret(input, dtype)
