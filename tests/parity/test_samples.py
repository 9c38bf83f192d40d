"""Every operator's samples, beside PyTorch."""

import pytest
import torch

import dualgrad as dg
from dualgrad.core import tree
from tests.helpers import as_array, assert_close
from tests.samples import OPS
from tests.samples.record import Sample, with_dtypes


def to_torch(value):
    if isinstance(value, dg.Tensor):
        return torch.from_numpy(as_array(value))
    if isinstance(value, dg.dtype | dg.memory_format | dg.layout):
        return getattr(torch, value.name)
    return value


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("op", "letter"), with_dtypes([op for op in OPS if not op.differs], "fcib")
)
def test_values_and_dtypes(op, letter):
    for sample in op.samples(letter):
        theirs = Sample(*tree.tree_map(to_torch, (sample.args, sample.kwargs)))
        assert_close(op.run(sample), op.run(theirs, torch), op.agreement)
