"""Lets each program find out, as it runs, whether sharing its light kernels pays.

That depends on how far apart the cores are, which on a virtual machine changes by the second. So
now and then a program times a few calls each way, and keeps to the faster. No result depends on it.
"""

from __future__ import annotations

import time
from collections.abc import Callable

from dualgrad.native.ir import Value

#: Out of every `PERIOD` calls, the first `TRIAL` go the chosen way and the next the other.
PERIOD, TRIAL = 256, 8
# The state, in words: whether there is a choice, the choice, the calls, and each way's best time.
_HAS_CHOICE, _SHARES, _CALLS, _BEST = range(4)
_NEVER = 1 << 62


def first_state(has_choice: bool) -> list[int]:
    return [has_choice, 1, 0, _NEVER, _NEVER]


def emit_tuned(state: Value, run: Callable[[Value], Value]) -> Value:
    """Emit `run(shares)`. Threads may race on the state, which can only mistime a trial."""
    code, clock = state.code, state.code.stack("i64", 2)
    choice, calls, began = state.at("i64", _SHARES), state.at("i64", _CALLS), code.stack("i64", 1)

    def now() -> Value:
        code.call("clock_gettime", "i32", code.constant("i32", time.CLOCK_MONOTONIC), clock)
        return clock.load("i64") * 10**9 + clock.at("i64", 1).load("i64")

    turn = calls.load("i64") % PERIOD
    is_timed = (state.at("i64", _HAS_CHOICE).load("i64") > 0) & (turn < 2 * TRIAL)
    shares = (is_timed & (turn >= TRIAL)).select(1 - choice.load("i64"), choice.load("i64"))
    calls.store(turn + 1)
    with code.when(is_timed):
        began.store(now())
    status = run(shares > 0)
    with code.when(is_timed):
        best = state.at("i64", shares + _BEST)
        best.store(best.load("i64").intrinsic("smin", now() - began.load("i64")))
        with code.when(turn.equals(2 * TRIAL - 1)):
            alone, shared = (state.at("i64", _BEST + way) for way in (0, 1))
            choice.store((shared.load("i64") < alone.load("i64")).convert("zext", "i64"))
            for each in (alone, shared):
                each.store(code.constant("i64", _NEVER))
    return status
