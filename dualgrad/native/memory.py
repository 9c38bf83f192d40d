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


def _allocate(own: Value, function: int, *args: Value) -> Value:
    """Call one of NumPy's own functions, which are the context, and pass its failure on."""
    block = own.code.call(own.word(function, "ptr"), "ptr", own.word(_CONTEXT, "ptr"), *args)
    with own.code.when(block.convert("ptrtoint", "i64").equals(0)):
        own.code.ret(block)
    return block


def _shift_for(block: Value) -> Value:
    return LINE - (block.convert("ptrtoint", "i64") & (LINE - 1))


def _shift_of(start: Value) -> Value:
    """The byte before an array's data says how far into its block that starts."""
    return start.at("i8", -1).load("i8").convert("zext", "i64")


def _give(block: Value) -> Function:
    start = block.at("i8", shift := _shift_for(block))
    start.at("i8", -1).store(shift.convert("trunc", "i8"))
    block.code.ret(start)
    return block.code


def _malloc() -> Function:
    own, size = Function("ptr", "ptr", "i64").parameters
    return _give(_allocate(own, _MALLOC, size + LINE))


def _calloc() -> Function:
    """No kernel asks for zeros, but a finaliser that interrupts one's allocation may."""
    own, count, item = Function("ptr", "ptr", "i64", "i64").parameters
    return _give(_allocate(own, _CALLOC, count * item + LINE, own.code.constant("i64", 1)))


def _realloc() -> Function:
    own, start, size = Function("ptr", "ptr", "ptr", "i64").parameters
    shift = _shift_of(start)
    block = _allocate(own, _REALLOC, start.at("i8", -shift), size + LINE)
    own.code.call("memmove", "ptr", block.at("i8", _shift_for(block)), block.at("i8", shift), size)
    return _give(block)


def _free() -> Function:
    code = Function("i64", "ptr", "ptr", "i64")
    own, start, size = code.parameters
    block = start.at("i8", -_shift_of(start))
    code.call(own.word(_FREE, "ptr"), "void", own.word(_CONTEXT, "ptr"), block, size + LINE)
    code.ret(0)
    return code


@cache
def aligned_handler(target: Target) -> object:
    """What `PyDataMem_SetHandler` takes."""
    default = _unwrapped(ctypes.py_object.from_address(_DEFAULT_HANDLER).value, _NAME)
    codes = jit.compile_functions([_malloc(), _calloc(), _realloc(), _free()], target)
    own = default + _Handler.allocator.offset
    handler = _Handler(b"dualgrad_aligned", 1, (own, *(code.address for code in codes)))
    capsule = _wrapped(ctypes.addressof(handler), _NAME, None)
    jit.keep_forever((codes, handler, capsule, _NAME))
    return capsule
