"""What the spatial layers share."""

from __future__ import annotations

from typing import ClassVar

from dualgrad.nn.module import Module


class SpatialLayer(Module):
    """A layer that is written once, and has a subclass for each number of spatial dimensions."""

    rank: ClassVar[int]
    #: The attributes that `repr` shows.
    _shown: ClassVar[tuple[str, ...]] = ()

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)
