"""A transformer that learns a text file one character at a time, and writes more of it."""

import argparse
import unicodedata
from pathlib import Path

import matplotlib.pyplot as plt
from tqdm import trange

import dualgrad as dg
from dualgrad import nn

CONTEXT, BATCH, WIDTH = 32, 16, 64
#: The last tenth is held out, and must be longer than the context.
SHORTEST = 10 * (CONTEXT + 1)


class Transformer(nn.Module):
    def __init__(self, characters):
        super().__init__()
        self.character, self.place = nn.Embedding(characters, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, characters))

    def forward(self, codes):
        length = codes.shape[1]
        x = self.character(codes) + self.place(dg.arange(length))
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(x)

    def loss(self, windows):
        logits = self(windows[:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def read_text(path, encoding):
    """The text, with one spelling for each line end and each accented letter."""
    remedy = "save it as UTF-8, or pass --encoding (such as utf-16 or cp1252)"
    try:
        text = path.read_text(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise SystemExit(f"{path} is not {encoding} text ({error}); {remedy}") from None
    except (OSError, LookupError) as error:
        raise SystemExit(f"cannot read {path}: {error}") from None
    if "\0" in text:
        raise SystemExit(f"{path} is not {encoding} text (it holds NUL characters); {remedy}")
    text = unicodedata.normalize("NFC", text)
    if len(text) < SHORTEST:
        raise SystemExit(f"{path} has {len(text)} characters; training needs {SHORTEST} or more")
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--encoding", default="utf-8")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--plot", default="transformer.png")
    options = parser.parse_args()

    dg.manual_seed(0)
    text = read_text(options.text, options.encoding)
    alphabet = sorted(set(text))
    print(f"{len(text)} characters, {len(alphabet)} distinct")
    code_of = {character: code for code, character in enumerate(alphabet)}
    codes = dg.tensor([code_of[character] for character in text])
    seen, held_out = codes.tensor_split([len(codes) * 9 // 10])
    windows = seen.unfold(0, CONTEXT + 1, 1)
    model = Transformer(len(alphabet))
    optimizer = dg.optim.AdamW(model.parameters(), lr=3e-3)

    @dg.compile(fullgraph=True)
    def step(batch):
        optimizer.zero_grad()
        loss = model.loss(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    losses = []
    for _ in (progress := trange(options.steps, unit="step")):
        losses.append(step(windows[dg.randint(len(windows), (BATCH,))]).item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)

    with dg.no_grad():
        loss = model.loss(held_out.unfold(0, CONTEXT + 1, CONTEXT)[:256]).item()
        written = codes[:1]
        for _ in range(200):
            chances = model(written[None, -CONTEXT:])[0, -1].softmax(0)
            written = dg.cat([written, chances.multinomial(1)])
    print(f"held-out loss: {loss:.3f} nats per character")
    print("".join(alphabet[code] for code in written.tolist()))

    plt.plot(losses, label="training")
    plt.axhline(loss, color="black", linestyle="--", label="held out, at the end")
    plt.gca().set(xlabel="step", ylabel="nats per character")
    plt.legend()
    plt.savefig(options.plot)


if __name__ == "__main__":
    main()
