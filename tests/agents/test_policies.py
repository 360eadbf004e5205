import numpy as np
import pytest

from rollick.agents.policies import ExplorationConfig, ExploringPolicy, epsilon_ladder
from rollick.agents.registry import make_agent
from rollick.core.metrics import Metrics
from rollick.core.types import Snapshot
from rollick.models.network import CPU

from helpers import NUMBER_SPEC, config_for


def agent_for(*overrides):
    return make_agent(config_for("cartpole", *overrides), NUMBER_SPEC)


def test_the_ladder_is_ape_xs():
    apex = ExplorationConfig(base=0.4, spread=7)
    assert epsilon_ladder(apex, 4) == pytest.approx([0.4, 0.047, 0.0056, 0.00066], rel=0.01)
    assert epsilon_ladder(apex, 1).tolist() == [0.4]


def test_actors_share_the_ladder_and_come_down_to_it_from_one():
    ladder = "exploration.base=0.5", "exploration.spread=3", "exploration.decay_share=0.2"
    agent = agent_for(*ladder, "actors.count=2", "actors.envs=4")

    def epsilons(actor, progress):
        policy = agent.training_policy(actor, CPU)
        policy.set_progress(progress, Metrics())
        return policy.epsilon.tolist()

    assert epsilons(actor=0, progress=0) == [1, 1]
    assert epsilons(actor=0, progress=0.1) == [0.75, 0.5625]
    assert epsilons(actor=0, progress=1) == [0.5, 0.125]
    assert epsilons(actor=1, progress=1) == [0.25, 0.0625]


def test_a_softmax_policy_samples_in_training_and_is_scored_on_its_likeliest_action():
    agent = agent_for("algo=reinforce")
    weights = agent.network().weights()
    weights["head.bias"] = np.log(np.float32([0.2, 0.8]))
    observation = {"state": np.zeros((5000, 1), np.float32)}
    for policy, share in ((agent.training_policy(0, CPU), 0.8), (agent.evaluation_policy(CPU), 1)):
        policy.load(Snapshot(0, weights, {}))
        actions, _, _ = policy.act(observation, {}, np.random.default_rng(0))
        assert actions.mean() == pytest.approx(share, abs=0.02)


def test_the_policy_acts_with_the_online_weights_and_values_with_the_target():
    agent = agent_for("network.scaling=false", "network.dueling=false", "learner.double=false")
    zeros = {name: np.zeros_like(array) for name, array in agent.network().weights().items()}
    online, target = ({**zeros, "head.bias": np.float32(q)} for q in ([1, 2], [30, 20]))
    policy = agent.training_policy(0, CPU)
    policy.load(Snapshot(1, online, target))

    observation = {"state": np.zeros((2000, 1), np.float32)}
    policy.epsilon = np.repeat([0.0, 0.5], 1000)
    actions, extras, _ = policy.act(observation, {}, np.random.default_rng(0))
    assert actions[:1000].all()
    assert actions[1000:].mean() == pytest.approx(0.75, abs=0.05)
    assert (extras["value"] == actions + 1).all()
    only_the_bootstrap = {"reward": 0, "discount": 1, "value": 0}
    assert (policy.priorities(only_the_bootstrap, observation) == 30).all()


def test_held_actions_keep_the_share_of_random_ones_and_never_break_a_mask():
    config = config_for("cartpole", "actors.envs=2")
    settings = ExplorationConfig(start=0.3, decay_share=1, max_repeats=50)
    policy, rng = ExploringPolicy(None, config, settings, 0), np.random.default_rng(0)
    policy.set_progress(0, Metrics())
    preferences = np.tile(-np.arange(100.0), (2, 1))
    actions = np.array([policy.choose(preferences, rng)[0] for _ in range(8000)])
    assert (actions != 0).mean(0) == pytest.approx([0.3, 0.3], abs=0.05)
    dithering, holding = ((actions[1:] == actions[:-1]) & (actions[1:] != 0)).mean(0)
    assert dithering < 0.01 < 0.15 < holding
    for _ in range(200):
        masked = np.where(rng.random((2, 100)) < 0.5, preferences, -np.inf)
        assert np.isfinite(masked[[0, 1], policy.choose(masked, rng)[0]]).all()
