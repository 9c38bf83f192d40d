"""Neural-network functions. `dualgrad.nn.functional` is this package too."""

import inspect
from collections.abc import Callable
from typing import Any

from dualgrad.functional import recurrent, top_level
from dualgrad.functional.activations import *
from dualgrad.functional.attention import *
from dualgrad.functional.dense import *
from dualgrad.functional.distances import *
from dualgrad.functional.dropouts import *
from dualgrad.functional.embeddings import *
from dualgrad.functional.losses import *
from dualgrad.functional.norms import *
from dualgrad.functional.softmaxes import *
from dualgrad.functional.spatial import *
from dualgrad.ops import forms, registry


def _public(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """The top level's function if it is the same; else this one, checked as those there are."""
    export = registry.EXPORTS.get(name)
    if export and export.source is function:
        same: Callable[..., Any] = export.value
        return same
    checked = forms.checked(name, function)
    checked.__module__ = __name__  # Lets pickle find it.
    return checked


globals().update(
    {
        name: _public(name, value)
        for name, value in globals().items()
        if inspect.isfunction(value) and value is not _public
    }
)
del _public
