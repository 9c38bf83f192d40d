"""A small writer of LLVM IR, in which arithmetic on scalars and vectors reads as Python."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

SCALARS = {"float32": "float", "float64": "double", "int64": "i64", "int32": "i32", "bool": "i1"}
BYTES = {"float": 4, "double": 8, "i64": 8, "i32": 4, "i8": 1, "i1": 1, "ptr": 8}
_MANGLED = {"float": "f32", "double": "f64"}


def scalar_of(dtype: np.dtype[Any]) -> str:
    return SCALARS[dtype.name]


def type_of(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


Operator = Callable[["Value", "Value | float"], "Value"]


def _arithmetic(on_floats: str, on_integers: str, swap: bool = False) -> Operator:
    def method(self: Value, other: Value | float) -> Value:
        a, b = self.code.matched(self, other)[:: -1 if swap else 1]
        name = on_floats if a.is_float else on_integers
        return self.code.emit(a.scalar, a.lanes, f"{name} {a}, {b.name}")

    return method


def _comparison(on_floats: str, on_integers: str) -> Operator:
    return lambda self, other: self.compare(on_floats if self.is_float else on_integers, other)


@dataclass(frozen=True, eq=False)
class Value:
    """A register or a constant. A scalar that meets a vector is broadcast."""

    code: Function
    scalar: str
    lanes: int
    name: str

    def __str__(self) -> str:
        return f"{type_of(self.scalar, self.lanes)} {self.name}"

    @property
    def is_float(self) -> bool:
        return self.scalar in _MANGLED

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__ = _comparison("olt", "slt"), _comparison("ole", "sle")
    __gt__, __ge__ = _comparison("ogt", "sgt"), _comparison("oge", "sge")
    equals, differs = _comparison("oeq", "eq"), _comparison("une", "ne")

    def __neg__(self) -> Value:
        if self.is_float:
            return self.code.emit(self.scalar, self.lanes, f"fneg {self}")
        return self.code.constant(self.scalar, 0) - self

    def parts(self, size: Value | int) -> Value:
        """How many parts of a size it takes to cover this count."""
        return (self + size - 1) // size

    def compare(self, condition: str, other: Value | float) -> Value:
        a, b = self.code.matched(self, other)
        return self.code.emit(
            "i1", a.lanes, f"{'f' if a.is_float else 'i'}cmp {condition} {a}, {b.name}"
        )

    def select(self, chosen: Value | float, otherwise: Value | float) -> Value:
        """Of a condition: `chosen` where it holds."""
        a, b = self.code.matched(chosen, otherwise, lanes=self.lanes)
        return self.code.emit(a.scalar, a.lanes, f"select {self}, {a}, {b}")

    def convert(self, instruction: str, scalar: str) -> Value:
        return self.code.emit(
            scalar, self.lanes, f"{instruction} {self} to {type_of(scalar, self.lanes)}"
        )

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """Call an LLVM intrinsic whose operands and result all have one type."""
        args = self.code.matched(self, *others)
        return self.code.call(
            f"llvm.{name}.{args[0].mangled}", args[0].scalar, *args, lanes=args[0].lanes
        )

    def fma(self, factor: Value | float, term: Value | float) -> Value:
        """`self * factor + term`, rounded once where the processor can."""
        return self.intrinsic("fmuladd", factor, term)

    @property
    def mangled(self) -> str:
        return (f"v{self.lanes}" if self.lanes > 1 else "") + _MANGLED.get(self.scalar, self.scalar)

    def splat(self, lanes: int) -> Value:
        if lanes == self.lanes:
            return self
        if not self.name.startswith("%"):
            return Value(self.code, self.scalar, lanes, f"splat ({self})")
        first = self.code.emit(
            self.scalar, lanes, f"insertelement {type_of(self.scalar, lanes)} poison, {self}, i32 0"
        )
        return first.shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The given lanes of this vector followed by another."""
        if list(order) == list(range(self.lanes)):
            return self
        if len(order) == 1:
            return self.lane(order[0])
        mask = f"<{len(order)} x i32> <{', '.join(f'i32 {i}' for i in order)}>"
        return self.code.emit(
            self.scalar, len(order), f"shufflevector {self}, {other or self}, {mask}"
        )

    def lane(self, i: int) -> Value:
        return (
            self
            if self.lanes == 1
            else self.code.emit(self.scalar, 1, f"extractelement {self}, i32 {i}")
        )

    def folded(self, combine: Callable[[Value, Value], Value], lanes: int = 1) -> Value:
        """Combine the halves of this vector until so many lanes are left."""
        if self.lanes <= lanes:
            return self
        half = self.lanes // 2
        low, high = self.shuffle(range(half)), self.shuffle(range(half, 2 * half))
        total = combine(low, high).folded(combine, lanes)
        return combine(total, self.lane(2 * half)) if self.lanes % 2 else total

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.code.call(f"llvm.vector.reduce.or.{self.mangled}", "i1", self)

    def at(self, scalar: str, offset: Value | int) -> Value:
        """Of a pointer: the address of an element."""
        element = "i8" if scalar == "i1" else scalar
        index = offset if isinstance(offset, Value) else f"i64 {offset}"
        return self.code.emit("ptr", 1, f"getelementptr {element}, {self}, {index}")

    def load(self, scalar: str, lanes: int = 1) -> Value:
        if scalar == "i1":
            return self.load("i8", lanes).differs(0)
        return self.code.emit(scalar, lanes, f"load {type_of(scalar, lanes)}, {self}, align 1")

    def prefetch_for_writing(self) -> None:
        """Of a pointer: start to fetch its line, which another core may hold."""
        hints = (self.code.constant("i32", hint) for hint in (1, 3, 1))
        self.code.call("llvm.prefetch.p0", "void", self, *hints)

    def word(self, index: Value | int, scalar: str = "i64") -> Value:
        """Of a pointer to 64-bit words: one of them."""
        return self.at("i64", index).load(scalar)

    def set_word(self, index: Value | int, value: Value | int) -> None:
        word = value if isinstance(value, Value) else self.code.constant("i64", value)
        self.at("i64", index).store(word)

    def store(self, value: Value) -> None:
        stored = value.convert("zext", "i8") if value.scalar == "i1" else value
        self.code.write(f"store {stored}, {self}, align 1")


