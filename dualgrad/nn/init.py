"""Initial values for parameters. Each function fills a tensor in place, outside the tape."""

from __future__ import annotations

import math

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.generator import Generator
from dualgrad.core.grad_mode import no_grad
from dualgrad.core.tensor import Tensor
from dualgrad.ops.creation.data import from_numpy
from dualgrad.ops.creation.factories import arange, eye
from dualgrad.ops.random.basic import rand, randn

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4, "linear": 1, "sigmoid": 1}
_GAINS |= {f"conv{kind}{n}d": 1 for kind in ("", "_transpose") for n in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through a nonlinearity. `param` is a leaky slope."""
    if nonlinearity == "leaky_relu":
        slope = 0.01 if param is None else param
        if isinstance(slope, bool) or not isinstance(slope, int | float):
            raise ValueError(f"calculate_gain: the slope must be a number, got {param!r}")
        return math.sqrt(2 / (1 + slope**2))
    if nonlinearity not in _GAINS:
        known = ", ".join([*_GAINS, "leaky_relu"])
        raise ValueError(f"calculate_gain: expected one of {known}, got {nonlinearity!r}")
    return _GAINS[nonlinearity]


def _need_dims(name: str, tensor: Tensor, least: int, most: float = math.inf) -> None:
    if not least <= tensor.ndim <= most:
        wanted = {least: f"{least}", math.inf: f"{least} or more"}.get(most, f"{least} to {most}")
        raise ValueError(f"{name}: needs {wanted} dimensions, got shape {tuple(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """How many inputs feed one output of a weight, and how many outputs one input feeds."""
    _need_dims("fan in and fan out", tensor, 2)
    outputs, inputs, *kernel = tensor.shape
    return inputs * math.prod(kernel), outputs * math.prod(kernel)


@no_grad()
def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with one value."""
    return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


@no_grad()
def eye_(tensor: Tensor) -> Tensor:
    """Make a matrix the identity."""
    _need_dims("eye_", tensor, 2, 2)
    return tensor.copy_(eye(*tensor.shape))


@no_grad()
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Make a convolution's weight pass on as many channels as it can, unchanged."""
    _need_dims("dirac_", tensor, 3, 5)
    outputs, inputs, *kernel = tensor.shape
    if outputs % groups:
        raise ValueError(f"dirac_: {outputs} output channels do not divide into {groups} groups")
    centre = tuple(size // 2 for size in kernel)
    tensor.zero_()[..., *centre] = arange(outputs)[:, None] % (outputs // groups) == arange(inputs)
    return tensor


@no_grad()
def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly from [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad()
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw from a normal distribution."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad()
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution between `a` and `b`, however far out it is."""
    from scipy import special

    if not (a <= b and std > 0):
        raise RuntimeError(f"trunc_normal_: needs a <= b and std > 0, got {a}, {b} and {std}")
    # Invert the distribution function in logarithms, in the lower tail, where it is precise.
    scale = -std if a + b > 2 * mean else std
    low, high = special.log_ndtr(sorted([(a - mean) / scale, (b - mean) / scale]))
    draws = rand(tensor.shape, dtype=dtypes.float64, generator=generator).numpy()
    quantiles = special.ndtri_exp(high + np.log1p(draws * np.expm1(low - high)))
    return tensor.copy_(np.clip(mean + scale * quantiles, a, b))


def _uniform_with_std(tensor: Tensor, std: float, generator: Generator | None) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly, with variance `gain² · 2 / (fan_in + fan_out)`."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with variance `gain² · 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"kaiming initialisation: mode must be fan_in or fan_out, got {mode!r}")
    fan = _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]
    return calculate_gain(nonlinearity, a) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly, with variance `gain² / fan`. `a` is the slope of a leaky ReLU."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, with variance `gain² / fan`. `a` is the slope of a leaky ReLU."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad()
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw orthonormal rows or columns, whichever are fewer. Later dimensions are flattened."""
    _need_dims("orthogonal_", tensor, 2)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    dtype = dtypes.promote_types(tensor.dtype, dtypes.float64)
    draws = randn(max(rows, columns), min(rows, columns), dtype=dtype, generator=generator)
    q, r = np.linalg.qr(draws.numpy())
    q *= gain * np.sign(r.diagonal())  # A positive diagonal makes the distribution uniform.
    return tensor.copy_(from_numpy((q.T if rows < columns else q).reshape(tensor.shape)))


@no_grad()
def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draw a matrix normally, and zero a random share `sparsity` of each column."""
    _need_dims("sparse_", tensor, 2, 2)
    ranks = rand(tensor.shape, generator=generator).numpy().argsort(0)
    kept = ranks >= math.ceil(sparsity * len(tensor))
    return normal_(tensor, 0.0, std, generator).mul_(from_numpy(kept))
