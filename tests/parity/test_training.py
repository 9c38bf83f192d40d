"""One source for each model, run on both libraries, gives the same float64 loss curve."""

import numpy as np
import pytest
import torch

import dualgrad as dg

STEPS, BATCH = 20, 8


def supervised(lib, model, optimizer, loss_of=None):
    def step(x, y):
        optimizer.zero_grad()
        loss = (loss_of or lib.nn.functional.cross_entropy)(model(x), y)
        loss.backward()
        lib.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step


def labelled(*shape):
    return lambda rng: (
        x := rng.normal(size=(BATCH, *shape)),
        x.reshape(BATCH, -1)[:, :3].argmax(1),
    )


def mlp(lib):
    nn = lib.nn
    model = nn.Sequential(
        nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 3)
    )
    return model, supervised(lib, model, lib.optim.Adam(model.parameters(), 0.02)), labelled(6)


def cnn(lib):
    nn = lib.nn
    model = nn.Sequential(
        *[nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)],
        *[nn.Conv2d(4, 6, 3, stride=2, padding=1), nn.BatchNorm2d(6), nn.ReLU()],
        *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3)],
    )
    optimizer = lib.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=1e-3)
    return model, supervised(lib, model, optimizer), labelled(2, 8, 8)


def lstm(lib):
    nn = lib.nn

    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(3, 6, num_layers=2, batch_first=True)
            self.head = nn.Linear(6, 3)

        def forward(self, x):
            return self.head(self.lstm(x)[0][:, -1])

    model = Tagger()
    return model, supervised(lib, model, lib.optim.RMSprop(model.parameters())), labelled(4, 3)


def gpt(lib):
    nn, F = lib.nn, lib.nn.functional
    tokens, length, width, heads = 11, 6, 8, 2

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
            self.project = nn.Linear(width, width)
            self.mlp = nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, 16), nn.GELU(), nn.Linear(16, width)
            )

        def forward(self, x):
            parts = self.attend(x).split(width, dim=2)
            q, k, v = (p.view(len(x), length, heads, -1).transpose(1, 2) for p in parts)
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.project(mixed.transpose(1, 2).contiguous().view_as(x))
            return x + self.mlp(x)

    class GPT(nn.Module):
        def __init__(self):
            super().__init__()
            self.token, self.place = nn.Embedding(tokens, width), nn.Embedding(length, width)
            self.blocks = nn.Sequential(Block(), Block(), nn.LayerNorm(width))
            self.head = nn.Linear(width, tokens, bias=False)
            self.head.weight = self.token.weight

        def forward(self, x):
            return self.head(self.blocks(self.token(x) + self.place(lib.arange(length))))

    def data(rng):
        text = (rng.integers(tokens, size=(BATCH, 1)) + np.arange(length + 1)) % tokens
        return text[:, :-1], text[:, 1:]

    model = GPT()
    optimizer = lib.optim.AdamW(model.parameters(), 0.01, betas=(0.9, 0.95), weight_decay=0.1)
    step = supervised(lib, model, optimizer, lambda x, y: F.cross_entropy(x.mT, y))
    return model, step, data


def vae(lib):
    nn, distributions = lib.nn, lib.distributions
    encoder = nn.Sequential(nn.Linear(10, 12), nn.ELU(), nn.Linear(12, 4))
    decoder = nn.Sequential(nn.Linear(2, 12), nn.SiLU(), nn.Linear(12, 10))
    model = nn.ModuleList([encoder, decoder])
    optimizer = lib.optim.Adam(model.parameters(), 0.01)

    def step(x, noise):
        optimizer.zero_grad()
        mean, log_variance = encoder(x).chunk(2, dim=1)
        code = distributions.Normal(mean, (log_variance / 2).exp())
        pixels = distributions.Bernoulli(logits=decoder(mean + code.stddev * noise))
        divergence = distributions.kl_divergence(code, distributions.Normal(0.0, 1.0))
        loss = (divergence.sum(1) - distributions.Independent(pixels, 1).log_prob(x)).mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    def data(rng):
        return 1.0 * (rng.random((BATCH, 10)) < np.linspace(0, 1, 10)), rng.normal(size=(BATCH, 2))

    return model, step, data


def gan(lib):
    nn = lib.nn
    generator = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3))
    critic = nn.Sequential(
        nn.Linear(3, 8), nn.LeakyReLU(0.2), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1, bias=False)
    )
    for_generator = lib.optim.Adam(generator.parameters(), 0.01, betas=(0.5, 0.9))
    for_critic = lib.optim.Adam(critic.parameters(), 0.01, betas=(0.5, 0.9))

    def step(real, noise, share):
        fake = generator(noise)
        between = (share * real + (1 - share) * fake.detach()).requires_grad_()
        (slope,) = lib.autograd.grad(critic(between).sum(), between, create_graph=True)
        penalty = ((slope.norm(2, dim=1) - 1) ** 2).mean()
        critic_loss = critic(fake.detach()).mean() - critic(real).mean() + 10 * penalty
        for_critic.zero_grad()
        critic_loss.backward()
        for_critic.step()
        generator_loss = -critic(fake).mean()
        for_generator.zero_grad()
        generator_loss.backward()
        for_generator.step()
        return lib.stack([critic_loss, generator_loss]).detach()

    def data(rng):
        return rng.normal(2, 1, (BATCH, 3)), rng.normal(size=(BATCH, 2)), rng.random((BATCH, 1))

    return nn.ModuleList([generator, critic]), step, data


@pytest.fixture(autouse=True)
def _float64():
    for lib in (torch, dg):
        lib.set_default_dtype(lib.float64)
    yield
    for lib in (torch, dg):
        lib.set_default_dtype(lib.float32)


def curve(lib, step, data):
    rng = np.random.default_rng(0)
    return [step(*map(lib.tensor, data(rng))).tolist() for _ in range(STEPS)]


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize("build", [mlp, cnn, lstm, gpt, vae, gan])
def test_loss_curve(build, mode):
    torch.manual_seed(0)
    (theirs, their_step, data), (ours, step, _) = build(torch), build(dg)
    ours.load_state_dict({key: dg.tensor(x.numpy()) for key, x in theirs.state_dict().items()})
    step = dg.compile(step, fullgraph=True) if mode == "compiled" else step
    got, want = curve(dg, step, data), curve(torch, their_step, data)
    np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-11)
    for key, value in theirs.state_dict().items():
        np.testing.assert_allclose(ours.state_dict()[key], value, rtol=0, atol=1e-7, err_msg=key)