def transposed(rows: list[Value]) -> list[Value]:
    """Transpose a square of vectors by swapping ever smaller blocks across the diagonal."""
    size, block = len(rows), len(rows) // 2
    while block:
        low = [j + size - block if j & block else j for j in range(size)]
        high = [j + size if j & block else j + block for j in range(size)]
        rows = [
            rows[i - block].shuffle(high, row) if i & block else row.shuffle(low, rows[i + block])
            for i, row in enumerate(rows)
        ]
        block //= 2
    return rows


class Function:
    """The text of one function. It is named by its text, so equal kernels are compiled once."""

    def __init__(self, returns: str, *parameters: str) -> None:
        self._numbers = itertools.count()
        self.returns = returns
        self.parameters = [Value(self, kind, 1, f"%a{i}") for i, kind in enumerate(parameters)]
        self.lines, self.block = ["start:"], "start"
        self.declarations: set[str] = set()

    def text(self, name: str) -> str:
        header = f"define {self.returns} @{name}({', '.join(map(str, self.parameters))}) #0 {{"
        return "\n".join([header, *self.lines, "  unreachable", "}"])

    def write(self, line: str) -> None:
        self.lines.append(f"  {line}")

    def emit(self, scalar: str, lanes: int, instruction: str) -> Value:
        value = Value(self, scalar, lanes, f"%v{next(self._numbers)}")
        self.lines.append(f"  {value.name} = {instruction}")
        return value

    def constant(self, scalar: str, number: Any) -> Value:
        if scalar in _MANGLED:  # LLVM spells both widths as the bits of a double.
            with np.errstate(over="ignore"):
                rounded = np.float32(number) if scalar == "float" else number
            return Value(self, scalar, 1, f"0x{struct.pack('>d', rounded).hex()}")
        return Value(
            self, scalar, 1, str(bool(number)).lower() if scalar == "i1" else str(int(number))
        )

    def vector(self, values: Sequence[Value]) -> Value:
        """A vector of scalars."""
        scalar, lanes = values[0].scalar, len(values)
        if lanes == 1:
            return values[0]
        if not any(value.name.startswith("%") for value in values):
            return Value(self, scalar, lanes, f"<{', '.join(map(str, values))}>")
        result = Value(self, scalar, lanes, "poison")
        for i, value in enumerate(values):
            result = self.emit(scalar, lanes, f"insertelement {result}, {value}, i32 {i}")
        return result

    def matched(self, *operands: Value | float, lanes: int = 1) -> list[Value]:
        """Values and numbers as values of one type."""
        values = [x for x in operands if isinstance(x, Value)]
        scalar, lanes = values[0].scalar, max(lanes, *[value.lanes for value in values])
        return [
            (x if isinstance(x, Value) else self.constant(scalar, x)).splat(lanes) for x in operands
        ]

    def call(self, function: str | Value, returns: str, *args: Value, lanes: int = 1) -> Value:
        """Call a function by its name or through a pointer."""
        result = type_of(returns, lanes)
        if isinstance(function, str):
            types = ", ".join(type_of(arg.scalar, arg.lanes) for arg in args)
            self.declarations.add(f"declare {result} @{function}({types})")
        target = f"@{function}" if isinstance(function, str) else function.name
        instruction = f"call {result} {target}({', '.join(map(str, args))})"
        if returns != "void":
            return self.emit(returns, lanes, instruction)
        self.write(instruction)
        return Value(self, returns, 1, "")

    def stack(self, scalar: str, count: int) -> Value:
        """Scratch memory for the length of the call."""
        pointer = Value(self, "ptr", 1, f"%v{next(self._numbers)}")
        self.lines[0] += f"\n  {pointer.name} = alloca {scalar}, i64 {count}, align 64"
        return pointer

    def scratch(self, scalar: str, count: Value) -> Value:
        """`stack`, of a size that is known only as it runs. Call it outside any loop."""
        return self.emit("ptr", 1, f"alloca {scalar}, {count}")

    def new_block(self) -> str:
        return f"b{next(self._numbers)}"

    def enter(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def ret(self, value: Value | int) -> None:
        self.write(
            f"ret {value if isinstance(value, Value) else self.constant(self.returns, value)}"
        )
        self.enter(self.new_block())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        inside, after = self.new_block(), self.new_block()
        self.write(f"br {condition}, label %{inside}, label %{after}")
        self.enter(inside)
        yield
        self.write(f"br label %{after}")
        self.enter(after)

    def repeat(
        self, initial: Sequence[Value], body: Callable[..., tuple[Value, Sequence[Value]]]
    ) -> Sequence[Value]:
        """Run `body(*values) -> (go on?, new values)` at least once, and return its last values."""
        before, inside, after = self.block, self.new_block(), self.new_block()
        self.write(f"br label %{inside}")
        self.enter(inside)
        first = len(self.lines)
        current = [self.emit(value.scalar, value.lanes, "phi") for value in initial]
        go_on, updated = body(*current)
        for i, (value, old, new) in enumerate(zip(current, initial, updated, strict=True)):
            sources = f"[{old.name}, %{before}], [{new.name}, %{self.block}]"
            self.lines[first + i] = (
                f"  {value.name} = phi {type_of(old.scalar, old.lanes)} {sources}"
            )
        self.write(f"br {go_on}, label %{inside}, label %{after}")
        self.enter(after)
        return updated

    def loop(
        self,
        start: Value | int,
        stop: Value | int,
        body: Callable[..., Sequence[Value] | None],
        carried: Sequence[Value] = (),
    ) -> Sequence[Value]:
        """`for i in range(start, stop): carried = body(i, *carried)`, where start < stop."""
        first = start if isinstance(start, Value) else self.constant("i64", start)
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= 1:
            return (body(first, *carried) or ()) if stop > start else carried

        def step(i: Value, *values: Value) -> tuple[Value, Sequence[Value]]:
            results, following = body(i, *values) or (), i + 1
            return following < stop, [following, *results]

        return self.repeat([first, *carried], step)[1:]

    def each(
        self,
        start: Value | int,
        stop: Value,
        body: Callable[..., Sequence[Value] | None],
        carried: Sequence[Value] = (),
    ) -> Sequence[Value]:
        """`loop`, over a range that may be empty."""
        places = [self.stack(value.scalar, value.lanes) for value in carried]

        def keep(values: Sequence[Value]) -> None:
            for place, value in zip(places, values, strict=True):
                place.store(value)

        keep(carried)
        with self.when(stop > start):
            keep(self.loop(start, stop, body, carried))
        return [place.load(x.scalar, x.lanes) for place, x in zip(places, carried, strict=True)]
