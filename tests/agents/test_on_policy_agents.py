"""Each algorithm's update, against values worked out on paper."""

import math

import numpy as np
import pytest
import torch

from rollick.agents.q_learning import StateIndex, TableConfig
from rollick.agents.registry import make_agent
from rollick.agents.reinforce import monte_carlo_returns
from rollick.core.errors import RefusedError
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.types import Transitions
from rollick.learner.pipeline import to_device

from helpers import NUMBER_SPEC, config_for, through_a_file

CPU = torch.device("cpu")
CELLS = EnvSpec({"state": Field((1,), "int64", categories=(3,))}, discrete(2))


def trainer_for(name, *overrides, seed=0):
    torch.manual_seed(seed)
    return make_agent(config_for("gridworld", f"algo={name}", *overrides), CELLS).trainer(CPU)


def steps(*rows):
    """Each row is (time, state, action, reward, discount, next state)."""
    time, state, action, reward, discount, reached = map(np.array, zip(*rows, strict=True))
    seen, then = {"state": state[:, None]}, {"state": reached[:, None]}
    numbers = (np.float32(reward), np.float32(discount))
    return to_device(
        Transitions(seen, action, *numbers, then, np.ones(len(rows)), {"time": time}), CPU
    )


def output_only(network, *values):
    zeros = {name: np.zeros_like(array) for name, array in network.weights().items()}
    network.load(zeros | {"head.bias": np.float32(values)})


def test_q_learning_takes_its_steps_in_order():
    trainer = trainer_for("q-learning")
    trainer.update(steps((0, 1, 1, 4, 0, 2), (0, 0, 0, -1, 0.8, 1), (0, 1, 1, 4, 0, 2)), 0.2)
    # 0.2 * 4 = 0.8; then 0.2 * (-1 + 0.8 * 0.8); then 0.8 + 0.2 * (4 - 0.8).
    expected = [[-0.072, 0], [0, 1.44], [0, 0]]
    np.testing.assert_allclose(trainer.snapshot().online["table"], expected, rtol=1e-6)


def test_monte_carlo_returns_stop_where_the_next_episode_starts():
    rewards, times = np.array([1, 2, 4, 100, 8]), np.array([0, 1, 2, 0, 1])
    cut_by_a_time_limit = np.full(5, 0.5)
    assert monte_carlo_returns(rewards, cut_by_a_time_limit, times).tolist() == [3, 4, 4, 104, 8]


def test_reinforce_weights_each_step_by_its_discounted_return():
    trainer = trainer_for("reinforce", "gamma=0.5")
    output_only(trainer.actor, math.log(0.25), math.log(0.75))
    episodes = steps(
        (0, 0, 0, 1, 0.5, 1), (1, 1, 1, 2, 0.5, 2), (2, 2, 1, 4, 0, 0), (0, 0, 1, 5, 0, 0)
    )
    # G = 3, 4, 4 and 5, so gamma^t G = 3, 2, 1 and 5.
    loss = trainer.update(episodes, 1e-3).metrics["loss"]
    assert loss.item() == pytest.approx(-(3 * math.log(0.25) + 8 * math.log(0.75)) / 4)
    assert trainer.actor.head.bias.grad.tolist() == pytest.approx([-0.0625, 0.0625], rel=1e-5)


def test_actor_critic_follows_the_td_error_with_separate_networks():
    trainer = trainer_for("actor-critic", "policy.entropy_bonus=0.1")
    output_only(trainer.actor, math.log(0.25), math.log(0.75))
    output_only(trainer.critic, 2)
    # The TD errors are 3 + 0.5 * 2 - 2 = 2, and 1 - 2 = -1.
    metrics = trainer.update(steps((0, 0, 0, 3, 0.5, 1), (1, 1, 1, 1, 0, 2)), 1e-3).metrics
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    policy_loss = -(2 * math.log(0.25) - math.log(0.75)) / 2 - 0.1 * entropy
    assert metrics["loss"].item() == pytest.approx(policy_loss)
    assert metrics["td_error"].item() == 1.5
    assert trainer.critic.head.bias.grad.item() == -0.5  # no gradient through the target
    assert set(trainer.actor.parameters()).isdisjoint(trainer.critic.parameters())


@pytest.mark.parametrize("name", ["q-learning", "reinforce", "actor-critic"])
def test_a_restored_trainer_makes_the_same_update(name):
    original, restored = trainer_for(name), trainer_for(name, seed=1)
    batch = steps((0, 0, 0, 3, 0.5, 1), (1, 1, 1, 1, 0, 2))
    original.update(batch, 0.01)
    restored.updates = original.updates
    restored.restore(through_a_file(original.state()))
    for trainer in (original, restored):
        trainer.update(batch, 0.01)
    np.testing.assert_equal(restored.state(), original.state())


def test_bins_number_continuous_states_and_take_in_outliers():
    spec = EnvSpec({"state": Field((2,), "float32")}, discrete(2))
    index = StateIndex(spec, TableConfig(bins=((0, 3, 3), (-1, 1, 2))))
    states = np.array([[0.5, -0.5], [1.5, 0.5], [-9, 9], [9, -9]])
    assert (index.states, index.rows({"state": states}).tolist()) == (6, [0, 3, 1, 4])


def test_a_table_too_large_is_refused():
    with pytest.raises(RefusedError, match="2,000,000 rows"):
        StateIndex(NUMBER_SPEC, TableConfig(bins=((0, 1, 2_000_000),)))
