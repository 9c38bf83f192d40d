import numpy as np
import scipy.fft

from tests.samples.record import Op, call


def _along_one(t):
    return [call(t(2, 4)), call(t.strided(3, 2), 5, 0, "ortho"), call(t(5), 2, -1, "forward")]


def _along_two(t):
    return [call(t(2, 3)), call(t(3, 1, 2), (3, 4), (2, 0), "ortho")]


def _along_any(t):
    return [call(t(2, 2, 2)), call(t(2, 2, 3), (1, 3)), call(t(3, 2), None, (0,), "forward")]


def _framed(t):
    return [
        call(t(6), 4, 2, window=t(4), return_complex=True),
        call(t(2, 5), 3, 1, 2, t(2), center=False, normalized=True, return_complex=False),
        call(t(6), 5, 3, 2, t(2), center=False, align_to_window=True, return_complex=True),
        *(
            call(t(4), 4, 3, pad_mode=mode, onesided=False, return_complex=True)
            for mode in ("constant", "replicate", "circular")
        ),
    ]


def _spectra(t):
    window = t(4, low=0.5).real.clone()
    return [
        call(t(3, 3), 4, 2, window=window),
        call(t(2, 2, 2), 3, 2, center=False, normalized=True, length=7),
        call(t(4, 2), 4, 2, onesided=False, length=3),
        call(t(4, 2), 4, 1, 3, t(3, low=0.5), return_complex=True),
    ]


def _reference(name):
    return lambda *args: getattr(scipy.fft, name)(*args)


_KINDS = {"fft": "fci", "ifft": "fc", "rfft": "fi", "irfft": "fc", "hfft": "c", "ihfft": "f"}
OPS = [
    *(
        Op(f"fft.{kind}{suffix}", cases, _reference(kind + suffix), dtypes)
        for kind, dtypes in _KINDS.items()
        for suffix, cases in (("", _along_one), ("2", _along_two), ("n", _along_any))
    ),
    *(
        Op(f"fft.{name}", lambda t: [call(4), call(5, 0.5), call(1)], getattr(np.fft, name))
        for name in ("fftfreq", "rfftfreq")
    ),
    *(
        Op(f"fft.{name}", lambda t: [call(t(2, 3)), call(t(3, 3), -1)], getattr(np.fft, name))
        for name in ("fftshift", "ifftshift")
    ),
    Op("stft", _framed, dtypes="fc"),
    Op("istft", _spectra, dtypes="c"),
]
