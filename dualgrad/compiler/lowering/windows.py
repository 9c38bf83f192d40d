"""Rules for sliding windows. A convolution is a contraction with a view, so nothing is unfolded."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dualgrad.compiler.graph import Graph, Node, contiguous_strides, dot
from dualgrad.compiler.lowering.products import contract
from dualgrad.compiler.lowering.rules import rule
from dualgrad.core.types import Shape
from dualgrad.functional.spatial.sliding import flat_positions, lowest, window_starts

#: Rules that write out a step for each tap or phase leave larger cases to NumPy.
MAX_UNROLLED = 32


def _padded(graph: Graph, input: Node, before: Sequence[int], size: Shape, fill: float = 0) -> Node:
    """The last dimensions moved by `before`, which may be negative, and cut or filled to `size`."""
    lead, have = input.shape[: -len(size)], input.shape[-len(size) :]
    skipped, starts = [max(-p, 0) for p in before], [max(p, 0) for p in before]
    kept = [min(n - a, m - b) for n, a, m, b in zip(have, skipped, size, starts, strict=True)]
    whole = graph.fill(fill, (*lead, *size), input.dtype)
    if min(kept) <= 0:
        return whole
    part = graph.narrow(input, [*[0] * len(lead), *skipped], (*lead, *kept))
    if part.shape == whole.shape:
        return part
    strides = contiguous_strides(whole.shape)
    return graph.update(whole, part, dot(starts, strides[len(lead) :]), strides)


def _strided(graph: Graph, node: Node, dims: Sequence[tuple[int, int]]) -> Node:
    """A view with a size and a stride for each dimension, as if the node were contiguous."""
    shape, strides = zip(*dims, strict=True)
    return graph.view(graph.reshape(node, (node.size,)), shape, [0], (strides,))


def _spans(counts: Shape, kernel: Shape, stride: Shape, dilation: Shape) -> Shape:
    axes = zip(counts, kernel, stride, dilation, strict=True)
    return tuple([(n - 1) * s + (k - 1) * d + 1 for n, k, s, d in axes])


def _window_dims(
    graph: Graph,
    input: Node,
    counts: Shape,
    kernel: Shape,
    stride: Shape,
    padding: Any,
    dilation: Shape,
) -> tuple[Node, list[tuple[int, int]], list[tuple[int, int]]]:
    """The padded input, and the size and stride in it of each axis of taps and of windows."""
    padded = _padded(graph, input, padding, _spans(counts, kernel, stride, dilation))
    steps = contiguous_strides(padded.shape)[2:]
    taps = [(k, step * d) for k, step, d in zip(kernel, steps, dilation, strict=True)]
    return padded, taps, [(n, step * s) for n, step, s in zip(counts, steps, stride, strict=True)]


def _correlate(
    graph: Graph,
    input: Node,
    filters: Node,
    counts: Shape,
    stride: Shape,
    padding: Any,
    dilation: Shape,
) -> Node:
    """`filters` has the shape (groups, outputs, channels, *kernel)."""
    groups, outputs, channels, *kernel = filters.shape
    padded, taps, places = _window_dims(
        graph, input, counts, tuple(kernel), stride, padding, dilation
    )
    batch, plane = input.shape[0], math.prod(padded.shape[2:])
    outer = [
        (batch, groups * channels * plane),
        (groups, channels * plane),
        (channels, plane),
        *taps,
    ]
    # At unit stride the windows run on through the padding, so that a whole plane is one row.
    run = sum((n - 1) * step for n, step in places) + 1
    if max(stride) == 1 and run <= 2 * math.prod(counts):
        windows = _strided(graph, padded, [*outer, (run, 1)])
    else:
        windows, run = _strided(graph, padded, [*outer, *places]), math.prod(counts)
        windows = graph.reshape(windows, (*windows.shape[: len(outer)], run))
        places = list(zip(counts, contiguous_strides(counts), strict=True))
    product = contract(graph, graph.expand(filters, (batch, *filters.shape)), windows, 2, 1)
    return _strided(
        graph, product, [(batch, groups * outputs * run), (groups * outputs, run), *places]
    )


def _grouped(graph: Graph, weight: Node, groups: int) -> Node:
    return graph.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))


@rule("convolve")
def _convolve(graph: Graph, shape: Shape, input: Node, weight: Node, *params: Any) -> Node:
    *geometry, groups = params
    return _correlate(graph, input, _grouped(graph, weight, groups), shape[2:], *geometry)


@rule("convolve_input")
def _convolve_input(
    graph: Graph, shape: Shape, output: Node, weight: Node, *params: Any
) -> Node | None:
    """The places that are alike modulo the stride see the same taps, in reverse, at unit stride."""
    size, stride, padding, dilation, groups = params
    if math.prod(stride) > MAX_UNROLLED:
        return None
    rank, strides = len(size), contiguous_strides(shape)
    filters = graph.permute(_grouped(graph, weight, groups), [0, 2, 1, *range(3, 3 + rank)])
    result = graph.fill(0, shape, output.dtype)
    for phase in itertools.product(*map(range, stride)):
        axes = list(zip(phase, size, weight.shape[2:], stride, padding, dilation, strict=True))
        taps = [
            [k for k in range(n) if (k * d - p - r) % s == 0][::-1] for r, _, n, s, p, d in axes
        ]
        counts = tuple([len(range(r, n, s)) for r, n, _, s, _, _ in axes])
        if not (all(taps) and all(counts)):
            continue
        steps = [1, 1, 1, *(-s // math.gcd(s, d) for *_, s, _, d in axes)]
        picked = graph.view(
            filters,
            (*filters.shape[:3], *map(len, taps)),
            [0, 0, 0, *(k[0] for k in taps)],
            tuple(map(tuple, np.diag(steps).tolist())),
        )
        before = [(k[0] * d - p - r) // s for k, (r, _, _, s, p, d) in zip(taps, axes, strict=True)]
        spacing = tuple([d // math.gcd(s, d) for *_, s, _, d in axes])
        part = _correlate(graph, output, picked, counts, (1,) * rank, before, spacing)
        if max(stride) == 1:
            return part
        spread = [*strides[:2], *(a * b for a, b in zip(strides[2:], stride, strict=True))]
        result = graph.update(result, part, dot(phase, strides[2:]), spread)
    return result


@rule("convolve_weight")
def _convolve_weight(graph: Graph, shape: Shape, input: Node, output: Node, *params: Any) -> Node:
    kernel, stride, padding, dilation, groups = params
    (batch, _, *counts), channels, outputs = output.shape, shape[1], shape[0] // groups
    padded, taps, places = _window_dims(
        graph, input, tuple(counts), kernel, stride, padding, dilation
    )
    plane, rank = math.prod(padded.shape[2:]), len(kernel)
    # Parts of the batch are summed apart: each fits the cache, and threads can share them out.
    most = min(max(output.size // (4 * math.prod(shape)), 1), 32)
    parts = max(n for n in range(1, most + 1) if batch % n == 0)
    sample, samples = groups * channels * plane, batch // parts
    rows = [(parts, samples * sample), (groups, channels * plane), (channels, plane), *taps]
    windows = _strided(graph, padded, [*rows, (samples, sample), *places])
    sizes = (parts, samples, groups, outputs, *counts)
    split = _strided(graph, output, list(zip(sizes, contiguous_strides(sizes), strict=True)))
    channels_last = graph.permute(split, [0, 2, 1, *range(4, 4 + rank), 3])
    if outputs > 2:
        channels_last = graph.copy(channels_last, unique=False)
    total = graph.reduce("add", contract(graph, windows, channels_last, 2, 1 + rank), [0])
    return graph.reshape(graph.permute(total, [0, 1, 3 + rank, *range(2, 3 + rank)]), shape)


@rule("window_argmax")
def _window_argmax(
    graph: Graph, shape: Shape, input: Node, window: Any, counts: Shape
) -> Node | None:
    kernel, stride, padding, dilation = window
    rank, size = len(counts), input.shape[-len(counts) :]
    if math.prod(kernel) > MAX_UNROLLED or math.prod(size) >= 2**30:
        return None
    flag, narrow, lead = np.dtype(bool), np.dtype(np.int32), len(shape) - rank
    padded = _padded(
        graph, input, padding, _spans(counts, kernel, stride, dilation), lowest(input.dtype)
    )
    matrix = tuple(map(tuple, np.diag([*[1] * lead, *stride]).tolist()))

    def positions(inside: bool) -> Node:
        flat = flat_positions(window_starts(window, counts, inside), size).astype(narrow)
        flat = np.minimum(flat, math.prod(size) - 1) if inside else flat
        return graph.constant(flat)

    best, index, corner = (
        graph.fill(lowest(input.dtype), shape, input.dtype),
        positions(True),
        positions(False),
    )
    for tap in itertools.product(*map(range, kernel)):
        offsets = [k * d for k, d in zip(tap, dilation, strict=True)]
        value = graph.view(padded, shape, [*[0] * lead, *offsets], matrix)
        # A NaN beats everything but an earlier NaN.
        is_above = graph.map("bitwise_not", graph.map("le", value, best, dtype=flag))
        wins = graph.map("bitwise_and", is_above, graph.map("eq", best, best, dtype=flag))
        here = graph.map(
            "add", corner, graph.fill(dot(offsets, contiguous_strides(size)), (), narrow)
        )
        best, index = graph.map("where", wins, value, best), graph.map("where", wins, here, index)
    return graph.map("cast", index, dtype=np.dtype(np.int64))
