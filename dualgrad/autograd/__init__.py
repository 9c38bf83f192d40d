"""The two engines: the tape and dual numbers, and the table that they share."""

from typing import TYPE_CHECKING, Any

from dualgrad.autograd import forward_ad, members
from dualgrad.autograd.anomaly import detect_anomaly, is_anomaly_enabled, set_detect_anomaly
from dualgrad.autograd.drawing import to_dot
from dualgrad.autograd.function import Function, FunctionCtx, once_differentiable
from dualgrad.autograd.reverse import backward, grad
from dualgrad.core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

if TYPE_CHECKING:
    from dualgrad.func import functional
    from dualgrad.gradcheck import gradcheck, gradgradcheck

__all__ = [
    "backward",
    "grad",
    "forward_ad",
    "functional",
    "Function",
    "FunctionCtx",
    "once_differentiable",
    "enable_grad",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
    "detect_anomaly",
    "set_detect_anomaly",
    "is_anomaly_enabled",
    "to_dot",
    "gradcheck",
    "gradgradcheck",
]


def __getattr__(name: str) -> Any:
    if name in ("gradcheck", "gradgradcheck"):  # They are built on this package.
        from dualgrad.gradcheck import check

        return getattr(check, name)
    if name == "functional":
        from dualgrad.func import functional

        return functional
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
