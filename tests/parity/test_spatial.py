"""The spatial functions beside PyTorch, on seeded random arguments: values, gradients, errors."""

import functools
import random

import numpy as np
import pytest
import torch

import dualgrad as dg
from dualgrad.core import tree
from dualgrad.functional.spatial import resampling, sliding
from tests.helpers import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TRIALS = 40


class Draw(random.Random):
    def ints(self, count, low, high):
        return tuple(self.randint(low, high) for _ in range(count))

    def flag(self):
        return self.random() < 0.5

    def array(self, *shape, low=-2, high=2):
        return np.random.default_rng(self.getrandbits(32)).uniform(low, high, shape)

    def input(self, rank, channels=2, low=1, high=8):
        return self.array(*self.ints(self.flag(), 1, 3), channels, *self.ints(rank, low, high))


def conv(draw, rank, transposed=False):
    groups, channels, outputs = draw.ints(3, 1, 3)
    pair = (groups * channels, outputs) if transposed else (groups * outputs, channels)
    operands = (
        draw.input(rank, groups * channels, high=9),
        draw.array(*pair, *draw.ints(rank, 1, 3)),
        draw.array(groups * outputs),
    )
    stride = 1 if draw.flag() else draw.ints(rank, 1, 3)
    padding, dilation = draw.ints(rank, 0, 2), draw.ints(rank, 1, 2)
    if transposed:
        return (
            *operands,
            stride,
            padding,
            tuple(draw.randrange(d) for d in dilation),
            groups,
            dilation,
        )
    return *operands, stride, draw.choice([padding, padding, "same", "valid"]), dilation, groups


