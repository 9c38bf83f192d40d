"""Compiles a function, with its backward passes and updates, to native code.

`trace` runs it once and records a `graph`; `plan` fuses that into steps and places their buffers;
`native` emits the steps through LLVM; `variant` wraps the `program` in guards.
"""

from dualgrad.compiler.compiled import CompileError, CompileWarning, compile, quietly
from dualgrad.native.threads import get_num_threads, set_num_threads

__all__ = [
    "CompileError",
    "CompileWarning",
    "compile",
    "get_num_threads",
    "quietly",
    "set_num_threads",
]
