"""A policy's recurrent state follows its episode, and its extras reach the learner."""

from contextlib import closing
from functools import partial
from itertools import count

import numpy as np
import pytest

from rollick.actors.adders import NStepAdder, TrajectoryAdder
from rollick.actors.episodes import EpisodePlayer
from rollick.actors.rollout import Rollout
from rollick.core.budget import Budget
from rollick.core.config.settings import EnvConfig
from rollick.core.protocols import Policy
from rollick.core.specs import Field
from rollick.core.storage.checkpoints import CheckpointStore
from rollick.core.types import Snapshot, concatenate
from rollick.envs.factory import make_envs
from rollick.envs.pools import InProcessPool
from rollick.replay.prioritized import ReplaySpec
from rollick.replay.queue import QueueSpec
from rollick.training.parts import WeightBoard, fill_store

from helpers import NUMBER_SPEC, config_for

BUDGET = Budget(1000, None, 0)
FIRST_MEMORY = 7
EXTRAS = {"memory": Field((), "int64"), "seen": Field((2,), "float32")}


class CountingPolicy(Policy):
    """Counts its steps in its state. Its extras are that state and what it saw, with each sign."""

    def load(self, snapshot):
        pass

    def initial_state(self, count):
        return {"memory": np.full(count, FIRST_MEMORY)}

    def act(self, observation, state, rng):
        memory = state["memory"]
        extras = {"memory": memory, "seen": observation["state"] * np.float32([1, -1])}
        return np.zeros(len(memory), int), extras, {"memory": memory + 1}

    def preferences(self, observation):
        return np.zeros((len(observation["state"]), 2))


def scripted_config(*overrides):
    """The seed gives an environment episodes of 2, 3 or 5 steps. It shows 100 * episode + time."""
    script = "env.kwargs.episodes=[[1, 1], [1, 1, 1], [1, 1, 1, 1, 1]]", "env.kwargs.by_seed=true"
    return config_for("toy_envs:Scripted-v0", *script, "actors.envs=6", *overrides)


def play_into(store, config, adder, steps):
    board, make = WeightBoard(), partial(make_envs, config.env)
    board.publish(Snapshot(0, {}, {}))
    with closing(Rollout(config, 0, make, CountingPolicy(), adder, store, board)) as rollout:
        assert all(rollout.step() for _ in range(steps))
    return store


def check_extras(transitions):
    """Each transition has the extras of its own first step."""
    shown, extras = transitions.observation["state"], transitions.extras
    assert set(shown[:, 0] % 100) == {0, 1, 2, 3, 4}
    np.testing.assert_array_equal(extras["memory"], FIRST_MEMORY + shown[:, 0] % 100)
    np.testing.assert_array_equal(extras["seen"], np.hstack([shown, -shown]))


@pytest.mark.parametrize(
    "words",
    [("algo=actor-critic", "actors.chunk_steps=24"), ("algo=reinforce",)],
    ids=["chunks", "whole episodes"],
)
def test_a_trajectory_has_the_extras_of_a_state_that_restarts_with_each_episode(words):
    config = scripted_config(*words)
    queue = QueueSpec(config, max_policy_lag=2).build(BUDGET)
    play_into(queue, config, TrajectoryAdder(0, config, n_step=2), steps=3)
    transitions = concatenate([queue.sample().transitions for _ in range(3)])
    check_extras(transitions)
    assert transitions.extras.keys() == {"memory", "seen", "time", "following"}
    np.testing.assert_array_equal(
        transitions.extras["time"], transitions.extras["memory"] - FIRST_MEMORY
    )


def test_each_of_the_players_episodes_has_a_state_of_its_own():
    env = EnvConfig(id="toy_envs:Scripted-v0", kwargs={"episodes": [[1] * 2, [1] * 3, [1] * 5]})
    offsets = count()

    def make_env(_):
        envs = make_envs(env, 1)
        for _ in range(next(offsets)):  # so that the environments are at different episodes
            envs.reset(np.zeros(1, int))
        return envs

    with closing(EpisodePlayer(InProcessPool(make_env), cap=4, record=True)) as player:
        # There are more episodes than environments, so some begin while others are in play.
        *_, episodes = player.play(CountingPolicy(), np.arange(60), np.random.default_rng(0))
    assert (len(episodes), {episode.length for episode in episodes}) == (60, {2, 3, 4})
    for episode in episodes:
        memories = [extras["memory"].item() for _, extras, _ in episode.steps]
        assert memories == list(range(FIRST_MEMORY, FIRST_MEMORY + episode.length))


def filled_replay(extras):
    config = scripted_config("n_step=3", "actors.chunk_steps=12", "replay.warmup_steps=10")
    spec, adder = ReplaySpec(config, NUMBER_SPEC, extras), NStepAdder(0, config, NUMBER_SPEC, None)
    return spec, play_into(spec.build(BUDGET), config, adder, steps=8)


def test_extras_reach_a_sample_of_the_replay_and_survive_a_checkpoint(tmp_path):
    spec, replay = filled_replay(EXTRAS)
    capture, checkpoints = replay.capture({}), CheckpointStore(tmp_path)
    for segment in capture.segments:
        checkpoints.add(segment)
    checkpoints.commit(capture.status.env_steps, {"store": capture.state})
    restored = spec.build(BUDGET)
    fill_store(lambda function: function(restored), CheckpointStore(tmp_path).load())

    before, after = replay.sample().transitions, restored.sample().transitions
    check_extras(after)
    np.testing.assert_equal(vars(after), vars(before))
    assert {name: str(column.dtype) for name, column in after.extras.items()} == {
        name: field.dtype for name, field in EXTRAS.items()
    }


def test_the_replay_keeps_and_reserves_memory_for_only_the_extras_that_its_spec_names():
    (plain, _), (spec, replay) = filled_replay({}), filled_replay({"seen": EXTRAS["seen"]})
    assert replay.sample().transitions.extras.keys() == {"seen"}
    assert spec.nbytes - plain.nbytes == 8 * (spec.replay.capacity + 1)
