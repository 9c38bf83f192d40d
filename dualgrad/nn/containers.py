"""Modules that hold other modules, or parameters, by position or by key."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from dualgrad.core.tensor import Tensor
from dualgrad.nn.module import Module
from dualgrad.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """Holds modules. Its entries are its members of one kind."""

    def _entries(self) -> dict[str, Any]:
        return self._modules

    def _put(self, key: str, value: Any) -> None:
        self.add_module(key, value)

    def __len__(self) -> int:
        return len(self._entries())


class _OfParameters(_Container):
    """Holds parameters instead, and makes one of any plain tensor."""

    def _entries(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, key: str, value: Any) -> None:
        plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
        self.register_parameter(key, Parameter(value) if plain else value)

    def extra_repr(self) -> str:
        return "\n".join(
            f"({key}): {x if x is None else f'Parameter of {x.dtype}, shape {tuple(x.shape)}'}"
            for key, x in self._entries().items()
        )


class _List(_Container, MutableSequence[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries().values())

    def __contains__(self, value: object) -> bool:
        return any(value is entry for entry in self)

    def _position(self, index: Any) -> int:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is outside a {type(self).__name__} of {len(self)}")
        return operator.index(index)

    def _like(self, entries: Iterable[tuple[str, Any]]) -> Self:
        make: Callable[..., Self] = type(self)
        return make(value for _, value in entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._like(list(self._entries().items())[index])
        return list(self._entries().values())[self._position(index)]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._put(list(self._entries())[self._position(index)], value)

    def __delitem__(self, index: Any) -> None:
        values = list(self)
        del values[index if isinstance(index, slice) else self._position(index)]
        self._renumber(values)

    def insert(self, index: int, module: Any) -> Any:
        """Put an entry before a position."""
        values = list(self.append(module))
        values.insert(index, values.pop())
        return self._renumber(values)

    def append(self, module: Any) -> Any:
        """Put an entry at the end."""
        numbers = map(str, itertools.count(len(self)))
        self._put(next(key for key in numbers if key not in self._entries()), module)
        return self

    def extend(self, modules: Iterable[Any]) -> Any:
        """Put entries at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def _renumber(self, values: list[Any]) -> Self:
        self._entries().clear()
        self.extend(values)
        return self

    def __add__(self, other: Iterable[Any]) -> Self:
        return self._like((str(i), value) for i, value in enumerate([*self, *other]))


class Sequential(_List):
    """Applies modules one after the other. Give it the modules, or one dict that names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], dict)
        for key, module in args[0].items() if named else enumerate(args):
            self.add_module(str(key), module)

    def _like(self, entries: Iterable[tuple[str, Any]]) -> Self:
        return type(self)(dict(entries))

    def __mul__(self, times: int) -> Sequential:
        if operator.index(times) <= 0:
            raise ValueError(
                f"a Sequential can be repeated a positive number of times, not {times}"
            )
        return Sequential(*list(self) * times)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            label = f"({start}):" if count == 1 else f"({start}-{start + count - 1}): {count} x"
            lines.append(f"{label} {text}")
            start += count
        return lines


class ParameterList(_OfParameters, _List):
    """A list whose parameters are registered."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container, MutableMapping[str, Any]):
    # A module is equal to itself alone, whatever it holds.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries())

    def __getitem__(self, key: str) -> Any:
        return self._entries()[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._put(key, value)

    def __delitem__(self, key: str) -> None:
        del self._entries()[key]


class ModuleDict(_Dict):
    """A dict whose modules are registered, in the order of insertion."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)


class ParameterDict(_OfParameters, _Dict):
    """A dict whose parameters are registered. The keys of a plain `dict` are sorted."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(() if parameters is None else parameters)

    def update(self, parameters: Any = (), /, **named: Any) -> None:
        """Add or replace entries."""
        plain = type(parameters) is dict
        super().update(sorted(parameters.items()) if plain else parameters, **named)
