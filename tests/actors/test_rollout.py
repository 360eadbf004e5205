from contextlib import closing
from functools import partial

import numpy as np
import pytest

from rollick.actors.adders import TrajectoryAdder
from rollick.actors.rollout import Rollout
from rollick.agents.registry import make_agent
from rollick.core.budget import Budget
from rollick.core.types import Snapshot
from rollick.envs.factory import make_envs
from rollick.replay.queue import QueueSpec
from rollick.training.parts import WeightBoard

from helpers import config_for, through_a_file
from toy_envs import FirstAction, ThreeLives


class Hub:
    """Where a rollout's experience goes and its weights come from."""

    progress, version, accepting = 0.0, 0, True

    def __init__(self):
        self.sent, self.snapshots, self.waits = [], {}, []

    def add(self, chunk):
        self.sent.append(chunk)
        return self.accepting

    def newest(self, wait=False):
        self.waits.append(wait)
        return self.snapshots.setdefault(self.version, Snapshot(self.version, {}, {}))


def rollout_for(config, hub, index=0, make=None):
    """It has the adder and the policy lag of the config's agent, and always takes action 0."""
    make, policy = make or partial(make_envs, config.env), FirstAction()
    with closing(make(1)) as envs:
        agent = make_agent(config, envs.spec)
    adder, lag = agent.adder(index, policy), agent.store().max_policy_lag
    return Rollout(config, index, make, policy, adder, hub, hub, lag)


def scripted_trajectories(algo, *overrides):
    script = "env.kwargs.episodes=[[1, 2, 4], [8, 16]]"
    config = config_for("toy_envs:Scripted-v0", f"algo={algo}", "gamma=0.5", script, *overrides)
    rollout = rollout_for(config, hub := Hub())
    for hub.version in range(2):
        assert rollout.step()
        assert not rollout.step()  # until there are new weights
    assert [trajectory.version for trajectory in hub.sent] == [0, 1]
    return [trajectory.transitions for trajectory in hub.sent]


def cartpole_rollout(index=0):
    config, hub = config_for("cartpole", "actors.count=2", "actors.envs=4"), Hub()
    return rollout_for(config, hub, index), hub


def test_no_two_environments_share_a_seed():
    starts = set()
    for index in (0, 1):
        rollout, hub = cartpole_rollout(index)
        rollout.step()
        starts |= {frame.tobytes() for frame in hub.sent[0].frames["state"][:2]}
    assert len(starts) == 4


def test_a_refused_chunk_is_added_again_and_the_next_uses_new_weights():
    rollout, hub = cartpole_rollout()
    hub.accepting = False
    assert not rollout.step()
    hub.accepting, hub.version = True, 5
    assert rollout.step()
    assert rollout.step()
    assert hub.sent[0] is hub.sent[1]
    assert [chunk.version for chunk in hub.sent] == [0, 0, 5]


def test_a_restored_rollout_starts_new_episodes_from_the_saved_stream():
    original, played = cartpole_rollout()
    original.step()
    frames = []
    for index in (0, 1):
        rollout, hub = cartpole_rollout(index)
        rollout.restore(through_a_file(original.report()))
        rollout.step()
        frames.append(hub.sent[0].frames["state"][-8:].tobytes())
    assert frames[0] == frames[1] != played.sent[0].frames["state"][-8:].tobytes()


def test_an_on_policy_trajectory_holds_nothing_over():
    first, second = scripted_trajectories(
        "actor-critic", "n_step=3", "actors.envs=1", "actors.chunk_steps=2"
    )
    assert (first.reward.tolist(), first.discount.tolist()) == ([2, 2], [0.25, 0.5])
    assert first.next_observation["state"].ravel().tolist() == [2, 2]
    assert (second.reward.tolist(), second.discount.tolist()) == ([4, 8], [0, 0.5])
    assert second.observation["state"].ravel().tolist() == [2, 100]


def test_reinforce_gets_whole_episodes_end_to_end():
    first, second = scripted_trajectories("reinforce", "actors.envs=2")
    assert (first.extras["time"].tolist(), first.reward.tolist()) == ([0, 1, 2] * 2, [1, 2, 4] * 2)
    assert (second.extras["time"].tolist(), first.discount.tolist()) == (
        [0, 1, 2] * 2,
        [0.5, 0.5, 0] * 2,
    )


def test_the_training_score_is_a_whole_unclipped_game():
    config, hub = config_for("breakout", "actors.envs=1", "actors.chunk_steps=6"), Hub()
    rollout = rollout_for(config, hub, make=lambda _: ThreeLives())
    rollout.step()
    assert (rollout.metrics.sums["score/train"], rollout.metrics.counts["score/train"]) == (21, 1)
    assert hub.sent[0].columns["reward"].max() == 1


def lagging_rollout(max_policy_lag, sink, weights, index=0):
    config = config_for("cartpole", "algo=actor-critic", "actors.envs=1", "actors.chunk_steps=1")
    make, adder = partial(make_envs, config.env), TrajectoryAdder(index, config)
    return Rollout(config, index, make, FirstAction(), adder, sink, weights, max_policy_lag)


def steps_until_it_waits(rollout):
    return next(count for count in range(100) if not rollout.step())


@pytest.mark.parametrize("max_policy_lag", [0, 1, 3])
def test_a_rollout_plays_ahead_by_the_policy_lag_and_then_waits_for_weights(max_policy_lag):
    rollout = lagging_rollout(max_policy_lag, hub := Hub(), hub)
    assert steps_until_it_waits(rollout) == max_policy_lag + 1
    assert hub.waits == [False] * (max_policy_lag + 1) + [True]
    hub.version = 1
    assert steps_until_it_waits(rollout) == 1
    assert [trajectory.version for trajectory in hub.sent] == [0] * (max_policy_lag + 1) + [1]


def test_a_rollout_that_missed_some_weights_plays_once_for_each_update():
    rollout = lagging_rollout(3, hub := Hub(), hub)
    assert steps_until_it_waits(rollout) == 4
    hub.version = 2
    assert steps_until_it_waits(rollout) == 2


@pytest.mark.parametrize("restored_version", [3, 5])
def test_a_rollout_refills_the_queue_of_a_learner_that_was_replaced(restored_version):
    rollout = lagging_rollout(2, hub := Hub(), hub)
    hub.version = 5
    assert steps_until_it_waits(rollout) == 3
    hub.version, hub.snapshots = restored_version, {}
    assert steps_until_it_waits(rollout) == 3


@pytest.mark.parametrize("max_policy_lag", [0, 1, 3])
def test_the_queue_drops_nothing_that_rollouts_play_in_any_order_of_turns(max_policy_lag):
    config = config_for("cartpole", "algo=actor-critic", "actors.count=2")
    queue, board = QueueSpec(config, max_policy_lag).build(Budget(10**6, None, 0)), WeightBoard()
    board.publish(Snapshot(0, {}, {}))
    rollouts = [lagging_rollout(max_policy_lag, queue, board, index) for index in (0, 1)]
    played = updates = 0
    for turn in np.random.default_rng(0).integers(4, size=400):
        if turn < 2:
            played += rollouts[turn].step()
        elif turn == 2:
            updates += queue.sample() is not None
        elif updates > board.newest().version:
            board.publish(Snapshot(updates, {}, {}))
    assert queue.report().env_steps == played
    assert 20 < updates <= played / 2 <= updates + max_policy_lag + 1
