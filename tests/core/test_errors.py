"""Bad input is named in the error, and changes nothing."""

import pytest

import dualgrad as dg
from dualgrad.core.modes import current_mode
from tests.bad_input import BAD_INPUT, scope_for
from tests.helpers import assert_close


@pytest.mark.parametrize(("code", "error", "message"), BAD_INPUT, ids=[b[0] for b in BAD_INPUT])
def test_bad_input(code, error, message):
    scope, mode = scope_for(dg), current_mode()
    with pytest.raises(error, match=message) as caught:
        exec(code, scope)
    assert caught.value.__context__ is None or caught.value.__suppress_context__
    assert current_mode() is mode
    assert_close((scope["x"], scope["w"]), (dg.ones(2, 3), dg.ones(2, 3)))
    assert scope["w"].grad is None
