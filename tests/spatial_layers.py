"""One small example of every spatial layer, which can be built in either library."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Example:
    name: str
    shape: tuple
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)

    def __str__(self):
        return self.name

    def build(self, library):
        kwargs = dict(self.kwargs)
        if self.name.startswith("Fractional"):
            samples = np.random.default_rng(1).random((*self.shape[:2], len(self.shape) - 2))
            kwargs["_random_samples"] = library.tensor(samples)
        return getattr(library.nn, self.name)(*self.args, **kwargs).double()

    def inputs(self, library, seed=0):
        """The tensor to differentiate by, and any further arguments."""
        rng = np.random.default_rng(seed)
        values = library.tensor(rng.uniform(0.5, 2, self.shape))
        if "Unpool" not in self.name:
            return [values]
        places = np.arange(np.prod(self.shape[2:])).reshape(self.shape[2:]) * 2
        return [values, library.tensor(places).expand(self.shape)]


def _of_rank(rank):
    shape = (2, 2, *(5, 4, 4)[:rank])
    settings = [
        ("Conv", (2, 4, 3), {"padding": 1, "groups": 2}),
        ("Conv", (2, 1, 2, 2, (1, 0, 2)[:rank], 2), {"bias": False, "padding_mode": "reflect"}),
        ("Conv", (2, 1, (2, 3, 4)[:rank]), {"padding": "same", "padding_mode": "circular"}),
        ("Conv", (2, 1, 2), {"padding": "same"}),
        ("ConvTranspose", (2, 4, 2, 2, 1, 1, 2), {"dilation": 2}),
        ("MaxPool", (2,), {"padding": 1, "ceil_mode": True}),
        ("MaxPool", (3, 1), {"return_indices": True}),
        ("MaxUnpool", (2,), {}),
        ("AvgPool", (3, 2, 1, True, False), {}),
        ("LPPool", (3, 2), {}),
        ("AdaptiveMaxPool", (3, True), {}),
        ("AdaptiveAvgPool", (3,), {}),
        ("ConstantPad", (1, 2.5), {}),
        ("ZeroPad", ((1, 0) * rank,), {}),
        *(
            (f"{kind}Pad", ((1, 2) * rank,), {})
            for kind in ("Reflection", "Replication", "Circular")
        ),
        *([("FractionalMaxPool", (2,), {"output_ratio": 0.6})] if rank > 1 else []),
    ]
    return [Example(f"{name}{rank}d", shape, *rest) for name, *rest in settings]


EXAMPLES = [
    *(example for rank in (1, 2, 3) for example in _of_rank(rank)),
    Example("Upsample", (1, 2, 3), (5,), {"mode": "linear", "align_corners": True}),
    Example("Upsample", (1, 1, 2, 3), (None, (2, 3), "bicubic")),
    Example("UpsamplingNearest2d", (1, 2, 2, 3), (None, 2)),
    Example("UpsamplingBilinear2d", (1, 2, 2, 3), (4,)),
    Example("Unfold", (2, 2, 4, 4), (2, 2, 1, 3)),
    Example("Fold", (2, 8, 4), (4, 2, 2, 1, 3)),
    Example("PixelShuffle", (1, 8, 2, 1), (2,)),
    Example("PixelUnshuffle", (1, 2, 2, 4), (2,)),
    Example("ChannelShuffle", (1, 6, 2), (3,)),
]
