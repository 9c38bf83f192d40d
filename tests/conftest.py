import pytest
from hypothesis import settings

import dualgrad as dg
from tests.helpers import in_numpy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _empty_code_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUALGRAD_CACHE", str(tmp_path_factory.mktemp("code")))
        yield


@pytest.fixture(autouse=True)
def _seeded():
    dg.manual_seed(0)


@pytest.fixture
def unfused():
    """For a test that compares bits: fused operators round otherwise than their parts."""
    with in_numpy():
        yield
