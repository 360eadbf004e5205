"""Nothing gives up on a job while Ray may still be installing its packages."""

from types import SimpleNamespace

import pytest

from rollick.cluster.internals import install_seconds
from rollick.cluster.service import keeper
from rollick.cluster.service.job_specs import JobSpec

PIP = {"pip": {"packages": ["pace"]}}


@pytest.mark.parametrize(
    ("runtime_env", "seconds"),
    [
        ({"working_dir": "gcs://code.zip"}, 0),
        (PIP, 3 * 600),
        ({"uv": ["pace"], "config": {"setup_timeout_seconds": 1000}}, 3 * 1000),
        (PIP | {"config": {"setup_timeout_seconds": -1}}, 24 * 3600),
    ],
)
def test_ray_has_three_attempts_at_an_installation(runtime_env, seconds):
    assert install_seconds(runtime_env) == seconds


@pytest.mark.parametrize(
    ("runtime_env", "seconds", "overdue"),
    [({}, 130, True), (PIP, 700, False), (PIP, 1100, True)],
)
def test_the_keeper_waits_for_a_job_that_is_installing(monkeypatch, runtime_env, seconds, overdue):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(keeper, "time", clock)
    waiting = keeper.Keeper(ledger=None, address=None, demo=False)
    spec = JobSpec("run", "job", runtime_env, begun=False)
    assert not waiting._is_overdue(spec)
    clock.monotonic = lambda: seconds
    assert waiting._is_overdue(spec) == overdue
