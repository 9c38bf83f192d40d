"""OpenBLAS runs on one thread inside a mid-sized factorisation, and as before outside it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (It brings an OpenBLAS of its own.)
import threadpoolctl

import dualgrad as dg
from dualgrad.ops.linalg import threads


def counts():
    found = threadpoolctl.ThreadpoolController().select(internal_api="openblas").info()
    return {x["num_threads"] for x in found if x["threading_layer"] == "pthreads"}


@pytest.fixture(autouse=True)
def two_threads():
    if not counts():
        pytest.skip("NumPy and SciPy use another BLAS")
    with threadpoolctl.threadpool_limits(2):
        yield
        assert counts() == {2}


@pytest.mark.parametrize(("shape", "want"), [((2, 3, 3), 2), ((150, 150), 1), ((600, 600), 2)])
def test_only_mid_sized_matrices_are_limited(shape, want, monkeypatch):
    seen, qr = [], np.linalg.qr
    monkeypatch.setattr(np.linalg, "qr", lambda *args: seen.append(counts()) or qr(*args))
    dg.geqrf(dg.ones(shape))
    assert seen == [{want}]


def test_an_error_restores_the_count():
    with pytest.raises(dg.linalg.LinAlgError):
        dg.linalg.cholesky(dg.zeros(100, 100))
    assert counts() == {2}


def test_the_last_of_overlapping_calls_restores_the_count():
    started, release = threading.Event(), threading.Event()

    def outlast():
        started.set()
        assert release.wait(60)
        return counts()

    with ThreadPoolExecutor(1) as pool:

        def start_another():
            future = pool.submit(threads.on_one_thread, outlast)
            assert started.wait(60)
            return future

        later = threads.on_one_thread(start_another)
        release.set()
        assert later.result() == {1}
