"""The programs that test_two_ranks.py starts, chosen by the first argument."""

import contextlib
import math
import sys
import time
from datetime import timedelta

import dualgrad as dg
from dualgrad import distributed as dist
from dualgrad import nn
from dualgrad.utils.data import DataLoader, DistributedSampler, TensorDataset


class Model(nn.Module):
    """Uses `odd` only for samples with an odd label, and `never` for none."""

    def __init__(self, branches):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
        self.branches = branches
        if branches:
            self.odd, self.never = nn.Linear(3, 1), nn.Linear(3, 1)

    def forward(self, x, label):
        branch = self.branches and (label % 2).any()
        return self.body(x) + (self.odd(x) * (label % 2)[:, None] if branch else 0)


def train(style, ranks=1):
    """The weights after some steps on batches of 8, which the ranks share."""
    dg.manual_seed(0)
    dataset = TensorDataset(dg.randn(32, 3).double(), dg.arange(32))
    dg.manual_seed(dist.get_rank() if ranks > 1 else 0)
    model = plain = Model(style == "branches").double()
    sampler = None
    if ranks > 1:
        inner = dg.compile(plain, fullgraph=True) if style == "compiled model" else plain
        model = nn.parallel.DistributedDataParallel(inner)
        sampler = DistributedSampler(dataset, shuffle=False)
    optimizer = dg.optim.AdamW(model.parameters(), 0.1)

    def backward(x, label):
        (model(x, label) - x[:, :1].sin()).square().mean().backward()

    def step(x, label):
        optimizer.zero_grad()
        if style == "accumulation":
            model.requires_grad_(False).requires_grad_(True)
            with model.no_sync() if ranks > 1 else contextlib.nullcontext():
                backward(x * 2, label)
        backward(x, label)
        optimizer.step()

    for batch in DataLoader(dataset, 8 // ranks, sampler=sampler):
        step(*batch)
    return plain.state_dict()


STYLES = ["plain", "branches", "accumulation", "compiled model"]


def results(rank):
    def reduced(values, op, dtype):
        tensor = dg.tensor(values, dtype=dtype)
        dist.all_reduce(tensor, op)
        return tensor.tolist()

    found = {style: train(style, 2) for style in STYLES}
    found["ops"] = {op.name: reduced(rank + 2, op, dg.float16) for op in dist.ReduceOp}
    found["nan"] = reduced([[math.nan, 1], [1, math.nan]][rank], dist.ReduceOp.MAX, dg.float32)
    found["any"] = reduced([rank, 0], dist.ReduceOp.SUM, dg.bool)
    found["column"] = dg.full((2, 2), rank * 1j)
    dist.broadcast(found["column"][:, 0], 1)
    found["gathered"] = [dg.tensor(9), dg.tensor(9)]
    dist.all_gather(found["gathered"], dg.tensor(rank))
    norm = nn.parallel.DistributedDataParallel(nn.BatchNorm1d(1, momentum=1.0))
    norm(dg.full((2, 1), rank + 5.0)).sum().backward()
    found["running mean"] = norm.module.running_mean.item()
    weight = dg.full((2,), rank + 1.0, requires_grad=True)
    dist.broadcast(weight[:1], 1)
    dist.all_reduce(loss := weight.sum())
    found["leaf"], found["loss"] = weight, loss.item()
    try:
        loss.backward()
    except RuntimeError as error:
        found["refusal"] = str(error)
    dist.barrier()
    dg.save(found, f"rank{rank}")


def raises(rank):
    if rank:
        raise ValueError("rank 1 has a fault")
    time.sleep(600)


def exits(rank):
    sys.exit(3) if rank else dist.barrier()


def differs(rank):
    dist.all_reduce(dg.ones(rank + 1))


def wraps_another_model(rank):
    dist.DistributedDataParallel(nn.Linear(2 + rank, 3 - rank, bias=False))


def stalls(rank):
    time.sleep(600) if rank else dist.barrier()


if __name__ == "__main__":
    dist.init_process_group(timeout=timedelta(seconds=0.2) if sys.argv[1] == "stalls" else None)
    globals()[sys.argv[1]](dist.get_rank())
