"""Stand-ins for Python numbers that change from call to call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dualgrad.compiler.trace.source import Source, same


class Number:
    """Acts as its value while a function is traced, and notes what is done with it.

    Arithmetic is repeated at each call, a comparison becomes a guard, and as an operand of a tensor
    operator it becomes an input of the program. Any other use pins the value with a guard. It is
    not a subclass of float, whose value C code could read without being noticed.
    """

    __slots__ = ("label", "name", "source", "value")
    __array_priority__ = 100

    def __init__(self, value: Any, name: str, label: str, source: Source) -> None:
        self.value, self.name, self.label, self.source = value, name, label, source
        source.has_stand_ins = True

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def pinned(self) -> Any:
        """The value, which the trace from now on depends on."""
        source = self.source
        condition = f"not {source.constant(same)}({self.name}, {source.constant(self.value)})"
        source.miss_if(condition, f"{self.label} changed, and is used as a Python number")
        return self.value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "item" and isinstance(self.value, np.generic):  # How operators take NumPy's.
            return lambda: self._apply(np.generic.item, "{}.item()")
        return getattr(self.pinned(), name)

    def __deepcopy__(self, memo: Any = None) -> Number:
        return self

    __copy__ = __deepcopy__

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return type(self.value), (self.pinned(),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.nout > 1 or not all(map(_is_number, inputs)):
            return getattr(ufunc, method)(*pinned(inputs), **options)
        return traced_call(ufunc, inputs)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        return np.array(self.pinned(), *args, **kwargs)

    def __bool__(self) -> bool:
        return bool(self._apply(operator.ne, "{} != {}", 0))

    def _apply(self, function: Callable[..., Any], template: str, *others: Any) -> Any:
        if not all(map(_is_number, others)):
            return NotImplemented
        source = self.source  # A stand-in of another thread's trace counts as its value.
        operands = [
            x.pinned() if type(x) is Number and x.source is not source else x
            for x in (self, *others)
        ]
        names = [x.name if type(x) is Number else source.constant(x) for x in operands]
        value = function(*[x.value if type(x) is Number else x for x in operands])
        expression = template.format(*names)
        if isinstance(value, bool | np.bool_):
            source.miss_if(f"({expression}) != {value}", f"a comparison with {self.label} changed")
            return value
        if expression not in source.expressions:
            name = source.expressions[expression] = source.variable(expression)
            if "**" in template:
                kind = source.constant(type(value))
                source.miss_if(
                    f"type({name}) is not {kind}", f"a power of {self.label} changed type"
                )
        return Number(value, source.expressions[expression], self.label, source)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | complex | np.number)


def traced_call(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """Call a pure function of numbers, in a way that each call repeats if any is a stand-in."""
    first = next((x for x in args if type(x) is Number), None)
    if first is None or not all(map(_is_number, args)):
        return function(*args)
    fields = ", ".join(f"{{{i + 1}}}" for i in range(len(args)))
    template = f"{first.source.constant(function)}({fields})"
    return first._apply(lambda _, *operands: function(*operands), template, *args)


def _traced(function: Callable[..., Any], template: str) -> Callable[..., Any]:
    return lambda self, *others: self._apply(function, template, *others)


def _swapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: function(b, a)


def _pinning(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.pinned(), *args)


_ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
for _name, _symbol in {**_ARITHMETIC, "pow": "**", **_COMPARISONS}.items():
    _function = getattr(operator, _name)
    setattr(Number, f"__{_name}__", _traced(_function, f"{{0}} {_symbol} {{1}}"))
    if _name not in _COMPARISONS:
        setattr(Number, f"__r{_name}__", _traced(_swapped(_function), f"{{1}} {_symbol} {{0}}"))
for _name, _template in {"neg": "-{}", "pos": "+{}", "abs": "abs({})"}.items():
    setattr(Number, f"__{_name}__", _traced(getattr(operator, _name), _template))
for _function in (float, int, complex, str, repr, format, hash, round, divmod, operator.index):
    setattr(Number, f"__{_function.__name__}__", _pinning(_function))
for _function in (math.floor, math.ceil, math.trunc, operator.invert):
    setattr(Number, f"__{_function.__name__}__", _pinning(_function))
for _name in ("and", "or", "xor", "lshift", "rshift"):
    _function = getattr(operator, f"__{_name}__")
    setattr(Number, f"__{_name}__", _pinning(_function))
    setattr(Number, f"__r{_name}__", _pinning(_swapped(_function)))


def pin_all(value: Any) -> None:
    """Make the trace depend on the stand-ins in a value, which could not be put in its place."""
    if type(value) is Number:
        value.pinned()
    elif isinstance(value, tuple):
        for item in value:
            pin_all(item)


def pinned(value: Any) -> Any:
    """A primitive's parameter, with plain numbers in place of any stand-ins."""
    if type(value) is Number:
        return value.pinned()
    return type(value)(map(pinned, value)) if type(value) in (tuple, list) else value
