"""Watches which Python code runs during a trace, through the interpreter's profiling hook."""

from __future__ import annotations

import dis
import gc
import pickle
import random
import sys
import types
from typing import Any

import numpy as np

from dualgrad.compiler.trace.origin import Origin, origin_of_frame
from dualgrad.compiler.trace.state import State

#: Modules whose functions, or whose objects' methods, reach outside the program's variables.
_EFFECTS = {"time", "posix", "nt", "io", "_io", "_random", "_socket", "select", "_queue"}
_EFFECTS |= {"random", "secrets", "logging", "os", "subprocess", "uuid", "queue"}
_EFFECTFUL_NAMES = {"print", "input", "open", "now", "today", "utcnow"}
_REFLECTION = {"getattr", "setattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}


def _random_states() -> dict[str, Any]:
    numpy_state = pickle.dumps(np.random.get_state(legacy=False))
    return {"NumPy's random numbers": numpy_state, "Python's random numbers": random.getstate()}


class Watch:
    """Inside its `with` block, tells `State` of each piece of code before that runs."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._origins: dict[types.CodeType, Origin] = {}
        self._noted: set[types.CodeType] = set()
        self._import: types.FrameType | None = None

    def __enter__(self) -> None:
        self._random, self._previous = _random_states(), sys.getprofile()
        self._collects = gc.isenabled()
        gc.disable()  # The finalisers that it would run are no part of the function.
        sys.setprofile(self._event)

    def __exit__(self, *_: object) -> None:
        sys.setprofile(None)
        if self._collects:
            gc.enable()
        if (
            self._previous is not None
        ):  # cProfile's hook is no function, and has to put itself back.
            getattr(self._previous, "enable", lambda: sys.setprofile(self._previous))()

    def randomness_used(self) -> str | None:
        return next(
            (name for name, now in _random_states().items() if now != self._random[name]), None
        )

    def _event(self, frame: types.FrameType, event: str, arg: Any) -> None:
        if self._import is not None:  # What a module does to set itself up is of no concern.
            self._import = None if event == "return" and frame is self._import else self._import
            return
        code = frame.f_code
        origin = self._origins.get(code) or self._origins.setdefault(code, origin_of_frame(frame))
        if origin is Origin.ENGINE:
            return
        if event == "call" and code not in self._noted:
            if code.co_name == "_find_and_load":
                self._import = frame
            elif origin is not Origin.TRUSTED or _serves_user(frame):
                self._note(frame, origin)
        elif event == "c_call" and _has_effect(arg) and _serves_user(frame):
            self.state.tracer.untraceable(f"{arg.__name__}()")

    def _note(self, frame: types.FrameType, origin: Origin) -> None:
        code, names = frame.f_code, set(frame.f_code.co_names)
        self._noted.add(code)
        module = str(frame.f_globals.get("__name__")).partition(".")[0]
        if origin is Origin.TRUSTED and module in _EFFECTS:
            self.state.tracer.untraceable(f"{module}.{code.co_name}()")
            return
        uses = [x for x in dis.get_instructions(code) if isinstance(x.argval, str)]
        attributes = {x.argval for x in uses if x.opname.endswith(("_ATTR", "_METHOD", "_FROM"))}
        if names & {"hasattr", *_REFLECTION}:
            attributes |= {x.argval for x in uses if x.opname == "LOAD_CONST"}
        if origin is Origin.USER:
            self._note_users(frame, uses)
        reflects = bool(names & _REFLECTION)
        if reflects and origin is not Origin.USER:  # It may compute the name of one of its own.
            attributes |= set(getattr(frame.f_locals.get("self"), "__dict__", ()))
        self.state.code_runs(code, attributes, everything=reflects and origin is Origin.USER)

    def _note_users(self, frame: types.FrameType, uses: list[dis.Instruction]) -> None:
        state, code = self.state, frame.f_code
        for use in uses:
            if use.positions and (use.opname.startswith("STORE") or use.argval not in state.lines):
                line = use.positions.lineno or frame.f_lineno
                state.lines[use.argval] = f"{code.co_filename}:{line}"
        # A dict handed to `exec` was either made during the trace or is guarded as a dict.
        is_scratch = code.co_name == "<module>" and "__name__" not in frame.f_globals
        for use in uses:
            if use.opname == "IMPORT_NAME":
                state.uses_global(sys.modules, use.argval)
            elif use.opname.endswith(("_GLOBAL", "_NAME")) and not is_scratch:
                state.uses_global(frame.f_globals, use.argval)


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
