"""What must hold for every agent. One that is added to `AGENTS` is tested here with no edit."""

import pickle
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnxruntime
import psutil
import pytest

import rollick as api
from rollick.agents.registry import AGENTS, find_agent
from rollick.analysis.export import export
from rollick.analysis.policy import score_run
from rollick.core.errors import NotFiniteError
from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import concatenate
from rollick.training.coordinator import Coordinator
from rollick.training.parts import build_rollout

from helpers import (
    NUMBER_SPEC,
    ROOT,
    checkpoint_of,
    reopened,
    request_for,
    resume_locally,
    scalars_of,
    status_of,
    summary_of,
    train_locally,
)
from wild_envs import Doors

slow = pytest.mark.slow
pytestmark = pytest.mark.parametrize(
    "algo", [*AGENTS, pytest.param(f"{ROOT}/examples/qr_dqn.py:QRDQN", id="qr-dqn")]
)

# An agent is given those that it reads.
SMALL = (
    "eval.clips=0",
    "eval.episodes=2",
    "eval.final_episodes=2",
    "eval.least_steps=0",
    "eval.solved_score=null",
    "actors.envs=2",
    "actors.chunk_steps=8",
    "actors.round_length=8",
    "network.hidden=[16]",
    "learner.batch_size=16",
    "replay.sequence_length=8",
    "replay.warmup_steps=50",
    "replay.samples_per_step=2",
)
SIGNAL_BINS = "table.bins=[[0, 1, 2], [0, 1, 2], [0, 1, 2]]"
ONE_NUMBER_BINS = "table.bins=[[-0.5, 2.5, 3]]"


def words_for(algo, *words):
    agent = find_agent(algo)
    if not agent.takes(NUMBER_SPEC):
        words = (*words, "env.wrappers=[continuous_envs:Continuous]")
    return [f"algo={algo}", *(word for word in words if agent.reads(word.partition("=")[0]))]


def trained(algo, path, target, *words, stop_at=None):
    return train_locally(request_for(target, *words_for(algo, *SMALL, *words)), path, stop_at)


def everything(parts):
    capture = parts.capture({})
    rows = [(segment.first, segment.rows) for segment in capture.store.segments]
    store = capture.store.state | {"progress": round(capture.store.state["progress"], 12)}
    return capture.learner, capture.rollouts, store, rows


def test_the_state_comes_back_to_the_bit_and_so_does_the_next_update(algo, tmp_path, monkeypatch):
    started, start = [], Coordinator.start
    monkeypatch.setattr(Coordinator, "start", lambda *a: started.append(a[0]) or start(*a))
    words = ("steps=9000", "actors.count=2", "learner.threads=1")
    trained(algo, tmp_path, "cartpole", *words, stop_at=600)
    (live,) = started
    with reopened(tmp_path) as restored, reopened(tmp_path) as player:
        np.testing.assert_equal(everything(restored), everything(live))

        # Episodes start afresh, so both get the same new experience from a third copy.
        stores = [live._store.part, restored._store.part]
        updates, stores[0].halted, live._final_state = live._counts.updates, False, None
        stores[0].follow(updates)  # half a round of trajectories is not saved
        player._store.part.add = lambda played: min([store.add(played) for store in stores])
        while not stores[0].batches_ready():
            for rollout in player._rollouts:
                rollout.part.step()
        for parts in (live, restored):
            parts._learner.part.step()
        assert live._learner.part.report().updates > updates > 0
        np.testing.assert_equal(everything(restored), everything(live))


