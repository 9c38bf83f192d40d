"""Normalisation layers."""

from __future__ import annotations

from typing import Any, ClassVar

from dualgrad import functional as F
from dualgrad.core import dtypes
from dualgrad.core.shapes import as_shape
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Device, Dims, DType, Shape
from dualgrad.nn import init
from dualgrad.nn.layers.base import Applies, Unary, parameter
from dualgrad.nn.parameter import Parameter
from dualgrad.ops.creation.factories import ones, zeros

__all__ = [
    "BatchNorm1d", "BatchNorm2d", "BatchNorm3d", "InstanceNorm1d", "InstanceNorm2d",
    "InstanceNorm3d", "GroupNorm", "LayerNorm", "RMSNorm", "LocalResponseNorm",
]  # fmt: skip


class _Affine(Applies):
    """A norm that may have a learnt scale and shift."""

    # As in PyTorch's annotations, the None of a layer without them is left out.
    weight: Parameter
    bias: Parameter

    def _add_parameters(
        self, shape: Shape, device: Device | None, dtype: DType | None, **wanted: bool
    ) -> None:
        for name, present in wanted.items():
            made = parameter(*shape, device=device, dtype=dtype) if present else None
            self.register_parameter(name, made)
        self._settings += tuple(wanted)

    def reset_parameters(self) -> None:
        """Set the scale to 1 and the shift to 0."""
        for name, value in (("weight", 1), ("bias", 0)):
            if (tensor := getattr(self, name, None)) is not None:
                init.constant_(tensor, value)

    def extra_repr(self) -> str:
        biased = f", bias={self.bias is not None}" if hasattr(self, "bias") else ""
        return super().extra_repr() + biased


class LayerNorm(_Affine, Unary, function=F.layer_norm):
    """Brings the last dimensions to mean 0 and variance 1, then scales and shifts each element."""

    _shown = "{normalized_shape}, eps={eps}, elementwise_affine={elementwise_affine}"

    def __init__(
        self,
        normalized_shape: Dims,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape, learnt = as_shape("LayerNorm", normalized_shape), elementwise_affine
        super().__init__(normalized_shape=shape, eps=eps)
        self.elementwise_affine = elementwise_affine
        self._add_parameters(shape, device, dtype, weight=learnt, bias=learnt and bias)
        self.reset_parameters()


class RMSNorm(_Affine, function=F.rms_norm):
    """Divides by the root mean square of the last dimensions, then scales each element."""

    _shown = LayerNorm._shown

    def __init__(
        self,
        normalized_shape: Dims,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
    ) -> None:
        shape = as_shape("RMSNorm", normalized_shape)
        super().__init__(normalized_shape=shape, eps=eps)
        self.elementwise_affine = elementwise_affine
        self._add_parameters(shape, device, dtype, weight=elementwise_affine)
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return self._call(x)


class GroupNorm(_Affine, Unary, function=F.group_norm):
    """Normalises each sample's groups of channels, then scales and shifts each channel."""

    _shown = "{num_groups}, {num_channels}, eps={eps}, affine={affine}"

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups <= 0 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_channels} channels do not split into {num_groups} groups"
            )
        super().__init__(num_groups=num_groups, eps=eps)
        self.num_channels, self.affine = num_channels, affine
        self._add_parameters((num_channels,), device, dtype, weight=affine, bias=affine and bias)
        self.reset_parameters()


class LocalResponseNorm(Unary, function=F.local_response_norm):
    """Divides by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""

    _shown = "{size}, alpha={alpha}, beta={beta}, k={k}"

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)


class _Tracking(_Affine):
    """A norm of each channel, which may keep running statistics for use after `eval()`."""

    _shown = "{num_features}, eps={eps}, momentum={momentum}, affine={affine}"
    #: How many dimensions an input may have.
    _ranks: ClassVar[tuple[int, int] | tuple[int]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Device | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features=num_features, eps=eps, momentum=momentum, affine=affine)
        self.track_running_stats = track_running_stats
        self._add_parameters((num_features,), device, dtype, weight=affine, bias=affine and bias)
        statistics = {
            "running_mean": zeros(num_features, device=device, dtype=dtype),
            "running_var": ones(num_features, device=device, dtype=dtype),
            "num_batches_tracked": zeros((), device=device, dtype=dtypes.int64),
        }
        for name, tensor in statistics.items():
            self.register_buffer(name, tensor if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        """Forget every batch seen so far."""
        if self.track_running_stats:
            init.zeros_(self.running_mean)
            init.ones_(self.running_var)
            init.zeros_(self.num_batches_tracked)

    def reset_parameters(self) -> None:
        """Set the scale to 1 and the shift to 0, and forget every batch seen so far."""
        super().reset_parameters()
        self.reset_running_stats()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            raise ValueError(
                f"{type(self).__name__}: needs an input of {' or '.join(map(str, self._ranks))} "
                f"dimensions, got the shape {tuple(input.shape)}"
            )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        if self.num_batches_tracked is not None:  # Many published checkpoints have no count.
            state_dict.setdefault(f"{prefix}num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, track_running_stats={self.track_running_stats}"


class _BatchNorm(_Tracking):
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        running, momentum = (self.running_mean, self.running_var), self.momentum
        if self.training and not self.track_running_stats:
            running = None, None
        count = self.num_batches_tracked if self.training and self.track_running_stats else None
        if momentum is None:  # The plain average of all batches.
            momentum = 0.0 if count is None else 1 / (count + 1).double()
        own = self.training or running[0] is None
        result = F.batch_norm(input, *running, self.weight, self.bias, own, momentum, self.eps)
        if count is not None:
            count.add_(1)
        return result


class BatchNorm1d(_BatchNorm):
    """Normalises each channel of (N, C) or (N, C, L) over the batch, then scales and shifts it.

    Training moves the running statistics by `momentum`; if that is None, they are plain averages.
    """

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`BatchNorm1d` for an input of shape (N, C, H, W)."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm1d` for an input of shape (N, C, D, H, W)."""

    _ranks = (5,)


class _InstanceNorm(_Tracking):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Device | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        settings = eps, momentum, affine, track_running_stats
        super().__init__(num_features, *settings, device, dtype, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        single = input.ndim == self._ranks[0]
        batch = input.unsqueeze(0) if single else input
        if self.affine and batch.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__}: needs {self.num_features} channels, got {batch.shape[1]}"
            )
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        own = self.training or not self.track_running_stats
        result = F.instance_norm(batch, *tensors, own, self.momentum or 0.0, self.eps)
        return result.squeeze(0) if single else result


class InstanceNorm1d(_InstanceNorm):
    """Normalises each channel of each sample, for an input of shape (N, C, L) or (C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`InstanceNorm1d` for an input of shape (N, C, H, W) or (C, H, W)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`InstanceNorm1d` for an input of shape (N, C, D, H, W) or (C, D, H, W)."""

    _ranks = (4, 5)
