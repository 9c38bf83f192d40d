"""Compiled code agrees with eager mode on random programs, and writes only where it may."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad.compiler import variant
from tests.helpers import in_numpy

DTYPES = [dg.float32, dg.float64, dg.int32, dg.int64, dg.bool]
SIZES = [1, 2, 3, 5, 7, 8, 17, 33, 67]
GUARD, PATTERN = 256, 0xA5


class Guarded:
    """Arrays with guard bytes on both sides."""

    def __init__(self):
        self.blocks = []

    def empty(self, shape, dtype):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        block = np.full(size + 2 * GUARD + 64, PATTERN, np.uint8)
        start = GUARD + -block.ctypes.data % 64
        self.blocks.append((block, start, start + size))
        return np.ndarray(shape, dtype, block, start)

    def __getattr__(self, name):
        return getattr(np, name)

    def are_intact(self):
        return all(
            (block[:start] == PATTERN).all() and (block[end:] == PATTERN).all()
            for block, start, end in self.blocks
        )


def pick(items, number):
    return items[number % len(items)]


def numeric(x):
    return x.int() if x.dtype is dg.bool else x


def tame(x):
    """Small whole numbers, whose sums and products are exact in any order and in every dtype."""
    return x if x.dtype is dg.bool else x.clamp(-9, 9)


def like(x, y):
    """`y` if it broadcasts against `x`, and otherwise its elements in the shape of `x`."""
    if all(a == b or b == 1 for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False)):
        return y if y.ndim <= x.ndim else y.sum(tuple(range(y.ndim - x.ndim))).to(y.dtype)
    flat = y.flatten() if y.numel() else y.new_ones(1)
    return flat[dg.arange(x.numel()) % len(flat)].reshape(x.shape)


def indices(x, y, dim):
    return like(x, y).expand(x.shape).long() % max(x.shape[dim], 1)


def pointwise(x, y, dim, n):
    a, b = numeric(x), numeric(like(x, y))
    choices = [dg.add, dg.sub, dg.mul, dg.maximum, dg.minimum, dg.lt, dg.eq, dg.logical_xor]
    choices += [lambda a, b: dg.where(a > 0, b, -a), lambda a, b: a.abs() * 2 - b.sign()]
    choices += [lambda a, b: a % (b.abs() + 1), lambda a, b: a // (b.abs() + 2)]
    choices += [lambda a, b: (a / 4).floor() + (b.double().tanh() * 3).round()]
    return pick(choices, n)(a, b)


def reduction(x, y, dim, n):
    choices = [dg.sum, dg.any, dg.all, *[dg.amax, dg.amin, dg.argmax] * bool(x.shape[dim])]
    return pick(choices, n)(numeric(x), dim, keepdim=n % 7 < 3) if n % 5 else x.sum()


def sliced(x, y, dim, n):
    step = pick([1, 2, 3, -1, -2], n // 3)
    return x[(slice(None),) * dim + (slice(pick([None, 1, 2], n), None, step),)]


def reshaped(x, y, dim, n):
    choices = [x.flatten, lambda: x.flatten(dim), lambda: x.reshape(x.shape[::-1])]
    return pick([*choices, lambda: x.unsqueeze(dim), lambda: x.movedim(dim, 0)], n)()


def product(x, y, dim, n):
    left = numeric(x).movedim(dim, -1)
    right = like(left.new_zeros(left.shape[-1], pick(SIZES, n)), y).to(left.dtype)
    right = right.expand(left.shape[-1], pick(SIZES, n))
    return left @ (left.mT if n % 3 == 0 and left.ndim > 1 and left.shape[-2] < 70 else right)


def scattered(x, y, dim, n):
    index, source = indices(x, y, dim), numeric(x).flip(dim)
    return pick([dg.scatter_add, dg.scatter], n)(numeric(x), dim, index, source)


def write(x, y, dim, n):
    """Into an argument, through a view."""
    target = sliced(x, y, dim, n) if n % 4 else x
    values = like(target, y).to(x.dtype).clone()
    pick([target.copy_, target.mul_, target.add_], n // 4)(values)
    return x.copy_(tame(x))


STEPS = [pointwise, pointwise, reduction, sliced, reshaped, product, scattered, write]
STEPS += [
    lambda x, y, dim, n: x.to(pick(DTYPES, n)),
    lambda x, y, dim, n: x.unsqueeze(dim).expand(*x.shape[:dim], n % 4, *x.shape[dim:]),
    lambda x, y, dim, n: dg.cat([x, like(x, y).expand(x.shape), sliced(x, y, dim, n)], dim),
    lambda x, y, dim, n: x.roll(n % 9 - 4, dim),
    lambda x, y, dim, n: F.pad(x, (n % 3, n // 3 % 3), value=n % 2),
    lambda x, y, dim, n: x.gather(dim, indices(x, y, dim)),
    lambda x, y, dim, n: x.index_select(dim, indices(x, y, dim).flatten()[: 5 * bool(x.numel())]),
    lambda x, y, dim, n: numeric(x).cumsum(dim),
]


def run(steps, *arguments):
    values = list(arguments)
    for number, first, second, dim, n in steps:
        step = STEPS[number]
        x, y = pick(arguments if step is write else values[::-1], first), pick(values, second)
        x = x if x.ndim else x[None]
        if x.numel() < 20_000 and x.ndim < 6:
            result = step(x, y, dim % x.ndim, n)
            values.append(result if step in (sliced, reshaped, write) else tame(result))
    return values[-1], values[-2], values[len(values) // 2]


def argument(memory, shape, dtype, layout, seed):
    """A tensor on guarded memory: in order, transposed, spaced or backwards."""
    whole = memory.empty([*shape[:-1], 2 * shape[-1]] if layout == 2 else shape, dtype.numpy)
    whole[...] = np.random.default_rng(seed).integers(-2 * (dtype is not dg.bool), 2, whole.shape)
    tensor = dg.from_numpy(whole)
    return [tensor, tensor.permute(*range(len(shape))[::-1]), tensor[..., ::2], tensor[::-1]][
        layout
    ]


shapes = st.lists(st.sampled_from([*SIZES, *SIZES, 0]), min_size=1, max_size=3)
tensors = st.tuples(shapes, st.sampled_from(DTYPES), st.integers(0, 3))
small = st.integers(0, 3)
steps = st.tuples(
    st.sampled_from(range(len(STEPS))), small, st.integers(0, 9), small, st.integers(0, 999)
)


def check(specifications, program):
    memory, compiled = Guarded(), dg.compile(lambda *xs: run(program, *xs), fullgraph=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variant, "np", memory)
        patch.setattr(variant.Program, "new_arena", lambda p: memory.empty([p.arena_size], "u1"))
        for seed in (0, 1):
            ours, theirs = ([argument(memory, *x, seed) for x in specifications] for _ in range(2))
            got = compiled(*ours)
            with in_numpy():
                want = run(program, *theirs)
            compiled._function = None  # From now on only native code can answer.
            for a, b in zip((*got, *ours), (*want, *theirs), strict=True):
                np.testing.assert_array_equal(a.numpy(), b.numpy(), strict=True)
    assert memory.are_intact()
    assert compiled._traces == 1


@settings(max_examples=80)
@given(st.lists(tensors, min_size=2, max_size=2), st.lists(steps, min_size=2, max_size=8))
def test_random_programs(specifications, program):
    check(specifications, program)
