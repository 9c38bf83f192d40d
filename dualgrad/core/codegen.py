"""Turns generated source into ordinary Python functions that show in tracebacks."""

from __future__ import annotations

import linecache
import zlib
from collections.abc import Iterable
from types import FunctionType
from typing import Any


def define(
    name: str, source: str, namespace: dict[str, Any], remember: bool = True
) -> FunctionType:
    """Run `source` in `namespace` and return its function `name`.

    With `remember`, the text is kept for good, and `inspect.getsource` prints it.
    """
    filename = f"<dualgrad {name} {zlib.crc32(source.encode()):08x}>"
    if remember:
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    exec(compile(source, filename, "exec"), namespace)
    function: FunctionType = namespace.pop(name)
    return function


def function_source(name: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    """The source of a function with the given lines."""
    return "".join([f"def {name}({', '.join(parameters)}):\n", *(f"    {line}\n" for line in body)])


def tuple_source(items: Iterable[str]) -> str:
    """The source of a tuple of any length."""
    return "(" + "".join(f"{item}, " for item in items).rstrip() + ")"
