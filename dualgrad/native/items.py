"""Runs a kernel for one set of matrices over whole batches of them, for eager mode.

As in a generalised ufunc, each operand has a core: a letter for each of its last dimensions. The
kernel reads their sizes from its job, so one kernel serves all of them. The other dimensions
broadcast, and threads share the items.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dualgrad.native import arrays, jit, threads
from dualgrad.native.ir import Value
from dualgrad.native.walks import MAX_DIMS, WALK_WORDS, Walk, broadcast_walks

_KERNEL, _HELPER, _DTYPES = range(3)


class Core(NamedTuple):
    letters: str
    dtype: np.dtype[Any]
    #: Whether its last dimension must be contiguous.
    is_dense: bool = False


class Job:
    """A helper's address, the size of each letter, and each operand's strides and walk."""

    def __init__(self, words: Value, cores: Sequence[Core]) -> None:
        self.words, self.cores = words, cores

    @staticmethod
    def size_for(cores: Sequence[Core]) -> int:
        return 27 + len(cores) * (2 + WALK_WORDS)

    def helper(self) -> Value:
        return self.words.at("i64", 26)

    def size(self, letter: str) -> Value:
        return self.words.at("i64", ord(letter) - ord("a"))

    def strides(self, position: int) -> Value:
        """Those of the core, in elements."""
        return self.words.at("i64", self.size_for(self.cores[:position]))

    def walk(self, position: int) -> Walk:
        return Walk(self.strides(position).at("i64", 2))


def over_items(
    kernel: jit.Code,
    helper: jit.Code,
    arguments: Sequence[Core],
    results: Sequence[Core],
    steps: Sequence[str],
    otherwise: Callable[..., Any],
) -> Callable[..., Any]:
    """A function of the arguments, which returns the result, or a tuple of several, or None.

    Arguments of other dtypes go to `otherwise`. `steps` has the letters of each of the kernel's
    loops, which tell how long it takes.
    """
    threads.start_workers()
    table = [kernel.address, helper.address, *(id(x.dtype) for x in (*arguments, *results))]
    emit = _entry_for(tuple(arguments), tuple(results), tuple(steps))
    return arrays.builtin(emit, table, (kernel, helper, arguments, results), otherwise)


@functools.cache
def _entry_for(*layout: Any) -> Callable[[], arrays.Builtin]:
    return functools.partial(_entry, *layout)


def _entry(
    arguments: Sequence[Core], results: Sequence[Core], steps: Sequence[str]
) -> arrays.Builtin:
    code, cores = arrays.Builtin(), [*arguments, *results]
    job, shape = Job(code.stack("i64", Job.size_for(cores)), cores), code.stack("i64", MAX_DIMS + 2)
    code.pass_on_if(code.count.differs(len(arguments)))
    given = [code.argument(i) for i in range(len(arguments))]
    for i, (array, core) in enumerate(zip(given, arguments, strict=True)):
        code.decline_if(code.is_array(array) ^ True)
        code.pass_on_if(array.dtype().differs(code.table.word(_DTYPES + i)))
        code.decline_if((array.ndim() < len(core.letters)) | (array.ndim() > MAX_DIMS))
    sizes: dict[str, Value] = {}
    for i, array in enumerate(given):
        _describe(code, job, i, array, sizes)
    leads = [x.ndim() - len(core.letters) for x, core in zip(given, arguments, strict=True)]
    walks = [job.walk(i) for i in range(len(given))]
    lead, items = broadcast_walks(code, given, leads, walks, shape)

    whole = (
        code.checked(code.call("PyTuple_New", "ptr", lead * 0 + len(results)))
        if results[1:]
        else None
    )
    for i, core in enumerate(results, len(given)):
        for dim, letter in enumerate(core.letters):
            shape.set_word(lead + dim, sizes[letter])
        dtype = code.table.word(_DTYPES + i, "ptr")
        made = code.new_array(dtype, lead + len(core.letters), shape, holder=whole)
        job.walk(i).start(made.data(), lead * 0 + core.dtype.itemsize)
        if whole is not None:
            code.call("PyTuple_SetItem", "i32", whole, lead * 0 + (i - len(given)), made.pointer)
    job.helper().store(code.table.word(_HELPER))
    each = [functools.reduce(operator.mul, map(sizes.__getitem__, x), items) for x in steps]
    work = functools.reduce(operator.add, each)
    status = code.run(code.table.word(_KERNEL, "ptr"), job.words, items, work // 8)
    code.give(whole or made.pointer, status)
    return code


def _describe(
    code: arrays.Builtin,
    job: Job,
    position: int,
    array: arrays.ArrayObject,
    sizes: dict[str, Value],
) -> None:
    letters, dtype, is_dense = job.cores[position]
    job.walk(position).start(array.data(), code.constant("i64", dtype.itemsize))
    for i, letter in enumerate(letters):
        dim = array.ndim() - (len(letters) - i)
        size, stride = array.size(dim), array.stride(dim)
        code.decline_if(size.differs(sizes.setdefault(letter, size)) | size.equals(0))
        code.decline_if((stride & (dtype.itemsize - 1)).differs(0))
        if is_dense and letter == letters[-1]:
            code.decline_if(stride.differs(dtype.itemsize) & (size > 1))
        job.size(letter).store(size)
        job.strides(position).set_word(i, stride >> (dtype.itemsize.bit_length() - 1))
