"""The tape as a graph in Graphviz's DOT language."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dualgrad.autograd.rule import Output
from dualgrad.core import tree
from dualgrad.core.aliasing import refresh
from dualgrad.core.node import Leaf, Node
from dualgrad.core.tensor import Tensor

# In a label, Graphviz reads backslash escapes and HTML entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def _label(lines: Sequence[str]) -> str:
    printable = ("".join(c if c.isprintable() else repr(c)[1:-1] for c in line) for line in lines)
    return "\\n".join(line.translate(_ESCAPES) for line in printable)


def to_dot(tensor: Tensor | Sequence[Tensor], names: Mapping[str, Tensor] | None = None) -> str:
    """The history of one or more tensors, as text for Graphviz's `dot`.

    `names` labels tensors in it, as `dict(model.named_parameters())` does.
    """
    roots = []
    for each in tree.leaves(tensor):
        if not isinstance(each, Tensor):
            raise TypeError(f"to_dot: expected a tensor, got {type(each).__name__}")
        if (root := refresh(each)._node) is None:
            raise RuntimeError(
                "to_dot: this tensor has no history; compute it from leaves that require grad, "
                "outside no_grad() and func.grad"
            )
        roots.append(root)
    titles = {refresh(each)._node: str(name) for name, each in (names or {}).items()}
    nodes: list[Node] = list(dict.fromkeys(roots))
    numbers = {node: number for number, node in enumerate(nodes)}
    lines = ["digraph tape {", "  node [shape=box];"]
    for node in nodes:  # The list grows as the loop finds more.
        text = [titles[node]] if node in titles else []
        if not isinstance(node, Leaf):
            text.append(f"result {node.position}" if isinstance(node, Output) else node.name())
        if node.shape is not None:
            text.append(f"{node.dtype} {list(node.shape)}")
        shape = ", shape=ellipse" if isinstance(node, Leaf) else ""
        lines.append(f'  n{numbers[node]} [label="{_label(text)}"{shape}];')
        for edge in filter(None, node.edges):
            if edge not in numbers:
                numbers[edge] = len(nodes)
                nodes.append(edge)
            lines.append(f"  n{numbers[edge]} -> n{numbers[node]};")
    return "\n".join([*lines, "}\n"])
