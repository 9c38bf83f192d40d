"""The pool of native threads that shares out large kernels.

A job is a range of chunks. The caller takes them from the front and workers from the back, so the
caller never waits for a worker that has not started: at worst it does everything itself. That also
keeps it correct after a fork. An idle worker spins briefly, then sleeps on a lock of its own.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from functools import cache

import numpy as np

from dualgrad.core.storage import address
from dualgrad.native import jit
from dualgrad.native.elementwise import FAILED
from dualgrad.native.ir import Function, Value
from dualgrad.native.kernel import LIGHT_CYCLES

MAX_THREADS = 256
#: Cutting a heavy kernel finer lets the others take over from a thread that is held up.
CHUNKS_EACH = 4
#: The work for which it pays to wake one more worker.
CYCLES_EACH = 20_000
#: Polls before a waiting thread offers its core to others, such as BLAS's threads, between polls.
EAGER_SPINS = 200
#: Polls before an idle worker sleeps: some tenths of a millisecond.
SPINS = 1200

# The pool's state is one array of 64-bit words. Those that different threads write lie apart.
_BUSY, _WORKERS = 0, 8
_RANGE, _KERNEL, _BUFFERS, _UNITS, _CHUNKS = range(16, 21)
_DONE = 32  # The chunks that failed << 32 | those that are done.
_SLOTS, _SLOT_WORDS = 48, 16
_ASLEEP, _LOCK, _NUMBER = range(3)

_state = np.zeros(_SLOTS + (MAX_THREADS + 1) * _SLOT_WORDS, np.int64)
_state = _state[-_state.ctypes.data % 128 // 8 :]
jit.keep_forever(_state)
_started, _in_use = 0, False
_wanted: int | None = None
_allocate_lock = jit.python_api("PyThread_allocate_lock", ctypes.c_void_p)
_start_thread = jit.python_api(
    "PyThread_start_new_thread", ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p
)


def get_num_threads() -> int:
    """How many threads a large compiled kernel uses, the caller's included."""
    if _wanted is not None:
        return _wanted
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdigit() and int(asked) else MAX_THREADS, cores or 1)


def set_num_threads(count: int) -> None:
    """Set how many threads a large compiled kernel uses. Results do not depend on it."""
    global _wanted
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise RuntimeError(f"set_num_threads: expected 1 to {MAX_THREADS} threads, got {count!r}")
    _wanted = count
    if _in_use:
        start_workers()


def start_workers() -> None:
    """Make sure that the workers exist."""
    global _started, _in_use
    _in_use, count = True, get_num_threads() - 1
    while _started < count:
        _started += 1
        slot = _state[_SLOTS + (_started - 1) * _SLOT_WORDS :]
        slot[[_ASLEEP, _LOCK, _NUMBER]] = 0, _allocate_lock(), _started - 1
        _start_thread(_worker_code().address, slot.ctypes.data)
    _state[_WORKERS] = count


def _after_fork() -> None:
    global _started
    _state[:], _started = 0, 0
    if _in_use:
        start_workers()


os.register_at_fork(after_in_child=_after_fork)


def state_address() -> int:
    return address(_state)


def _read(pointer: Value, word: int) -> Value:
    return pointer.code.emit(
        "i64", 1, f"load atomic i64, {pointer.at('i64', word)} acquire, align 8"
    )


def _change(how: str, pointer: Value, word: int, value: Value | int) -> Value:
    """An atomic update, which returns the old value."""
    operand = value if isinstance(value, Value) else f"i64 {value}"
    return pointer.code.emit(
        "i64", 1, f"atomicrmw {how} {pointer.at('i64', word)}, {operand} acq_rel"
    )


def _pause(code: Function) -> None:
    if jit.host().triple.startswith("x86"):
        code.call("llvm.x86.sse2.pause", "void")
    else:
        code.call("llvm.aarch64.hint", "void", code.constant("i32", 1))


