"""R2D2, and PPO with a memory: their maths, and their state wherever a policy plays."""

import shutil
import sys
from contextlib import closing

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import rollick as api
from rollick.actors.collectors import AsyncCollector, StepCollector
from rollick.actors.episodes import EpisodePlayer
from rollick.actors.rendering import render_episode
from rollick.agents.ppo import in_sequences
from rollick.agents.r2d2 import first_priorities, n_step_targets, sequence_priorities
from rollick.agents.registry import make_agent
from rollick.analysis.export import export
from rollick.core.budget import Budget
from rollick.core.metrics import Metrics
from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import Snapshot, concatenate
from rollick.envs.factory import make_envs, make_rendered_env, rendering_config
from rollick.envs.pools import make_pool
from rollick.learner.pipeline import to_device
from rollick.models.network import CPU
from rollick.training.requests import prepared

from helpers import ROOT, request_for, summary_of, train_locally

RECALL = f"{ROOT}/examples/recall.py:Recall"
R2D2, PPO = ("algo=r2d2",), ("algo=ppo", "network.memory=16")
BRIEF = ("eval.clips=0", "eval.final_episodes=2", "actors.envs=2", "steps=400")


def agent_for(target, *words):
    request, spec = prepared(request_for(target, *words))
    return make_agent(request.config, spec)


def stirred(trainer):
    """Gives weights under which the memory, the last action and the last reward all matter."""
    network = getattr(trainer, "online", None) or trainer.actor
    torch.manual_seed(0)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return Snapshot(0, network.weights(), {})


def played(agent, snapshot, collections, own_pace=False):
    config, rng = agent.config, np.random.default_rng(0)
    (policy := agent.training_policy(0, CPU)).load(snapshot)
    policy.set_progress(0.0, Metrics())
    adder, envs = agent.adder(0, policy), make_envs(config.env, count := config.actors.envs)
    length = config.actors.chunk_length
    collector = AsyncCollector(envs, length) if own_pace else StepCollector(envs, count, length)
    with closing(collector):
        return [
            collector.collect(policy, adder, rng, Metrics()).flush(0) for _ in range(collections)
        ]


def test_n_step_targets_stop_at_the_end_of_each_sequence():
    """The first sequence is cut by a time limit, and the second really ends."""
    rewards, discounts = torch.tensor([1.0, 2, 4, 100, 200]), torch.tensor([0.5] * 4 + [0])
    values, is_last = torch.tensor([10.0, 20, 40, 50, 60]), torch.tensor([0, 0, 1, 0, 1]).bool()
    assert n_step_targets(rewards, discounts, values, is_last, 1).tolist() == [6, 12, 24, 125, 200]
    assert n_step_targets(rewards, discounts, values, is_last, 2).tolist() == [7, 14, 24, 200, 200]
    assert n_step_targets(rewards, discounts, values, is_last, 9).tolist() == [8, 14, 24, 200, 200]


def test_a_priority_mixes_the_largest_error_with_the_mean():
    priorities = sequence_priorities(torch.tensor([1.0, 3, 5]), torch.tensor([0, 0, 1]), 2)
    assert priorities.tolist() == pytest.approx([2.9, 5])


def test_neither_padding_nor_the_burn_in_reaches_a_first_priority():
    columns = {"reward": [[99, 1, 2, 99]], "discount": [[1, 0.5, 0, 0]], "value": [[0, 0, 1, 0]]}
    columns |= {"best_value": [[0, 0, 4, 99]], "length": [3], "burn_in": [1]}
    priorities = first_priorities({name: np.array(x) for name, x in columns.items()})
    assert priorities.tolist() == pytest.approx([0.9 * 3 + 0.1 * 2])


def test_a_rounds_steps_are_grouped_by_episode():
    order, lengths = in_sequences(np.array([2, 2, 2, 0, 0, 0]))
    assert (order.tolist(), lengths.tolist()) == ([1, 3, 0, 2, 4, 5], [2, 3, 1])


