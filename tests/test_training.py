"""A realistic training loop, and the idioms that such programs use."""

import gc
import re
import tracemalloc

import numpy as np
import pytest

import dualgrad as dg
from dualgrad import nn
from dualgrad.utils.checkpoint import checkpoint
from dualgrad.utils.data import DataLoader, TensorDataset
from tests.helpers import assert_close


def training(wrap):
    """A model, its step, and a function that runs an epoch of three batches, the last one short."""
    dg.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3)
    ).double()
    optimizer = dg.optim.AdamW(model.parameters(), 0.01)
    scheduler = dg.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=20_000)
    x = dg.randn(21, 6, dtype=dg.float64)
    loader = DataLoader(TensorDataset(x, x[:, :3].argmax(1)), batch_size=8, shuffle=True)

    @wrap
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return loss

    def epochs(count):
        for _ in range(count):
            for batch in loader:
                step(*batch)
                scheduler.step()

    return model, step, epochs


def eager(step):
    return step


def compiled(step):
    return dg.compile(step, fullgraph=True)


def test_a_compiled_step_settles_and_stays_native(capsys):
    model, step, epochs = training(compiled)
    epochs(3)
    step.explain()
    early = capsys.readouterr().out
    epochs(10)
    step.explain()
    assert capsys.readouterr().out == early
    assert set(re.findall(r"numpy .* = (\w+)", early)) == {"draw"}
    reference, _, epochs = training(eager)
    epochs(13)
    assert_close(model.state_dict(), reference.state_dict(), 1e-8)


def array_bytes():
    traces = tracemalloc.take_snapshot().traces
    return sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)


@pytest.mark.parametrize("wrap", [eager, compiled])
def test_memory_is_flat_without_the_cycle_collector(wrap):
    _, _, epochs = training(wrap)
    epochs(3)
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        epochs(2)
        objects, arrays = len(gc.get_objects()), array_bytes()
        epochs(20)
        assert len(gc.get_objects()) - objects < 20  # Far below one for each of the 60 steps.
        assert array_bytes() <= arrays
        assert gc.collect() == 0
    finally:
        tracemalloc.stop()
        gc.enable()


def test_updates_by_hand():
    p = nn.Parameter(dg.tensor([1.0, -2.0]))
    (p * p).sum().backward()
    p.data -= 0.25 * p.grad
    assert p.tolist() == [0.5, -1]
    with dg.no_grad():
        p[p < 0] = 0
    assert p.tolist() == [0.5, 0] and p.is_leaf and p.requires_grad


def test_a_tensor_among_pythons_and_numpys_values():
    t = dg.FloatTensor([[1, 2], [3, 4]])
    assert f"{t.clone().requires_grad_().mean() / 3:.3f}" == "0.833"
    assert len(t) == 2 and [row.tolist() for row in t] == np.asarray(t).tolist() == [[1, 2], [3, 4]]
    assert t.dtype is dg.float32 and dg.LongTensor([1]).dtype is dg.int64
    dg.testing.assert_close(t + 1e-7, t)


def test_choosing_a_device():
    device = dg.device("cuda" if dg.cuda.is_available() else "cpu")
    assert nn.Linear(2, 1).to(device)(dg.ones(2).to(device)).device == device


def test_the_default_dtype_reaches_layers():
    dg.set_default_dtype(dg.float64)
    try:
        assert nn.Linear(2, 1)(dg.tensor([1.0, 2.0])).dtype is dg.float64
    finally:
        dg.set_default_dtype(dg.float32)


def test_checkpointing_repeats_the_draws():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Dropout()), dg.ones(4, requires_grad=True)
    state = dg.get_rng_state()
    want = dg.autograd.grad(model(x).sum(), x)
    dg.set_rng_state(state)
    assert_close(dg.autograd.grad(checkpoint(model, x, use_reentrant=False).sum(), x), want)


@pytest.mark.parametrize(
    "layer",
    [nn.Linear(2, 2), nn.Conv1d(2, 2, 1), nn.BatchNorm1d(2), nn.LayerNorm(2), nn.LSTM(2, 2)],
    ids=lambda layer: type(layer).__name__,
)
def test_float64_data_in_a_float32_layer_names_the_conversion(layer):
    with pytest.raises((RuntimeError, ValueError), match=r"\.(to|float|double)\("):
        layer(dg.from_numpy(np.ones((2, 2, 2))))
