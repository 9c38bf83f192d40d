"""The fully connected layer, and layers that only pass on or reshape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType
from dualgrad.functional.dense import linear
from dualgrad.nn.layers.base import draw_within, parameter
from dualgrad.nn.module import Module
from dualgrad.nn.parameter import Parameter
from dualgrad.ops.forms import NotDense

__all__ = ["Flatten", "Identity", "Linear", "Unflatten"]


class Linear(Module):
    """`input @ weight.T + bias`, over the last dimension."""

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = parameter(out_features, in_features, device=device, dtype=dtype)
        offsets = parameter(out_features, device=device, dtype=dtype) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weight and the bias uniformly within ±1/√in_features."""
        draw_within(self.in_features, self.weight, self.bias)

    def forward(self, input: Tensor) -> Tensor:
        try:
            return linear(input, self.weight, self.bias)
        except NotDense as error:  # As `functional.linear` does, without the cost of its wrapper.
            result: Tensor = error.redirect("linear", linear, (input, self.weight, self.bias), {})
            return result

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Identity(Module):
    """Returns its input. It ignores its arguments, so that it can stand in for any layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Joins the dimensions from `start_dim` to `end_dim` into one."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class Unflatten(Module):
    """Splits one dimension into several."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, unflattened_size={self.unflattened_size}"
