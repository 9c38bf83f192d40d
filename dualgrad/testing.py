"""Assertions on tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.modes import quiet
from dualgrad.core.tensor import Tensor, read
from dualgrad.core.types import Array

__all__ = ["assert_close"]

#: The default (rtol, atol) by the dtype of the real part. Integers must be equal.
_TOLERANCES = {"float16": (1e-3, 1e-5), "float32": (1.3e-6, 1e-5), "float64": (1e-7, 1e-7)}
_TOLERANCES |= {"bfloat16": (1.6e-2, 1e-5)}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    Takes tensors, arrays or numbers, or sequences and mappings of them. The default tolerances
    follow the dtype. Python's numbers may differ in type. `msg` replaces or edits the message.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: pass both rtol and atol, or neither")
    given = None if rtol is None or atol is None else (rtol, atol)
    checks = {
        "device": check_device,
        "layout": check_layout,
        "shape": True,
        "dtype": check_dtype,
        "stride": check_stride,
    }
    try:
        for place, *pair in _pairs(actual, expected, ""):
            _check_types(place, pair, allow_subclasses)
            first, second = map(_properties, pair)
            for name, wanted in checks.items():
                if wanted and first.get(name) != second.get(name):
                    raise AssertionError(
                        f"{name}{place} is {first.get(name)}, expected {second.get(name)}"
                    )
            quiet().run(_compare, place, _as_array(pair[0]), _as_array(pair[1]), given, equal_nan)
    except AssertionError as error:
        text = f"assert_close: {error}"
        raise AssertionError(msg(text) if callable(msg) else msg or text) from None


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """The leaves that correspond, and where they lie."""
    place, both = path and f" at {path}", (actual, expected)
    keys: Any
    if all(isinstance(x, Mapping) for x in both):
        if (keys := actual.keys()) != expected.keys():
            raise AssertionError(f"the keys{place} are {list(keys)}, expected {list(expected)}")
    elif all(isinstance(x, Sequence) and not isinstance(x, str) for x in both):
        if len(keys := range(len(actual))) != len(expected):
            raise AssertionError(f"the length{place} is {len(actual)}, expected {len(expected)}")
    else:
        if actual is not None or expected is not None:
            yield place, actual, expected
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _check_types(place: str, pair: list[Any], allow_subclasses: bool) -> None:
    first, second = map(type, pair)
    numbers = all(isinstance(x, Number | np.bool_) for x in pair)
    arrays = any(all(isinstance(x, kind) for x in pair) for kind in (Tensor, np.ndarray))
    if not (numbers or (arrays and (allow_subclasses or first is second))):
        raise TypeError(
            f"assert_close: cannot compare {first.__name__} with {second.__name__}{place}; "
            "pass two tensors, two arrays or two numbers"
        )


def _properties(value: Any) -> dict[str, Any]:
    if isinstance(value, Tensor):
        found = {name: getattr(value, name) for name in ("device", "layout", "dtype")}
        return {**found, "shape": tuple(value.shape), "stride": value.stride()}
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "dtype": value.dtype, "stride": value.strides}
    return {}


def _as_array(value: Any) -> Array:
    return read(value, "assert_close()") if isinstance(value, Tensor) else np.asarray(value)


def _default_tolerances(*arrays: Array) -> tuple[float, float]:
    """The loosest among those of the arrays' dtypes."""
    found = [_TOLERANCES.get(dtypes.real_part(array).dtype.name, (0, 0)) for array in arrays]
    return max(rtol for rtol, _ in found), max(atol for _, atol in found)


def _compare(
    place: str, actual: Array, expected: Array, given: tuple[float, float] | None, equal_nan: bool
) -> None:
    rtol, atol = given or _default_tolerances(actual, expected)
    wide = np.result_type(actual, expected, dtypes.float64.numpy)
    got, want = actual.astype(wide), expected.astype(wide)
    # Large integers would become equal as floats.
    close = np.isclose(got, want, rtol, atol, equal_nan) if rtol or atol else actual == expected
    if not (wrong := ~(close | (equal_nan & np.isnan(got) & np.isnan(want)))).any():
        return
    worst = np.unravel_index(np.where(wrong, abs(got - want), -1).argmax(), wrong.shape)
    raise AssertionError(
        f"{wrong.sum()} of {wrong.size} values{place} differ by more than rtol={rtol} and "
        f"atol={atol}; the worst, at index {tuple(map(int, worst))}, is {actual[worst]}, "
        f"expected {expected[worst]}"
    )
