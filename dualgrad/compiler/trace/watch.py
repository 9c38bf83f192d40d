"""Watches which Python code runs during a trace, through the interpreter's profiling hook."""

from __future__ import annotations

import gc
import os
import pickle
import random
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.compiler.trace import bytecode
from dualgrad.compiler.trace.bytecode import Habit
from dualgrad.compiler.trace.origin import Origin, origin_of_frame, origin_of_module
from dualgrad.compiler.trace.state import State
from dualgrad.core.modes import Watcher

#: Modules whose functions, or whose objects' methods, reach outside the program's variables.
_EFFECTS = {"time", "posix", "nt", "io", "_io", "_random", "_socket", "select", "_queue"}
_EFFECTS |= {"random", "secrets", "logging", "os", "subprocess", "uuid", "queue"}
_EFFECTS |= {"concurrent", "multiprocessing", "asyncio"}
_EFFECTFUL_NAMES = {"print", "input", "open", "now", "today", "utcnow", "globals", "breakpoint"}
_EFFECTFUL_NAMES |= {"start_new_thread", "start_joinable_thread"}


def _random_states() -> dict[str, Any]:
    numpy_state = pickle.dumps(np.random.get_state(legacy=False))
    return {"NumPy's random numbers": numpy_state, "Python's random numbers": random.getstate()}


class _Collector:
    """Keeps the garbage collector off while any thread traces: finalisers are no part of a call."""

    def __init__(self) -> None:
        self._lock, self._was_on = threading.RLock(), False
        self._watches: set[Watch] = set()

    def pause(self, watch: Watch) -> None:
        with self._lock:
            self._watches.add(watch)
            self._was_on |= gc.isenabled()
            gc.disable()

    def resume(self, watch: Watch | None) -> None:
        with self._lock:
            self._watches -= {watch}
            if self._was_on and not self._watches:
                gc.enable()
                self._was_on = False

    def after_fork(self) -> None:
        self._lock, self._watches = threading.RLock(), set()
        self.resume(None)


_collector = _Collector()
os.register_at_fork(after_in_child=_collector.after_fork)


class Watch(Watcher):
    """Tells `State` of each piece of code before that runs."""

    def __init__(self, state: State) -> None:
        self.state = state
        #: By identity, since equal code in two modules reads different globals.
        self._origins: dict[tuple[int, int], Origin] = {}
        #: The globals of the engine's modules, whose code is nearly all that runs.
        self._engine: set[int] = set()
        self._alive: list[object] = []
        self._noted: set[tuple[int, int]] = set()
        self._import: types.FrameType | None = None
        self._random = _random_states()
        self._saw_all = False

    def call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        previous, hook = sys.getprofile(), self._event
        try:
            _collector.pause(self)
            sys.setprofile(hook)
            result = function(*args, **kwargs)
            # At a debugger's prompt the hook is never called, and an error in it removes it.
            self._saw_all = sys.getprofile() is hook and bool(self._origins)
            return result
        finally:
            try:
                sys.setprofile(None)
            finally:  # The hook hears of that call, so Ctrl-C can strike in it.
                _collector.resume(self)
                if previous is not None:  # cProfile's is no function, and has to put itself back.
                    getattr(previous, "enable", lambda: sys.setprofile(previous))()

    def missed(self) -> str | None:
        """What the call did that cannot be told from the state."""
        if not self._saw_all:
            return "a call that a debugger or a profiler keeps from being watched"
        changed = (name for name, now in _random_states().items() if now != self._random[name])
        return next(changed, None)

    def _event(self, frame: types.FrameType, event: str, arg: Any) -> None:
        if id(frame.f_globals) in self._engine:
            return
        if self._import is not None:  # What a module does to set itself up is of no concern.
            self._import = None if event == "return" and frame is self._import else self._import
            return
        code = frame.f_code
        key = (id(code), id(frame.f_globals))
        if (origin := self._origins.get(key)) is None:
            origin = self._origins[key] = origin_of_frame(frame)
            self._alive += (code, frame.f_globals)
            if origin_of_module(str(frame.f_globals.get("__name__"))) is Origin.ENGINE:
                self._engine.add(id(frame.f_globals))
        if origin is Origin.ENGINE:
            return
        if event == "call" and key not in self._noted:
            if code.co_name == "_find_and_load":
                self._import = frame
            elif origin is not Origin.TRUSTED or _serves_user(frame):
                self._noted.add(key)
                self._note(frame, origin)
        elif event == "c_call" and _has_effect(arg) and _serves_user(frame):
            self.state.tracer.untraceable(f"{arg.__name__}()")

    def _note(self, frame: types.FrameType, origin: Origin) -> None:
        state, code = self.state, frame.f_code
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        if origin is Origin.TRUSTED and module in _EFFECTS:
            state.tracer.untraceable(f"{module}.{code.co_name}()")
            return
        reading = bytecode.read(code)
        events: list[Any] = [id(code), *reading.attributes]
        if origin is Origin.USER:
            self._note_users(frame, reading)
            events += reading.habits
        elif Habit.REFLECTS in reading.habits:  # It may compute the name of one of its own.
            events += getattr(frame.f_locals.get("self"), "__dict__", ())
        for event in events:
            state.triggers.fire(event)
        closures = state.definitions.closures
        closures.update(id(x) for x in code.co_consts if isinstance(x, types.CodeType))
        has_closure = set(code.co_freevars) - {"__class__"}
        if origin is Origin.USER and has_closure and id(code) not in closures:
            state.tracer.untraceable(f"{code.co_name}(), whose closure cannot be guarded,")

    def _note_users(self, frame: types.FrameType, reading: bytecode.Reading) -> None:
        state, code = self.state, frame.f_code
        for name, line, is_assigned in reading.uses:
            if is_assigned or name not in state.lines:
                state.lines[name] = f"{code.co_filename}:{line}"
        for name in reading.imports:
            state.uses_global(sys.modules, name)
        # A dict handed to `exec` was either made during the trace or is guarded as a dict.
        if code.co_name != "<module>" or "__name__" in frame.f_globals:
            for name in reading.globals:
                state.uses_global(frame.f_globals, name)


def _serves_user(frame: types.FrameType | None) -> bool:
    """Whether a frame is the user's or the library's, or runs trusted code on their behalf."""
    while frame is not None and origin_of_frame(frame) is Origin.TRUSTED:
        frame = frame.f_back
    return frame is None or origin_of_frame(frame) is not Origin.ENGINE


def _has_effect(builtin: Any) -> bool:
    owner = builtin.__self__
    if isinstance(owner, types.ModuleType | type):
        return owner.__name__ in _EFFECTS or builtin.__name__ in _EFFECTFUL_NAMES
    return any(kind.__module__ in _EFFECTS for kind in type(owner).__mro__)
