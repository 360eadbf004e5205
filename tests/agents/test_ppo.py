import math
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rollick as api
from rollick.agents.distributions import FactoredDistribution, SamplingPolicy
from rollick.agents.ppo import advantages, clipped_objective
from rollick.core.specs import MASK, EnvSpec, Field
from rollick.learner.pipeline import to_device
from rollick.models.network import CPU
from rollick.training.parts import build_rollout
from rollick.training.planning import local_plan
from rollick.training.requests import prepared

from continuous_envs import Levers
from helpers import request_for

MIXED = EnvSpec({}, Field((3,), "float32", categories=(2, 3)))
# The chances are (1/4, 3/4) and (1/2, forbidden, 1/2). The Gaussian has mean 1 and deviation 2.
OUTPUTS = torch.tensor([[0, math.log(3), 7, 9, 7, 1, math.log(2)]])
ALLOWED = torch.tensor([[True, True, True, False, True]])


def test_advantages_follow_each_episode_and_stop_at_its_end():
    """Two environments take turns. The first one's episode ends after two steps."""
    errors, following = torch.tensor([1.0, 10, 2, 20, 4, 40]), torch.tensor([2, 2, 0, 2, 0, 0])
    assert advantages(errors, torch.full((6,), 0.5), following).tolist() == [2, 30, 2, 40, 4, 40]


def test_advantages_of_a_long_episode_match_the_recursion():
    errors, decays = torch.rand(2, 300, generator=torch.Generator().manual_seed(0)).double()
    expected = errors.clone()
    for step in reversed(range(299)):
        expected[step] += decays[step] ** 0.01 * expected[step + 1]
    torch.testing.assert_close(
        advantages(errors, decays**0.01, (torch.arange(300) < 299) * 1), expected
    )


def test_the_objective_gains_nothing_beyond_the_clip_and_keeps_every_loss():
    ratio, advantage = torch.tensor([1.5, 0.5, 1.5, 0.5, 1.125]), torch.tensor([2.0, 2, -2, -2, 8])
    assert clipped_objective(ratio, advantage, 0.25).tolist() == [2.5, 1, -3, -1.5, 9]


def test_a_mixed_actions_log_probability_and_entropy_are_sums_over_its_elements():
    action = torch.tensor([[1.0, 2, 5]])
    log_pi, entropy = FactoredDistribution(MIXED, CPU).evaluate(OUTPUTS, action, ALLOWED)
    assert log_pi.item() == pytest.approx(-0.287682 - 0.693147 - 2 - 0.693147 - 0.918939)
    assert entropy.item() == pytest.approx(0.562335 + 0.693147 + 0.693147 + 1.418939)


def test_the_policy_samples_from_that_distribution():
    policy = SamplingPolicy(lambda _: OUTPUTS.numpy().repeat(20_000, 0), MIXED)
    shown = {MASK: ALLOWED.numpy().repeat(20_000, 0)}
    actions = policy.act(shown, {}, np.random.default_rng(0))[0]
    assert set(actions[:, 1]) == {0, 2}
    assert actions.mean(0) == pytest.approx([0.75, 1, 1], abs=0.04)
    assert actions[:, 2].std() == pytest.approx(2, abs=0.04)


def rounds(*words, own_pace=False):
    """Gives a trainer, and two rounds that were both played with its first weights."""
    plan, sent = local_plan(*prepared(request_for(*words, "algo=ppo", "actors.envs=4")), 0), []
    trainer = plan.agent.trainer(CPU)
    snapshot, sink = (
        trainer.snapshot(),
        SimpleNamespace(progress=0.0, add=lambda x: [sent.append(x)]),
    )
    weights = SimpleNamespace(newest=lambda wait: snapshot)
    with closing(build_rollout(plan, 0, sink, weights, None, own_pace=own_pace)) as rollout:
        assert [rollout.step() for _ in range(3)] == [True, True, False]  # the lag is at most 1
    return trainer, *(to_device(each.transitions, CPU) for each in sent)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_first_ratio_is_1_and_weights_correct_for_an_older_policy(precision):
    trainer, first, second = rounds("Pendulum-v1", f"network.precision={precision}")
    trainer.update(first, 1e-2)
    steps = trainer.whole_round(second)
    assert trainer.loss(steps)[1]["change"] < 1e-6
    mean, log_std = second.extras["outputs"].unbind(1)
    played = torch.distributions.Normal(mean, log_std.exp()).log_prob(second.action[:, 0])
    torch.testing.assert_close(steps.importance, (steps.log_pi - played).exp().clamp(max=2))
    assert steps.importance.std() > 0.05


def test_the_loss_weighs_the_clipped_gain_the_value_error_and_the_entropy():
    trainer, first, _ = rounds("cartpole", "policy.entropy_bonus=0.1", "actors.round_length=1")
    for head in (trainer.actor.head, trainer.critic.head):
        head.weight.data.zero_()  # so both actions have a chance of a half, and each value is 0
    steps = trainer.whole_round(first)._replace(
        log_pi=torch.tensor([0.25, 0.5, 0.5, 1]).log(),
        importance=torch.tensor([1, 2, 0.5, 1]),
        advantage=torch.tensor([1.0, 1, -2, -1]),
        target=torch.tensor([2.0, 0, 0, -2]),
    )
    gain = (1.2 + 2 - 1 - 0.8) / 4
    assert trainer.loss(steps)[0].item() == pytest.approx(0.5 * 2 - gain - 0.1 * math.log(2))


@pytest.mark.parametrize("own_pace", [False, True])
@pytest.mark.parametrize(("time_limit", "last_value"), [(False, 0), (True, 8)])
def test_returns_stay_within_an_episode_and_a_time_limit_bootstraps(
    own_pace, time_limit, last_value
):
    """The environment pays 1, 2 and 4, and shows 100 * episode + time. Each value is 8."""
    script = ("env.kwargs.episodes=[[1, 2, 4]]", f"env.kwargs.time_limit={time_limit}")
    words = (
        "gamma=0.5",
        "policy.gae_lambda=1",
        "actors.round_length=9",
        f"env.processes={own_pace}",
    )
    trainer, first, _ = rounds("toy_envs:Scripted-v0", *script, *words, own_pace=own_pace)
    trainer.critic.head.weight.data.zero_()
    trainer.critic.head.bias.data.fill_(8)
    shown, following = first.observation["state"][:, 0], first.extras["following"]
    assert ((shown[torch.arange(len(first)) + following] - shown) == (following > 0)).all()
    returns = trainer.whole_round(first).target * trainer.critic.normalizer.unit
    of_whole_episodes = [
        row for row in range(len(first)) if shown[row] % 100 == 1 and following[row]
    ]
    assert returns[of_whole_episodes].tolist() == pytest.approx(
        [2 + 0.5 * 4 + 0.25 * last_value] * len(of_whole_episodes)
    )
    assert len(of_whole_episodes) >= 8


def test_it_learns_each_element_of_a_mixed_action_under_a_mask(tmp_path):
    settings = {"actors.round_length": 16, "learner.learning_rate": 3e-3, "learner.batch_size": 128}
    quick = {"eval.least_steps": 0, "eval.period_steps": 1e9, "network.hidden": [16]}
    run = api.train(Levers, settings | quick, steps=12_000, local=True, out=tmp_path)
    levers, dial = api.load(run).act(*Levers().reset())
    assert (levers.tolist(), dial[0]) == ([1, 1, 2, 3, 4, 0], pytest.approx(3, abs=0.2))
