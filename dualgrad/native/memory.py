"""Memory for kernels that starts on a cache line: scratch space, and an allocator (NEP 49).

`malloc` aligns to 16 bytes, so every second vector of a kernel would straddle two lines.
"""

from __future__ import annotations

import ctypes
import importlib
from functools import cache

from dualgrad.native import jit
from dualgrad.native.elementwise import fail_if
from dualgrad.native.ir import Function, Value
from dualgrad.native.kernel import Target

LINE = 64
#: The elements from which that costs more than switching allocators does.
LARGE = 1 << 14
#: The most bytes of scratch space that are taken from the stack.
_ON_STACK = 1 << 15

_unwrapped = jit.python_api(
    "PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)
_wrapped = jit.python_api(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)
_API = ctypes.cast(
    _unwrapped(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None),
    ctypes.POINTER(ctypes.c_void_p),
)
#: `PyArray_NewFromDescr`, `PyDataMem_SetHandler` and `PyDataMem_DefaultHandler`.
NEW_ARRAY, SET_HANDLER, _DEFAULT_HANDLER = _API[94], _API[304], _API[306]
_NAME = b"mem_handler"
_CONTEXT, _MALLOC, _CALLOC, _REALLOC, _FREE = range(5)


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("allocator", ctypes.c_void_p * 5),
    )


def allocate_scratch(size: Value) -> tuple[Value, Value]:
    """Inside a kernel, which fails if there is no memory: what to `free`, and where to work."""
    code, is_large = size.code, size > _ON_STACK
    (address := code.stack("i64", 1)).set_word(0, 0)
    with code.when(is_large):
        address.store(code.call("malloc", "ptr", size + LINE))
        fail_if(address.word(0).equals(0))
    block = address.word(0, "ptr")
    aligned = block.at("i8", -address.word(0) & (LINE - 1))
    return block, is_large.select(aligned, code.stack("i8", _ON_STACK))


def _malloc() -> Function:
    """The context is NumPy's own allocator. The byte before a block says how far it was moved."""
    code = Function("ptr", "ptr", "i64")
    own, size = code.parameters
    block = code.call(own.word(_MALLOC, "ptr"), "ptr", own.word(_CONTEXT, "ptr"), size + LINE)
    with code.when(block.convert("ptrtoint", "i64").equals(0)):
        code.ret(block)
    shift = LINE - (block.convert("ptrtoint", "i64") & (LINE - 1))
    block.at("i8", shift - 1).store(shift.convert("trunc", "i8"))
    code.ret(block.at("i8", shift))
    return code


def _free() -> Function:
    code = Function("i64", "ptr", "ptr", "i64")
    own, start, size = code.parameters
    block = start.at("i8", -start.at("i8", -1).load("i8").convert("zext", "i64"))
    code.call(own.word(_FREE, "ptr"), "void", own.word(_CONTEXT, "ptr"), block, size + LINE)
    code.ret(0)
    return code


def _refusal() -> Function:
    """Kernels ask for no zeroed memory, and their results are never resized."""
    code = Function("i64")
    code.ret(0)
    return code


@cache
def aligned_handler(target: Target) -> object:
    """What `PyDataMem_SetHandler` takes."""
    default = _unwrapped(ctypes.py_object.from_address(_DEFAULT_HANDLER).value, _NAME)
    codes = jit.compile_functions([_malloc(), _refusal(), _free()], target)
    malloc, refusal, free = (code.address for code in codes)
    own = default + _Handler.allocator.offset
    handler = _Handler(b"dualgrad_aligned", 1, (own, malloc, refusal, refusal, free))
    capsule = _wrapped(ctypes.addressof(handler), _NAME, None)
    jit.keep_forever((codes, handler, capsule, _NAME))
    return capsule