def test_it_obeys_masks_in_training_in_evaluation_and_in_its_export(algo, tmp_path):
    """The environment raises at a forbidden action."""
    if not find_agent(algo).takes(NUMBER_SPEC):
        pytest.skip("continuous actions have no masks")
    trained(algo, tmp_path / "run", "wild_envs:Doors", ONE_NUMBER_BINS, "steps=150")
    assert resume_locally(tmp_path / "run", "steps=300")["env_steps"] == 300
    run, policy, env = RunFolder(tmp_path / "run"), api.load(tmp_path / "run"), Doors()
    assert score_run(run, "best", 3, 0).lengths == [3] * 3

    export(run, "best", tmp_path / "model.onnx")
    shown = [env.show() for env.room in range(3)]
    rooms, masks = np.array([x for x, _ in shown]), np.array([i["action_mask"] for _, i in shown])
    model = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {"obs": rooms, "action_mask": masks}
    if policy.has_memory:
        feed |= {"state": policy.initial_state(3), "reward": np.zeros(3, np.float32)}
    actions, *q_values = model.run(None, feed)[: 1 + policy.agent.has_q_values]
    expected = [[policy.q_values(*each) for each in shown]] if policy.agent.has_q_values else []
    assert actions.tolist() == [policy.reset() or policy.act(*each) for each in shown]
    np.testing.assert_allclose(q_values, expected, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("time_limit", [False, True])
def test_each_transition_is_of_one_episode_and_only_a_real_ending_has_no_future(
    algo, tmp_path, time_limit
):
    """The environment shows 100 * episode + time."""
    script = ("env.kwargs.episodes=[[1, 2, 4]]", f"env.kwargs.time_limit={time_limit}")
    settings = ("gamma=0.5", "n_step=2", "steps=1e6", ONE_NUMBER_BINS)
    trained(algo, tmp_path, "toy_envs:Scripted-v0", *script, *settings, stop_at=1)
    with reopened(tmp_path) as parts:
        store, rollout, samples = parts._store.part, parts._rollouts[0].part, []
        while sum(map(len, samples)) < 200:
            rollout.step()
            samples += [sample.transitions] if (sample := store.sample()) else []
            parts._backend._board.publish(replace(parts.published(), version=store._version))
    learnt = concatenate(samples)
    episode, time = np.divmod(learnt.observation["state"][:, 0].astype(int), 100)
    next_episode, next_time = np.divmod(learnt.next_observation["state"][:, 0].astype(int), 100)
    assert (episode == next_episode).all()
    assert (set(time), next_time.max()) == ({0, 1, 2}, 3)
    # Each reward is twice the one before, and is discounted by half.
    assert learnt.reward.tolist() == (2**time * (next_time - time)).tolist()
    goes_on = time_limit | (next_time < 3)
    assert learnt.discount.tolist() == (goes_on * 0.5 ** (next_time - time)).tolist()


def test_a_seed_repeats_though_the_environment_uses_the_global_generators(algo, tmp_path):
    weights = []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        words = (SIGNAL_BINS, "steps=200", f"seed={seed}")
        trained(algo, tmp_path / name, "untidy_envs:GloballyRandom", *words)
        weights.append((tmp_path / name / "policies/last.safetensors").read_bytes())
    assert weights[0] == weights[1] != weights[2]


def test_its_actors_play_different_episodes(algo, tmp_path):
    trained(algo, tmp_path, "cartpole", "steps=1e6", "actors.count=2", stop_at=1)
    with reopened(tmp_path) as parts:
        sent = []
        sink = SimpleNamespace(progress=0.0, add=sent.append)
        for index in range(2):
            with closing(build_rollout(parts.plan, index, sink, parts._backend._board, None)) as r:
                r.step()
    first, second = (pickle.dumps(replace(each, source=0)) for each in sent)
    assert first != second


def test_a_resume_keeps_the_counts_and_takes_a_new_learning_rate(algo, tmp_path):
    constant = ("learner.final_learning_rate_share=1", "learner.ramp_updates=1")
    first = trained(algo, tmp_path, "FrozenLake-v1", *constant, "steps=300")
    config, again = (tmp_path / "config.yaml").read_text(), resume_locally(tmp_path)
    counts = ("env_steps", "updates", "samples", "replay_size")
    assert [again[key] for key in counts] == [first[key] for key in counts]
    assert (tmp_path / "config.yaml").read_text() == config
    with pytest.raises(api.RefusedError, match="seed cannot change"):
        resume_locally(tmp_path, "seed=1")
    longer = resume_locally(tmp_path, "steps=600", "learner.learning_rate=1e-5")
    assert longer["updates"] > first["updates"] > 0
    assert scalars_of(tmp_path)["learner/learning_rate"][-1].value == pytest.approx(1e-5)


def test_nothing_of_the_old_task_counts_for_a_changed_one(algo, tmp_path):
    words = (SIGNAL_BINS, "eval.period_steps=100", "steps=300")
    trained(algo, tmp_path, "untidy_envs:Signal", *words)
    changed = resume_locally(tmp_path, "env.kwargs.prize=-1", "steps=600")
    saved = checkpoint_of(tmp_path)
    assert saved.state["evaluation"]["tracker"]["best_mean"] <= 0
    assert changed["replay_size"] <= 300
    assert all(s.rows["reward"].max() <= 0 for s in saved.segments() if "reward" in s.rows)


def test_a_warm_start_has_the_others_policy_and_fresh_counts(algo, tmp_path):
    trained(algo, tmp_path / "a", "untidy_envs:Signal", SIGNAL_BINS, "steps=300")
    words = [word for word in words_for(algo, *SMALL, "steps=100") if "hidden" not in word]
    init = f"init={tmp_path / 'a'}"
    request = request_for("untidy_envs:Signal", *words, init, "env.kwargs.prize=2")
    assert 0 < train_locally(request, tmp_path / "b")["samples"] <= 100
    first, best = RunFolder(tmp_path / "b").load_policy(0), api.load(tmp_path / "a").snapshot
    np.testing.assert_equal(first.online, best.online)
    assert resume_locally(tmp_path / "b", "steps=200")["env_steps"] == 200


def test_a_nan_reward_stops_it_and_is_not_saved(algo, tmp_path):
    words = ("env.kwargs.nan_at=100", "eval.max_episode_steps=7", "steps=1e6")
    with pytest.raises(NotFiniteError, match=r"Endless-v0 returned .*reward"):
        trained(algo, tmp_path, "toy_envs:Endless-v0", *words)
    weights = RunFolder(tmp_path).load_policy("last").online
    assert all(np.isfinite(array).all() for array in weights.values())


def test_an_endless_episode_is_scored_up_to_the_cap(algo, tmp_path):
    words = ("eval.max_episode_steps=7", "steps=100")
    score = trained(algo, tmp_path, "toy_envs:Endless-v0", *words)["score"]
    assert (score["returns"], score["capped_episodes"]) == ([7, 7], 2)


def test_each_environment_is_closed_once(algo, tmp_path):
    trained(algo, tmp_path / "run", "wild_envs:Parent", f"env.kwargs.folder={tmp_path}", "steps=50")
    records = list(tmp_path.glob("*.env"))
    assert {len(path.read_text().splitlines()) for path in records} == {1}
    assert not any(psutil.pid_exists(int(path.stem)) for path in records)


def test_it_takes_a_tuple_of_observations(algo, tmp_path):
    assert trained(algo, tmp_path, "Blackjack-v1", "steps=200")["updates"] > 0
    policy = api.load(tmp_path)
    assert policy.act((14, 10, 0)) in policy.spaces.actions.space


@slow
def test_it_learns_a_signal_that_is_far_from_zero(algo, tmp_path):
    bins = f"table.bins={[[10**9, 10**9 + 1, 2]] * 3}"
    words = words_for(algo, bins, "env.kwargs.offset=1e9", "gamma=0.5", "eval.solved_score=5")
    request = request_for("untidy_envs:Rescaled", *words, "steps=100000")
    assert train_locally(request, tmp_path)["score"]["mean_return"] == 5


@slow
def test_on_ray_it_outlives_an_actor_and_saves_its_last_step_at_a_signal(algo, rollick, tmp_path):
    words = words_for(algo, *SMALL, "actors.envs=4", "actors.chunk_steps=64", "steps=1e9")
    run = rollick("train", "cartpole", *words, "--actors", 2, "--out", "run")
    run.wait_for_steps()
    run.actors("Rollout")[0].kill()
    run.wait_for_output("Restarting rollout actor")
    steps = status_of(tmp_path / "run")["env_steps"]
    run.wait_for(lambda: status_of(tmp_path / "run")["env_steps"] > steps + 2000)
    run.process.terminate()
    assert run.ends_with(143).processes() == []
    summary = summary_of(tmp_path / "run")
    assert checkpoint_of(tmp_path / "run").state["store"]["steps"] == summary["env_steps"]
    longer = resume_locally(tmp_path / "run", f"steps={summary['env_steps'] + 3000}")
    assert longer["updates"] > summary["updates"] > 0
