"""Dual numbers: tensors that carry a tangent."""

from __future__ import annotations

from typing import Any, NamedTuple

from dualgrad.autograd.dual import Dual
from dualgrad.core import dtypes
from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor
from dualgrad.ops.registry import operator

__all__ = [
    "UnpackedDualTensor",
    "dual_level",
    "enter_dual_level",
    "exit_dual_level",
    "make_dual",
    "unpack_dual",
]


class UnpackedDualTensor(NamedTuple):
    """A value and its tangent, which is None if it has none."""

    primal: Tensor
    tangent: Any


class _UserLevel(Dual):
    name = "dual level"
    lenient = True


def _active() -> list[Dual]:
    return [level for level in current_mode().interpreter.levels if isinstance(level, Dual)]


def enter_dual_level() -> int:
    """Start a level inside the current ones, and return its number."""
    _UserLevel().__enter__()
    return len(_active()) - 1


def exit_dual_level(*, level: int | None = None) -> None:
    """End the innermost level. Its tensors lose their tangents and stay usable."""
    innermost = current_mode().interpreter
    if not isinstance(innermost, _UserLevel) or level not in (None, len(_active()) - 1):
        raise RuntimeError(
            "exit_dual_level: levels must end in the reverse of their starting order"
        )
    innermost.__exit__()


class dual_level:
    """A block in which tangents flow. Blocks nest, and each has tangents of its own."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *_: object) -> None:
        exit_dual_level()


def _level(name: str, level: int | None) -> Dual:
    active = _active()
    if not active or not (level is None or 0 <= level < len(active)):
        which = "" if level is None else f" {level}"
        raise RuntimeError(f"{name}: there is no level{which}; call it inside `with dual_level():`")
    return active[-1 if level is None else level]


def check_tangent(name: str, primal: Tensor, tangent: Tensor) -> Tensor:
    """The tangent in its primal's dtype."""
    if isinstance(primal, Tensor) and isinstance(tangent, Tensor):
        ours, theirs = primal._data, tangent._data
        if (
            ours.dtype is theirs.dtype
            and ours.dtype.kind in dtypes.INEXACT
            and ours.shape == theirs.shape
        ):
            return tangent
    for role, value in (("primal", primal), ("tangent", tangent)):
        if not isinstance(value, Tensor):
            raise TypeError(f"{name}: the {role} must be a tensor, got {type(value).__name__}")
        if not value.dtype.is_inexact:
            raise ValueError(
                f"{name}: the {role} must be floating-point or complex, got {value.dtype}; "
                "convert it with .float()"
            )
    if tangent._data.shape != primal._data.shape or tangent.is_complex() > primal.is_complex():
        raise RuntimeError(
            f"{name}: the tangent is {tangent.dtype} of shape {tangent._data.shape}, but its "
            f"primal is {primal.dtype} of shape {primal._data.shape}; they must match"
        )
    return tangent.to(primal.dtype)


@operator(names="_make_dual")
def _make_dual(primal: Tensor, tangent: Tensor, level: int | None) -> Tensor:
    """A tensor with the value of `primal` that carries `tangent` at the given level."""
    chosen, checked = _level("make_dual", level), check_tangent("make_dual", primal, tangent)
    return chosen.pack(primal, checked.clone())


@operator(names="_unpack_dual")
def _unpack_dual(dual: Tensor, level: int | None) -> UnpackedDualTensor:
    """A tensor's value and its tangent at the given level."""
    return UnpackedDualTensor(*_level("unpack_dual", level).unpack(dual))


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor with the value of `tensor` that carries `tangent`, at the innermost level."""
    return _make_dual(tensor, tangent, level)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    """A tensor's value and its tangent at the innermost level. Outside any level it has none."""
    if level is None and not _active():
        return UnpackedDualTensor(tensor, None)
    return _unpack_dual(tensor, level)
