"""Checks derivatives against finite differences."""

import sys
from types import ModuleType

from dualgrad.gradcheck.check import gradcheck, gradgradcheck, report, second_report
from dualgrad.gradcheck.outcome import GradcheckError, Report

__all__ = ["GradcheckError", "Report", "gradcheck", "gradgradcheck", "report", "second_report"]


class _CallableModule(ModuleType):
    """Lets `dualgrad.gradcheck` be both this package and its main function."""

    __call__ = staticmethod(gradcheck)


sys.modules[__name__].__class__ = _CallableModule
