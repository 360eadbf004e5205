from functools import partial

import numpy as np
import pytest
import torch

from rollick.actors.exploration import Exploration, epsilon_ladder
from rollick.actors.policies import make_policy
from rollick.actors.rollout import Rollout
from rollick.core.config import ExplorationConfig
from rollick.core.networks import Network
from rollick.core.types import Snapshot
from rollick.envs.factory import make_envs
from rollick.envs.probing import probe

from helpers import NUMBER_SPEC, config_for, through_a_file
from toy_envs import FirstAction, ThreeLives


class Hub:
    """Where a rollout's experience goes and its weights come from."""

    progress, version, accepting = 0.0, 0, True

    def __init__(self):
        self.offered, self.snapshots = [], {}

    def offer(self, chunk):
        self.offered.append(chunk)
        return self.accepting

    def newest(self):
        return self.snapshots.setdefault(self.version, Snapshot(self.version, {}, {}))


def rollout_for(config, hub, index=0):
    make = partial(make_envs, config.env)
    return Rollout(config, probe(config.env), index, make, FirstAction(), hub, hub)


def scripted_parcels(algo, *overrides):
    script = "env.kwargs.episodes=[[1, 2, 4], [8, 16]]"
    config = config_for("toy_envs:Scripted-v0", f"algo={algo}", "gamma=0.5", script, *overrides)
    rollout = rollout_for(config, hub := Hub())
    for hub.version in range(2):
        assert rollout.step()
        assert not rollout.step()  # until there are new weights
    assert [parcel.version for parcel in hub.offered] == [0, 1]
    return [parcel.steps for parcel in hub.offered]


def cartpole_rollout(index=0):
    config, hub = config_for("cartpole", "actors.count=2", "actors.envs=4"), Hub()
    return rollout_for(config, hub, index), hub


def test_the_ladder_is_ape_xs():
    apex = ExplorationConfig(base=0.4, spread=7)
    assert epsilon_ladder(apex, 4) == pytest.approx([0.4, 0.047, 0.0056, 0.00066], rel=0.01)
    assert epsilon_ladder(apex, 1).tolist() == [0.4]


def test_actors_share_the_ladder_and_come_down_to_it_from_one():
    config = ExplorationConfig(base=0.5, spread=3, decay_share=0.2)
    first, second = (Exploration(config, actor, actors=2, envs=2) for actor in (0, 1))
    assert first.epsilons(0).tolist() == [1, 1]
    assert first.epsilons(0.1).tolist() == [0.75, 0.5625]
    assert first.epsilons(1).tolist() == [0.5, 0.125]
    assert second.epsilons(1).tolist() == [0.25, 0.0625]


def test_no_two_environments_share_a_seed():
    starts = set()
    for index in (0, 1):
        rollout, hub = cartpole_rollout(index)
        rollout.step()
        starts |= {frame.tobytes() for frame in hub.offered[0].frames["state"][:2]}
    assert len(starts) == 4


def test_a_refused_chunk_is_offered_again_and_the_next_uses_new_weights():
    rollout, hub = cartpole_rollout()
    hub.accepting = False
    assert not rollout.step()
    hub.accepting, hub.version = True, 5
    assert rollout.step()
    assert rollout.step()
    assert hub.offered[0] is hub.offered[1]
    assert [chunk.version for chunk in hub.offered] == [0, 0, 5]


def test_a_restored_rollout_starts_new_episodes_from_the_saved_stream():
    original, played = cartpole_rollout()
    original.step()
    frames = []
    for index in (0, 1):
        rollout, hub = cartpole_rollout(index)
        rollout.restore(through_a_file(original.state()))
        rollout.step()
        frames.append(hub.offered[0].frames["state"][-8:].tobytes())
    assert frames[0] == frames[1] != played.offered[0].frames["state"][-8:].tobytes()


def test_an_on_policy_parcel_holds_nothing_over():
    first, second = scripted_parcels(
        "actor-critic", "n_step=3", "actors.envs=1", "actors.chunk_steps=2"
    )
    assert (first.reward.tolist(), first.discount.tolist()) == ([2, 2], [0.25, 0.5])
    assert first.next_observation["state"].ravel().tolist() == [2, 2]
    assert (second.reward.tolist(), second.discount.tolist()) == ([4, 8], [0, 0.5])
    assert second.observation["state"].ravel().tolist() == [2, 100]


def test_reinforce_gets_whole_episodes_end_to_end():
    first, second = scripted_parcels("reinforce", "actors.envs=2")
    assert (first.ids.tolist(), first.reward.tolist()) == ([0, 1, 2] * 2, [1, 2, 4] * 2)
    assert (second.ids.tolist(), first.discount.tolist()) == ([0, 1, 2] * 2, [0.5, 0.5, 0] * 2)


def test_a_softmax_policy_samples_in_training_and_is_scored_on_its_likeliest_action():
    config = config_for("cartpole", "algo=reinforce")
    weights = Network(NUMBER_SPEC, config.network, torch.device("cpu")).weights()
    weights["head.bias"] = np.log(np.float32([0.2, 0.8]))
    observation = {"state": np.zeros((5000, 1), np.float32)}
    for training, share in ((True, 0.8), (False, 1)):
        policy = make_policy(config, NUMBER_SPEC, training)
        policy.load(Snapshot(0, weights, {}))
        actions, _ = policy.act(observation, float(training), np.random.default_rng(0))
        assert actions.mean() == pytest.approx(share, abs=0.02)


def test_the_training_score_is_a_whole_unclipped_game():
    config, hub = config_for("breakout", "actors.envs=1", "actors.chunk_steps=6"), Hub()
    rollout = Rollout(config, ThreeLives.spec, 0, lambda _: ThreeLives(), FirstAction(), hub, hub)
    rollout.step()
    assert (rollout.tally.sums["score/train"], rollout.tally.counts["score/train"]) == (21, 1)
    assert hub.offered[0].reward.max() == 1


def test_the_policy_acts_with_the_online_weights_and_values_with_the_target():
    plain = ("network.scaling=false", "network.dueling=false", "learner.double=false")
    config = config_for("cartpole", *plain)
    weights = Network(NUMBER_SPEC, config.network, torch.device("cpu")).weights()
    zeros = {name: np.zeros_like(array) for name, array in weights.items()}
    online, target = ({**zeros, "head.bias": np.float32(q)} for q in ([1, 2], [30, 20]))
    policy = make_policy(config, NUMBER_SPEC, training=True)
    policy.load(Snapshot(1, online, target))

    observation = {"state": np.zeros((2000, 1), np.float32)}
    epsilon = np.repeat([0.0, 0.5], 1000)
    actions, values = policy.act(observation, epsilon, np.random.default_rng(0))
    assert actions[:1000].all()
    assert actions[1000:].mean() == pytest.approx(0.75, abs=0.05)
    assert (values == actions + 1).all()
    assert (policy.value(observation) == 30).all()
