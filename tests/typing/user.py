"""A program as a type checker sees it. The lint checks it, and nothing runs it.

An `ignore` that no error needs is an error itself, so each one asserts that a mistake is reported.
"""

from collections.abc import Iterator
from typing import assert_type

import dualgrad as dg
import dualgrad.nn.functional as F
from dualgrad import Tensor, func, linalg, nn, optim
from dualgrad.gradcheck import Report
from dualgrad.utils.checkpoint import checkpoint
from dualgrad.utils.data import DataLoader, TensorDataset, random_split


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer, self.norm = nn.Linear(2, 3), nn.BatchNorm1d(3)

    def forward(self, x: Tensor, scale: float = 1.0) -> Tensor:
        return F.relu(self.norm(self.layer(x))) * scale


def total(x: Tensor) -> Tensor:
    return x.square().sum()


def training(x: Tensor, model: Net) -> None:
    optimizer = optim.Adam(model.parameters(), lr=1e-3)
    part, _ = random_split(TensorDataset(x), [0.5, 0.5])
    assert_type(DataLoader(part, 4), DataLoader[tuple[Tensor, ...]])
    assert_type(DataLoader([x, x]), DataLoader[Tensor])
    assert_type(model(x, scale=2), Tensor)
    assert_type(model.norm.weight, nn.Parameter)
    assert_type(model.modules(), Iterator[nn.Module])
    assert_type(nn.MSELoss()(x, x), Tensor)
    assert_type(dg.compile(model)(x), Tensor)
    assert_type(checkpoint(model, x), Tensor)
    assert_type(dg.amp.GradScaler("cpu").scale(x), Tensor)
    assert_type(optim.lr_scheduler.StepLR(optimizer, 1).get_last_lr(), list[float])
    func.vmap(model)(x)


def operators(x: Tensor) -> None:
    assert_type(2 * x[0] @ x.T, Tensor)
    assert_type(x.max(), Tensor)
    assert_type(x.max(0).indices, Tensor)
    assert_type(x.grad, Tensor | None)
    assert_type(dg.where(x > 0, dg.cat([x, x]), 0), Tensor)
    assert_type(linalg.eigh(x).eigenvalues, Tensor)
    assert_type(dg.fft.fft(x), Tensor)
    assert_type(dg.sparse.mm(x.to_sparse(), x), Tensor)
    assert_type(dg.quantize_per_tensor(x, 0.1, 0, dg.qint8), Tensor)
    assert_type(dg.distributions.Normal(x, 1).sample(), Tensor)
    assert_type(dg.compile(total)(x), Tensor)
    assert_type(dg.gradcheck(total, x), bool)
    assert_type(dg.gradcheck.report(total, x), Report)


def mistakes(x: Tensor, model: Net) -> None:
    dg.sine(x)  # type: ignore[attr-defined]
    dg.zeros(3, dtyp=dg.float32)  # type: ignore[call-arg]
    x.sine()  # type: ignore[attr-defined]
    x.softmax("rows")  # type: ignore[arg-type]
    F.relu([1.0])  # type: ignore[arg-type]
    nn.Linear("2", 3)  # type: ignore[arg-type]
    model(x, scal=2)  # type: ignore[call-arg]
    optim.SGD(model.parameters(), lr="0.1")  # type: ignore[arg-type]
    func.grad(total, "0")  # type: ignore[arg-type]
    linalg.solve(x)  # type: ignore[call-arg]
    dg.compile(total)("x")  # type: ignore[arg-type]
