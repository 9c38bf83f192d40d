import pytest
from hypothesis import settings

import dualgrad as dg

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded():
    dg.manual_seed(0)
