"""Turns functions of IR into machine code in this process."""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from dualgrad.native.cache import cached
from dualgrad.native.ir import Function
from dualgrad.native.kernel import Target

#: How many functions stay compiled when no program uses them any more.
REMEMBERED = 2048


class Code(NamedTuple):
    """A compiled function. Its memory is freed when nothing holds its library."""

    address: int
    library: Any


_lock = threading.RLock()
_compiled: OrderedDict[str, Code] = OrderedDict()
_library_numbers = itertools.count()


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()


# A fork waits for any compilation to end, or LLVM's own locks would stay held in the child.
os.register_at_fork(
    before=lambda: _lock.acquire(),
    after_in_parent=lambda: _lock.release(),
    after_in_child=_after_fork,
)


@cache
def _llvm() -> Any:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return binding


@cache
def host() -> Target:
    """The processor that this program runs on."""
    llvm = _llvm()
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@cache
def _machine(target: Target) -> Any:
    backend = _llvm().Target.from_triple(target.triple)
    return backend.create_target_machine(target.cpu, target.features, 2, "pic", "small")


@cache
def _linker() -> Any:
    linker = _llvm().create_lljit_compiler()
    keep_forever(linker)
    return linker


def python_api(name: str, returns: Any, *parameters: Any) -> Any:
    """A function of CPython's C API."""
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


def keep_forever(value: object) -> None:
    """Keep something from being freed, even at exit, because a native thread may still use it."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def module_text(functions: dict[str, Function], target: Target) -> str:
    """One module with the given functions, by name."""
    declarations = sorted({line for code in functions.values() for line in code.declarations})
    bits = 8 * target.vector_bytes
    widths = f'"prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
    attributes = f"attributes #0 = {{ nounwind {widths} }}"
    return "\n".join(
        [*declarations, *(code.text(name) for name, code in functions.items()), attributes]
    )


def object_code(text: str, target: Target) -> bytes:
    """Compile a module. Its loops are already vectorised and hoisted, so no pass has to run."""
    llvm = _llvm()
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple = target.triple
        module.verify()
        return bytes(_machine(target).emit_object(module))


def compile_functions(functions: Sequence[Function], target: Target) -> list[Code]:
    """Machine code for each function. One that has been compiled lately is not compiled again."""
    digests = [
        hashlib.blake2b(f"{target}{code.text('')}".encode(), digest_size=16) for code in functions
    ]
    names = [f"k{digest.hexdigest()}" for digest in digests]
    with _lock:
        new = {
            name: code for name, code in zip(names, functions, strict=True) if name not in _compiled
        }
        if new:
            builder = _llvm().JITLibraryBuilder().add_current_process()
            text = module_text(new, target)
            key = f"{_llvm().llvm_version_info} {target} {text}"
            builder.add_object_img(cached(key, lambda: object_code(text, target)))
            for name in new:
                builder.export_symbol(name)
            library = builder.link(_linker(), f"dualgrad{next(_library_numbers)}")
            _compiled.update({name: Code(library[name], library) for name in new})
        found = [_compiled[name] for name in names]
        for name in names:
            _compiled.move_to_end(name)
        while len(_compiled) > REMEMBERED:
            _compiled.popitem(last=False)
        return found