@pytest.mark.parametrize(
    ("target", "words", "own_pace"),
    [
        ("CartPole-v1", (), False),
        ("CartPole-v1", ("env.processes=true",), True),
        ("vector_envs:doors", (), False),
        ("breakout", ("network.precision=fp32", "env.kwargs.repeat_action_probability=0"), False),
    ],
)
def test_unrolling_a_stored_sequence_gives_the_values_that_the_actor_saw(target, words, own_pace):
    sizes = ("replay.sequence_length=8", "actors.envs=3", "actors.chunk_steps=15")
    sizes += ("replay.warmup_steps=1", "replay.capacity=2000", "learner.batch_size=64")
    agent = agent_for(target, *R2D2, *sizes, *words)
    trainer, spec = agent.trainer(CPU), agent.store()
    spec.columns["value"] = spec.columns["reward"]
    store = spec.build(Budget(None, 1, 0))
    for chunk in played(agent, stirred(trainer), 24, own_pace):
        store.buffer.add(chunk)
    sample = to_device(store.buffer.sample(1, 8).transitions, CPU)
    (batch,) = trainer.prepare(sample)
    hidden = trainer.online.unrolled(batch.inputs, batch.sequences)
    values, _ = trainer.values_and_targets(batch, hidden)
    torch.testing.assert_close(values, sample.extras["value"], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(("target", "own_pace"), [("CartPole-v1", True), ("Pendulum-v1", False)])
def test_ppos_unroll_gives_the_probabilities_that_were_played(target, own_pace):
    words = ("network.scaling=false", "actors.envs=3", f"env.processes={own_pace}")
    agent = agent_for(target, *PPO, *words, "actors.round_length=120")
    trainer = agent.trainer(CPU)
    trainer.actor.memory.reward_normalizer.track = lambda _: None
    rounds = played(agent, stirred(trainer), 2, own_pace)
    steps = trainer.whole_round(to_device(concatenate([rounds[1].transitions]), CPU))
    torch.testing.assert_close(steps.importance, torch.ones(len(steps.action)), rtol=0, atol=1e-4)
    minibatch = next(trainer._minibatches(steps, np.random.default_rng(0)))
    assert trainer.loss(minibatch)[1]["change"] < 1e-5


@pytest.mark.parametrize(
    ("target", "words", "length"),
    [
        (RECALL, (), 11),
        (RECALL, ("env.kwargs.wait=999",), 256),
        ("MountainCar-v0", (), 200),
        (RECALL, ("replay.sequence_length=5",), 5),
    ],
)
def test_the_sequence_length_fits_the_episodes(target, words, length):
    assert agent_for(target, *R2D2, *words).config.replay.sequence_length == length


@pytest.mark.parametrize(("target", "words"), [("CartPole-v1", R2D2), ("Pendulum-v1", PPO)])
def test_evaluation_films_loaded_policies_and_exports_all_play_alike(tmp_path, target, words):
    limit = "env.kwargs.max_episode_steps=30"
    train_locally(request_for(target, *words, *BRIEF, limit), tmp_path / "run")
    run = RunFolder(tmp_path / "run")
    run.save_policy("best", stirred(api.load(run.path).agent.trainer(CPU)))
    policy, seeds = api.load(run.path), np.arange(5)
    with closing(EpisodePlayer(make_pool(policy.config.env), 99, at_once=2)) as player:
        *_, episodes = player.play(policy.policy, seeds, np.random.default_rng(0))
    expected = pytest.approx([episode.reward for episode in episodes], rel=1e-4)

    def returns(act, reset=lambda: None):
        for seed in seeds.tolist():
            env, total, reward, over = gymnasium.make(target, max_episode_steps=30), 0, None, False
            shown, _ = env.reset(seed=seed)
            reset()
            while not over:
                shown, reward, terminated, truncated, _ = env.step(act(shown, None, reward))
                total, over = total + reward, terminated or truncated
            yield total

    assert list(returns(policy.act, policy.reset)) == expected

    for suffix in ("onnx", "pt2"):
        assert export(run, "best", tmp_path / f"model.{suffix}") >= 64
    model, state = onnxruntime.InferenceSession(tmp_path / "model.onnx"), policy.initial_state(1)

    def exported(shown, _, reward):
        feed = {"obs": shown[None], "state": state, "reward": np.float32([reward or 123])}
        batched, following = policy.act_batch([shown], None, feed["reward"], state)
        action, state[:] = model.run(["action", "next_state"], feed)
        np.testing.assert_allclose(action, batched, atol=1e-4)
        np.testing.assert_allclose(state, following, atol=1e-4)
        return action[0]

    assert list(returns(exported, lambda: state.fill(0))) == expected

    seen, observe = [], policy.policy.observe
    policy.policy.observe = lambda state, reward: seen.append(reward[0]) or observe(state, reward)
    with closing(make_rendered_env(rendering_config(policy.config.env), 30)) as env:
        *_, last = render_episode(env, policy.config.eval, policy.policy, 0)
    assert sum(seen) == pytest.approx(last.score)


def test_a_loaded_policy_asks_for_the_reward_and_the_state_that_it_needs(tmp_path):
    train_locally(request_for("Blackjack-v1", *R2D2, *BRIEF), tmp_path)
    policy, hand = api.load(tmp_path), (14, 10, 0)
    policy.act(hand)
    for call, reason in (
        (lambda: policy.act(hand), "reward of its last action"),
        (lambda: policy.act_batch([hand]), "pass `state`"),
        (lambda: policy.act_batch([hand], state=policy.initial_state(2)), "shape"),
    ):
        with pytest.raises(api.RefusedError, match=reason):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("words", [R2D2, ("algo=ppo", "network.memory=64")])
def test_the_example_is_solved_on_ray_and_runs_without_rollick_or_torch(rollick, tmp_path, words):
    shutil.copy(ROOT / "examples/recall.py", tmp_path)
    rollick("train", "recall.py:Recall", *words, "--out", "run").ends_with(0)
    assert summary_of(tmp_path / "run")["stop_reason"] == "solved"
    rollick("export", "run", "--to", "recall.onnx").ends_with(0)
    for name in ("torch", "rollick"):
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    report = rollick("recall.py", "recall.onnx", program=[sys.executable]).ends_with(0).out
    assert "Right in 100 of 100" in report
