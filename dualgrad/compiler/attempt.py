"""One traced call, and what comes of it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.source import Miss, same
from dualgrad.compiler.trace.state import Holder, NumberHistory, Seen, State
from dualgrad.compiler.trace.tracer import Tracer
from dualgrad.compiler.trace.watch import Watch
from dualgrad.compiler.variant import Replay, Variant, eager_variant
from dualgrad.core import dtypes, tree
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import current_mode
from dualgrad.core.tensor import Tensor


class Attempt:
    """Calls a function for real. Afterwards there is a `variant`, an `obstacle`, both or neither.

    Neither means that the call set something up, as an optimizer's first step does, and that the
    next one may compile.
    """

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, history: NumberHistory
    ) -> None:
        #: What the call set up, and the user's line.
        self.set_up: tuple[str, str] | None = None
        #: Whether it changed state for good, so that no guard would recognise a like call.
        self._lasting = False
        self.variant: Variant | None = None
        self.summary: list[str] = []
        mode, tracer = current_mode(), Tracer()
        state = self._state = State(tracer, history)
        self._watch, source = Watch(state), state.source
        source.miss_if(f"mode is not {source.constant(mode)}", "the grad mode changed")
        default = f"{source.constant(dtypes)}._default is not {source.constant(dtypes._default)}"
        source.miss_if(default, "the default dtype changed")
        self._undo: list[Callable[[], Any]] = []
        try:
            state.visit(function, source.constant(function), _name_of(function))
            shown = state.visit(args, "args", "args")
            state.visit(kwargs, "kwargs", "kwargs")
            with tracer, self._watch:
                result = function(*shown, **kwargs)
        finally:
            state.remove_stand_ins()
        self.result = _without_stand_ins(result)

        if current_mode() is not mode:
            self._side_effect("changing the grad mode", "set_grad_enabled")
        if used := self._watch.randomness_used():
            self._side_effect(used, "random")
        replay = Replay(state)
        self._repeat_changes(replay)
        if not (self.set_up or self._lasting):
            compiled = None if tracer.obstacle else replay.finish(result)
            self.variant = compiled[0] if compiled else eager_variant(state)
            self.summary = compiled[1].summary if compiled else []
            if compiled and tracer.undo is not None:
                # Native code rounds in its own way. Doing the call again in it makes the first
                # call's bits those of every later one, as a resumed run needs.
                for undo in (*tracer.undo.values(), *self._undo):
                    undo()
                again = self.variant(mode, args, kwargs)
                self.result = function(*args, **kwargs) if type(again) is Miss else again
        #: What cannot be compiled, and the user's line.
        self.obstacle = tracer.obstacle
        state.release()
        self._undo.clear()

    def _side_effect(self, what: str, label: str) -> None:
        self._state.refuse(what, label)
        self._lasting = True

    def _repeat_changes(self, replay: Replay) -> None:
        for label, is_unchanged in self._state.contents:
            if not is_unchanged():
                self._side_effect(f"changing {label}", label)
        for seen in self._state.tensors.values():
            data, label = seen.tensor._data, seen.label
            if (data.shape, data.dtype) != (seen.array.shape, seen.array.dtype):
                self.set_up = (f"reshaping {label}", self._state.line_of(label))
            elif refresh(seen.tensor)._node is not seen.node:
                self.set_up = (f"changing the history of {label}", self._state.line_of(label))
            elif data is not seen.array:
                replay.move(seen)
                self._undo.append(functools.partial(_move_back, seen))
        for holder in self._state.holders:
            now = holder.contents()
            for key in {**holder.before, **now}:
                self._repeat_change(replay, holder, key, now)

    def _repeat_change(self, replay: Replay, holder: Holder, key: Any, now: dict[Any, Any]) -> None:
        old, new = holder.before.get(key), now.get(key)
        if key in holder.before and key in now and (old is new or _is_same_number(old, new)):
            return
        label = holder.label(key)
        if key in now and (plain := _without_stand_ins(new)) is not new:
            self._state.assign(holder, key, plain)
        if key in holder.before and key in now and _can_assign(old) and _can_assign(new):
            replay.assign(holder.place(key), new)
            self._undo.append(functools.partial(self._state.assign, holder, key, old))
        elif key in now and old is None and holder.may_grow:
            self.set_up = (f"setting {label}", self._state.line_of(label))
        else:
            self._side_effect(f"changing {label}", label)


def _move_back(seen: Seen) -> None:
    seen.tensor._data, seen.tensor._storage = seen.array, seen.storage


def _is_same_number(old: Any, new: Any) -> bool:
    return type(old) in (int, float, str) and same(old, new)


def _can_assign(value: Any) -> bool:
    """Whether a variant can repeat assigning this. Numbers are left out: they count or measure."""
    if type(value) is tuple:
        return all(map(_can_assign, value))
    return value is None or isinstance(value, Tensor | bool | str)


def _without_stand_ins(value: Any) -> Any:
    if type(value) is not Number and not any(type(x) is Number for x in tree.leaves(value)):
        return value
    return tree.tree_map(lambda x: x.value if type(x) is Number else x, value)


def _name_of(function: Any) -> str:
    return "self" if inspect.ismethod(function) or not hasattr(function, "__name__") else "function"
