"""What PyTorch saves, dualgrad loads."""

import argparse
import io

import pytest
import safetensors.torch
import torch

import dualgrad as dg
from dualgrad.serialization.elements import ELEMENTS
from tests.helpers import assert_close


def _through_file(value, **options):
    torch.save(value, file := io.BytesIO(), **options)
    return dg.load(io.BytesIO(file.getvalue()), map_location="cpu")


@pytest.mark.parametrize("archive", [True, False])
@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_views_and_state_dicts(archive, protocol):
    base = torch.randn(4, 6)
    value = {
        "dtypes": [(base * 9).abs().to(getattr(torch, x.dtype.name)) for x in ELEMENTS],
        "views": (base, base[1:, ::2].T, base[2, 3], base[:0], base[0].expand(3, 6)),
        "state": torch.nn.Sequential(
            torch.nn.Conv1d(1, 2, 3), torch.nn.BatchNorm1d(2)
        ).state_dict(),
        "parameter": torch.nn.Parameter(torch.ones(2)),
    }
    plain = [None, 2**70, -0.5, "é", {(1, "a"): True}]
    extras = base.bfloat16(), base.shape, base.dtype, base.device, plain
    options = {"_use_new_zipfile_serialization": archive, "pickle_protocol": protocol}
    ours, (short, *rest) = _through_file((value, extras), **options)
    assert_close(ours, value)
    assert list(ours["state"]) == list(value["state"])
    assert isinstance(ours["parameter"], dg.nn.Parameter)
    assert short.tolist() == base.bfloat16().tolist()
    assert rest == [(4, 6), dg.float32, dg.device("cpu"), plain]
    ours["views"][0].zero_()
    assert not ours["views"][1].any()


def test_bfloat16_in_safetensors():
    values = torch.randn(5).bfloat16()
    assert (
        dg.load(io.BytesIO(safetensors.torch.save({"x": values})))["x"].tolist() == values.tolist()
    )


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear"),
        ({"args": argparse.Namespace()}, "argparse.Namespace"),
        (torch.tensor([1j]).conj(), "resolve_conj"),
    ],
)
def test_other_things_are_refused_by_name(value, message):
    with pytest.raises(RuntimeError, match=message):
        _through_file(value)
