"""Reading the data in a pickle without running it.

Python's unpickler imports and calls what a file names, and even when restricted it lets a few
bytes ask for gigabytes. This one follows only the instructions that build plain values, and calls
only the functions that it is given.
"""

from __future__ import annotations

import pickletools
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

from dualgrad.serialization.errors import CheckpointError, check_depth

_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BINUNICODE"}
_LITERALS |= {"SHORT_BINUNICODE", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES"}
_NEW: dict[str, Callable[[], Any]] = {
    "NONE": lambda: None,
    "NEWTRUE": lambda: True,
    "NEWFALSE": bool,
    "EMPTY_TUPLE": tuple,
    "EMPTY_LIST": list,
    "EMPTY_DICT": dict,
}
#: How many values an instruction takes from the stack, if it does not take all since the mark.
_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}
_SCALARS = (str, int, float, bytes, type(None))
_MAX_KEY_LENGTH = 64
#: What comes of instructions, or arguments, that do not fit together.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError)


def _instructions(stream: IO[bytes]) -> Iterator[tuple[str, Any]]:
    start = stream.tell()
    while code := stream.read(1):
        if code in b"SVP":  # Text with escapes, which no binary pickle has.
            break
        opcode = pickletools.code2op.get(code.decode("latin-1"))  # type: ignore[attr-defined]
        if opcode is None:
            break
        if opcode.name in ("GLOBAL", "INST"):
            lines = (stream.readline(200).decode("latin-1").strip() for _ in range(2))
            yield opcode.name, ".".join(lines)
        else:
            yield opcode.name, opcode.arg and opcode.arg.reader(stream)
    raise CheckpointError(f"its pickle is truncated or corrupt at byte {stream.tell() - start}")


def checked_key(key: Any) -> Any:
    """Refuse a key that could take long to hash."""
    parts = key if type(key) is tuple and len(key) <= _MAX_KEY_LENGTH else (key,)
    if not all(isinstance(part, _SCALARS) for part in parts):
        raise CheckpointError(f"its pickle has a {type(key).__name__} for a key, not a plain value")
    return key


class Unpickler:
    """`known` maps the dotted names that a pickle may use, and `persistent` resolves its ids."""

    def __init__(self, known: Mapping[str, Any], persistent: Callable[[Any], Any]) -> None:
        self.known, self.persistent = known, persistent

    def load(self, stream: IO[bytes]) -> Any:
        """The value of the next pickle in a stream."""
        self.stack: list[Any] = []
        self.outer: list[list[Any]] = []
        self.memo: dict[int, Any] = {}
        try:
            for name, argument in _instructions(stream):
                if name == "STOP":
                    return self.stack.pop()
                self._follow(name, argument)
        except CheckpointError:
            raise
        except _MALFORMED as error:
            raise CheckpointError(f"its pickle is truncated or corrupt ({error!s:.200})") from None

    def _taken(self, name: str) -> list[Any]:
        if name in _COUNTS:
            return [self.stack.pop() for _ in range(_COUNTS[name])][::-1]
        values, self.stack = self.stack, self.outer.pop()
        return values

    def _named(self, name: str) -> Any:
        if name not in self.known:
            raise CheckpointError(
                f"its pickle uses {name!r:.200}, and only tensors and plain values are loaded; "
                "save a state_dict() of those instead"
            )
        return self.known[name]

    def _follow(self, name: str, argument: Any) -> None:
        stack = self.stack
        match name:
            case "PROTO" | "FRAME":
                pass
            case _ if name in _LITERALS:
                stack.append(argument)
            case _ if name in _NEW:
                stack.append(_NEW[name]())
            case "MARK":
                self.outer.append(stack)
                self.stack = []
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self.memo[len(self.memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self.memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                values = self._taken(name)
                self.stack.append(tuple(values))
            case "APPEND" | "APPENDS":
                values = self._taken(name)
                list.extend(self.stack[-1], values)
            case "SETITEM" | "SETITEMS":
                values = self._taken(name)
                pairs = zip(map(checked_key, values[::2]), values[1::2], strict=True)
                self._dict().update(pairs)
            case "GLOBAL":
                stack.append(self._named(argument))
            case "STACK_GLOBAL":
                stack[-2:] = [self._named(".".join(stack[-2:]))]
            case "REDUCE" if type(stack[-1]) is tuple:
                stack[-2:] = [stack[-2](*stack[-1])]
            case "BINPERSID":
                stack[-1] = self.persistent(stack[-1])
            case "BUILD":  # The attributes of a state dict, which dualgrad has no use for.
                stack.pop()
                self._dict()
            case _:
                raise CheckpointError(f"its pickle has the instruction {name}, which is not loaded")

    def _dict(self) -> dict[Any, Any]:
        if not isinstance(top := self.stack[-1], dict):
            raise TypeError(f"expected a dict, got {type(top).__name__}")
        return top


def check_tree(value: Any, leaves: tuple[type, ...]) -> None:
    """Refuse deep nesting, cycles, and anything but containers, scalars and the given leaves."""
    deepest: dict[int, int] = {}  # A container that occurs many times is not walked each time.

    def walk(node: Any, depth: int) -> None:
        check_depth(depth)
        if isinstance(node, _SCALARS + leaves):
            return
        if not isinstance(node, dict | list | tuple):
            raise CheckpointError("its pickle holds a function or a bare storage, not a value")
        if deepest.get(id(node), -1) < depth:
            deepest[id(node)] = depth
            for child in node.values() if isinstance(node, dict) else node:
                walk(child, depth + 1)

    walk(value, 0)
