"""Whose code something is, which decides how closely a trace watches it."""

from __future__ import annotations

import os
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


_ENGINE = {
    "core",
    "native",
    "ops",
    "autograd",
    "functional",
    "func",
    "compiler",
    "gradcheck",
    "numpy_api",
}
_DEPENDENCIES = {"numpy", "scipy", "yaml", "llvmlite", "safetensors", "ml_dtypes", "threadpoolctl"}
#: The modules that a class claims when `exec`, `make_dataclass` or a metaclass made it.
_MAKERS = {"builtins", "types", "abc"}
_IMMUTABLE_TYPE = 1 << 8


def is_native_type(kind: type) -> bool:
    """Whether a class is written in C."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


def _is_standard(package: str) -> bool:
    """A user's `statistics.py` or `code.py` has the name of a standard module, and is none."""
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_elsewhere = file.endswith(".py") and not file.startswith(os.path.dirname(os.__file__))
    return package in sys.stdlib_module_names and not is_elsewhere


@lru_cache(4096)
def origin_of_module(name: str) -> Origin:
    package, _, rest = name.partition(".")
    if package != "dualgrad":
        return Origin.TRUSTED if package in _DEPENDENCIES or _is_standard(package) else Origin.USER
    stateless = not rest or rest.partition(".")[0] in _ENGINE
    # This one transform reaches into a module's attributes.
    return Origin.ENGINE if stateless and rest != "func.modules" else Origin.LIBRARY


def origin_of(value: Any) -> Origin:
    """The origin of a module, a class or a function, or of any other object's class."""
    if isinstance(value, types.ModuleType):
        return origin_of_module(value.__name__)
    if isinstance(value, types.FunctionType):  # A wrapper's `__module__` is that of what it wraps.
        return origin_of_module(str(value.__globals__.get("__name__")))
    kind = value if isinstance(value, type) else type(value)
    origin = origin_of_module(module := str(kind.__module__))
    if origin is Origin.TRUSTED and module in _MAKERS and not is_native_type(kind):
        return origin if getattr(sys.modules[module], kind.__name__, None) is kind else Origin.USER
    return origin


def origin_of_frame(frame: types.FrameType) -> Origin:
    if frame.f_code.co_filename.startswith("<dualgrad "):
        return Origin.ENGINE
    return origin_of_module(str(frame.f_globals.get("__name__")))


def users_line(frame: types.FrameType | None) -> str:
    """The innermost line of the user's own code."""
    while frame is not None and origin_of_frame(frame) is not Origin.USER:
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "the caller"
