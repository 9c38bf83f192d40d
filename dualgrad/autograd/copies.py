"""The copying forms of the operators that pack and unpack dual numbers."""

from __future__ import annotations

from dualgrad.autograd.forward_ad import make_dual, unpack_dual
from dualgrad.core.tensor import Tensor
from dualgrad.ops.registry import OUT, operator


@operator(OUT)
def _make_dual_copy(primal: Tensor, tangent: Tensor, level: int) -> Tensor:
    """A copy of `primal` that carries `tangent` at the given level."""
    return make_dual(primal, tangent, level=level).clone()


@operator(OUT)
def _fw_primal_copy(input: Tensor, level: int) -> Tensor:
    """A copy of a tensor without its tangent at the given level."""
    return unpack_dual(input, level=level).primal.clone()
