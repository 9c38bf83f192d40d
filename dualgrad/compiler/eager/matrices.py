"""The kernel of a function of matrices, for any size of them. See Note [Eager fusion].

The function is traced with a different prime for each letter of its operands' cores. So a node's
shape tells its letters, and a view has nothing to do: an element is found by its letters alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from dualgrad.compiler.eager.pointwise import computed
from dualgrad.compiler.graph import WINDOWS, Graph, Node, reachable
from dualgrad.core.types import Shape
from dualgrad.native import products
from dualgrad.native.elementwise import FUNCTIONS, cost_of
from dualgrad.native.ir import Value, scalar_of
from dualgrad.native.items import Core, Job
from dualgrad.native.kernel import Kernel, Target
from dualgrad.native.memory import LINE, allocate_scratch

_PRIMES = (3, 5, 7, 11, 13, 17)
_NOTHING = {"add": 0.0, "maximum": -float("inf"), "minimum": float("inf")}


#: From a vector's number in a row to the place of its first element, and its value.
Vector = Callable[[Value], tuple[Value, Value]]


def example_sizes(cores: Sequence[str]) -> dict[str, int]:
    return dict(zip(dict.fromkeys("".join(cores)), _PRIMES, strict=False))


@dataclass(frozen=True)
class _Matrix:
    """A node in memory, with a stride in elements for each of its letters."""

    start: Value
    strides: dict[str, Value]


def _root(node: Node) -> Node:
    """What a node is a view of. That may only permute and repeat."""
    if node.op not in WINDOWS:
        return node
    (arg,) = node.args
    by_letters = tuple(tuple([int(n == size != 1) for n in node.shape]) for size in arg.shape)
    if node.params != ((0,) * len(arg.shape), by_letters) or not {*arg.shape} <= {1, *node.shape}:
        raise NotImplementedError("a view that moves or leaves out elements")
    return _root(arg)


class Items:
    """Writes the kernel. It raises `NotImplementedError` for a graph that it cannot do."""

    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        sizes: dict[str, int],
        target: Target,
    ) -> None:
        self._letter, self._target = {size: letter for letter, size in sizes.items()}, target
        self.dtype, self._kind = outputs[0].dtype, scalar_of(outputs[0].dtype)
        is_own = [x.op in ("map", "contract") and outputs.count(x) == 1 for x in outputs]
        outputs = [x if own else graph.copy(x) for x, own in zip(outputs, is_own, strict=True)]
        self._inputs, self._dense = inputs, set[Node]()
        self._stored = self._to_store(reachable(outputs), outputs)
        is_alike = all(x.args and x.size > 1 and x.dtype == self.dtype for x in self._stored)
        if graph.effects or not is_alike:
            raise NotImplementedError("a check, a constant, a single number or another dtype")
        self.results = [Core(self._letters(x.shape), x.dtype) for x in outputs]
        self.steps = [self._letters((*x.shape, *x.args[0].shape), once=True) for x in self._stored]
        self.code = Kernel()
        self._job = Job(self.code.table, [*self.arguments, *self.results])
        self._sizes = {letter: self._job.size(letter).load("i64") for letter in sizes}
        self._emit(outputs)

    @property
    def arguments(self) -> list[Core]:
        return [Core(self._letters(x.shape), x.dtype, x in self._dense) for x in self._inputs]

    def _letters(self, shape: Shape, once: bool = False) -> str:
        sizes = [size for size in (dict.fromkeys(shape) if once else shape) if size != 1]
        if len({*sizes} & self._letter.keys()) < len(sizes) or len(sizes) > 2 + once:
            raise NotImplementedError("a dimension that is none of the operands'")
        return "".join(map(self._letter.__getitem__, sizes))

    @staticmethod
    def _to_store(nodes: list[Node], outputs: Sequence[Node]) -> list[Node]:
        """The others are computed again wherever they are used."""
        stored = {*outputs}
        for node in nodes:
            if node.op in ("contract", "reduce") or (
                node.op == "map" and cost_of(node.params[0]) >= 20
            ):
                stored.add(node)
            if node.op == "contract":
                stored.update(x for x in map(_root, node.args) if x.op != "input")
        return [node for node in nodes if node in stored]

    def _contiguous(self, node: Node) -> tuple[dict[str, Value], Value]:
        """Its strides, and its number of elements."""
        strides, count = {}, self.code.constant("i64", 1)
        for letter in reversed(self._letters(node.shape)):
            strides[letter], count = count, count * self._sizes[letter]
        return strides, count

    def _emit(self, outputs: Sequence[Node]) -> None:
        code, job, kind = self.code, self._job, self._kind
        steps = {"contract": self._product, "reduce": self._reduce, "map": self._map}
        layouts = {node: self._contiguous(node) for node in self._stored}
        offsets, total = {}, code.constant("i64", 0)
        for node in self._stored:
            if node not in outputs:
                offsets[node] = total
                total += (layouts[node][1] * self.dtype.itemsize).parts(LINE) * LINE
        memory, scratch = allocate_scratch(total)

        def item(number: Value) -> None:
            self._matrices: dict[Node, _Matrix] = {}
            for i, node in enumerate(self._inputs):
                strides = {x: job.strides(i).word(d) for d, x in enumerate(job.cores[i].letters)}
                self._matrices[node] = _Matrix(job.walk(i).address_of(number), strides)
            for node, (strides, count) in layouts.items():
                if node in offsets:
                    start = scratch.at("i8", offsets[node])
                else:
                    data = job.walk(len(self._inputs) + outputs.index(node)).data()
                    start = data.at(kind, number * count)
                steps[node.op](node, start)
                self._matrices[node] = _Matrix(start, strides)

        code.loop(code.start, code.stop, item)
        code.call("free", "void", memory)
        code.ret(0)

    def _product(self, node: Node, result: Value) -> None:
        zero, operands = self.code.constant("i64", 0), []
        for arg in node.args:
            matrix = self._matrices[_root(arg)]
            strides = [matrix.strides.get(x, zero) for x in self._letters(arg.shape)]
            operands.append((matrix.start, *strides))
        sizes = [self._sizes[x] for x in self._letters((*node.args[0].shape, node.shape[-1]), True)]
        kernel = self._job.helper().load("ptr")
        products.emit_call(kernel, self._kind, self._target, result, operands, sizes)

    def _map(self, node: Node, result: Value) -> None:
        width = self._sizes[self._letters(node.shape)[-1]]

        def row(i: Value, lanes: int, vector: Vector) -> None:
            def store(j: Value) -> None:
                first, value = vector(j)
                result.at(self._kind, i * width + first).store(value.splat(lanes))

            self.code.loop(0, width.parts(lanes), store)

        self._each_row(node, row)

    def _reduce(self, node: Node, result: Value) -> None:
        code, name, inner = self.code, node.params[0], self._letters(node.args[0].shape)[-1]
        if inner in self._letters(node.shape):
            raise NotImplementedError("a reduction of columns")
        combine, nothing = FUNCTIONS[name][1], code.constant(self._kind, _NOTHING[name])

        def row(i: Value, lanes: int, vector: Vector) -> None:
            def fold(j: Value, total: Value) -> Sequence[Value]:
                first, value = vector(j)
                places = code.vector([code.constant("i32", k) for k in range(lanes)])
                is_new = places >= (j * lanes - first).convert("trunc", "i32")
                return [combine(total, is_new.select(value, nothing))]

            (total,) = code.loop(0, self._sizes[inner].parts(lanes), fold, [nothing.splat(lanes)])
            result.at(self._kind, i).store(total.folded(combine))

        self._each_row(node.args[0], row)

    def _each_row(self, node: Node, body: Callable[[Value, int, Vector], None]) -> None:
        """A row goes in vectors, the last of which overlaps the one before, if it is that long."""
        *outer, inner = [*self._letters(node.shape)]
        width, most = self._sizes[inner], self._target.lanes(self._kind)

        def row(lanes: int, i: Value) -> None:
            def vector(j: Value) -> tuple[Value, Value]:
                first = (j * lanes).intrinsic("smin", width - lanes)
                return first, self._value(node, at | {inner: first}, inner, lanes, {**known})

            at, known = dict.fromkeys(outer, i), dict[Node, Value]()
            self._hoist(node, at, inner, known)
            body(i, lanes, vector)

        for lanes, applies in ((most, width >= most), (1, width < most)):
            with self.code.when(applies):
                self.code.loop(0, self._sizes[outer[0]] if outer else 1, partial(row, lanes))

    def _hoist(
        self, node: Node, at: dict[str, Value], inner: str, known: dict[Node, Value]
    ) -> None:
        """Compute what stays the same along a row."""
        node = _root(node)
        if inner not in self._letters(node.shape):
            self._value(node, at, inner, 1, known)
        elif node not in self._matrices:
            for arg in node.args:
                self._hoist(arg, at, inner, known)

    def _value(
        self, node: Node, at: dict[str, Value], inner: str, lanes: int, known: dict[Node, Value]
    ) -> Value:
        node = _root(node)
        if node in known:
            return known[node]
        kind, letters = scalar_of(node.dtype), self._letters(node.shape)
        if matrix := self._matrices.get(node):
            if inner in letters[:-1]:
                raise NotImplementedError("a transposed operand")
            if inner in letters:
                self._dense.add(node)
            offsets = [at[x] if x == inner else at[x] * matrix.strides[x] for x in letters]
            place = reduce(lambda p, offset: p.at(kind, offset), offsets, matrix.start)
            known[node] = place.load(kind, lanes if inner in letters else 1)
        elif node.op in ("map", "fill") or (node.op == "array" and not letters):
            args = [self._value(arg, at, inner, lanes, known) for arg in node.args]
            known[node] = computed(self.code, node, args)
        else:
            raise NotImplementedError(node.op)
        return known[node]
