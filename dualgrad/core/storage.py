"""What the tensors that share one block of memory know about it.

Note [Saved values]
The tape saves arrays, not copies, so it must notice when one changes. A write through any tensor
raises `version`, and the tape compares that with the version it saved. Writes through NumPy are
invisible, so memory that NumPy can reach is `exposed`: the tape copies it when saving, and if it
was saved before it was exposed, a `witness` of its contents is kept to compare with.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dualgrad.core.types import Array


class Storage:
    """See Note [Saved values]."""

    __slots__ = ("epoch", "exposed", "saved", "version", "witness")

    def __init__(self) -> None:
        self.version = 0
        #: How often a write gave one of the tensors a new history, which makes its views stale.
        self.epoch = 0
        self.exposed = False
        #: Whether a tape has saved the current version.
        self.saved = False
        self.witness: tuple[Array, bytes] | None = None

    def written(self) -> None:
        self.version += 1
        self.saved, self.witness = False, None

    def expose(self, array: Array) -> None:
        """Note that `array`, a view of this memory, is about to leave dualgrad."""
        if self.saved and not self.exposed:
            whole = owner(array)
            self.witness = (whole, whole.tobytes("A"))
        self.exposed = True

    def holds(self, version: int) -> bool:
        """Whether the memory is as it was when a tape saved it."""
        if self.witness is not None and self.witness[0].tobytes("A") != self.witness[1]:
            self.written()
        return self.version == version


def owner(array: Array) -> Array:
    """The largest array of which this one is a view."""
    holder: Any = array
    while (holder := getattr(holder, "base", None)) is not None:
        if isinstance(holder, np.ndarray):
            array = holder
    return array


def address(array: Array) -> int:
    """Where the first element lies in memory."""
    return int(array.__array_interface__["data"][0])
