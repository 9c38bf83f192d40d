"""Native functions that Python calls directly, and what they know of NumPy's arrays.

They read an array's address, shape and strides straight from `PyArrayObject`, and make new ones
through the table of NumPy's C API. Both are part of its stable ABI.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from dualgrad.native import jit, memory, threads
from dualgrad.native.ir import Function, Value
from dualgrad.native.kernel import Target

_METH_FASTCALL, _C_CONTIGUOUS, _WRITEABLE = 0x80, 0x1, 0x400
# The words that every table starts with. Code is cached on disk, so it can hold no address.
_POOL, _NDARRAY, _NONE, _ALLOCATE, _SET_HANDLER, _ALIGNED, _PREAMBLE = range(7)
#: The work from which one kernel is shared with a worker that is awake, and with one that sleeps.
_AWAKE_CYCLES, _WAKING_CYCLES = 10_000, 30_000


class ArrayObject:
    """A `PyArrayObject`."""

    def __init__(self, pointer: Value) -> None:
        self.pointer = pointer

    def _field(self, word: int, scalar: str = "ptr") -> Value:
        return self.pointer.at("i8", object.__basicsize__ + 8 * word).load(scalar)

    def data(self, scalar: str = "ptr") -> Value:
        return self._field(0, scalar)

    def ndim(self) -> Value:
        return self._field(1, "i32").convert("sext", "i64")

    def size(self, dim: Value | int) -> Value:
        return self._field(2).word(dim)

    def stride(self, dim: Value | int) -> Value:
        return self._field(3).word(dim)

    def dtype(self) -> Value:
        """What `id` gives for it."""
        return self._field(5, "i64")

    def bounds(self, item: Value) -> Sequence[Value]:
        """The first address of its elements, and the one after the last."""

        def widen(dim: Value, start: Value, end: Value) -> Sequence[Value]:
            reach = (self.size(dim) - 1) * self.stride(dim)
            return start + reach.intrinsic("smin", 0), end + reach.intrinsic("smax", 0)

        first = self.data("i64")
        return self.pointer.code.each(0, self.ndim(), widen, (first, first + item))

    def is_contiguous(self) -> Value:
        return (self._field(6, "i32") & _C_CONTIGUOUS).differs(0)

    def is_read_only(self) -> Value:
        return (self._field(6, "i32") & _WRITEABLE).equals(0)


class Builtin(Function):
    """The code of a Python function of arrays. `builtin` gives it a table of words to go by."""

    def __init__(self) -> None:
        super().__init__("ptr", "ptr", "ptr", "i64")
        self._own, self._arguments, self.count = self.parameters
        self.null = Value(self, "ptr", 1, "null")
        self._preamble = ArrayObject(self._held(0)).data()
        self.table = self._preamble.at("i64", _PREAMBLE)

    def _held(self, position: int) -> Value:
        return self._own.at("i8", tuple.__basicsize__ + 8 * position).load("ptr")

    def argument(self, position: Value | int) -> ArrayObject:
        return ArrayObject(self._arguments.word(position, "ptr"))

    def is_array(self, argument: ArrayObject) -> Value:
        kind = argument.pointer.at("i8", object.__basicsize__ - 8).load("i64")
        return kind.equals(self._preamble.word(_NDARRAY))

    def new_array(
        self,
        dtype: Value,
        ndim: Value,
        shape: Value,
        strides: Value | None = None,
        holder: Value | None = None,
    ) -> ArrayObject:
        """Like `np.empty`, and `checked`."""
        null, kind = self.null, self._preamble.word(_NDARRAY, "ptr")
        one, former = self.constant("i64", 1), self.stack("ptr", 1)
        (count,) = self.each(0, ndim, lambda dim, count: [count * shape.word(dim)], [one])
        with self.when(count >= memory.LARGE):
            former.store(self._set_handler(self._preamble.word(_ALIGNED, "ptr")))
        self.call("Py_IncRef", "void", dtype)
        arguments = (kind, dtype, ndim.convert("trunc", "i32"), shape, strides or null, null)
        allocate = self._preamble.word(_ALLOCATE, "ptr")
        made = self.call(allocate, "ptr", *arguments, self.constant("i32", 0), null)
        with self.when(count >= memory.LARGE):
            self.call("Py_DecRef", "void", self._set_handler(former.load("ptr")))
            self.call("Py_DecRef", "void", former.load("ptr"))
        return ArrayObject(self.checked(made, holder))

    def _set_handler(self, handler: Value) -> Value:
        return self.call(self._preamble.word(_SET_HANDLER, "ptr"), "ptr", handler)

    def give(self, result: Value, status: Value) -> None:
        """Return a new object, or decline if the kernel that was to fill it failed."""
        with self.when(status.differs(0)):
            self.call("Py_DecRef", "void", result)
            self.ret(self.none())
        self.ret(result)

    def none(self) -> Value:
        """A new reference to None."""
        none = self._preamble.word(_NONE, "ptr")
        self.call("Py_IncRef", "void", none)
        return none

    def decline_if(self, condition: Value) -> None:
        with self.when(condition):
            self.ret(self.none())

    def pass_on_if(self, condition: Value) -> None:
        """Return what the function that was given as `otherwise` makes of the arguments."""
        with self.when(condition):
            call = (self._held(1), self._arguments, self.count, self.null)
            self.ret(self.call("PyObject_Vectorcall", "ptr", *call))

    def checked(self, made: Value, holder: Value | None = None) -> Value:
        """A new object. If making it raised, release `holder` and pass the error on."""
        with self.when(made.equals(self.null)):
            self.call("Py_DecRef", "void", holder or self.null)
            self.ret(self.null)
        return made

    def shared_call(self, kernel: Value, buffers: Value, *work: Value) -> Value:
        """See `threads.emit_shared_call`."""
        return threads.emit_shared_call(self._preamble.word(_POOL, "ptr"), kernel, buffers, *work)

    @contextmanager
    def without_gil(self) -> Iterator[None]:
        thread = self.call("PyEval_SaveThread", "ptr")
        yield
        self.call("PyEval_RestoreThread", "void", thread)

    def run(self, kernel: Value, buffers: Value, units: Value, cycles: Value) -> Value:
        """Call a kernel on all its units. Light work is not worth waking other threads for."""
        status, zero = self.stack("i64", 1), self.constant("i64", 0)
        is_heavy, pool = cycles >= _WAKING_CYCLES, self._preamble.word(_POOL, "ptr")
        is_shared = is_heavy | ((cycles >= _AWAKE_CYCLES) & threads.emit_is_awake(pool))
        with self.when(is_shared), self.without_gil():
            status.store(self.shared_call(kernel, buffers, units, cycles, is_shared))
        with self.when(is_shared ^ True):
            status.store(self.call(kernel, "i64", buffers, zero, units))
        return status.load("i64")


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _method(emit: Callable[[], Builtin], target: Target) -> _PyMethodDef:
    (code,) = jit.compile_functions([emit()], target)
    method = _PyMethodDef(b"native", code.address, _METH_FASTCALL, None)
    jit.keep_forever((code, method))
    return method


_new_function = jit.python_api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def builtin(
    emit: Callable[[], Builtin],
    table: Sequence[int],
    kept: object = None,
    otherwise: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """The function that `emit` writes, with its table, and with what that points to `kept`."""
    preamble = [threads.state_address(), id(np.ndarray), id(None)]
    preamble += [memory.NEW_ARRAY, memory.SET_HANDLER, id(memory.aligned_handler(jit.host()))]
    held = (np.array([*preamble, *table], np.int64), otherwise, kept)
    method = _method(emit, jit.host())
    function: Callable[..., Any] = _new_function(ctypes.addressof(method), held, None)
    return function
