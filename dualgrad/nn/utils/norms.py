"""Weight and spectral normalisation, with the free tensors kept beside the weight."""

from __future__ import annotations

from typing import Any, TypeVar

from dualgrad.core.tensor import Tensor
from dualgrad.nn.module import Module
from dualgrad.nn.parameter import Parameter
from dualgrad.nn.utils.computed import formula_of, set_formula
from dualgrad.ops.random.basic import randn

__all__ = ["remove_spectral_norm", "remove_weight_norm", "spectral_norm", "weight_norm"]

M = TypeVar("M", bound=Module)


def slice_norms(weight: Tensor, dim: int | None) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast. None or -1 is the whole tensor."""
    if dim is None or dim == -1:
        return weight.norm()
    shape = [1] * weight.ndim
    shape[dim] = weight.size(dim)
    return as_matrix(weight, dim).norm(dim=1).reshape(shape)


def with_norms(norms: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    """`direction`, with its slices scaled to the given norms."""
    return direction * (norms / slice_norms(direction, dim))


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    """One row for each slice along `dim`."""
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def unit(vector: Tensor, eps: float) -> Tensor:
    """The vector scaled to length one."""
    return vector / vector.norm().clamp(min=eps)


def random_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at a matrix's leading left and right singular vectors."""
    return [unit(randn(size, dtype=matrix.dtype), eps) for size in matrix.shape]


def power_iterate(matrix: Tensor, u: Tensor, v: Tensor, count: int, eps: float) -> None:
    """Bring `u` and then `v` closer to the leading singular vectors, in place."""
    matrix = matrix.detach()
    for _ in range(count):
        u.copy_(unit(matrix @ v, eps))
        v.copy_(unit(matrix.mH @ u, eps))


def over_singular_value(weight: Tensor, u: Tensor, v: Tensor, dim: int) -> Tensor:
    """The weight divided by the singular value that `u` and `v` estimate."""
    # The tape gets copies, since another forward pass may move the vectors before backward.
    return weight / (u.conj().clone() @ (as_matrix(weight, dim) @ v.clone()))


def spectral_dim(module: Module, dim: int | None, n_power_iterations: int) -> int:
    """The dimension of a layer's outputs, unless one is given."""
    if n_power_iterations <= 0:
        raise ValueError(
            f"spectral_norm: n_power_iterations must be positive, got {n_power_iterations}"
        )
    return int(getattr(module, "transposed", False)) if dim is None else dim


class _Norm:
    def __init__(self, name: str, *suffixes: str) -> None:
        self.name, self.keys = name, [f"{name}_{suffix}" for suffix in suffixes]

    def read(self, module: Module) -> Tensor:
        raise NotImplementedError

    def write(self, module: Module, value: Tensor) -> None:
        raise AttributeError(f"{self.name} is computed from {self.keys}; assign to those instead")

    def install(self, module: M, parameters: list[Parameter], buffers: list[Tensor]) -> M:
        delattr(module, self.name)
        for key, tensor in zip(self.keys, [*parameters, *buffers], strict=True):
            trained = isinstance(tensor, Parameter)
            (module._parameters if trained else module._buffers)[key] = tensor
        set_formula(module, self.name, self)
        return module

    def uninstall(self, module: M) -> M:
        weight = Parameter(self.read(module), module._parameters[self.keys[0]].requires_grad)
        set_formula(module, self.name, None)
        for key in self.keys:
            delattr(module, key)
        module.register_parameter(self.name, weight)
        return module


class _WeightNorm(_Norm):
    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name, "g", "v")
        self.dim = dim

    def read(self, module: Module) -> Tensor:
        norms, direction = (module._parameters[key] for key in self.keys)
        return with_norms(norms, direction, self.dim)


class _SpectralNorm(_Norm):
    #: Until the first forward pass the weight reads as the free one, so that it can be initialised.
    started = False

    def __init__(self, module: Module, name: str, count: int, eps: float, dim: int) -> None:
        super().__init__(name, "orig", "u", "v")
        self.count, self.eps, self.dim = count, eps, dim
        self.handle = module.register_forward_pre_hook(self)

    def _tensors(self, module: Module) -> tuple[Tensor, Tensor, Tensor]:
        weight, u, v = self.keys
        return module._parameters[weight], module._buffers[u], module._buffers[v]

    def __call__(self, module: Module, args: Any) -> None:
        if not self.started:
            self.started = True
        if module.training:
            weight, u, v = self._tensors(module)
            power_iterate(as_matrix(weight, self.dim).mH, v, u, self.count, self.eps)

    def read(self, module: Module) -> Tensor:
        weight, u, v = self._tensors(module)
        return over_singular_value(weight, u, v, self.dim) if self.started else weight

    def uninstall(self, module: M) -> M:
        self.handle.remove()
        self.started = True
        return super().uninstall(module)


def _plain_parameter(module: Module, name: str) -> Parameter:
    if formula_of(module, name) is not None:
        raise RuntimeError(f"{type(module).__name__}.{name} is computed already; remove that first")
    return module.get_parameter(name)


def _removed(module: M, name: str, kind: type[_Norm], what: str) -> M:
    formula = formula_of(module, name)
    if not isinstance(formula, kind):
        raise ValueError(f"{type(module).__name__} has no {what} on {name!r}")
    return formula.uninstall(module)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Train a weight as the norms `<name>_g` of its slices and their direction `<name>_v`."""
    weight = _plain_parameter(module, name)
    norms = Parameter(slice_norms(weight, dim), weight.requires_grad)
    return _WeightNorm(name, dim).install(module, [norms, weight], [])


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Undo `weight_norm`, and keep the weight's value."""
    return _removed(module, name, _WeightNorm, "weight norm")


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Divide the weight `<name>_orig` by its largest singular value, refined in training calls."""
    weight, dim = _plain_parameter(module, name), spectral_dim(module, dim, n_power_iterations)
    vectors = random_vectors(as_matrix(weight, dim), eps)
    formula = _SpectralNorm(module, name, n_power_iterations, eps, dim)
    return formula.install(module, [weight], vectors)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Undo `spectral_norm`, and keep the normalised value."""
    return _removed(module, name, _SpectralNorm, "spectral norm")
