"""Where and how a tensor's elements are laid out."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


@dataclass(frozen=True, init=False, repr=False)
class device:
    """A place for tensors, such as `device("cpu")`."""

    type: str
    index: int | None

    def __init__(self, type: str | device, index: int | None = None) -> None:
        name, _, number = str(type).partition(":")
        if name not in ("cpu", "cuda") or (number and not number.isdigit()):
            raise RuntimeError(f"device: expected 'cpu', 'cuda' or 'cuda:N', got {type!r}")
        object.__setattr__(self, "type", name)
        object.__setattr__(self, "index", int(number) if number else index)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


CPU = device("cpu")


def check_device(where: str | device | None) -> None:
    """Refuse a device that tensors cannot live on."""
    if where is not None and where is not CPU and device(where).type != "cpu":
        raise RuntimeError(f"dualgrad runs on the CPU only, so it cannot use device '{where}'")


class _Named(Enum):
    def __repr__(self) -> str:
        return f"dualgrad.{self.name}"

    __str__ = __repr__


class layout(_Named):
    """How elements are stored."""

    strided = 0
    sparse_coo = 1
    sparse_csr = 2
    sparse_csc = 3
    sparse_bsr = 4
    sparse_bsc = 5
    jagged = 6


class memory_format(_Named):
    """The order of a dense tensor's dimensions in memory."""

    contiguous_format = 0
    preserve_format = 1
    channels_last = 2
    channels_last_3d = 3

    def order(self, ndim: int) -> tuple[int, ...]:
        """The dimensions from the one with the longest stride to the one with the shortest."""
        wanted = {"channels_last": 4, "channels_last_3d": 5}.get(self.name)
        if wanted is None:
            return tuple(range(ndim))
        if ndim != wanted:
            raise RuntimeError(f"{self.name} needs a tensor of {wanted} dimensions, got {ndim}")
        return (0, *range(2, ndim), 1)
