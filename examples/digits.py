"""dualgrad's three uses on one model: train it, check its gradients, take a directional derivative.

The data is scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak, 1998).
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad import nn
from dualgrad.autograd import forward_ad

EPOCHS, BATCH = 40, 32


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.output = nn.Linear(64, 128), nn.Linear(128, 10)

    def forward(self, images):
        return self.output(self.hidden(images).tanh())


def train(model, images, labels):
    optimizer = dg.optim.Adam(model.parameters(), lr=3e-3)

    @dg.compile(fullgraph=True)
    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    for _ in (progress := trange(EPOCHS, desc="training", unit="epoch")):
        for batch in dg.randperm(len(images)).split(BATCH):
            loss = step(images[batch], labels[batch])
        progress.set_postfix(loss=f"{loss:.4f}", refresh=False)


def main():
    dg.manual_seed(0)
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(
        (images / 16).astype("float32"), labels, stratify=labels, random_state=0
    )
    images, test_images, labels, test_labels = map(dg.tensor, parts)
    model = Classifier()
    train(model, images, labels)
    accuracy = (model(test_images).argmax(1) == test_labels).double().mean()
    print(f"accuracy on {len(test_labels)} held-out images: {accuracy:.1%}")
    assert accuracy >= 0.96

    model.double()
    names, weights = zip(*model.named_parameters(), strict=True)

    def loss(*weights):
        logits = dg.func.functional_call(
            model, dict(zip(names, weights, strict=True)), test_images[:16].double()
        )
        return F.cross_entropy(logits, test_labels[:16])

    dg.gradcheck(loss, weights, check_forward_ad=True, fast_mode=True)
    print("gradcheck: both modes agree with finite differences")

    direction = [dg.randn_like(weight) for weight in weights]
    with forward_ad.dual_level():
        duals = map(forward_ad.make_dual, weights, direction)
        by_forward = forward_ad.unpack_dual(loss(*duals)).tangent
    gradients = dg.autograd.grad(loss(*weights), weights)
    by_reverse = sum((g * v).sum() for g, v in zip(gradients, direction, strict=True))
    print(f"slope along a random direction: {by_forward:.12f} forward, {by_reverse:.12f} reverse")
    assert dg.allclose(by_forward, by_reverse, rtol=1e-10, atol=0)


if __name__ == "__main__":
    main()
