"""ResNet-18 with published ImageNet weights: the same source gives the same logits as PyTorch.

It downloads timm/resnet18.a1_in1k (Wightman, Touvron and Jégou, "ResNet strikes back", 2021), and
needs `pip install huggingface_hub torch pillow`. The photographs come with scikit-learn.
"""

from collections import OrderedDict

import numpy as np
import safetensors.torch
import torch
from huggingface_hub import hf_hub_download
from sklearn.datasets import load_sample_images

import dualgrad as dg


def resnet18(nn):
    """The network in either library's `nn`, with the names that the published weights have."""

    def convolution(inputs, outputs, size, stride=1):
        return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)

    class Block(nn.Module):
        def __init__(self, inputs, width):
            super().__init__()
            stride = width // inputs
            self.conv1, self.bn1 = convolution(inputs, width, 3, stride), nn.BatchNorm2d(width)
            self.conv2, self.bn2 = convolution(width, width, 3), nn.BatchNorm2d(width)
            shortcut = [convolution(inputs, width, 1, stride), nn.BatchNorm2d(width)]
            self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

        def forward(self, x):
            hidden = self.bn1(self.conv1(x)).relu()
            return (self.bn2(self.conv2(hidden)) + self.downsample(x)).relu()

    parts = OrderedDict(conv1=convolution(3, 64, 7, 2), bn1=nn.BatchNorm2d(64))
    parts.update(relu=nn.ReLU(), pool=nn.MaxPool2d(3, 2, 1))
    for number, width in enumerate([64, 128, 256, 512], 1):
        first = Block(max(width // 2, 64), width)
        parts[f"layer{number}"] = nn.Sequential(first, Block(width, width))
    parts.update(average=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    return nn.Sequential(parts).eval()


def main():
    path = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    ours, theirs = resnet18(dg.nn), resnet18(torch.nn)
    ours.load_state_dict(dg.load(path))
    theirs.load_state_dict(safetensors.torch.load_file(path))

    photos = np.stack(load_sample_images().images)[:, 100:324, 200:424] / 255
    photos = (photos - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    photos = photos.transpose(0, 3, 1, 2).astype("float32", order="C")
    with torch.no_grad(), dg.no_grad():
        want = theirs(torch.tensor(photos)).numpy()
        for mode, model in [("eager", ours), ("compiled", dg.compile(ours, fullgraph=True))]:
            got = model(dg.tensor(photos)).numpy()
            gap = abs(got - want).max()
            print(f"{mode}: classes {got.argmax(1)}, logits within {gap:.1e} of PyTorch's")
            assert gap < 1e-4


if __name__ == "__main__":
    main()
