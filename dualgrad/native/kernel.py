"""What every kernel has in common, and the processor that it is written for."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from dualgrad.native.ir import BYTES, Function, Value


@dataclass(frozen=True)
class Target:
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and self.vector_bytes < 64 else 32

    def lanes(self, scalar: str) -> int:
        return self.vector_bytes // max(BYTES[scalar], 4)


class Kernel(Function):
    """`i64 kernel(ptr buffers, i64 start, i64 stop)` does a range of `units`, and returns 0.

    Units are independent, and how they are divided among threads changes no bit of the result.
    """

    def __init__(self) -> None:
        super().__init__("i64", "ptr", "i64", "i64")
        self.table, self.start, self.stop = self.parameters
        self.buffers: dict[Any, Value] = {}
        self.units = 1
        #: Roughly how long all of them take.
        self.cycles = 0.0

    def pointers(self, buffers: Sequence[Hashable]) -> None:
        """Load the addresses of buffers. Call it outside any loop."""
        for buffer in buffers:
            if buffer not in self.buffers:
                self.buffers[buffer] = self.table.at("ptr", len(self.buffers)).load("ptr")


#: The cycles of work below which waking another thread costs more than it saves.
PARALLEL_CYCLES = 4000
#: Below this many, it depends on the machine. See `tuning`.
LIGHT_CYCLES = 60_000
