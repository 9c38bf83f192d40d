import numpy as np

import dualgrad as dg
from tests.samples.record import Op, call

F = "nn.functional."
#: A small input size for each number of spatial dimensions.
SIZES = {1: (7,), 2: (4, 5), 3: (3, 2, 4)}


def _conv(rank):
    def cases(t):
        size, kernel = SIZES[rank], (2,) * rank
        return [
            call(t(2, 2, *size), t(2, 1, *kernel), t(2), stride=2, padding=1, groups=2),
            call(t.strided(1, *size), t(2, 1, *kernel), padding="same"),
            call(t(0, 1, *size), t(1, 1, *kernel)),
        ]

    return cases


def _conv_transpose(rank):
    def cases(t):
        size = kernel = (2,) * rank
        return [
            call(t(2, 2, *size), t(2, 1, *kernel), t(2), 2, 1, 1, groups=2),
            call(t.strided(1, *size), t(1, 2, *kernel), None, 1, 1, 1, dilation=2),
        ]

    return cases


def _sliding(rank, *first, **options):
    return lambda t: [
        call(t(2, 1, *SIZES[rank]), *first, 2),
        call(t.strided(2, *SIZES[rank]), *first, 2, 2, ceil_mode=True, **options),
        call(t(0, 1, *SIZES[rank]), *first, 2),
    ]


def _adaptive(rank):
    return lambda t: [
        call(t(2, 1, *SIZES[rank]), 3),
        call(t.strided(2, *SIZES[rank]), 1),
        call(t(0, 1, *SIZES[rank]), 2),
    ]


def _fractional(rank):
    def cases(t):
        samples = t.fixed(t(1, 2, rank, low=0, high=1))
        return [call(t(1, 2, *(5, 4, 4)[:rank]), 2, 2, _random_samples=samples)]

    return cases


def _unpool(rank):
    def cases(t):
        size = (2,) * rank
        places = t.rng.permutation(4**rank)[: 2**rank].reshape(1, *size)
        return [call(t(1, *size), dg.tensor(places), 2)]

    return cases


def _lp(rank):
    return lambda t: [call(t(1, 2, *SIZES[rank], low=0.5), 2.5, 2, ceil_mode=True)]


def _pad(t):
    modes = [call(t(1, 3, 4), (2, -1, 0, 1), mode) for mode in ("reflect", "replicate", "circular")]
    return [*modes, call(t.strided(2, 3), (1, -1, 0, 2), value=3), call(t(0, 2), (1, 1))]


def _interpolate(t):
    return [
        call(t(1, 2, 3), 5),
        call(t(1, 1, 2, 3, 2), scale_factor=1.6, mode="nearest-exact"),
        call(t(1, 2, 5), 3, mode="area"),
        call(t(1, 1, 4), 6, mode="linear", align_corners=True),
        call(t.strided(1, 1, 3, 4), scale_factor=(1.7, 0.6), mode="bilinear"),
        call(t(1, 1, 3, 4), (4, 3), mode="bicubic"),
        call(t(1, 1, 3, 6), (4, 2), mode="bicubic", antialias=True),
        call(t(1, 1, 2, 2, 2), 3, mode="trilinear"),
    ]


def _grid_sample(t):
    return [
        call(t(2, 2, 2, 3), t(2, 1, 3, 2, low=-1.3, high=1.3)),
        call(t(1, 1, 3, 2), t(1, 2, 1, 2), "bicubic", "reflection", False),
        call(t.strided(1, 1, 2, 3), t(1, 2, 2, 2), "nearest", "border", True),
        call(t(1, 1, 2, 2, 2), t(1, 1, 2, 1, 3), "bilinear", "reflection", True),
    ]


def _patches(images, size):
    windows = np.lib.stride_tricks.sliding_window_view(images, (size, size), (-2, -1))
    return np.moveaxis(windows, (-2, -1), (-4, -3)).reshape(len(images) * size * size, -1)


OPS = [
    *(Op(f"{F}conv{n}d", _conv(n), dtypes="fci") for n in SIZES),
    *(Op(f"{F}conv_transpose{n}d", _conv_transpose(n), dtypes="fc") for n in SIZES),
    Op(
        "convolution",
        lambda t: [
            call(t(1, 2, 4), t(2, 2, 2), t(2), [2], [1], [1], x, [0], 1) for x in (False, True)
        ],
    ),
    Op("conv_tbc", lambda t: [call(t(4, 2, 2), t(2, 2, 3), t(3), 1)]),
    *(
        Op(f"{F}max_pool{n}d{suffix}", _sliding(n, padding=1, dilation=1 + (n < 3)))
        for n in SIZES
        for suffix in ("", "_with_indices")
    ),
    *(
        Op(f"{F}adaptive_max_pool{n}d{suffix}", _adaptive(n))
        for n in SIZES
        for suffix in ("", "_with_indices")
    ),
    Op("adaptive_max_pool1d", _adaptive(1)),
    *(
        Op(f"{F}fractional_max_pool{n}d{suffix}", _fractional(n))
        for n in (2, 3)
        for suffix in ("", "_with_indices")
    ),
    *(Op(f"{F}max_unpool{n}d", _unpool(n)) for n in SIZES),
    *(Op(f"{F}avg_pool{n}d", _sliding(n, padding=1), dtypes="fi") for n in SIZES),
    *(Op(f"{F}adaptive_avg_pool{n}d", _adaptive(n)) for n in SIZES),
    *(Op(f"{F}lp_pool{n}d", _lp(n)) for n in SIZES),
    Op(f"{F}pad", _pad, dtypes="fci"),
    Op(
        "constant_pad_nd",
        lambda t: [call(t(2, 3), (1, 2), 1)],
        lambda x, pad, value: np.pad(x, [(0, 0), pad], constant_values=value),
        "fcib",
    ),
    Op(f"{F}unfold", lambda t: [call(t(2, 3, 4), 2)], _patches, "fcb"),
    Op(f"{F}unfold", lambda t: [call(t(2, 1, 3, 4), 2, (1, 2), 1, 2)], variant="padded"),
    Op(
        f"{F}fold",
        lambda t: [call(t(2, 4, 6), (3, 4), 2), call(t.strided(8, 4), 3, 2, 1, 1, 2)],
        dtypes="fcb",
    ),
    Op("pixel_shuffle", lambda t: [call(t(4, 1, 2), 2), call(t(0, 1, 2, 2), 1)], dtypes="fci"),
    Op("pixel_unshuffle", lambda t: [call(t(2, 1, 2, 4), 2), call(t(1, 1, 2), 1)], dtypes="fci"),
    Op("channel_shuffle", lambda t: [call(t(1, 6, 2), 2), call(t(2, 2, 1, 1), 1)], dtypes="fi"),
    Op(f"{F}interpolate", _interpolate),
    Op(f"{F}upsample", lambda t: [call(t(1, 1, 3), 4, mode="linear")]),
    Op(
        f"{F}affine_grid",
        lambda t: [call(t(2, 2, 3), (2, 1, 2, 3)), call(t(1, 3, 4), (1, 1, 2, 1, 2), True)],
    ),
    Op("affine_grid_generator", lambda t: [call(t(1, 2, 3), (1, 1, 3, 2), True)]),
    Op(f"{F}grid_sample", _grid_sample),
    Op("grid_sampler", lambda t: [call(t(1, 1, 2, 3), t(1, 2, 1, 2), 0, 1, False)]),
]
