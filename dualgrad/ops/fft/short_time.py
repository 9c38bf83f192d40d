"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

from typing import Literal

import numpy as np

from dualgrad.core import dtypes
from dualgrad.core.tensor import Tensor
from dualgrad.core.types import Array, DType
from dualgrad.ops.capacity import check_fits
from dualgrad.ops.checks import require
from dualgrad.ops.creation.factories import ones
from dualgrad.ops.creation.tables import table
from dualgrad.ops.fft.kernels import fourier, fourier_of_real, fourier_to_real
from dualgrad.ops.fft.transforms import with_length
from dualgrad.ops.indexing.gather import take_along
from dualgrad.ops.registry import METHOD, operator
from dualgrad.ops.shape.joining import cat
from dualgrad.ops.shape.lattice import overlap_add
from dualgrad.ops.shape.splitting import embed
from dualgrad.ops.shape.views import view_as_real

_NUMPY_PADDING: dict[str, Literal["reflect", "edge", "wrap"]]
_NUMPY_PADDING = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _framing(
    name: str, n_fft: int, hop: int | None, width: int | None, window: Tensor | None, dtype: DType
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` zeros."""
    hop, width = n_fft // 4 if hop is None else hop, n_fft if width is None else width
    if hop <= 0 or not 0 < width <= n_fft:
        raise RuntimeError(
            f"{name}: needs hop_length > 0 and 0 < win_length <= n_fft, "
            f"got {hop}, {width} and {n_fft}"
        )
    window = ones(width, dtype=dtype.to_real()) if window is None else window
    if window.shape != (width,):
        raise RuntimeError(
            f"{name}: the window must be a vector of win_length {width}, got {window._data.shape}"
        )
    left = (n_fft - width) // 2
    if width < n_fft:
        window = embed(window, (n_fft,), (slice(left, left + width), ...))
    return hop, window


@table
def _margin_sources(length: int, margin: int, mode: str, dim: int) -> Array:
    """The samples that pad a signal, first before it and then after it, as an index along `dim`."""
    places = np.pad(np.arange(length, dtype=np.int64), margin, _NUMPY_PADDING[mode])
    return np.concatenate([places[:margin], places[margin + length :]]).reshape(*[1] * dim, -1)


def _padded(signal: Tensor, margin: int, mode: str) -> Tensor:
    (*batch, length), margin = signal.shape, int(margin)
    if mode == "constant":
        return embed(signal, (*batch, length + 2 * margin), (..., slice(margin, margin + length)))
    if mode not in _NUMPY_PADDING:
        raise NotImplementedError(
            f"stft: pad_mode must be one of {('constant', *_NUMPY_PADDING)}, got {mode!r}"
        )
    if margin > {"reflect": length - 1, "circular": length}.get(mode, margin * length):
        raise RuntimeError(
            f"stft: {length} samples are too few for {mode} padding of {margin}; "
            "use a smaller n_fft, or pad_mode='constant'"
        )
    last = len(batch)
    places = _margin_sources(length, margin, mode, last)
    before, after = take_along(signal, places, last).split([margin, margin], last)
    return cat([before, signal, after], last)


@operator(METHOD)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectra of windowed frames of the last dimension, in shape `(..., bins, frames)`.

    With `center`, frame `i` is centred on sample `i * hop_length`; otherwise it starts there, or
    with `align_to_window` its window does. `return_complex=False` gives pairs of real numbers.
    """
    if not (input.ndim and input.dtype.is_inexact):
        raise RuntimeError(
            f"stft: expected floating-point or complex signals, got {input.dtype} "
            f"of shape {input._data.shape}"
        )
    if center and align_to_window is not None:
        raise RuntimeError("stft: align_to_window applies only with center=False")
    hop, taper = _framing("stft", n_fft, hop_length, win_length, window, input.dtype)
    if center:
        input = _padded(input, n_fft // 2, pad_mode)
    elif align_to_window:
        input = _padded(input, (n_fft - (win_length or n_fft)) // 2, "constant")
    if (length := input.shape[-1]) < n_fft:
        raise RuntimeError(f"stft: n_fft {n_fft} is longer than the signal's {length} samples")
    frames = input.unfold(-1, n_fft, hop)
    check_fits("stft", frames.shape, input.dtype)
    frames = frames * taper
    frames = frames.to(dtypes.promote_types(frames.dtype, dtypes.float32))
    if onesided and frames.is_complex():
        raise RuntimeError("stft: a complex signal's spectrum has no symmetry; drop onesided=True")
    whole = frames.is_complex() if onesided is None else not onesided
    along = (frames.ndim - 1,), int(normalized), False
    spectra = (fourier(frames, *along) if whole else fourier_of_real(frames, *along, False)).mT
    return view_as_real(spectra) if return_complex is False else spectra


@operator(METHOD)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """Undo `stft` by weighted overlap-add. The signal is cut or filled with zeros to `length`."""
    if input.ndim < 2 or not input.is_complex() or not input.shape[-1]:
        raise RuntimeError(
            f"istft: expected complex spectra of shape (..., bins, frames), got {input.dtype} "
            f"of shape {input._data.shape}"
        )
    hop, taper = _framing("istft", n_fft, hop_length, win_length, window, input.dtype)
    bins, count = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (expected := n_fft // 2 + 1 if onesided else n_fft):
        raise RuntimeError(f"istft: n_fft {n_fft} gives {expected} bins, but the input has {bins}")
    if onesided if return_complex else taper.is_complex():
        raise RuntimeError(
            "istft: a complex window needs return_complex=True, which needs two-sided spectra"
        )
    if length is not None and length < 0:
        raise RuntimeError(f"istft: length cannot be negative, got {length}")

    last, power = (input.ndim - 1,), 1 if normalized else 2
    if return_complex:
        frames = fourier(input.mT, last, power, True)
    else:
        frames = fourier_to_real(input.mT[..., : n_fft // 2 + 1], last, power, True, False, n_fft)
    total, margin = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    check_fits("istft", (*input.shape[:-2], total), frames.dtype)
    kept = slice(margin, total - margin if length is None else margin + length)
    weights = (taper * taper).expand(count, n_fft)
    signal, envelope = (
        overlap_add(parts, (total,), (hop,), (1,))[..., kept] for parts in (frames * taper, weights)
    )
    require(
        envelope.abs() > 1e-11,
        RuntimeError,
        "istft: some samples lie under no window, so they are lost; use center=True, "
        "a shorter hop_length, or a window that is not zero at its ends",
    )
    signal = signal / envelope
    return signal if length is None else with_length("istft", signal, signal.ndim - 1, length)
