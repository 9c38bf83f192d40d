"""The `_foreach` operators whose arguments are not simply lists of another operator's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import DType, MemoryFormat, Operand
from dualgrad.ops.forms import for_each
from dualgrad.ops.registry import operator

Tensors = Sequence[Tensor]
Factors: TypeAlias = "Operand | Sequence[Operand]"


def _map(name: str, method: Callable[..., Tensor], *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    results: tuple[Tensor, ...] = for_each(name, method, True)(*args, **kwargs)
    return results


def _factors(value: Factors, scalars: Factors | None) -> Factors:
    """A vector holds one factor for each tensor of the list."""
    factors = value if scalars is None else scalars
    return factors.unbind() if isinstance(factors, Tensor) and factors.ndim else factors


@operator()
def _foreach_addcmul(
    self: Tensors,
    tensor1: Tensors,
    tensor2: Tensors,
    value: Factors = 1,
    *,
    scalars: Factors | None = None,
) -> tuple[Tensor, ...]:
    """Apply `addcmul` along lists, with one factor for all or one for each."""
    return _map(
        "_foreach_addcmul", Tensor.addcmul, self, tensor1, tensor2, value=_factors(value, scalars)
    )


@operator()
def _foreach_addcmul_(
    self: Tensors,
    tensor1: Tensors,
    tensor2: Tensors,
    value: Factors = 1,
    *,
    scalars: Factors | None = None,
) -> Tensors:
    """Apply `addcmul_` along lists, with one factor for all or one for each."""
    _map(
        "_foreach_addcmul_", Tensor.addcmul_, self, tensor1, tensor2, value=_factors(value, scalars)
    )
    return self


@operator()
def _foreach_addcdiv(
    self: Tensors,
    tensor1: Tensors,
    tensor2: Tensors,
    value: Factors = 1,
    *,
    scalars: Factors | None = None,
) -> tuple[Tensor, ...]:
    """Apply `addcdiv` along lists, with one factor for all or one for each."""
    return _map(
        "_foreach_addcdiv", Tensor.addcdiv, self, tensor1, tensor2, value=_factors(value, scalars)
    )


@operator()
def _foreach_addcdiv_(
    self: Tensors,
    tensor1: Tensors,
    tensor2: Tensors,
    value: Factors = 1,
    *,
    scalars: Factors | None = None,
) -> Tensors:
    """Apply `addcdiv_` along lists, with one factor for all or one for each."""
    _map(
        "_foreach_addcdiv_", Tensor.addcdiv_, self, tensor1, tensor2, value=_factors(value, scalars)
    )
    return self


@operator()
def _foreach_copy_(self: Tensors, src: Tensors, non_blocking: bool = False) -> Tensors:
    """Overwrite each tensor with its counterpart in `src`."""
    _map("_foreach_copy_", Tensor.copy_, self, src)
    return self


@operator()
def _foreach_zero_(self: Tensors) -> Tensors:
    """Set every element of each tensor to zero."""
    _map("_foreach_zero_", Tensor.zero_, self)
    return self


@operator()
def _foreach_clone(
    self: Tensors, *, memory_format: MemoryFormat | None = None
) -> tuple[Tensor, ...]:
    """A copy of each tensor."""
    return _map("_foreach_clone", Tensor.clone, self, memory_format=memory_format)


@operator()
def _foreach_max(self: Tensors) -> tuple[Tensor, ...]:
    """The largest element of each tensor."""
    return _map("_foreach_max", Tensor.amax, self)


@operator()
def _foreach_norm(self: Tensors, ord: float = 2, dtype: DType | None = None) -> tuple[Tensor, ...]:
    """The norm of each tensor, taken as one vector."""
    return _map("_foreach_norm", Tensor.norm, self, ord, dtype=dtype)
