"""Native loops for sums and products that take their elements strictly in order.

Each step waits for the one before, so several lanes advance together to keep the processor busy.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from dualgrad.core.types import Array
from dualgrad.native.elementwise import FUNCTIONS, cast
from dualgrad.native.ir import Value
from dualgrad.native.loops import Strided, loops, span

TOGETHER = 4
#: Each ufunc's native name, and what it starts from. Only `-0.0` leaves every first term as it is.
_STARTS: dict[np.ufunc, tuple[str, float]] = {np.add: ("add", -0.0), np.multiply: ("mul", 1.0)}


def _advance(lanes: list[Strided], results: list[Strided], ufunc: np.ufunc, running: bool) -> None:
    (name, start), (length,), scalar = _STARTS[ufunc], lanes[0].shape, lanes[0].scalar
    working = "double" if name == "add" else scalar

    def keep(place: Value | int, totals: Sequence[Value]) -> None:
        for result, total in zip(results, totals, strict=True):
            result[place] = cast(total, scalar)

    def step(i: Value, *totals: Value) -> Sequence[Value]:
        pairs = zip(totals, lanes, strict=True)
        grown = [FUNCTIONS[name][1](total, cast(lane[i], working)) for total, lane in pairs]
        if running:
            keep(i, grown)
        return grown

    totals = length.code.loop(0, length, step, [length.code.constant(working, start)] * len(lanes))
    if not running:
        keep(0, totals)


@loops
def _fold(input: Strided, result: Strided, *, ufunc: np.ufunc, running: bool) -> None:
    count = input.shape[1]
    for outer in span(input.shape[0]):
        for group in span(count.parts(TOGETHER)):
            # A last group that is short of lanes does its last one again.
            rows = [(group * TOGETHER + k).intrinsic("smin", count - 1) for k in range(TOGETHER)]
            lanes, results = ([x.at(outer).at(row) for row in rows] for x in (input, result))
            _advance(lanes, results, ufunc, running)


def in_order(ufunc: np.ufunc, input: Array, dim: int, running: bool) -> Array:
    """The sums or products along a dimension, which stays: all partial ones, or just the last.

    The input is in single or double precision, and not empty. Sums run in double.
    """
    before, after = math.prod(input.shape[:dim]), math.prod(input.shape[dim + 1 :])
    length = input.shape[dim] if running else 1
    result = np.empty((*input.shape[:dim], length, *input.shape[dim + 1 :]), input.dtype)
    order = (0, 2, 1) if after > 1 else (2, 0, 1)  # The lanes that go together are neighbours.
    blocks = [x.reshape(before, -1, after).transpose(order) for x in (input, result)]
    _fold(*blocks, ufunc=ufunc, running=running)
    return result
