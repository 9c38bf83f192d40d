"""The training steps again, as people write them: `nn` layers fed by a `DataLoader`.

Each builder returns `(step, batches)`. The runner compiles the step alone, and times fetching a
batch together with it.
"""

import itertools

import numpy as np

BATCHES = 8


def _training(lib, p, model):
    """Both libraries start from the same weights, and see the same batches."""
    rng = np.random.default_rng(0)
    with lib.no_grad():
        for weight in model.parameters():
            scale = np.prod(weight.shape[1:]) ** -0.5 if weight.ndim > 1 else 0.1
            weight.copy_(lib.tensor(rng.standard_normal(weight.shape) * scale))
    options = {"fused": True} if lib.__name__ == "torch" else {}
    optimizer = lib.optim.Adam(model.parameters(), lr=1e-3, **options)

    def step(x, y):
        optimizer.zero_grad()
        loss = lib.nn.functional.cross_entropy(model(x).flatten(0, -2), y.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    data = lib.utils.data.TensorDataset(
        *(lib.tensor(np.concatenate([a] * BATCHES)) for a in p.data)
    )
    loader = lib.utils.data.DataLoader(data, batch_size=p.sizes["batch"])
    return step, itertools.chain.from_iterable(itertools.repeat(loader))


def mlp(lib, p):
    nn, hidden = lib.nn, p.sizes["hidden"]
    first, second = nn.Linear(p.sizes["inputs"], hidden), nn.Linear(hidden, hidden)
    return _training(
        lib, p, nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Linear(hidden, 10))
    )


def cnn(lib, p):
    nn, c = lib.nn, p.sizes["channels"]
    blocks = [
        (nn.Conv2d(m, n, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for m, n in ((1, c), (c, 2 * c))
    ]
    head = nn.Flatten(), nn.Linear(2 * c * (p.sizes["side"] // 4) ** 2, 10)
    return _training(lib, p, nn.Sequential(*blocks[0], *blocks[1], *head))


def gpt(lib, p):
    nn, s = lib.nn, p.sizes

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            d = s["width"]
            self.tokens, self.places = nn.Embedding(65, d), nn.Embedding(s["length"], d)
            options = {
                "activation": "gelu",
                "batch_first": True,
                "norm_first": True,
                "dropout": 0.0,
            }
            layers = [
                nn.TransformerEncoderLayer(d, s["heads"], 4 * d, **options)
                for _ in range(s["layers"])
            ]
            self.layers, self.head = nn.ModuleList(layers), nn.Linear(d, 65)
            self.register_buffer(
                "mask", nn.Transformer.generate_square_subsequent_mask(s["length"])
            )

        def forward(self, tokens):
            x = self.tokens(tokens) + self.places.weight
            for layer in self.layers:
                x = layer(x, self.mask, is_causal=True)
            return self.head(x)

    return _training(lib, p, Model())


def lstm(lib, p):
    nn = lib.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.LSTM(8, p.sizes["hidden"], batch_first=True)
            self.head = nn.Linear(p.sizes["hidden"], 10)

        def forward(self, x):
            return self.head(self.cell(x)[0][:, -1])

    p.data[0] = p.data[0].swapaxes(0, 1)
    return _training(lib, p, Model())
