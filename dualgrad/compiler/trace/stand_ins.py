"""Takes the stand-ins for varying numbers out of the user's objects again, after a trace."""

from __future__ import annotations

import collections
from typing import Any

from dualgrad.compiler.trace import maths, values
from dualgrad.compiler.trace.numbers import Number
from dualgrad.compiler.trace.state import State


def remove_stand_ins(state: State, result: Any) -> Any:
    """Clean every place that the trace reached, and return the result without any either."""
    if not state.source.has_stand_ins:
        return result
    visited = set(state.names)
    for holder in state.holders:
        for key, now in holder.contents().items():
            if key in holder.stand_ins and now is holder.stand_ins[key]:
                state.replace(holder, key, now, holder.before[key])
            elif now is not holder.before.get(key) and (plain := _plain(now, visited)) is not now:
                state.replace(holder, key, now, plain)
    return _plain(result, visited)


def _plain(value: Any, visited: set[int]) -> Any:
    """A value without stand-ins. Whatever can be changed in place is."""
    if type(value) is Number:
        return value.value
    if isinstance(value, tuple):
        items = [_plain(item, visited) for item in value]
        unchanged = all(a is b for a, b in zip(items, value, strict=True))
        return value if unchanged else getattr(value, "_make", type(value))(items)
    if id(value) in visited or values.is_plain(value) or values.is_constant(value):
        return maths.original_of(value)
    visited.add(id(value))
    if isinstance(value, dict | list | collections.deque):
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if (plain := _plain(item, visited)) is not item:
                value[key] = plain
    for name, item in values.attributes_of(value, values.slots_of(type(value))).items():
        if (plain := _plain(item, visited)) is not item:
            object.__setattr__(value, name, plain)
    return value
