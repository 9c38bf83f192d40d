"""Activation functions as layers."""

from __future__ import annotations

from dualgrad import functional as F
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, DType
from dualgrad.nn.init import constant_
from dualgrad.nn.layers.base import Unary, parameter
from dualgrad.nn.module import Module

__all__ = [
    "Sigmoid", "Tanh", "LogSigmoid", "Softsign", "Tanhshrink", "ReLU", "ReLU6", "SELU", "SiLU",
    "Mish", "Hardsigmoid", "Hardswish", "ELU", "CELU", "Hardshrink", "Softshrink", "Softmax",
    "Softmin", "LogSoftmax", "LeakyReLU", "RReLU", "Threshold", "Hardtanh", "Softplus", "GELU",
    "GLU", "Softmax2d", "PReLU",
]  # fmt: skip


class _Activation(Unary):
    def extra_repr(self) -> str:
        shown = [name for name in self._settings if name != "inplace" or self.inplace]
        return super().extra_repr() or ", ".join(f"{x}={getattr(self, x)!r}" for x in shown)


class _Fixed(_Activation):
    def __init__(self) -> None:
        super().__init__()


class _InPlace(_Activation):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class _AlongDim(_Activation):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class _Shrink(_Activation):
    _shown = "{lambd}"

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class _Exponential(_Activation):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class Sigmoid(_Fixed, function=F.sigmoid):
    """The logistic function, `1 / (1 + exp(-input))`."""


class Tanh(_Fixed, function=F.tanh):
    """The hyperbolic tangent."""


class LogSigmoid(_Fixed, function=F.logsigmoid):
    """The logarithm of the logistic function."""


class Softsign(_Fixed, function=F.softsign):
    """`input / (1 + abs(input))`."""


class Tanhshrink(_Fixed, function=F.tanhshrink):
    """`input - tanh(input)`."""


class ReLU(_InPlace, function=F.relu):
    """Each element if it is positive, else zero."""


class ReLU6(_InPlace, function=F.relu6):
    """Each element limited to the interval from 0 to 6."""


class SELU(_InPlace, function=F.selu):
    """`ELU`, scaled so that it keeps a mean of 0 and a variance of 1."""


class SiLU(_InPlace, function=F.silu):
    """`input * sigmoid(input)`."""


class Mish(_InPlace, function=F.mish):
    """`input * tanh(softplus(input))`."""


class Hardsigmoid(_InPlace, function=F.hardsigmoid):
    """A ramp from 0 at -3 to 1 at 3."""


class Hardswish(_InPlace, function=F.hardswish):
    """`input * hardsigmoid(input)`."""


class ELU(_Exponential, function=F.elu):
    """Each element if it is positive, else `alpha * (exp(input) - 1)`."""


class CELU(_Exponential, function=F.celu):
    """Each element if it is positive, else `alpha * (exp(input / alpha) - 1)`."""


class Hardshrink(_Shrink, function=F.hardshrink):
    """Each element if its magnitude is above `lambd`, else zero."""


class Softshrink(_Shrink, function=F.softshrink):
    """Each element moved towards zero by `lambd`, but not past it."""


class Softmax(_AlongDim, function=F.softmax):
    """Exponentials, scaled to sum to 1 along a dimension."""


class Softmin(_AlongDim, function=F.softmin):
    """The softmax of `-input`."""


class LogSoftmax(_AlongDim, function=F.log_softmax):
    """The logarithm of the softmax."""


class LeakyReLU(_Activation, function=F.leaky_relu):
    """Each element if it is positive, else `negative_slope` times it."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class RReLU(_Activation):
    """`LeakyReLU` with slopes drawn from [lower, upper) in training, and else with their mean."""

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(lower=lower, upper=upper, inplace=inplace)

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Threshold(_Activation, function=F.threshold):
    """Each element if it is above the threshold, else `value`."""

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)


class Hardtanh(_Activation, function=F.hardtanh):
    """Each element limited to an interval."""

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)
        if min_val >= max_val:
            raise AssertionError(f"Hardtanh: min_val={min_val} must be below max_val={max_val}")


class Softplus(_Activation, function=F.softplus):
    """`log(1 + exp(beta * input)) / beta`, and `input` where `beta * input` is above threshold."""

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class GELU(_Activation, function=F.gelu):
    """`input` times the normal distribution function at it, or with "tanh" an approximation."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class GLU(_Activation, function=F.glu):
    """The first half along a dimension, times the sigmoid of the second half."""

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Softmax2d(Module):
    """The softmax over the channels of each pixel, for shapes (N, C, H, W) and (C, H, W)."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: needs 3 or 4 dimensions, got shape {tuple(input.shape)}")
        return F.softmax(input, -3)


class PReLU(Module):
    """`LeakyReLU` with learnt slopes: one for all, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = parameter(num_parameters, device=device, dtype=dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
