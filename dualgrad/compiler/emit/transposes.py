"""Copies that transpose, done in squares of vectors instead of element by element."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dualgrad.compiler.plan.steps import Scalar
from dualgrad.native.ir import Value, scalar_of, transposed
from dualgrad.native.kernel import Kernel


def emit_transpose(
    code: Kernel,
    source: Scalar,
    target: Scalar,
    axes: Sequence[tuple[int, int]],
    lanes: int,
    shared: bool,
) -> None:
    """`axes` are variables and extents. The last two are contiguous in the source and the target.

    Where an extent is no multiple of the lanes, the last square overlaps the one before.
    """
    assert source.buffer is not None and target.buffer is not None
    kind, ((down, _), (across, _)) = scalar_of(source.dtype), axes[-2:]
    counts = [n for _, n in axes[:-2]] + [math.ceil(n / lanes) for _, n in axes[-2:]]

    def visit(depth: int, read: Value, write: Value) -> None:
        if depth == len(axes):
            rows = [
                read.at(kind, i * source.strides[across]).load(kind, lanes) for i in range(lanes)
            ]
            for i, row in enumerate(transposed(rows)):
                write.at(kind, i * target.strides[down]).store(row)
            return
        variable, extent = axes[depth]

        def step(i: Value) -> None:
            i = (i * lanes).intrinsic("smin", extent - lanes) if variable in (down, across) else i
            moves = (i * source.strides[variable], i * target.strides[variable])
            visit(depth + 1, read.at(kind, moves[0]), write.at(kind, moves[1]))

        outermost = shared and not depth
        code.loop(code.start if outermost else 0, code.stop if outermost else counts[depth], step)

    code.units = counts[0] if shared else 1
    starts = (code.buffers[source.buffer], code.buffers[target.buffer])
    visit(0, starts[0].at(kind, source.offset), starts[1].at(kind, target.offset))
