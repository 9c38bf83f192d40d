"""Dropout layers. After `eval()` they pass their input on."""

from __future__ import annotations

from dualgrad import functional as F
from dualgrad.functional.dropouts import check_probability
from dualgrad.nn.layers.base import Unary

__all__ = [
    "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "AlphaDropout", "FeatureAlphaDropout",
]  # fmt: skip


class _Dropout(Unary):
    _shown = "p={p}, inplace={inplace}"

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        check_probability(type(self).__name__, p)
        super().__init__(p=p, inplace=inplace, training=True)


class Dropout(_Dropout, function=F.dropout):
    """Zeroes each element with probability `p`, and divides the rest by `1 - p`."""


class Dropout1d(_Dropout, function=F.dropout1d):
    """`Dropout` of whole channels, for an input of shape (N, C, L) or (C, L)."""


class Dropout2d(_Dropout, function=F.dropout2d):
    """`Dropout` of whole channels, for an input of shape (N, C, H, W) or (N, C, L)."""


class Dropout3d(_Dropout, function=F.dropout3d):
    """`Dropout` of whole channels, for an input of shape (N, C, D, H, W) or (C, D, H, W)."""


class AlphaDropout(_Dropout, function=F.alpha_dropout):
    """Dropout for `SELU` networks, which keeps a mean of 0 and a variance of 1."""


class FeatureAlphaDropout(_Dropout, function=F.feature_alpha_dropout):
    """`AlphaDropout` of whole channels, for an input of shape (N, C, ...)."""
