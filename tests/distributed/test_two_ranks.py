"""Real jobs of two MPI processes."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dualgrad as dg
from tests.distributed import job
from tests.helpers import assert_close


def _launch(program, folder, launcher=None, **variables):
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    launcher = [shutil.which("mpiexec", path=search), "-n", "2"] if launcher is None else launcher
    variables["PYTHONPATH"] = str(Path(dg.__file__).parent.parent)
    return subprocess.run(
        [*launcher, sys.executable, job.__file__, program],
        cwd=folder,
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    done = _launch("results", folder)
    assert done.returncode == 0, done.stderr
    return [dg.load(folder / f"rank{rank}") for rank in range(2)]


@pytest.mark.parametrize("style", job.STYLES)
def test_two_ranks_get_the_weights_of_one_process_on_the_joined_batch(ranks, style):
    assert_close(ranks[0][style], job.train(style))
    assert_close(ranks[0][style], ranks[1][style], 0)


def test_collectives(ranks):
    for rank, found in enumerate(ranks):
        assert found["ops"] == {"SUM": 5, "AVG": 2.5, "PRODUCT": 6, "MIN": 2, "MAX": 3}
        assert all(map(math.isnan, found["nan"]))
        assert found["any"] == [True, False]
        assert found["column"].tolist() == [[1j, rank * 1j]] * 2
        assert found["gathered"] == [0, 1]
        assert found["running mean"] == 5


def test_no_derivative_passes_through_a_collective(ranks):
    for rank, found in enumerate(ranks):
        assert (found["leaf"].tolist(), found["loss"]) == ([2, rank + 1], 7)
        assert "all_reduce has no derivative" in found["refusal"]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("raises", "rank 1 has a fault"),
        ("exits", "rank 1 wants to leave the group"),
        ("differs", "wants to take the sum of float32 of shape (2,)"),
        ("wraps_another_model", "wants to wrap a model"),
        ("stalls", "waited longer than"),
    ],
)
def test_a_failing_rank_ends_the_job(program, message, tmp_path):
    done = _launch(program, tmp_path)
    assert done.returncode != 0
    assert message in done.stderr


def test_a_foreign_launcher_is_noticed(tmp_path):
    assert "mpiexec" in _launch("differs", tmp_path, [], WORLD_SIZE="2").stderr


def test_calls_need_a_group():
    assert not dg.distributed.is_initialized()
    with pytest.raises(ValueError, match="init_process_group"):
        dg.distributed.all_reduce(dg.ones(1))
