"""What a check gives back, or raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from dualgrad.core.types import Array


class GradcheckError(RuntimeError):
    """A derivative is wrong, or cannot be checked at this point. The message is a diagnosis."""

    def __init__(
        self,
        message: str,
        cause: str = "unknown",
        mode: str | None = None,
        analytical: Array | None = None,
        numerical: Array | None = None,
    ) -> None:
        super().__init__(message)
        #: One word for the likely cause, such as "sign" or "kink".
        self.cause = cause
        #: "reverse" or "forward".
        self.mode = mode
        #: The Jacobians of the output and the input that the message names: outputs by inputs.
        self.analytical, self.numerical = analytical, numerical
        #: The operator or Function at fault, and the file and line that called it.
        self.operator: str | None = None
        self.location: str | None = None

    def explain(self, line: str) -> None:
        """Add a line to the message."""
        self.args = (f"{self.args[0]}\n  {line}",)


class Report(int):
    """Equals True or False, and prints what was checked or what went wrong."""

    #: The modes that were compared with finite differences.
    modes: tuple[str, ...]
    #: Why the check failed, if it did.
    error: GradcheckError | None
    _text: str

    def __new__(
        cls, text: str, modes: Sequence[str] = (), error: GradcheckError | None = None
    ) -> Self:
        report = super().__new__(cls, error is None)
        report._text, report.modes, report.error = text, tuple(modes), error
        return report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._text, self.modes, self.error)

    def __repr__(self) -> str:
        return self._text
