"""Reads `derivatives.yaml`. Its header gives the syntax."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib import resources


class TableError(Exception):
    """An entry of the table is malformed."""


@dataclass(frozen=True)
class Formula:
    """The gradients of one or more operands."""

    operands: tuple[str, ...]
    text: str
    #: The file, the line and the operator, for messages.
    place: str

    def parse(self) -> ast.expr:
        try:
            return ast.parse(
                "zeros_like(grad)" if self.text == "0" else self.text, mode="eval"
            ).body
        except SyntaxError as error:
            raise TableError(f"{self.place}: {error.msg} in {self.text!r}") from None


@dataclass
class Entry:
    """All that the table says of one primitive."""

    place: str
    formulas: list[Formula] = field(default_factory=list)
    #: Groups of operands; the primitive is linear in each group with the others held still.
    linear: list[tuple[str, ...]] = field(default_factory=list)
    holomorphic: bool = True
    jvp: Formula | None = None


def parse_table(text: str, filename: str) -> Iterator[tuple[str, Entry]]:
    """The entries of a table by name. Composing, unlike loading, keeps lines and leaves text be."""
    import yaml  # Loaded with the first derivative, to keep `import dualgrad` quick.

    document = yaml.compose(text, yaml.CBaseLoader)
    for name, fields in document.value if document else ():
        entry = Entry(f"{filename}:{name.start_mark.line + 1}: {name.value}")
        for key, value in fields.value:
            place = f"{filename}:{key.start_mark.line + 1}: {name.value}"
            if key.value == "linear":
                entry.linear.append(_names(value.value))
            elif key.value == "multilinear":
                entry.linear += [(operand,) for operand in _names(value.value)]
            elif key.value == "holomorphic":
                entry.holomorphic = value.value != "false"
            elif key.value == "jvp":
                entry.jvp = Formula((), value.value, place)
            else:
                entry.formulas.append(Formula(_names(key.value), value.value, place))
        yield name.value, entry


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


@cache
def table() -> dict[str, Entry]:
    """The built-in entries."""
    entries: dict[str, Entry] = {}
    file = resources.files("dualgrad") / "derivatives.yaml"
    for name, entry in parse_table(file.read_text("utf-8"), file.name):
        if entries.setdefault(name, entry) is not entry:
            raise TableError(f"{entry.place}: there is already an entry of this name")
    return entries
