"""Saving, resuming, and refusing files that are damaged or hostile."""

import collections
import errno
import io
import json
import math
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import dualgrad as dg
from dualgrad import nn
from dualgrad.core.dtypes import BY_NAME
from dualgrad.serialization import CheckpointError, native
from dualgrad.utils.data import DataLoader, TensorDataset

HERE = Path(__file__).parent
#: The last two hold `{"weight": torch.arange(6.0).view(2, 3).T, "epoch": [3, 0.5]}`.
SAMPLES = ["version1.safetensors", "archive.pt", "stream.pt"]


def version1_value():
    weight = dg.arange(6.0).view(2, 3)
    return {
        "model": collections.OrderedDict(weight=weight, tied=weight, z=dg.tensor([1 + 2j])),
        "parameter": nn.Parameter(dg.tensor(0.5, dtype=dg.float64)),
        3: [None, True, -7, 0.1, "é", (math.inf, 2j, b"\x00"), {4}, np.array([1, 2], np.uint16)],
        "kinds": (dg.float16, dg.device("cpu"), weight.shape),
    }


def described(value):
    """A value in a form that is equal only for the same types and the same bits."""
    if isinstance(value, dg.Tensor):
        return type(value), value.requires_grad, described(value.detach().numpy())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else value
        return type(value), [described(item) for item in items]
    return type(value), repr(value)


def saved(value):
    dg.save(value, file := io.BytesIO())
    return file.getvalue()


def loaded(data):
    return dg.load(io.BytesIO(data))


@st.composite
def tensors(draw):
    shape = draw(st.lists(st.integers(0, 3), max_size=3))
    values = (
        dg.arange(math.prod(shape)).view(shape).to(draw(st.sampled_from(list(BY_NAME.values()))))
    )
    return values.permute(draw(st.permutations(range(len(shape)))))


