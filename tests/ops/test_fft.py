"""Round trips, edge cases and errors of the Fourier transforms."""

import pytest
import scipy.fft

import dualgrad as dg
from tests.helpers import assert_close


@pytest.mark.parametrize("dtype", [dg.float64, dg.complex128], ids=str)
@pytest.mark.parametrize(("n_fft", "hop", "width"), [(16, 4, 16), (15, 3, 9)])
@pytest.mark.parametrize("normalized", [False, True])
def test_istft_undoes_stft(n_fft, hop, width, normalized, dtype):
    signal = dg.randn(2, 3, 61, dtype=dtype)
    framing = (n_fft, hop, width, dg.hann_window(width, dtype=dg.float64))
    spectra = signal.stft(*framing, normalized=normalized)
    back = spectra.istft(
        *framing, normalized=normalized, length=61, return_complex=dtype.is_complex
    )
    assert_close(back, signal)


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "hfft2", "ihfft2"])
def test_an_empty_batch(name):
    x, transform = dg.ones(0, 3, 4, requires_grad=True), getattr(dg.fft, name)
    y = transform(x)
    assert y.shape[1:] == transform(dg.ones(3, 4)).shape
    assert dg.autograd.grad(y.real.sum(), x)[0].shape == x.shape


def test_half_precision_is_transformed_in_single():
    assert_close(dg.fft.fft(dg.ones(2).half()), dg.tensor([2, 0j]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: dg.fft.fft(x, 0), RuntimeError, "fft: a signal needs at least one point"),
        (lambda x: dg.fft.irfft(x[:, :1]), RuntimeError, "at least one point"),
        (lambda x: dg.fft.fft(x, dim=2), IndexError, "fft: dim 2"),
        (lambda x: dg.fft.fft(x, norm="unit"), RuntimeError, "norm must be"),
        (lambda x: dg.fft.rfft(x * 1j), RuntimeError, "expected a real tensor"),
        (lambda x: dg.fft.fftn(x, dim=(0, -2)), RuntimeError, "distinct dims"),
        (lambda x: dg.fft.fft2(x, (2,)), RuntimeError, "a size for each"),
        (lambda x: dg.fft.fftn(x, (2, 2, 2)), RuntimeError, "only 2 dimensions"),
        (lambda x: dg.fft.rfftn(x, dim=()), RuntimeError, "at least one dimension"),
        (lambda x: dg.fft.fftfreq(4, dtype=dg.int64), RuntimeError, "floating-point"),
        (lambda x: x.stft(16), RuntimeError, "too few for reflect padding"),
        (lambda x: x.stft(16, center=False), RuntimeError, "longer than"),
        (lambda x: x.stft(4, window=x[0]), RuntimeError, "win_length 4"),
        (lambda x: x.stft(4, 0), RuntimeError, "hop_length > 0"),
        (lambda x: (x * 1j).stft(4, onesided=True), RuntimeError, "no symmetry"),
        (lambda x: x.istft(2, 1), RuntimeError, "expected complex"),
        (lambda x: x.stft(4).istft(8), RuntimeError, "gives 5 bins"),
        (lambda x: x.stft(4).istft(4, return_complex=True), RuntimeError, "two-sided"),
        (lambda x: x.stft(4).istft(4, 4, 4, dg.hann_window(4)), RuntimeError, "under no window"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call(dg.ones(2, 8))


KINDS = ["fftn", "ifftn", "rfftn", "irfftn", "hfftn", "ihfftn"]


@pytest.mark.parametrize("name", KINDS)
def test_bits_do_not_depend_on_scipys_workers(name):
    function, x = getattr(dg.fft, name), dg.randn(37, 2000)
    alone = [function(x), function(x, dim=1)]
    with scipy.fft.set_workers(4):
        assert alone[0].equal(function(x))
        assert alone[1].equal(function(x, dim=1))
