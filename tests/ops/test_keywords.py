"""NumPy's names for arguments."""

import inspect

import pytest

from dualgrad.ops.registry import EXPORTS
from tests.helpers import assert_close
from tests.samples import OPS


def _takes_dim(op):
    return op.name in EXPORTS and "dim" in inspect.signature(EXPORTS[op.name].source).parameters


@pytest.mark.parametrize("op", [op for op in OPS if _takes_dim(op) and not op.through], ids=str)
def test_axis_stands_for_dim(op):
    function = op.function()
    for sample in op.samples(op.dtypes[0]):
        signature = inspect.signature(EXPORTS[op.name].source)
        given = signature.bind(*sample.args, **sample.kwargs).arguments
        renamed = {"axis" if name == "dim" else name: value for name, value in given.items()}
        first = renamed.pop(next(iter(renamed)))
        assert_close(function(first, **renamed), op.run(sample))
