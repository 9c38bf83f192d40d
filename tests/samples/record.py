"""The record that describes an operator's samples."""

import functools
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import dualgrad as dg
from dualgrad.core import tree

DTYPES = {"f": dg.float64, "s": dg.float32, "c": dg.complex128, "i": dg.int64, "b": dg.bool}


@dataclass
class Sample:
    args: tuple
    kwargs: dict

    def tensors(self):
        return [x for x in tree.leaves((self.args, self.kwargs)) if isinstance(x, dg.Tensor)]

    def variables(self):
        """The tensors to differentiate by."""
        return [x for x in self.tensors() if x.dtype.is_inexact and not hasattr(x, "fixed")]

    def mapped(self, function):
        """The sample with each tensor replaced."""
        convert = lambda x: function(x) if isinstance(x, dg.Tensor) else x  # noqa: E731
        return Sample(*tree.tree_map(convert, (self.args, self.kwargs)))

    def replaced(self, old, new):
        swap = {id(x): y for x, y in zip(old, new, strict=True)}
        return self.mapped(lambda x: swap.get(id(x), x))


def call(*args, **kwargs):
    """One sample: the arguments of one call."""
    return Sample(args, kwargs)


class Maker:
    """Makes seeded tensors in the dtype under test: `t(2, 3)`, `t(4, low=0.5)`."""

    def __init__(self, dtype, seed):
        self.dtype, self.rng = dtype, np.random.default_rng(seed)

    def __call__(self, *shape, low=-2.0, high=2.0):
        if self.dtype is dg.bool:
            return self.mask(*shape)
        if not self.dtype.is_inexact:
            return self.of(self.rng.integers(np.ceil(low), np.ceil(high) + 2, shape))
        real, imag = self.rng.uniform(low, high, (2, *shape))
        return self.of(real + 1j * imag if self.dtype.is_complex else real)

    def of(self, values):
        """Given values, in the dtype under test."""
        return dg.tensor(np.asarray(values), dtype=self.dtype)

    def strided(self, *shape, **limits):
        """A tensor whose dimensions lie in reverse order in memory, with gaps."""
        wide = self(*shape[::-1], 2, **limits)
        return wide[..., 0].T.detach()

    def index(self, size, *shape):
        return dg.tensor(self.rng.integers(0, size, shape))

    def mask(self, *shape):
        return dg.tensor(self.rng.random(shape) < 0.5)

    @staticmethod
    def fixed(tensor):
        """Marks a floating-point argument that has no derivative, or must not be perturbed."""
        tensor.fixed = True
        return tensor


@dataclass
class Op:
    #: The public path, such as `sin`, `Tensor.view` or `nn.functional.linear`.
    name: str
    #: From a `Maker` to a list of `call(...)`. Cover 0-d, empty and strided inputs.
    cases: Callable
    #: The same function on NumPy arrays, written independently. PyTorch checks every operator too.
    reference: Callable | None = None
    #: Letters from `DTYPES`. Derivatives are checked in f and c; s comes with f.
    dtypes: str = "f"
    #: Replaces the plain call, as `through(function, *args, **kwargs)`: to constrain an input,
    #: or to keep the unique part of a result. It must work on PyTorch's tensors too.
    through: Callable | None = None
    #: Whether the result's shape depends on values, so that vmap raises and compile steps aside.
    dynamic: bool = False
    #: Why PyTorch gives another answer, or none. List it in docs/pytorch-differences.md too.
    differs: str | None = None
    #: How accurate PyTorch itself is in double precision.
    agreement: float = 1e-9
    #: Tells apart several records for one operator.
    variant: str = ""

    def __str__(self):
        return f"{self.name}-{self.variant}" if self.variant else self.name

    def samples(self, letter, seed=0):
        """Another seed must give other values in the tensors, and nothing else."""
        return self.cases(Maker(DTYPES[letter], [zlib.crc32(self.name.encode()), seed]))

    def function(self, library=dg):
        function = functools.reduce(getattr, self.name.split("."), library)
        return function if callable(function) else function.__get__

    def run(self, sample, library=dg):
        function = self.function(library)
        function = functools.partial(self.through, function) if self.through else function
        return function(*sample.args, **sample.kwargs)

    def outputs(self, sample):
        return [y for y in tree.leaves(self.run(sample)) if isinstance(y, dg.Tensor)]


def with_dtypes(ops, letters):
    """Parameters for a test: each operator with each of the given dtypes that it takes."""
    return [
        pytest.param(op, letter, id=f"{op}-{DTYPES[letter].name}")
        for op in ops
        for letter in letters
        if letter.replace("s", "f") in op.dtypes
    ]


def unary(name, reference=None, dtypes="f", **limits):
    """The record of an elementwise function of one tensor."""

    def cases(t):
        shapes = [(2, 3), (), (0, 2)]
        return [*(call(t(*shape, **limits)) for shape in shapes), call(t.strided(2, 2, **limits))]

    return Op(name, cases, reference, dtypes)


def binary(name, reference=None, dtypes="f", number=2, **limits):
    """The record of an elementwise function of two tensors, the second of which may be `number`."""

    def cases(t):
        shapes = [((2, 3), (2, 3)), ((2, 1), (3,)), ((), ()), ((0, 2), (2,))]
        pairs = [call(t(*a, **limits), t(*b, **limits)) for a, b in shapes]
        pairs.append(call(t.strided(2, 2, **limits), t(**limits)))
        return pairs if number is None else [*pairs, call(t(3, **limits), number)]

    return Op(name, cases, reference, dtypes)
