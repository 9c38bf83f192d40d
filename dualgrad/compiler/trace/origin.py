"""Whose code something is, which decides how closely a trace watches it."""

from __future__ import annotations

import sys
import types
from enum import Enum, auto
from functools import lru_cache
from typing import Any


class Origin(Enum):
    #: Operators, engines and transforms. They keep no state, beyond what every guard checks.
    ENGINE = auto()
    #: dualgrad's modules, optimizers and the like. Their objects have state; their code has none.
    LIBRARY = auto()
    #: Python's and the dependencies' code. It is watched only for effects such as reading a clock.
    TRUSTED = auto()
    USER = auto()


_ENGINE = {"core", "ops", "autograd", "functional", "func", "compiler", "gradcheck", "numpy_api"}
_TRUSTED = {*sys.stdlib_module_names, "numpy", "scipy", "yaml", "llvmlite", "safetensors"}
_TRUSTED |= {"ml_dtypes"}


@lru_cache(4096)
def origin_of_module(name: str) -> Origin:
    package, _, rest = name.partition(".")
    if package != "dualgrad":
        return Origin.TRUSTED if package in _TRUSTED else Origin.USER
    stateless = not rest or rest.partition(".")[0] in _ENGINE
    # This one transform reaches into a module's attributes.
    return Origin.ENGINE if stateless and rest != "func.modules" else Origin.LIBRARY


def origin_of(value: Any) -> Origin:
    """The origin of a module, a class or a function, or of any other object's class."""
    if isinstance(value, types.ModuleType):
        return origin_of_module(value.__name__)
    if isinstance(value, types.FunctionType):  # A wrapper's `__module__` is that of what it wraps.
        return origin_of_module(str(value.__globals__.get("__name__")))
    return origin_of_module(str((value if isinstance(value, type) else type(value)).__module__))


def origin_of_frame(frame: types.FrameType) -> Origin:
    if frame.f_code.co_filename.startswith("<dualgrad "):
        return Origin.ENGINE
    return origin_of_module(str(frame.f_globals.get("__name__")))


def users_line(frame: types.FrameType | None) -> str:
    """The innermost line of the user's own code."""
    while frame is not None and origin_of_frame(frame) is not Origin.USER:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "the caller"
