"""When an actor is replaced. Its time passes only as the test says, so Ray is replaced by mocks."""

from unittest.mock import Mock

import pytest
import ray
from ray.exceptions import RayActorError

from rollick.cluster.managed_actor import ManagedActor
from rollick.cluster.replay_actor import Heartbeat
from rollick.core.errors import RestartLimitError

from helpers import config_for

PIP = {"pip": {"packages": ["pace"]}}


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
    def start(runtime_env):
        for name in ("remote", "get", "kill"):
            monkeypatch.setattr(ray, name, Mock())
        monkeypatch.setattr(ray, "get_runtime_context", lambda: Mock(runtime_env=runtime_env))
        managed = NewActor(
            "an actor", Mock(plan=Mock(config=config_for("cartpole", "recovery.restarts=1"))), {}
        )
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


@pytest.mark.parametrize(
    ("heartbeat", "silence", "fault"),
    [
        (Heartbeat("a step", 29), 29, None),
        (Heartbeat("a step", 31), 0, "a step took more than 30 s"),
        (Heartbeat(), 31, "it was frozen"),
    ],
)
def test_a_hung_or_frozen_actor_is_replaced_and_a_slow_one_is_not(
    start_actor, heartbeat, silence, fault
):
    managed = start_actor({})
    managed.is_built = True
    managed.hear(heartbeat)
    managed.tend(set(), silence, 0)
    notices = [call.args[0] for call in managed._context.recovery.record_restart.call_args_list]
    assert len(notices) == ray.kill.call_count == managed.caller.generation == bool(fault)
    assert all(fault in notice for notice in notices)


def test_a_replacement_waits_its_pause_and_its_death_ends_the_run(start_actor, monkeypatch):
    clock = Mock(**{"monotonic.return_value": 0})
    monkeypatch.setattr("rollick.cluster.managed_actor.time", clock)
    managed = start_actor({})
    ray.get.side_effect = RayActorError()
    managed.tend({managed.first_call}, 0, 0)
    for clock.monotonic.return_value, is_back in ((0.4, False), (0.5, True)):
        managed.tend(set(), 0, 0)
        assert (managed.actor is not None) == is_back
    for _ in range(2):  # the fault stays, whoever asks next
        with pytest.raises(RestartLimitError, match="its process ended"):
            managed.tend({managed.first_call}, 0, 0)


def test_a_slow_start_is_not_held_against_an_actor_once_it_is_built(start_actor):
    managed = start_actor({})
    managed.tend(set(), 50, 0)
    managed.is_built = True
    managed.tend({managed.first_call}, 1, 0)
    assert managed.actor is not None