def _run_chunk(pool: Value, chunk: Value) -> None:
    """The job cannot end, and so cannot change, until this chunk is counted as done."""
    units, chunks = _read(pool, _UNITS), _read(pool, _CHUNKS)
    kernel, buffers = (pool.at("i64", i).load("ptr") for i in (_KERNEL, _BUFFERS))
    span = (chunk * units // chunks, (chunk + 1) * units // chunks)
    status = pool.code.call(kernel, "i64", buffers, *span)
    _change("add", pool, _DONE, (status << 32) + 1)


def _take_chunk(pool: Value, from_front: bool) -> Value:
    """Run one chunk if there is one, and say whether there was. The range is front << 32 | back."""
    code, word = pool.code, _read(pool, _RANGE)
    front, back = word >> 32, word & 0xFFFFFFFF
    with code.when(front < back):
        taken = word + (1 << 32) if from_front else word - 1
        place = pool.at("i64", _RANGE)
        swap = code.emit("", 1, f"cmpxchg {place}, {word}, {taken} acq_rel acquire")
        with code.when(code.emit("i1", 1, f"extractvalue {{i64, i1}} {swap.name}, 1")):
            _run_chunk(pool, front if from_front else back - 1)
    return front < back


def emit_is_awake(pool: Value) -> Value:
    """Whether the first worker is polling for work."""
    return _read(pool, _SLOTS + _ASLEEP).equals(0)


def emit_shared_call(
    pool: Value, kernel: Value, buffers: Value, units: Value, cycles: Value, shares_light: Value
) -> Value:
    """Emit a call of a kernel on all its units, which take about `cycles` in all."""
    code, zero = pool.code, pool.code.constant("i64", 0)
    workers = _read(pool, _WORKERS).intrinsic("smin", cycles // CYCLES_EACH + 1)
    each = (cycles < LIGHT_CYCLES).select(shares_light.convert("zext", "i64"), CHUNKS_EACH)
    status, chunks = code.stack("i64", 1), units.intrinsic("smin", (workers + 1) * each)
    status.store(zero - 1)

    def wake(number: Value) -> None:
        slot = pool.at("i64", number * _SLOT_WORDS + _SLOTS)
        with code.when(_read(slot, _ASLEEP) > 0), code.when(_change("xchg", slot, _ASLEEP, 0) > 0):
            code.call("PyThread_release_lock", "void", slot.at("i64", _LOCK).load("ptr"))

    def wait(spins: Value) -> tuple[Value, Sequence[Value]]:
        _pause(code)
        with code.when(spins > EAGER_SPINS):  # The worker may need this core to finish.
            code.call("sched_yield", "i32")
        return (_read(pool, _DONE) & 0xFFFFFFFF) < chunks, [spins + 1]

    is_shared = (chunks > 1) & (workers > 0)
    with code.when(is_shared), code.when(_change("xchg", pool, _BUSY, 1).equals(0)):
        job = {_KERNEL: kernel, _BUFFERS: buffers, _UNITS: units, _CHUNKS: chunks, _DONE: zero}
        for word, value in job.items():
            pool.at("i64", word).store(value)
        _change("xchg", pool, _RANGE, chunks + (1 << 32))  # The first chunk is the caller's.
        code.loop(0, workers, wake)
        _run_chunk(pool, zero)
        code.repeat([], lambda: (_take_chunk(pool, True), []))
        code.repeat([zero], wait)
        status.store((_read(pool, _DONE) >> 32).intrinsic("smin", FAILED))
        _change("xchg", pool, _BUSY, 0)
    with code.when(status.load("i64") < 0):
        status.store(code.call(kernel, "i64", buffers, zero, units))
    return status.load("i64")


@cache
def _worker_code() -> jit.Code:
    code = Function("i64", "ptr")
    (slot,) = code.parameters
    number, lock = _read(slot, _NUMBER), slot.at("i64", _LOCK).load("ptr")
    pool = slot.at("i64", number * -_SLOT_WORDS - _SLOTS)

    def sleep() -> None:
        code.call("PyThread_acquire_lock", "i32", lock, code.constant("i32", 1))

    def poll(idle: Value) -> tuple[Value, Sequence[Value]]:
        tired = (idle > SPINS) | (number >= _read(pool, _WORKERS))
        with code.when(tired):
            _change("xchg", slot, _ASLEEP, 1)
            sleep()
        _pause(code)
        with code.when(idle > EAGER_SPINS):
            code.call("sched_yield", "i32")
        return code.constant("i1", True), [(_take_chunk(pool, False) | tired).select(0, idle + 1)]

    sleep()  # The lock starts open, so this only closes it.
    code.repeat([code.constant("i64", SPINS + 1)], poll)
    code.ret(0)
    (compiled,) = jit.compile_functions([code], jit.host())
    jit.keep_forever(compiled)
    return compiled
