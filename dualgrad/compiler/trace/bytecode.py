"""Reads from a piece of code which state it can get at."""

from __future__ import annotations

import dis
import re
import types
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple


class Habit(Enum):
    """Ways of getting at state other than by naming it."""

    #: It computes the names of attributes, so it may read any.
    REFLECTS = auto()
    #: It asks whether an attribute is there.
    PROBES = auto()
    #: It asks whether two objects are the same one.
    COMPARES_IDENTITY = auto()
    #: It may ask for a number's exact type, which no stand-in has.
    ASKS_TYPE = auto()
    #: It may compare or show an object, which a `SimpleNamespace` does in C, out of sight.
    READS_WHOLE = auto()


_REFLECTION = {"vars", "__dict__", "attrgetter", "methodcaller", "asdict", "astuple", "getmembers"}
_REFLECTION |= {"__getattribute__", "__setattr__"}
_PROBES = {"hasattr", "dir", "AttributeError"}
_BY_NAME = {"getattr", "setattr", "delattr"}
_COMPARISONS = {"IS_OP", "COMPARE_OP", "CONTAINS_OP"}
_WHOLE = {"str", "repr", "ascii", "format", "format_map", "eq", "ne", "__eq__"}
_VARIABLES = {"LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME"}
_PADDING = {"EXTENDED_ARG", "PUSH_NULL", "PRECALL", "NOT_TAKEN"}
#: The instructions that later Pythons added for speed, each with the plain ones that it stands for.
_SHORTHANDS = {
    **dict.fromkeys(["LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"], ("LOAD_CONST",)),
    **dict.fromkeys(["LOAD_FAST_BORROW", "LOAD_FAST_CHECK"], ("LOAD_FAST",)),
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
#: Finds a field of `str.format` that reads an attribute, as in `{0.rate}`.
ATTRIBUTE_FIELD = re.compile(r"\{[\w\[\]]*\.")


class Reading(NamedTuple):
    attributes: set[str]
    globals: list[str]
    imports: list[str]
    habits: set[Habit]
    #: Each use of a name: the name, its line, and whether it is assigned.
    uses: list[tuple[str, int, bool]]


def _plain_steps(code: types.CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        if names := _SHORTHANDS.get(step.opname):
            arguments = step.argval if len(names) > 1 else [step.argval]
            for name, argument in zip(names, arguments, strict=True):
                yield step._replace(opname=name, argval=argument)
        elif step.opname not in _PADDING:
            yield step


def read(code: types.CodeType) -> Reading:
    steps = list(_plain_steps(code))
    reading = Reading(set(), [], [], set(), [])
    names_as_text = not {*_REFLECTION, *_PROBES, *_BY_NAME}.isdisjoint(code.co_names)
    for i, step in enumerate(steps):
        op, name = step.opname, step.argval
        reading.habits.update(_habits(steps, i))
        if _reads_whole(steps, i):
            reading.habits.add(Habit.READS_WHOLE)
        if not isinstance(name, str):
            continue
        if ATTRIBUTE_FIELD.search(name):
            reading.habits.add(Habit.REFLECTS)
        line = (step.positions and step.positions.lineno) or code.co_firstlineno
        reading.uses.append((name, line, op.startswith("STORE")))
        if op.endswith(("_ATTR", "_METHOD", "_FROM")) or (op == "LOAD_CONST" and names_as_text):
            reading.attributes.add(name)
        elif op == "IMPORT_NAME":
            reading.imports.append(name)
        elif op.endswith(("_GLOBAL", "_GLOBALS", "_NAME")):
            reading.globals.append(name)
    if "type" not in reading.globals:
        reading.habits.discard(Habit.ASKS_TYPE)
    return reading


def _name_in(step: dis.Instruction) -> str | None:
    return step.argval if step.opcode in dis.hasname else None


def _has_literal(steps: Sequence[dis.Instruction], i: int, on_the_left: bool) -> bool:
    """Whether a binary step surely has a literal on its right or, if that counts, on its left."""
    left, right, step = steps[i - 2 : i + 1]
    if step.is_jump_target:  # It has another right operand, as in `a is (b if c else None)`.
        return False
    is_whole = right.opname in _VARIABLES and not right.is_jump_target
    return right.opname == "LOAD_CONST" or (
        on_the_left and is_whole and left.opname == "LOAD_CONST"
    )


def _habits(steps: Sequence[dis.Instruction], i: int) -> list[Habit]:
    op, name = steps[i].opname, _name_in(steps[i])
    if op in ("IS_OP", "CONTAINS_OP"):
        return [] if _has_literal(steps, i, on_the_left=True) else [Habit.COMPARES_IDENTITY]
    if name in ("int", "float"):
        following = [step.opname for step in steps[i + 1 : i + 4]]
        is_compared = not _COMPARISONS.isdisjoint(following) and "CALL" not in following
        return [Habit.ASKS_TYPE] if is_compared else []
    if name == "id":
        return [Habit.COMPARES_IDENTITY]
    if op == "MATCH_CLASS" or name in _REFLECTION:
        return [Habit.REFLECTS, Habit.PROBES]
    if name in _BY_NAME and not _names_a_literal(steps[i + 1 : i + 12]):
        return [Habit.REFLECTS, Habit.PROBES]
    return [Habit.PROBES] if name in _PROBES or name in _BY_NAME else []


def _reads_whole(steps: Sequence[dis.Instruction], i: int) -> bool:
    step = steps[i]
    is_equality = step.opname == "COMPARE_OP" and step.argval in ("==", "!=")
    if is_equality or step.opname == "CONTAINS_OP" or step.argrepr == "%":
        return not _has_literal(steps, i, on_the_left=False)
    name = _name_in(step)
    is_method = step.opname == "LOAD_METHOD" or "self" in step.argrepr
    searches = is_method and name in ("index", "count")
    return searches or name in _WHOLE or step.opname.startswith("FORMAT_")


def _names_a_literal(arguments: Sequence[dis.Instruction]) -> bool:
    """Whether a call's arguments are as in `getattr(a.b, "name")`, perhaps with a plain third."""
    match [step.opname for step in arguments if step.opname != "LOAD_ATTR"]:
        case [owner, "LOAD_CONST", "CALL", *_]:
            return owner in _VARIABLES
        case [owner, "LOAD_CONST", third, "CALL", *_]:
            return owner in _VARIABLES and third in (*_VARIABLES, "LOAD_CONST")
    return False
