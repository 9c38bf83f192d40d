"""Decides which nodes get a buffer. The others are computed inside their users' loops."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dualgrad.compiler.graph import WINDOWS, Node, layout_of
from dualgrad.native.elementwise import CHECKS, NATIVE_DTYPES, cost_of

#: The kinds of node that a loop can compute one element of.
INLINE = ("fill", "iota", "map", "view", "reshape", "cat", "gather")

# A node that would be computed several times is stored, unless it stays within all of these.
CHEAP_WORK, CHEAP_READS, CHEAP_REPEATS = 6, 2, 4
# Bounds on one expression, which keep compilation linear in the size of the graph.
MAX_WORK, MAX_DEPTH, MAX_CUTS = 160, 48, 8


@dataclass
class Tree:
    """What it takes to compute one element of a node from stored ones."""

    #: Each buffer that is read, and whether only at the same flat position.
    reads: dict[Node, bool]
    work: int = 0
    depth: int = 0
    #: How many boundaries between the parts of a `cat` there are, each of which splits the loops.
    cuts: int = 0
    may_fail: bool = False


def in_memory(node: Node) -> Sequence[Node]:
    """The arguments that a node can read only from a buffer."""
    if node.op in ("reshape", "contract", "external") or node.dtype not in NATIVE_DTYPES:
        return [arg for arg in node.args if arg.size]
    return node.args[:1] if node.op == "gather" else ()


class Storing:
    """The set `stored`, and the `Tree` of each node given that set."""

    def __init__(self, nodes: Sequence[Node], results: Iterable[Node]) -> None:
        self.stored = {node for node in nodes if node.op not in INLINE} | set(results)
        self.stored.update(layout_of(arg).root for node in nodes for arg in in_memory(node))
        self.trees: dict[Node, Tree] = {}
        repeats = _repeats(nodes)
        for node in nodes:
            # Loops can be cut only along one variable at a time, and not one that is reduced.
            if node.op == "reduce" or (node.op == "view" and not _is_aligned(node)):
                self._store_if(self.use(node.args[0]).cuts > 0, node.args[0])
            if node.op in ("update", "scatter"):  # The result may take over the base's buffer.
                for arg in node.args[1:]:
                    self._store_if(node.args[0] in self.use(arg).reads, arg)
            tree = self.trees[node] = self._tree(node)
            if node.args and node.op not in WINDOWS:
                cheap = tree.work <= CHEAP_WORK and len(tree.reads) <= CHEAP_READS and not tree.cuts
                too_big = tree.work > MAX_WORK or tree.depth > MAX_DEPTH or tree.cuts > MAX_CUTS
                self._store_if(too_big or repeats[node] > (CHEAP_REPEATS if cheap else 1), node)
        for node in nodes:
            self.trees[node] = self._tree(node)

    def _store_if(self, condition: bool, node: Node) -> None:
        if condition:
            self.stored.add(layout_of(node).root)

    def use(self, node: Node) -> Tree:
        """The node's tree as its users see it."""
        return Tree({node: True}) if node in self.stored else self.trees[node]

    def _tree(self, node: Node) -> Tree:
        tree, loaded = Tree({}), in_memory(node)
        keeps_place = node.op in ("map", "reduce") or (node.op == "view" and _keeps_order(node))
        parts = [Tree({layout_of(arg).root: False}) for arg in loaded]
        computed = [arg for arg in dict.fromkeys(node.args) if arg.size and arg not in loaded]
        for below in [*parts, *map(self.use, computed)]:
            for buffer, same in below.reads.items():
                tree.reads[buffer] = same and keeps_place and tree.reads.get(buffer, True)
            tree.work, tree.cuts = tree.work + below.work, tree.cuts + below.cuts
            tree.depth = max(tree.depth, below.depth + 1)
            tree.may_fail |= below.may_fail
        if node.op == "map":
            tree.work += cost_of(node.params[0])
            tree.may_fail |= node.params[0] in CHECKS
        elif node.op == "cat":
            tree.cuts += len(node.args) - 1
        elif node.op == "gather":
            tree.work, tree.may_fail = tree.work + CHEAP_WORK + 1, True
        return tree


def _repeats(nodes: Sequence[Node]) -> dict[Node, float]:
    """How often each element of a node is asked for."""
    asked: dict[Node, float] = defaultdict(float)
    for node in reversed(nodes):
        asked[node] = round(asked[node], 6)
        for arg in dict.fromkeys(node.args):
            asked[arg] += asked[node] * node.size / arg.size if node.op == "view" else 1
    return asked


def _is_aligned(view: Node) -> bool:
    """Whether each of the argument's indices follows at most one of the view's."""
    return all(sum(map(bool, row)) <= 1 for row in view.params[1])


def _keeps_order(view: Node) -> bool:
    """Whether a view only adds or drops dimensions of size 1."""
    (arg,), (offsets, matrix) = view.args, view.params
    rows = [row for row, size in zip(matrix, arg.shape, strict=True) if size != 1]
    dims = [dim for dim, size in enumerate(view.shape) if size != 1]
    units = [tuple([int(d == dim) for d in range(len(view.shape))]) for dim in dims]
    return view.size == arg.size and not any(offsets) and rows == units
