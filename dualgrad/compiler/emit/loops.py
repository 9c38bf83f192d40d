"""Emits fused loops and reductions, with explicit vectors along one of their variables."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from dualgrad.compiler.emit.transposes import emit_transpose
from dualgrad.compiler.plan.steps import Loop, Nest, Scalar, Store
from dualgrad.native.elementwise import FUNCTIONS, cast, cost_of, fail_if
from dualgrad.native.ir import BYTES, Value, scalar_of
from dualgrad.native.kernel import PARALLEL_CYCLES, Kernel, Target

#: More single-precision terms than this in one running sum are added in double precision.
LONG_SUM = 256


@dataclass(frozen=True)
class _Axis:
    #: The nest's variable whose strides it has. Others may have been merged into it.
    variable: int
    extent: int
    reduced: bool


def emit_loop(step: Loop, target: Target) -> list[Kernel]:
    """One kernel for all small nests, and one for each that is worth sharing among threads."""
    kernels, serial = [], Kernel()
    for nest in step.nests:
        emitter = _Emitter(nest, target)
        if emitter.is_parallel:
            kernels.append(Kernel())
        emitter.emit(kernels[-1] if emitter.is_parallel else serial)
    kernels += [serial] if serial.buffers else []
    for kernel in kernels:
        kernel.ret(0)
    return kernels


class _Emitter:
    def __init__(self, nest: Nest, target: Target) -> None:
        self.nest, self.scalars = nest, nest.scalars()
        places = [store.place for store in nest.stores]
        self.accesses = [*(x for x in self.scalars if x.op in ("load", "index")), *places]
        self.varies: dict[Scalar, set[int]] = {}
        for scalar in (*self.scalars, *places):
            own = {variable for variable, stride in enumerate(scalar.strides) if stride}
            self.varies[scalar] = own.union(*(self.varies[arg] for arg in scalar.args))
        self.work = sum(cost_of(x.op) for x in self.scalars if x.op != "fill") + len(places)
        floats = [x.dtype for x in (*self.scalars, *places) if x.dtype.kind == "f"]
        widest = max(floats or [places[0].dtype], key=lambda dtype: dtype.itemsize)
        self.native = target.lanes(scalar_of(widest))

        axes = self._merged_axes()
        self.vector = min(filter(self._can_vectorise, axes), key=self._cost, default=None)
        self.axes = sorted(axes, key=lambda axis: (axis.reduced, axis is self.vector))
        self.lanes = min(self.vector.extent, self._unrolled(target)) if self.vector else 1
        self.cycles = (
            math.prod(nest.extents) * (self._cost(self.vector) if self.vector else self.work) / 2
        )
        scatters = any(place.args for place in places)
        self.is_parallel = (
            self.cycles > PARALLEL_CYCLES and not scatters and not self.axes[0].reduced
        )

    def _merged_axes(self) -> list[_Axis]:
        axes: list[_Axis] = []
        for variable, extent in enumerate(self.nest.extents):
            reduced = variable in self.nest.reduced
            if extent == 1:
                continue
            if axes and axes[-1].reduced == reduced:
                outer = axes[-1].variable
                if all(x.strides[outer] == x.strides[variable] * extent for x in self.accesses):
                    extent *= axes.pop().extent
            axes.append(_Axis(variable, extent, reduced))
        return axes

    def _can_vectorise(self, axis: _Axis) -> bool:
        """Lanes of one store must not collide."""
        places = [store.place for store in self.nest.stores if store.place.args]
        return not any(axis.variable in self.varies[place.args[0]] for place in places)

    def _cost(self, axis: _Axis) -> float:
        """Instructions per element, with vectors along this axis."""
        one_by_one = sum(not self._is_contiguous(x, axis) for x in self.accesses if x.op == "load")
        vectors = math.ceil(axis.extent / self.native) * (self.work + 1)
        folded = math.prod(self.nest.extents[v] for v in self.nest.reduced)
        return vectors / axis.extent + 2 * one_by_one + (8 / folded if axis.reduced else 0)

    def _is_contiguous(self, access: Scalar, axis: _Axis) -> bool:
        from_data = any(axis.variable in self.varies[arg] for arg in access.args)
        return access.strides[axis.variable] in (0, 1) and not from_data

    def _unrolled(self, target: Target) -> int:
        """A vector of several registers hides the latency of a chain of dependent instructions."""
        assert self.vector is not None
        simple = all(self._is_contiguous(x, self.vector) for x in self.accesses)
        if not simple or self.work > 120:
            return self.native
        if self.nest.reduced and self.work <= 12:
            return self.native * (
                8 if len(self.nest.stores) == 1 and not self.vector.reduced else 4
            )
        return self.native * 2

    # Loops

    def emit(self, code: Kernel) -> None:
        self.code, code.cycles = code, code.cycles + self.cycles
        code.pointers([x.buffer for x in self.accesses if x.buffer is not None])
        if axes := self._transposing_axes():
            source, target = self.accesses
            emit_transpose(code, source, target, axes, self.native, self.is_parallel)
        else:
            self._level(0, {}, {}, 1, ())

    def _transposing_axes(self) -> list[tuple[int, int]] | None:
        """The axes for `emit_transpose`, if the nest does nothing else."""
        (store, *others), long = self.nest.stores, [x for x in self.axes if x.extent >= self.native]
        if others or store.combine or len(self.scalars) != 1 or store.value.op != "load":
            return None
        units = [
            [x for x in long if y.strides[x.variable] == 1] for y in (store.value, store.place)
        ]
        if not all(units) or units[0][0] is units[1][0]:
            return None
        inner = (units[0][0], units[1][0])
        return [(x.variable, x.extent) for x in (*(x for x in self.axes if x not in inner), *inner)]

    def _level(
        self,
        depth: int,
        at: dict[int, Value],
        values: dict[Scalar, Value],
        lanes: int,
        totals: Sequence[Value],
    ) -> Sequence[Value]:
        """Emit the loops from `depth` inwards. `totals` are the running results of a reduction."""
        ahead = {axis.variable for axis in self.axes[depth:]}
        values, products = dict(values), self._fused_products()
        for scalar in self.scalars:  # Each in the outermost loop that it can stand in.
            if scalar not in values and scalar not in products and not self.varies[scalar] & ahead:
                values[scalar] = self._compute(scalar, at, values, lanes)
        if depth == len(self.axes):
            if totals:
                return [
                    self._fold(*pair, values, lanes)
                    for pair in zip(self.nest.stores, totals, strict=True)
                ]
            for store in self.nest.stores:
                self._store(store, values[store.value], at, values, lanes)
            return ()
        if totals or not self.axes[depth].reduced:
            return self._loop(depth, at, values, lanes, totals)
        across = self.vector is not None and self.vector.reduced
        empty = [
            self._nothing(store).splat(self.lanes if across else lanes)
            for store in self.nest.stores
        ]
        for store, total in zip(
            self.nest.stores, self._loop(depth, at, values, lanes, empty), strict=True
        ):
            total = total.folded(functools.partial(_combine, store)) if across else total
            self._store(store, cast(total, scalar_of(store.place.dtype)), at, values, lanes)
        return ()

    def _loop(
        self,
        depth: int,
        at: dict[int, Value],
        values: dict[Scalar, Value],
        lanes: int,
        totals: Sequence[Value],
    ) -> Sequence[Value]:
        axis, code = self.axes[depth], self.code
        step = self.lanes if axis is self.vector else 1
        count, rest = divmod(axis.extent, step)
        shared = self.is_parallel and depth == 0

        def body(i: Value, *carried: Value) -> Sequence[Value]:
            place = {**at, axis.variable: i * step}
            return self._level(
                depth + 1, place, values, step if axis is self.vector else lanes, carried
            )

        def remainder() -> Sequence[Value]:
            place = {**at, axis.variable: code.constant("i64", count * step)}
            return self._level(depth + 1, place, values, rest, totals)

        if not shared:
            totals = code.loop(0, count, body, totals)
            return remainder() if rest else totals
        code.units = count
        code.loop(code.start, code.stop, body)
        if rest:
            with code.when(code.stop.equals(count)):
                remainder()
        return ()

    # Reductions

    def _is_long(self, store: Store) -> bool:
        terms = math.prod(self.nest.extents[v] for v in self.nest.reduced)
        across = self.vector is not None and self.vector.reduced
        limit = LONG_SUM * self.lanes if across else 4 * LONG_SUM
        return store.combine == "add" and store.value.dtype.name == "float32" and terms > limit

    def _fused_products(self) -> set[Scalar]:
        """Products that only a sum uses, which become part of a multiply-add."""
        stores = self.nest.stores
        if not self.nest.reduced or any(x.combine != "add" or self._is_long(x) for x in stores):
            return set()
        products = {x.value for x in stores if x.value.op == "mul" and x.value.dtype.kind == "f"}
        return products - {arg for scalar in self.scalars for arg in scalar.args}

    def _nothing(self, store: Store) -> Value:
        """The result of reducing no elements."""
        scalar = "double" if self._is_long(store) else scalar_of(store.place.dtype)
        top = math.inf if store.place.dtype.kind == "f" else 2 ** (8 * BYTES[scalar] - 1) - 1
        bottom = 0 if scalar == "i1" else -top - 1
        return self.code.constant(
            scalar, {"maximum": bottom, "minimum": top}.get(store.combine or "", 0)
        )

    def _fold(self, store: Store, total: Value, values: dict[Scalar, Value], lanes: int) -> Value:
        def widened(value: Value, padding: Value) -> Value:
            """A last, shorter vector is padded with what changes nothing."""
            value = cast(value, total.scalar).splat(lanes)
            if lanes == 1 and total.lanes > 1:
                return self.code.vector([value, *[padding] * (total.lanes - 1)])
            order = [min(i, lanes) for i in range(total.lanes)]
            return value if lanes == total.lanes else value.shuffle(order, padding.splat(lanes))

        nothing = self._nothing(store)
        if store.value not in values:
            a, b = (widened(values[arg], nothing) for arg in store.value.args)
            return a.fma(b, total)
        return _combine(store, total, widened(values[store.value], nothing))

    # Elements

    def _compute(
        self, scalar: Scalar, at: dict[int, Value], values: dict[Scalar, Value], lanes: int
    ) -> Value:
        kind, code = scalar_of(scalar.dtype), self.code
        args = [values[arg] for arg in scalar.args]
        if scalar.op == "fill":
            return code.constant(kind, scalar.params[0])
        if scalar.op == "cast":
            return cast(args[0], kind)
        if scalar.op == "index":
            first, step = cast(self._offset(scalar, at), kind), self._step(scalar)
            return first + code.vector(
                [code.constant(kind, i * step) for i in range(lanes if step else 1)]
            )
        if scalar.op != "load":
            return FUNCTIONS[scalar.op][1](*args, *scalar.params)
        addresses = self._addresses(scalar, at, values, lanes)
        if len(addresses) > 1 and self._step(scalar) == 2 and not scalar.args:
            evens = [*range(0, lanes, 2), *range(lanes + 1 + lanes % 2, 2 * lanes, 2)]
            low, high = (addresses[0].at(kind, i).load(kind, lanes) for i in (0, lanes - 1))
            return low.shuffle(evens, high)
        if len(addresses) == 1:
            return addresses[0].load(kind, lanes if self._step(scalar) else 1)
        return code.vector([address.load(kind) for address in addresses])

    def _step(self, access: Scalar) -> int:
        return access.strides[self.vector.variable] if self.vector else 0

    def _offset(self, access: Scalar, at: dict[int, Value]) -> Value:
        terms = (i * access.strides[v] for v, i in at.items() if access.strides[v])
        return sum(terms, self.code.constant("i64", access.offset))

    def _addresses(
        self, access: Scalar, at: dict[int, Value], values: dict[Scalar, Value], lanes: int
    ) -> list[Value]:
        """The address of the first lane if the others follow it or equal it, or else of each."""
        assert access.buffer is not None
        kind, step = scalar_of(access.dtype), self._step(access)
        first = self.code.buffers[access.buffer].at(kind, self._offset(access, at))
        if access.args:
            index, (bound, stride) = values[access.args[0]], access.params
            fail_if(index.compare("uge", bound))
            if index.lanes > 1:
                return [first.at(kind, index.lane(i) * stride + i * step) for i in range(lanes)]
            first = first.at(kind, index * stride)
        return [first] if step in (0, 1) else [first.at(kind, i * step) for i in range(lanes)]

    def _store(
        self,
        store: Store,
        value: Value,
        at: dict[int, Value],
        values: dict[Scalar, Value],
        lanes: int,
    ) -> None:
        if store.combine and not self.nest.reduced:
            value = _combine(store, self._compute(store.place, at, values, lanes), value)
        addresses = self._addresses(store.place, at, values, lanes)
        if len(addresses) > 1:
            for i, address in enumerate(addresses):
                address.store(value.lane(i))
        elif self._step(store.place):
            addresses[0].store(value.splat(lanes))
        else:
            addresses[0].store(value.lane(value.lanes - 1))


def _combine(store: Store, total: Value, value: Value) -> Value:
    assert store.combine is not None
    return FUNCTIONS[store.combine][1](total, value)
