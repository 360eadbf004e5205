import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import rollick as api
from rollick.agents.distributions import squashed_sample
from rollick.agents.sac import policy_loss, soft_target

from continuous_envs import Aim
from helpers import reopened


def test_the_squashed_log_probability_on_paper():
    """The draw is atanh(0.6), one deviation above a mean of 0, where tanh has a slope of 0.64."""
    outputs = torch.tensor([[0, math.log(math.log(2))]])
    action, log_pi = squashed_sample(outputs, torch.ones(1, 1))
    assert action.item() == pytest.approx(0.6)
    assert log_pi.item() == pytest.approx(-0.5 + 0.366513 - 0.918939 + 0.446287)


def test_the_squashed_log_probability_is_torchs_and_stays_finite_at_the_bounds():
    outputs = torch.tensor([[0.3, -1, -0.5, 0.2]]).double()
    action, log_pi = squashed_sample(outputs, torch.tensor([[0.7, -0.4]]))
    theirs = TransformedDistribution(Normal(outputs[0, :2], outputs[0, 2:].exp()), TanhTransform())
    assert log_pi.item() == pytest.approx(theirs.log_prob(action).sum().item())
    action, log_pi = squashed_sample(torch.tensor([[50.0, 0]]), torch.zeros(1, 1))
    assert (action.item(), log_pi.item()) == (1, pytest.approx(100 - 2 * math.log(2) - 0.918939))


def test_the_target_takes_the_lower_critic_and_the_entropy_unless_the_episode_has_ended():
    q, bonus = torch.tensor([[4.0, 9, 5], [6, 8, 5]]), torch.tensor([1.0, -2, 3])
    target = soft_target(torch.tensor([1.0, 2, 3]), torch.tensor([0.5, 0.25, 0]), q, bonus)
    assert target.tolist() == [3.5, 3.5, 3]


def test_the_actor_trades_value_for_entropy_and_the_temperature_follows_its_target():
    q = torch.tensor([[1.0, 3], [3, 5]], requires_grad=True)
    log_pi = torch.tensor([1.0, 3], requires_grad=True)
    log_temperature = torch.tensor(math.log(0.5), requires_grad=True)
    (loss := policy_loss(q, log_pi, log_temperature, target_entropy=-1)).backward()
    assert loss.item() == pytest.approx(0.5 * 2 - 3 - math.log(0.5))
    assert (q.grad.tolist(), log_pi.grad.tolist()) == ([[-0.25] * 2] * 2, [0.25] * 2)
    assert log_temperature.grad == -1  # the entropy is -2, which is too low, so it rises


@pytest.mark.parametrize("unit", [1e-4, pytest.param(1e5, marks=pytest.mark.slow)])
def test_the_critics_learn_known_values_and_the_actor_their_maximum(tmp_path, unit):
    settings = {"env.kwargs.unit": unit, "network.hidden": [64, 64], "replay.warmup_steps": 500}
    settings |= {"eval.period_steps": 1e9, "eval.least_steps": 0, "learner.batch_size": 64}
    settings |= {"replay.samples_per_step": 16, "learner.learning_rate": 3e-3}
    run = api.train(Aim, settings, algo="sac", steps=4000, local=True, out=tmp_path)
    actions = [api.load(run).act(np.float32([shown]))[0] for shown in (0.25, 0.75)]
    assert actions == pytest.approx([400, 600], abs=50)
    with reopened(tmp_path) as parts, torch.no_grad():
        trainer = parts._learner.part._trainer
        (features,) = trainer.actor.inputs({"state": torch.full((3, 1), 0.5)})
        q = trainer.critics(features, torch.tensor([[-0.5], [0], [0.5]]))
        values = (q * trainer.critics.normalizer.unit / unit).numpy()
    np.testing.assert_allclose(values, [[0.75, 1, 0.75]] * 2, atol=0.05)
