"""Questions about a tensor's shape, dtype and memory."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core.tensor import Tensor, storage_of
from dualgrad.ops.creation.data import constant
from dualgrad.ops.registry import METHOD, attribute, operator


@operator(METHOD, names="numel Tensor.nelement")
def numel(input: Tensor) -> int:
    """The number of elements."""
    return math.prod(input._data.shape)


@operator(names="Tensor.ndimension")
def ndimension(input: Tensor) -> int:
    """The number of dimensions."""
    return input.ndim


@attribute("itemsize")
def itemsize(input: Tensor) -> int:
    """The number of bytes in one element."""
    return input.element_size()


@attribute("nbytes")
def nbytes(input: Tensor) -> int:
    """The number of bytes in all the elements."""
    return numel(input) * input.element_size()


@operator()
def _shape_as_tensor(input: Tensor) -> Tensor:
    """The shape, as a vector of integers."""
    return constant(np.array(input._data.shape, np.int64))


@operator(METHOD)
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have one shape."""
    return input.shape == other.shape


@operator(METHOD)
def is_complex(input: Tensor) -> bool:
    """Whether the elements are complex."""
    return input.dtype.is_complex


@operator(METHOD)
def is_floating_point(input: Tensor) -> bool:
    """Whether the elements are real floating-point numbers."""
    return input.dtype.is_floating_point


@operator(METHOD)
def is_signed(input: Tensor) -> bool:
    """Whether the dtype can hold negative numbers."""
    return input.dtype.is_signed


@operator(METHOD)
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(input._only_element("is_nonzero()"))


@operator(names="Tensor.__long__")
def as_int(input: Tensor) -> int:
    """The only element, as a Python integer."""
    return int(input)


@operator(names="Tensor.is_set_to")
def is_set_to(input: Tensor, tensor: Tensor) -> bool:
    """Whether two tensors are the same view of the same memory."""
    first, second = ((storage_of(x), x.data_ptr(), x.shape, x.stride()) for x in (input, tensor))
    return first == second


@operator(METHOD)
def is_inference(input: Tensor) -> bool:
    """False: a tensor made in `inference_mode` is an ordinary one, which autograd accepts."""
    return False


@operator(names="Tensor.is_pinned")
def is_pinned(input: Tensor) -> bool:
    """False: memory is pinned only for transfers to an accelerator."""
    return False


@attribute("is_cpu")
def is_cpu(input: Tensor) -> bool:
    """Whether the elements live on the CPU."""
    return input.device.type == "cpu"


@attribute("is_cuda")
def is_cuda(input: Tensor) -> bool:
    """Whether the elements live on a CUDA device."""
    return input.device.type == "cuda"
