"""Random programs of views, writes and arithmetic, which run on tensors and on NumPy arrays."""

from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import dualgrad as dg

SHAPES = ((2, 3), (3,))

#: The operations that NumPy and dualgrad spell differently.
ON_ARRAYS = {
    "copy": np.array,
    "zeros": lambda like, shape: np.zeros(shape),
    "transpose": np.transpose,
    "expand": lambda x: np.broadcast_to(x, (2, *x.shape)),
    "diagonal": lambda x: np.einsum("ii->i", x[: min(x.shape), : min(x.shape)]),
    "sin": np.sin,
    "sin_": lambda x: np.sin(x, out=x),
    "mask": np.array,
    "read": np.array,  # NumPy can overwrite a vector before it has read it.
    "whole": np.asarray,  # NumPy gives scalars in place of 0-d results.
}
ON_TENSORS = {
    "copy": dg.clone,
    "zeros": lambda like, shape: like.new_zeros(shape),
    "transpose": lambda x: x.permute(tuple(reversed(range(x.ndim)))),
    "expand": lambda x: x.expand(2, *x.shape),
    "diagonal": dg.diagonal,
    "sin": dg.sin,
    "sin_": lambda x: x.sin_(),
    "mask": dg.tensor,
    "read": lambda x: x,
    "whole": lambda x: x,
}


@dataclass(frozen=True)
class Program:
    """Python source that starts from `a` and `b`, of `SHAPES`, and assigns `v0`, `v1`, ..."""

    lines: tuple[str, ...]
    count: int

    def __call__(self, a, b):
        """Every variable at the end. The arguments are left as they are."""
        scope = {**(ON_TENSORS if isinstance(a, dg.Tensor) else ON_ARRAYS), "a": a, "b": b}
        exec("\n".join(self.lines), scope)
        return [scope[f"v{i}"] for i in range(self.count)]

    def __repr__(self):
        return "\n".join(["", *self.lines])


def inputs(seed=0, batch=()):
    """Arrays to call a program on."""
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, (*batch, *shape)) for shape in SHAPES]


def _index(size):
    ranges = [":", "::-1", "1:", ":-1", "::2"]
    return st.sampled_from([*ranges, *map(str, range(-size, size))] if size > 1 else [":", "0"])


class _Builder:
    """Runs each line on arrays as it is drawn, to learn the shapes."""

    def __init__(self, draw, careful):
        self.draw, self.careful = draw, careful
        self.scope = {**ON_ARRAYS, **dict(zip("ab", inputs(), strict=True))}
        self.lines, self.names = [], []
        #: The variables whose layout is certain, so that `reshape` is a view on both sides.
        self.dense = [self.define("copy(a)"), self.define("copy(b)")]

    def run(self, line):
        exec(line, self.scope)
        self.lines.append(line)

    def define(self, expression):
        name = f"v{len(self.names)}"
        self.run(f"{name} = whole({expression})")
        self.names.append(name)
        return name

    def choose(self, options):
        return self.draw(st.sampled_from(options))

    def variable(self):
        return self.choose(self.names[::-1])

    def operand(self, shape):
        """An expression that broadcasts to the shape."""
        name = self.variable()
        own = self.scope[name].shape
        pairs = zip(own[::-1], shape[::-1], strict=False)
        fits = len(own) <= len(shape) and all(n in (1, m) for n, m in pairs)
        return name if fits else f"({name}.sum() * 0.25)"

    def saved(self, expression):
        """An operand that the tape will save."""
        return f"copy({expression})" if self.careful else expression

    def key(self, name):
        return ", ".join([*(self.draw(_index(n)) for n in self.scope[name].shape), "..."])

    def rows(self, name, unique):
        positions = st.integers(0, len(self.scope[name]) - 1)
        return self.draw(st.lists(positions, min_size=1, max_size=3, unique=unique))

    def view(self):
        x = self.variable()
        options = [f"{x}[{self.key(x)}]", f"transpose({x})"]
        options += [f"{self.choose(self.dense)}.reshape({self.choose(['-1', '3, -1'])})"]
        if self.scope[x].ndim == 2:
            options += [f"diagonal({x})"]
        if self.scope[x].ndim < 3:
            options += [f"{x}[None]", f"expand({x})"]
        self.define(self.choose(options))

    def arithmetic(self):
        x = self.variable()
        y = self.operand(self.scope[x].shape)
        options = [f"{self.saved(x)} * {self.saved(y)}", f"{x} - {y}", f"sin({self.saved(x)})"]
        options += [f"{x}.sum()", "zeros(a, (2, 3))"]
        if self.scope[x].ndim:
            options += [f"{x}[{self.rows(x, unique=False)}]"]
        name = self.define(expression := self.choose(options))
        self.dense += [name] * expression.startswith("zeros")

    def write(self):
        x = self.choose([name for name in self.names[::-1] if self.scope[name].flags.writeable])
        array, key = self.scope[x], self.key(x)
        whole, part = self.operand(array.shape), self.operand(eval(f"x[{key}]", {"x": array}).shape)
        options = [f"{x}[{key}] = read({part})", f"{x} *= {self.saved(whole)}", f"{x} += {whole}"]
        options += [f"{x}[{key}] -= {part}", f"{x}[{key}] = 0.5", f"sin_({x})"]
        if array.ndim:
            mask = [self.draw(st.booleans()) for _ in array]
            values = f"copy({self.operand(array.shape[1:])})"
            options += [f"{x}[{self.rows(x, unique=True)}] = {values}"]
            options += [f"{x}[mask({mask})] = {self.operand(())} * 0.5"]
        self.run(self.choose(options))


@st.composite
def programs(draw, careful=True, max_steps=10):
    """Unless `careful`, a program may overwrite a value that reverse mode needs."""
    builder = _Builder(draw, careful)
    kinds = st.sampled_from(["write", "view", "arithmetic", "write", "view"])
    for kind in draw(st.lists(kinds, min_size=3, max_size=max_steps)):
        getattr(builder, kind)()
    return Program(tuple(builder.lines), len(builder.names))
