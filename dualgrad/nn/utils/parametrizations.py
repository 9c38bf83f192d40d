"""Weight and spectral normalisation as parametrizations, which stack with others."""

from __future__ import annotations

from typing import Any, TypeVar

from dualgrad.core.tensor import Tensor
from dualgrad.nn.module import Module
from dualgrad.nn.utils import norms
from dualgrad.nn.utils.parametrize import register_parametrization

M = TypeVar("M", bound=Module)
_WARM_UP_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__()
        self.name, self.dim = name, dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return norms.with_norms(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norms.slice_norms(weight, self.dim), weight

    def rename_keys(self, module: Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        """Accept a state that was saved under `nn.utils.weight_norm`."""
        for i, key in enumerate(f"{prefix}{self.name}_{suffix}" for suffix in "gv"):
            if key in state:
                state[f"{prefix}parametrizations.{self.name}.original{i}"] = state.pop(key)


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, count: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = count, dim, eps
        if weight.ndim > 1:
            matrix = norms.as_matrix(weight, dim)
            u, v = norms.random_vectors(matrix, eps)
            norms.power_iterate(matrix, u, v, _WARM_UP_ITERATIONS, eps)
            self.register_buffer("_u", u)
            self.register_buffer("_v", v)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return norms.unit(weight, self.eps)
        if self.training:
            matrix = norms.as_matrix(weight, self.dim)
            norms.power_iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return norms.over_singular_value(weight, self._u, self._v, self.dim)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as the norms of its slices along `dim`, and their direction."""
    step = _WeightNorm(name, dim)
    register_parametrization(module, name, step)
    module.register_load_state_dict_pre_hook(step.rename_keys)
    return module


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide a weight by its largest singular value, which each read in training refines."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {name!r}")
    dim = norms.spectral_dim(module, dim, n_power_iterations)
    step = _SpectralNorm(weight, n_power_iterations, dim, eps)
    return register_parametrization(module, name, step)