def _window(draw, rank):
    kernel = draw.ints(rank, 1, 4)
    return kernel, draw.ints(rank, 1, 3), tuple(draw.randint(0, k // 2) for k in kernel)


def max_pool(draw, rank):
    ties = draw.input(rank, low=3).round()
    return ties, *_window(draw, rank), draw.ints(rank, 1, 2), draw.flag(), True


def avg_pool(draw, rank):
    divisor = [draw.choice([None, None, 3])] if rank > 1 else []
    return draw.input(rank, low=4), *_window(draw, rank), draw.flag(), draw.flag(), *divisor


def lp_pool(draw, rank):
    power = draw.choice([1, 2, 3.5, -2, 0.5])
    kernel, stride, _ = _window(draw, rank)
    return (
        abs(draw.input(rank, low=4)),
        power,
        kernel[0] if rank == 1 else kernel,
        stride,
        draw.flag(),
    )


def adaptive_avg_pool(draw, rank):
    return draw.input(rank), draw.ints(rank, 1, 6)


def adaptive_max_pool(draw, rank):
    return draw.input(rank).round(), draw.ints(rank, 1, 6), True


def fractional_max_pool(draw, rank):
    x, samples = (
        draw.array(2, 2, *draw.ints(rank, 7, 9)).round(),
        draw.array(2, 2, rank, low=0, high=1),
    )
    size, ratio = (draw.ints(rank, 1, 4), None) if draw.flag() else (None, (0.5,) * rank)
    return x, draw.ints(rank, 1, 3), size, ratio, True, samples


def pad(draw, rank):
    mode = draw.choice(["constant", "reflect", "replicate", "circular"])
    amounts = draw.ints(2 * rank, -1, 3)
    return draw.input(rank, low=4, high=6), amounts, mode, 1.5 if mode == "constant" else None


def interpolate(draw, rank):
    filters = [["linear"], ["bilinear", "bicubic"] * 2, ["trilinear"]][rank - 1]
    mode = draw.choice(["nearest", "nearest-exact", "area", *filters])
    old = draw.ints(rank, 2, 9)
    # In other modes, PyTorch's gradient disagrees with its result if a factor keeps the size.
    barely = [1.0625] if mode in ("linear", "trilinear") else []
    factors = tuple(draw.choice([0.5, 0.625, 1.5, 2.0, 2.75, *barely]) for _ in old)
    size, factors = (draw.ints(rank, 1, 12), None) if draw.flag() else (None, factors)
    corners = draw.flag() if mode in filters else None
    # With antialiasing, PyTorch repeats the first row of a result that is one pixel wide.
    antialias = mode in filters and rank == 2 and (size or old)[-1] > 3 and draw.flag()
    return draw.array(2, 1, *old), size, factors, mode, corners, factors and draw.flag(), antialias


def lanczos(draw, rank):
    size = draw.ints(rank, 2, 12)
    return draw.array(1, 2, *draw.ints(rank, 1, 12)), size, None, "lanczos", False, None, True


def grid_sample(draw, rank):
    grid = draw.array(2, *draw.ints(rank, 1, 3), rank, low=-3, high=3) ** 3 / 6
    mode = draw.choice(["bilinear", "nearest", "bicubic"][: 5 - rank])
    padding = draw.choice(["zeros", "border", "reflection"])
    return draw.array(2, 2, *draw.ints(rank, 1, 5)), grid, mode, padding, draw.flag()


def affine_grid(draw, rank):
    return draw.array(2, rank, rank + 1), (2, 1, *draw.ints(rank, 1, 4)), draw.flag()


def unfold(draw, rank):
    kernel, stride, padding = _window(draw, rank)
    return draw.input(rank, low=3), kernel, draw.ints(rank, 1, 2), padding, stride


def fold(draw, rank):
    images, *window = unfold(draw, rank)
    images = images.repeat(3, -1).repeat(3, -2)
    shape = torch.nn.functional.unfold(torch.from_numpy(images), *window).shape
    return draw.array(*shape), images.shape[-2:], *window


RANKS = (1, 2, 3)
NUMBERED = [conv, max_pool, avg_pool, lp_pool, adaptive_avg_pool, adaptive_max_pool]
CASES = [
    *((f"{make.__name__}{n}d", make, n) for make in NUMBERED for n in RANKS),
    *((f"conv_transpose{n}d", functools.partial(conv, transposed=True), n) for n in RANKS),
    *((f"fractional_max_pool{n}d", fractional_max_pool, n) for n in (2, 3)),
    *((make.__name__, make, n) for make in (pad, interpolate) for n in RANKS),
    *((make.__name__, make, n) for make in (grid_sample, affine_grid) for n in (2, 3)),
    ("interpolate", lanczos, 2),
    ("unfold", unfold, 2),
    ("fold", fold, 2),
]


def results_and_gradients(library, name, arguments):
    arguments = [library.tensor(x) if isinstance(x, np.ndarray) else x for x in arguments]
    leaves = [x for x in arguments if isinstance(x, library.Tensor)]
    leaves = [x.requires_grad_() for x in (leaves[:1] if "fractional" in name else leaves)]
    results = tree.leaves(getattr(library.nn.functional, name)(*arguments))
    seed = library.tensor(Draw(0).array(*results[0].shape))
    return [*results, *library.autograd.grad(results[0], leaves, seed)]


def compare(name, make, rank, trials):
    valid = 0
    for trial in range(trials):
        arguments = make(Draw(trial), rank)
        try:
            want = results_and_gradients(torch, name, arguments)
        except RuntimeError:
            with pytest.raises(RuntimeError, match=name):
                results_and_gradients(dg, name, arguments)
            continue
        got = results_and_gradients(dg, name, arguments)
        assert_close(got, want, 1e-9)
        assert got[0].is_contiguous()
        valid += 1
    assert valid > trials // 4


@pytest.mark.parametrize(("name", "make", "rank"), CASES)
def test_random_arguments(name, make, rank):
    compare(name, make, rank, TRIALS)


@pytest.mark.parametrize(("name", "make", "rank"), CASES)
def test_the_paths_for_large_inputs(name, make, rank, monkeypatch):
    monkeypatch.setattr(sliding, "_sliding", sliding._Sliding)
    monkeypatch.setattr(sliding, "_BLOCK", 16)
    monkeypatch.setattr(sliding, "_COLUMNS", 8)
    monkeypatch.setattr(resampling, "_DENSE", 0)
    monkeypatch.setattr(resampling, "_CACHED", 0)
    compare(name, make, rank, TRIALS // 3)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_are_interpolated_to_the_nearest_byte(mode):
    image = np.random.default_rng(0).integers(0, 256, (1, 3, 9, 7), np.uint8)
    exact = torch.nn.functional.interpolate(torch.tensor(image).double(), (5, 12), mode=mode)
    got = dg.nn.functional.interpolate(dg.tensor(image), (5, 12), mode=mode)
    assert got.dtype is dg.uint8
    assert abs(got.numpy() - exact.clamp(0, 255).numpy()).max() <= 0.501


@pytest.mark.parametrize("name", ["conv3d", "conv_transpose3d"])
@pytest.mark.parametrize(
    "options",
    [{}, {"stride": (2, 1, 2), "padding": (2, 1, 0)}, {"dilation": (2, 1, 1), "groups": 2}],
    ids=str,
)
def test_volumes_of_small_images(name, options):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(3, 4, 9, 8, 7)), rng.normal(size=(4, 2, 3, 2, 3))
    if name == "conv3d" and "groups" not in options:
        arrays = arrays[0], arrays[1].reshape(2, 4, 3, 2, 3)

    def results(library, wrap=lambda f: f):
        x, weight = (library.tensor(array, requires_grad=True) for array in arrays)
        y = wrap(lambda x, weight: getattr(library, name)(x, weight, **options))(x, weight)
        return y.detach(), *library.autograd.grad(y.sin().sum(), (x, weight))

    for found in (results(dg, dg.compile), results(dg)):
        for ours, theirs in zip(found, results(torch), strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-9)
