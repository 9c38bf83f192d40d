"""Nested tuples, lists and dicts, taken apart into their leaves and put together again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

_CONTAINERS = (tuple, list, dict)


def leaves(tree: Any) -> list[Any]:
    """Everything in a tree that is not a container, in order."""
    if isinstance(tree, _CONTAINERS):
        children = tree.values() if isinstance(tree, dict) else tree
        return [leaf for child in children for leaf in leaves(child)]
    return [tree]


def tree_map(function: Callable[..., Any], tree: Any, *others: Any) -> Any:
    """Apply a function to each leaf, and to the matching leaves of trees of the same structure."""
    if not isinstance(tree, _CONTAINERS):
        return function(tree, *others)
    for other in others:
        if not _same_container(tree, other):
            raise ValueError(f"containers differ: {_outline(tree)} and {_outline(other)}")
    if isinstance(tree, dict):
        mapped = tree.copy()
        for key, child in tree.items():
            mapped[key] = tree_map(function, child, *(other[key] for other in others))
        return mapped
    children = list(map(functools.partial(tree_map, function), tree, *others))
    return getattr(tree, "_make", type(tree))(children)


def with_leaves(tree: Any, new_leaves: Iterable[Any]) -> Any:
    """A tree of the same structure with other leaves."""
    remaining = iter(new_leaves)
    return tree_map(lambda _: next(remaining), tree)


def _same_container(tree: Any, other: Any) -> bool:
    if isinstance(tree, dict):
        return isinstance(other, dict) and tree.keys() == other.keys()
    return isinstance(other, (tuple, list)) and len(tree) == len(other)


def _outline(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with keys {list(tree)}"
    length = f" of {len(tree)}" if isinstance(tree, (tuple, list)) else ""
    return f"a {type(tree).__name__}{length}"
