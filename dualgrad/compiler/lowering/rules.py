"""The registry of rules that lower a primitive."""

from __future__ import annotations

from collections.abc import Callable

from dualgrad.compiler.graph import Node

# A rule gets the graph, the result's shape, the operands and the parameters. None declines.
Rule = Callable[..., Node | None]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register
