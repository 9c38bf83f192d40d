"""One traced call, and what comes of it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from dualgrad.autograd.table import table
from dualgrad.compiler.results import Results
from dualgrad.compiler.trace import maths, values
from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.places import Holder, Seen, ValueHistory
from dualgrad.compiler.trace.source import Miss, same
from dualgrad.compiler.trace.stand_ins import remove_stand_ins
from dualgrad.compiler.trace.state import State
from dualgrad.compiler.trace.watch import Watch
from dualgrad.compiler.variant import Variant, compiled_variant, eager_variant
from dualgrad.core import dtypes
from dualgrad.core.aliasing import refresh
from dualgrad.core.modes import current_mode
from dualgrad.core.node import Leaf
from dualgrad.core.tensor import Tensor
from dualgrad.native import jit

_ABSENT: Any = object()


class Attempt:
    """Calls a function for real. Afterwards there is a `variant`, an `obstacle`, both or neither.

    Neither means that the call set something up, as an optimizer's first step does, and that the
    next one may compile.
    """

    def __init__(
        self, function: Callable[..., Any], args: Any, kwargs: Any, history: ValueHistory
    ) -> None:
        #: What the call set up, and the user's line.
        self.set_up: tuple[str, str] | None = None
        #: Whether it changed state for good, so that no guard would recognise a like call.
        self._lasting = False
        self.variant: Variant | None = None
        self.summary: list[str] = []
        self.result: Any = None
        self._state = State(history)
        self._undo: list[Callable[[], Any]] = []
        # Watched code runs several times slower, so what nearly every trace needs is loaded first.
        table()
        jit.host()
        try:
            results, returned = self._trace(function, args, kwargs)
            if not (self.set_up or self._lasting):
                self._compile(results, returned, function, args, kwargs)
            #: What cannot be compiled, and the user's line.
            self.obstacle = self._state.tracer.obstacle
        finally:
            self._state.release()
            self._undo.clear()

    def _trace(self, function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Results, str]:
        state, mode = self._state, current_mode()
        source = state.source
        source.miss_if(f"mode is not {source.constant(mode)}", "the grad mode changed")
        default = f"{source.constant(dtypes)}._default is not {source.constant(dtypes._default)}"
        source.miss_if(default, "the default dtype changed")
        try:
            state.visit(function, source.constant(function), _name_of(function))
            shown = state.visit(args, "args", "args")
            state.visit(kwargs, "kwargs", "kwargs")
            watch, dtype = Watch(state), dtypes._default
            with state.tracer:
                self.result = watch.call(function, shown, kwargs)
            if current_mode() is not mode:
                self._side_effect("changing the grad mode", "set_grad_enabled")
            if dtypes._default is not dtype:
                self._side_effect("changing the default dtype", "set_default_dtype")
            if missed := watch.missed():
                self._side_effect(missed, "random")
            results = Results(state)
            self._repeat_changes(results)
            gave_up = self.set_up or state.tracer.obstacle
            return results, "" if gave_up else results.expression(self.result)
        finally:
            self.result = remove_stand_ins(state, self.result)

    def _compile(
        self, results: Results, returned: str, function: Callable[..., Any], args: Any, kwargs: Any
    ) -> None:
        state, tracer = self._state, self._state.tracer
        ending = results.lines(returned)
        if tracer.obstacle:
            self.variant = eager_variant(state)
            return
        self.variant, program = compiled_variant(state, results.outputs, ending)
        self.summary = program.summary
        if tracer.undo is not None:
            # Native code rounds in its own way. Doing the call again in it makes the first call's
            # bits those of every later one, as a resumed run needs. Inputs may overlap, so the
            # last write is undone first.
            for undo in (*reversed(tracer.undo.values()), *self._undo):
                undo()
            again = self.variant(current_mode(), args, kwargs)
            self.result = function(*args, **kwargs) if type(again) is Miss else again

    def _side_effect(self, what: str, label: str) -> None:
        self._state.refuse(what, label)
        self._lasting = True

    def _sets_up(self, what: str, label: str) -> None:
        self.set_up = (f"{what} {label}", self._state.line_of(label))

    def _repeat_changes(self, results: Results) -> None:
        state, assigned_to = self._state, set()
        for label, is_unchanged in state.contents:
            if not is_unchanged():
                self._side_effect(f"changing {label}", label)
        for seen in state.tensors.values():
            self._repeat_for_tensor(results, seen)
        for holder in state.holders:
            shown, now = holder.before | holder.stand_ins, holder.contents()
            for key in shown | now:
                old, new = shown.get(key, _ABSENT), now.get(key, _ABSENT)
                if old is not new and not _is_equal(old, new):
                    assigned_to.add(holder.kind)
                    self._repeat_assignment(results, holder, key, old, new)
        state.guard_identities(assigned_to)

    def _repeat_for_tensor(self, results: Results, seen: Seen) -> None:
        data, node = seen.tensor._data, refresh(seen.tensor)._node
        if (data.shape, data.dtype) != (seen.array.shape, seen.array.dtype):
            self._sets_up("reshaping", seen.label)
        elif node is not seen.node and {type(node), type(seen.node)} != {Leaf, type(None)}:
            self._sets_up("changing the history of", seen.label)
        elif node is not seen.node or data is not seen.array:
            if node is not seen.node:
                results.switch_grad(seen)
            if data is not seen.array:
                results.move(seen)
            self._undo.append(seen.restore)

    def _repeat_assignment(
        self, results: Results, holder: Holder, key: Any, old: Any, new: Any
    ) -> None:
        label = holder.label(key)
        if _can_replace(old, new):
            results.assign(holder.place(key), new)
            self._undo.append(
                functools.partial(self._state.assign, holder, key, holder.before[key])
            )
        elif new is not _ABSENT and (old is None or old is _ABSENT) and holder.may_grow:
            self._sets_up("setting", label)
        else:
            self._side_effect(f"changing {label}", label)


def _is_equal(old: Any, new: Any) -> bool:
    """Whether an assignment changed nothing, in this call and in any that the guards admit."""
    if type(old) is tuple and type(new) is tuple and len(old) == len(new):
        return all(a is b or _is_equal(a, b) for a, b in zip(old, new, strict=True))
    return (
        same(old, new) if values.is_plain(old) else maths.original_of(old) is maths.original_of(new)
    )


def _can_replace(old: Any, new: Any) -> bool:
    """Whether a variant can repeat an assignment. Numbers are left out: they count or measure."""
    if _is_simple(old) and _is_simple(new):
        return True
    if type(old) is not type(new) or type(old) is Number or values.is_plain(old):
        return False
    if type(old) in (list, dict):
        return all(map(_is_simple, new.values() if type(new) is dict else new))
    return not values.hides_state(type(old))


def _is_simple(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_simple, value))
    return value is None or isinstance(value, Tensor | bool | str)


def _name_of(function: Any) -> str:
    return "self" if inspect.ismethod(function) or not hasattr(function, "__name__") else "function"
