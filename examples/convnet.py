"""A convolutional network that reads handwritten digits.

The data is scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, 1998).
"""

import argparse

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import dualgrad as dg
from dualgrad import nn
from dualgrad.utils.data import DataLoader, TensorDataset


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--plot", default="convnet.png")
    options = parser.parse_args()

    dg.manual_seed(0)
    digits = load_digits()
    pixels = (digits.images[:, None] / 16).astype("float32")
    parts = train_test_split(pixels, digits.target, stratify=digits.target, random_state=0)
    images, test_images, labels, test_labels = map(dg.tensor, parts)
    loader = DataLoader(TensorDataset(images, labels), batch_size=32, shuffle=True)

    model = nn.Sequential(
        block(1, 16), block(16, 32), nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, 10)
    )
    optimizer = dg.optim.AdamW(model.parameters(), lr=1e-2)
    scheduler = dg.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(loader))

    @dg.compile(fullgraph=True)
    def step(images, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    losses = []
    for _ in (progress := trange(options.epochs, unit="epoch")):
        for batch in loader:
            losses.append(step(*batch).item())
            scheduler.step()
        progress.set_postfix(loss=f"{losses[-1]:.4f}", refresh=False)

    with dg.no_grad():
        guesses = model.eval()(test_images).argmax(1)
    right = guesses == test_labels
    print(f"accuracy on {len(right)} held-out images: {right.double().mean():.1%}")

    figure, axes = plt.subplot_mosaic([["loss"] * 8] * 3 + [[*range(8)]], layout="constrained")
    axes["loss"].set(xlabel="step", ylabel="training loss", yscale="log")
    axes["loss"].plot(losses)
    for place, index in enumerate(right.long().argsort()[:8]):  # Mistakes come first.
        axes[place].imshow(test_images[index, 0], cmap="gray_r")
        axes[place].set(title=f"{guesses[index]} ({test_labels[index]})", xticks=[], yticks=[])
    figure.supxlabel("guess (label)")
    figure.savefig(options.plot)


if __name__ == "__main__":
    main()
