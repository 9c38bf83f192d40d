"""Orders the stored nodes, and merges those that one loop can compute together."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dualgrad.compiler.graph import Layout, Node, layout_of, reachable, squeezed
from dualgrad.compiler.plan.nests import Body, nests
from dualgrad.compiler.plan.steps import External, Loop, Product, Step, Store
from dualgrad.compiler.plan.storing import INLINE, Storing
from dualgrad.native.elementwise import NATIVE_DTYPES

# Bounds on one loop, past which it would run out of registers or take long to compile.
MAX_MEMBERS, MAX_REDUCTIONS, MAX_WORK, MAX_CUTS = 24, 4, 400, 32


@dataclass(eq=False)
class _Group:
    """Stored nodes that one step computes."""

    #: The loop's extents and reduced variables; None if nothing can join.
    domain: Any
    position: int
    members: list[Node] = field(default_factory=list)
    reads: dict[Node, bool] = field(default_factory=dict)
    work: int = 0
    cuts: int = 0
    #: Whether another group reads from it, so that it cannot be put off.
    is_read: bool = False


def _domain(node: Node) -> Any:
    if node.op == "reduce":
        shape, dims = node.args[0].shape, node.params[1]
        return squeezed(shape), tuple([len(squeezed(shape[:dim])) for dim in dims])
    return (squeezed(node.shape), ()) if node.op in INLINE and node.dtype in NATIVE_DTYPES else None


class _Fusion:
    def __init__(self, nodes: Sequence[Node], results: Sequence[Node]) -> None:
        self.storing = Storing(nodes, results)
        self.group_of: dict[Node, _Group] = {}
        #: The last group of each domain that read a buffer. All scalar loops count as neighbours.
        self._neighbour: dict[tuple[Node | None, Any], _Group] = {}
        self._clock = itertools.count()
        for node in nodes:
            if node in self.storing.stored and node.op not in ("input", "array"):
                self._place(node)
        self.groups = sorted(set(self.group_of.values()), key=lambda group: group.position)
        self.needed = {*results, *(buffer for group in self.groups for buffer in group.reads)}

    def _place(self, node: Node) -> None:
        if node.op == "result":
            self.group_of[node] = self.group_of[node.args[0]]
            self.group_of[node].members.append(node)
            return
        tree, domain = self.storing.trees[node], _domain(node)
        producers = {self.group_of[buffer] for buffer in tree.reads if buffer in self.group_of}
        keys: list[Any] = [(x, domain) for x in tree.reads if x.size >= node.size and domain]
        keys += [(None, domain)] * (domain == ((), ()))
        candidates = producers | {self._neighbour[key] for key in keys if key in self._neighbour}
        for group in sorted(candidates, key=lambda each: (each not in producers, -each.position)):
            in_time = all(other.position <= group.position for other in producers)
            if self._fits(node, domain, group) and (in_time or not group.is_read):
                group.position = group.position if in_time else next(self._clock)
                break
        else:
            group = _Group(domain, next(self._clock))
        for buffer, same in tree.reads.items():
            if self.group_of.get(buffer) is not group:
                group.reads[buffer] = same and group.reads.get(buffer, True)
        for producer in producers - {group}:
            producer.is_read = True
        group.members.append(node)
        group.work, group.cuts = group.work + tree.work, group.cuts + tree.cuts
        self.group_of[node] = group
        self._neighbour.update(dict.fromkeys(keys, group))

    def _fits(self, node: Node, domain: Any, group: _Group) -> bool:
        tree = self.storing.trees[node]
        if domain is None or group.domain != domain:
            return False
        inside = [same for buffer, same in tree.reads.items() if self.group_of.get(buffer) is group]
        return (
            (not inside if domain[1] else all(inside))
            and len(group.members) < (MAX_REDUCTIONS if domain[1] else MAX_MEMBERS)
            and group.work + tree.work <= MAX_WORK
            and group.cuts + tree.cuts <= MAX_CUTS
        )

    def steps(self, group: _Group) -> list[Step]:
        node = group.members[0]
        if group.domain is not None:
            return [self._loop(group)]
        if node.op == "contract":
            return [Product(group.reads, [node], False, *map(layout_of, node.args))]
        if node.op in ("update", "scatter"):
            return [self._start_from_base(node), self._overwrite(node)]
        results = {x.params[0]: x for x in group.members[1:]}
        if node.op != "external" or not node.params[0].multiple:
            results = {0: node}
        operands = [layout_of(arg) for arg in node.args]
        return [External(group.reads, [*results.values()], True, node, operands, results)]

    def _loop(self, group: _Group) -> Loop:
        written = [node for node in group.members if node in self.needed]

        def stores(body: Body) -> list[Store]:
            found = []
            for node in written:
                source, combine = (node.args[0], node.params[0]) if reduced else (node, None)
                index = body.index(source.shape)
                kept = [
                    (0,) * body.width if n == 1 else i
                    for i, n in zip(index, node.shape, strict=True)
                ]
                place = body.load(layout_of(node), tuple(kept))
                found.append(Store(place, body.value(source, index), combine))
            return found

        extents, reduced = group.domain
        may_fail = any(self.storing.trees[node].may_fail for node in group.members)
        return Loop(group.reads, written, may_fail, nests(extents, group.reads, stores, reduced))

    def _start_from_base(self, node: Node) -> Loop:
        base = node.args[0]
        tree = self.storing.use(base)
        loop = copy_loop(base, layout_of(node), tree.reads)
        loop.may_fail = tree.may_fail
        return loop

    def _overwrite(self, node: Node) -> Loop:
        trees = [self.storing.use(arg) for arg in node.args[1:]]
        reads = {buffer: False for tree in trees for buffer in tree.reads}
        values = node.args[-1]

        def stores(body: Body) -> list[Store]:
            index = body.index(values.shape)
            if node.op == "update":
                return [
                    Store(body.load(Layout(node, *node.params), index), body.value(values, index))
                ]
            combine, dim = node.params
            data = (dim, node.shape[dim], body.value(node.args[1], index))
            return [
                Store(body.load(layout_of(node), index, data), body.value(values, index), combine)
            ]

        may_fail = node.op == "scatter" or any(tree.may_fail for tree in trees)
        return Loop(reads, [node], may_fail, nests(squeezed(values.shape), reads, stores))


def copy_loop(source: Node, target: Layout, reads: dict[Node, bool]) -> Loop:
    """A loop that writes a node's values to a place."""

    def stores(body: Body) -> list[Store]:
        index = body.index(source.shape)
        return [Store(body.load(target, index), body.value(source, index))]

    found = nests(squeezed(source.shape), reads, stores)
    return Loop(reads, [target.root], False, found, source if source in reads else None)


def schedule(results: Sequence[Node]) -> list[Step]:
    """Steps after which each of the given nodes, none of which is a window, is in its buffer."""
    fusion = _Fusion(reachable(results), results)
    return [step for group in fusion.groups for step in fusion.steps(group)]
