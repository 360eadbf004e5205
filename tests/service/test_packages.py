"""Nothing gives up on a job while Ray may still be installing its packages."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import ray

from rollick.cluster.internals import install_seconds
from rollick.cluster.managed_actor import ManagedActor
from rollick.cluster.service import keeper
from rollick.cluster.service.job_specs import JobSpec

from helpers import config_for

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


class NewActor(ManagedActor):
    def _start(self):
        self.first_call = self._spawn(object).connect.remote()
        self._expect(self.first_call)

    def _keep_busy(self, actor):
        pass

    def _send_call(self, function):
        pass


@pytest.fixture
def start_actor(monkeypatch):
    """The actor's time passes only as the test says, so Ray is replaced by mocks."""

    def start(runtime_env):
        for name in ("remote", "get", "kill"):
            monkeypatch.setattr(ray, name, Mock())
        monkeypatch.setattr(ray, "get_runtime_context", lambda: Mock(runtime_env=runtime_env))
        managed = NewActor("an actor", Mock(plan=Mock(config=config_for("cartpole"))), {})
        managed.tend(set(), 0, 0)
        return managed

    return start


@pytest.mark.parametrize(
    ("runtime_env", "seconds", "replaced"),
    [({}, 70, True), (PIP, 650, False), (PIP, 1900, True)],
)
def test_a_new_actor_is_not_replaced_while_its_node_installs(
    start_actor, runtime_env, seconds, replaced
):
    managed = start_actor(runtime_env)
    managed.tend(set(), seconds, 0)
    assert (managed.actor is None) == replaced


def test_once_its_process_answers_an_actor_has_the_usual_time(start_actor):
    managed = start_actor(PIP)
    managed.tend(set(), 500, 0)
    managed.tend({managed.first_call}, 0, 0)
    managed.tend(set(), 50, 0)
    assert managed.actor is not None
    managed.tend(set(), 20, 0)
    assert managed.actor is None