TEXT = st.text(st.characters(), max_size=3) | st.sampled_from(
    ["__metadata__", "tensor", "0", "0.0"]
)
KEYS = st.none() | st.booleans() | st.integers() | TEXT | st.binary(max_size=3)
VALUES = st.recursive(
    KEYS | st.floats() | st.complex_numbers() | tensors(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=12,
)


@given(VALUES)
def test_values_come_back_exactly(value):
    assert described(loaded(saved(value))) == described(value)


def test_the_version_1_file_loads():
    value = dg.load(HERE / SAMPLES[0])
    assert described(value) == described(version1_value())
    value["model"]["weight"].zero_()
    assert not value["model"]["tied"].any()


@pytest.mark.parametrize("name", SAMPLES[1:])
def test_pytorchs_files_load(name):
    want = {"weight": dg.arange(6.0).view(2, 3).T, "epoch": [3, 0.5]}
    assert described(dg.load(HERE / name)) == described(want)


def test_state_dicts_are_plain_safetensors_both_ways():
    state = nn.Sequential(nn.Linear(2, 3)).state_dict()
    arrays = safetensors.numpy.load(saved(state))
    plain = loaded(safetensors.numpy.save(arrays))
    assert described({name: plain[name] for name in state}) == described(dict(state))
    plain["0.bias"].zero_()  # It owns writable memory.


def test_a_resumed_run_continues_bit_for_bit(tmp_path):
    dataset = TensorDataset(dg.randn(10, 3), dg.randn(10, 1))

    def train(epochs, resume=False):
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
        optimizer = dg.optim.AdamW(model.parameters())
        parts = model, optimizer, dg.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 12)
        if resume:
            *states, draws = dg.load(tmp_path / "run")
            for part, state in zip(parts, states, strict=True):
                part.load_state_dict(state)
            dg.set_rng_state(draws)
        for _ in range(epochs):
            for x, y in DataLoader(dataset, 4, shuffle=True):
                optimizer.zero_grad()
                (model(x) - y).square().mean().backward()
                optimizer.step()
                parts[2].step()
        dg.save([*(part.state_dict() for part in parts), dg.get_rng_state()], tmp_path / "run")
        return described(dg.load(tmp_path / "run"))

    dg.manual_seed(1)
    whole = train(4)
    dg.manual_seed(1)
    train(2)
    assert train(2, resume=True) == whole


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    dg.save("old", path := tmp_path / "run")
    with pytest.raises(TypeError, match=r"Linear at \['model'\].*state_dict"):
        dg.save({"model": nn.Linear(1, 1)}, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        dg.save("new", path)
    assert (dg.load(path), os.listdir(tmp_path)) == ("old", ["run"])


def test_saving_keeps_links_and_permissions(tmp_path):
    dg.save(1, path := tmp_path / "run")
    path.chmod(0o600)
    (link := tmp_path / "latest").symlink_to(path)
    dg.save(2, link)
    assert (dg.load(path), link.is_symlink(), path.stat().st_mode & 0o777) == (2, True, 0o600)


def test_the_deepest_value_that_saves_also_loads():
    value = 1
    for _ in range(64):
        value = {"a": value}
    assert loaded(saved(value)) == value
    with pytest.raises(ValueError, match="64 deep"):
        saved([value])


def _with_structure(structure, version="1"):
    arrays = {"x": np.ones(2, np.float32)}
    fields = {
        "version": version,
        "structure": structure,
        "crc32": native._checksum(structure, arrays),
    }
    return safetensors.numpy.save(arrays, {f"dualgrad.{k}": v for k, v in fields.items()})


def _with_entry(dtype, shape, size):
    header = json.dumps({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(min(size, 8))


def _with_pickle(data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("a/data.pkl", data)
        archive.writestr("a/data/0", bytes(24))
    return file.getvalue()


with zipfile.ZipFile(HERE / "archive.pt") as _archive:
    PICKLE = _archive.read("archive/data.pkl")


class Printing:
    def __reduce__(self):
        return print, ("this ran",)


REFUSED = {
    "is empty": b"",
    "starts with b'version https": b"version https://git-lfs",
    "format version '2'": _with_structure("1", "2"),
    "64 deep": _with_structure("[" * 100_000),
    "malformed entry": _with_structure('{"tensor":["x","int8",false]}'),
    "checksum": saved(dg.ones(2))[:-1] + b"\0",
    "truncated or corrupt": _with_entry("F32", [2**40], 2**42),
    "impossible shape": _with_entry("F32", [0, 2**62], 0),
    "type U64": _with_entry("U64", [1], 8),
    "builtins.print": _with_pickle(pickle.dumps(Printing(), 4)),
    "__builtin__.print": _with_pickle(pickle.dumps(Printing(), 2)),
    "instruction INST": _with_pickle(b"(ibuiltins\nprint\n."),
    "or hold themselves": _with_pickle(b"]q\0h\0a."),
    "for a key": _with_pickle(b"})" + b"\x85" * 1000 + b"Ns."),
    "a function": _with_pickle(b"ctorch\nSize\n."),
    "more bytes than": _with_pickle(PICKLE.replace(b"K\x06t", b"J\xff\xff\xff\x7ft")),
    "should have 28 bytes": _with_pickle(PICKLE.replace(b"K\x06t", b"K\x07t")),
    "reaches past": _with_pickle(PICKLE.replace(b"QK\x00", b"QK\x01")),
    "compressed": _with_pickle(PICKLE, zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_errors_name_the_file_and_the_cause(cause, tmp_path, capsys):
    (path := tmp_path / "bad.pt").write_bytes(REFUSED[cause])
    with pytest.raises(CheckpointError, match=f"bad.pt: .*{cause}"):
        dg.load(path)
    assert not capsys.readouterr().out


def test_a_small_pickle_cannot_ask_for_much():
    doubling = b"]" + b"q\0h\0\x86" * 60  # 2**60 leaves.
    assert len(loaded(_with_pickle(doubling + b"r\xff\xff\xff\xff."))) == 2


@pytest.mark.parametrize("name", SAMPLES)
def test_every_truncation_is_refused(name):
    data = (HERE / name).read_bytes()
    for length in range(len(data)):
        with pytest.raises(CheckpointError):
            loaded(data[:length])


@st.composite
def damaged(draw, data):
    data = bytearray(data)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data) - 1))
        junk = draw(st.binary(min_size=1, max_size=2))
        data[start : start + draw(st.sampled_from([len(junk), 0, 5]))] = junk
    return bytes(data)


JSON = st.recursive(
    st.sampled_from([None, True, 1, 1.5, "x", "float32", "complex64", "cuda:x"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(
                [
                    "tensor",
                    "parameter",
                    "array",
                    "dict",
                    "set",
                    "size",
                    "float",
                    "bytes",
                    "dtype",
                    "device",
                ]
            ),
            inner,
            max_size=1,
        )
    ),
)


@pytest.mark.parametrize(
    "files",
    [
        *(damaged((HERE / name).read_bytes()) for name in SAMPLES),
        damaged(PICKLE).map(_with_pickle),
        JSON.map(json.dumps).map(_with_structure),
    ],
)
@given(st.data())
def test_damage_raises_nothing_but_checkpoint_errors(files, data):
    try:
        value = loaded(data.draw(files))
    except CheckpointError as error:
        assert str(error).startswith("cannot load the file object: ")
    else:
        described(value)  # Every element can be read.


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda folder: dg.save(folder, {}), TypeError, "second argument is a path or a file"),
        (lambda folder: dg.save({}, folder / "none" / "x"), RuntimeError, "create it first"),
        (lambda folder: dg.load(io.StringIO("text")), TypeError, "opened with 'rb'"),
    ],
)
def test_wrong_places(call, error, message, tmp_path):
    with pytest.raises(error, match=message):
        call(tmp_path)
    assert not [*tmp_path.iterdir()]
