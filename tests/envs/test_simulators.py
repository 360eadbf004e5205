"""Slow and awkward simulators, and the processes that their copies run in."""

from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import pytest

import rollick as api
from rollick.actors.adders import NStepAdder, TrajectoryAdder
from rollick.actors.collectors import AsyncCollector, StepCollector
from rollick.actors.episodes import EpisodePlayer
from rollick.analysis.policy import score_run
from rollick.cluster.reaper import is_alive
from rollick.core.budget import Budget
from rollick.core.config.defaults import EnvCost
from rollick.core.errors import DiedError, StalledError
from rollick.core.metrics import Metrics
from rollick.core.storage.run_folder import RunFolder
from rollick.envs.factory import make_envs
from rollick.envs.pools import make_pool
from rollick.envs.probe import probe_traits
from rollick.envs.processes import CopyRecovery
from rollick.replay.prioritized import ReplaySpec
from rollick.training.planning import GIB, Hardware, make_plan
from rollick.training.requests import prepared

import untidy_envs as untidy
from helpers import config_for, request_for, scalars_of, status_of, summary_of, wait_until
from toy_envs import FirstAction

slow = pytest.mark.slow
QUICK = {"eval.least_steps": 0, "eval.clips": 0, "gamma": 0.5}
BACKENDS = pytest.mark.parametrize(
    "local", [True, pytest.param(False, marks=slow)], ids=["local", "ray"]
)


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


@BACKENDS
def test_copies_that_share_an_engine_get_a_process_each(tmp_path, capsys, local):
    run = api.train(
        untidy.OnOneEngine, QUICK | {"env.processes": None}, steps=3000, local=local, out=tmp_path
    )
    assert "disturb each other" in capsys.readouterr().out
    assert run.summary["score"]["returns"] == [5] * 10
    assert score_run(RunFolder(tmp_path), "best", 20, 0).returns == [5] * 20
    assert api.resume(run, steps=3200, local=True).summary["score"]["lengths"] == [5] * 10


@pytest.mark.parametrize(
    ("name", "interferes"),
    [("OnOneEngine", True), ("OnlyOne", True), ("Signal", False), ("GloballyRandom", False)],
)
def test_only_real_interference_is_taken_for_it(name, interferes):
    assert probe_traits(config_for(f"untidy_envs:{name}").env, True).interferes == interferes


@BACKENDS
def test_each_live_copy_has_a_number_of_its_own(tmp_path, local):
    settings = QUICK | {"env.kwargs.folder": str(tmp_path), "actors.envs": 4}
    assert (
        api.train(untidy.Numbered, settings, steps=3000, local=local, out=tmp_path / "r").score == 5
    )
    assert len(list(tmp_path.glob("*.number"))) == 8  # four to train on, and four to evaluate on


def test_an_environment_that_cannot_be_copied_is_told_how(tmp_path):
    with pytest.raises(api.RefusedError, match=r"BlockingIOError.*actors\.envs.*env_index"):
        api.train(untidy.Unnumbered, {"env.kwargs.folder": str(tmp_path)}, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("algo", ["apex", "reinforce"])
def test_processes_change_nothing_that_is_learnt(tmp_path, algo):
    weights = []
    for processes in (False, True):
        settings = QUICK | {"env.processes": processes, "actors.envs": 4}
        out = tmp_path / str(processes)
        api.train("CartPole-v1", settings, algo=algo, steps=1300, local=True, out=out)
        weights.append((out / "policies/last.safetensors").read_bytes())
    assert weights[0] == weights[1]


def test_an_error_in_a_process_comes_with_its_traceback_and_each_copy_is_closed(tmp_path):
    kwargs = {"folder": str(tmp_path), "raise_at": 99}
    settings = QUICK | {"env.kwargs": kwargs, "env.processes": True, "actors.envs": 2}
    with pytest.raises(OSError, match=r"(?s)caught fire.*wild_envs\.py"):
        api.train("wild_envs:Parent", settings, local=True, out=tmp_path / "run")
    records = list(tmp_path.glob("*.env"))
    assert [len(path.read_text().splitlines()) for path in records] == [1] * 3
    assert not any(psutil.pid_exists(int(path.stem)) for path in records)


def collecting(config, metrics=None, **limits):
    metrics = metrics or Metrics()
    recovery = CopyRecovery(config.recovery.model_copy(update=limits), metrics.add_replaced_copy)
    envs = make_envs(config.env, 3, recovery=recovery)
    adder, rng = NStepAdder(0, config, envs.spec, None), np.random.default_rng(0)
    collector = AsyncCollector(envs, 4)

    def next_chunk():
        return collector.collect(FirstAction(), adder, rng, metrics).flush(0)

    return closing(collector), next_chunk


@pytest.fixture
def gated(tmp_path):
    return config_for("untidy_envs:Gated", f"env.kwargs.folder={tmp_path}", "env.processes=true")


def hinder_one(folder, how):
    made = min(folder.glob("made-*"))
    assert made.read_text().endswith("False"), "it has loaded torch"
    (hindrance := made.with_name(made.name.replace("made", how))).touch()
    return hindrance


def test_a_copy_that_waits_holds_up_no_other(gated, tmp_path):
    collector, next_chunk = collecting(gated)
    with collector:
        gate = hinder_one(tmp_path, "wait")
        streams = {next_chunk().stream for _ in range(100)}
        assert len(streams) == 2
        gate.unlink()
        wait_until(lambda: next_chunk().stream not in streams, pause=0)


@pytest.mark.parametrize(("how", "error"), [("wait", StalledError), ("crash", DiedError)])
def test_a_copy_that_hangs_or_crashes_is_replaced_alone_up_to_a_limit(gated, tmp_path, how, error):
    collector, next_chunk = collecting(gated, metrics := Metrics(), stall_seconds=2, restarts=1)
    with collector:
        before = {path.read_text() for path in tmp_path.glob("made-*")}
        hinder_one(tmp_path, how)
        with pytest.raises(error, match="an environment's"):
            while True:
                next_chunk()
    after = {path.read_text() for path in tmp_path.glob("made-*")}
    assert (len(after), len(after - before)) == (3, 1)
    assert [type(fault) for fault in metrics.replaced_copies] == [error]
    assert not any(psutil.pid_exists(int(text.split()[0])) for text in before | after)


def test_in_lock_step_a_crash_costs_one_step_and_stores_nothing_false(gated, tmp_path):
    metrics, rng = Metrics(), np.random.default_rng(0)

    def report(fault):
        metrics.add_replaced_copy(fault)
        hindrance.unlink()

    envs = make_envs(gated.env, 3, recovery=CopyRecovery(report=report))
    adder = TrajectoryAdder(0, gated)
    with closing(StepCollector(envs, 3, 2)) as collector:
        collector.collect(FirstAction(), adder, rng, metrics).flush(0)
        hindrance = hinder_one(tmp_path, "crash")
        played = [collector.collect(FirstAction(), adder, rng, metrics).flush(0) for _ in range(3)]
    assert [len(each.transitions) for each in played] == [5, 6, 6]
    assert (len(metrics.replaced_copies), metrics.means()["episode_length/train"]) == (1, 5)


@pytest.mark.parametrize("own_pace", [False, True])
def test_an_evaluation_plays_again_the_episode_of_a_copy_that_crashed(gated, tmp_path, own_pace):
    recovery = CopyRecovery(report=lambda _: hindrance.unlink())
    pool = make_pool(gated.env, partial(make_envs, gated.env, recovery=recovery), 1, own_pace)
    with closing(EpisodePlayer(pool, cap=99, at_once=2)) as player:
        playing = player.play(FirstAction(), np.arange(6), np.random.default_rng(0))
        while player.steps < 2:
            next(playing)
        hindrance = hinder_one(tmp_path, "crash")
        *_, episodes = playing
    assert ([episode.length for episode in episodes], hindrance.exists()) == ([5] * 6, False)


def test_an_evaluation_waits_for_no_copy_and_takes_nothing_from_an_abandoned_one(gated, tmp_path):
    rng = np.random.default_rng(0)
    with closing(EpisodePlayer(make_pool(gated.env, own_pace=True), 99, at_once=2)) as player:
        *_, expected = player.play(FirstAction(), np.arange(6), rng)
        gate = hinder_one(tmp_path, "wait")
        playing = player.play(FirstAction(), np.arange(10, 16), rng)
        while player.finished != 5:
            next(playing)
        gate.unlink()
        *_, episodes = player.play(FirstAction(), np.arange(6), rng)
    assert [each.trace for each in episodes] == [each.trace for each in expected]


def test_past_its_deadline_an_evaluation_finishes_its_first_episodes_and_begins_no_more():
    with closing(EpisodePlayer(make_pool(config_for("cartpole").env), 99, at_once=4)) as player:
        *_, episodes = player.play(FirstAction(), np.arange(50), np.random.default_rng(0), 0)
    assert len(episodes) == player.finished == 4


def test_copies_at_their_own_paces_store_each_step_once_and_join_no_episodes():
    """The environment shows 100 * episode + time."""
    words = ("env.kwargs.episodes=[[1, 2, 4]]", "env.processes=true", "gamma=0.5", "n_step=2")
    config = config_for("toy_envs:Scripted-v0", *words)
    replay = ReplaySpec(config, probe_traits(config.env).spec).build(Budget(10**6, None, 0))
    collector, next_chunk = collecting(config)
    with collector:
        chunks = [next_chunk() for _ in range(60)]
    for chunk in chunks:
        replay.buffer.add(chunk)
    for stream in range(3):
        rewards = [x for c in chunks if c.stream == stream for x in c.columns["reward"].tolist()]
        assert rewards == ([2, 4, 4] * len(rewards))[: len(rewards)]
    learnt = replay.buffer.sample(1, 1000).transitions
    shown, reached = learnt.observation["state"][:, 0], learnt.next_observation["state"][:, 0]
    assert replay.size == sum(len(chunk.priority) for chunk in chunks)
    assert (reached - shown == np.where(shown % 100 == 2, 1, 2)).all()
    assert (learnt.reward == 2 ** (shown % 100) * (reached - shown)).all()


def plan_for(cost, *words, memory=64 * GIB, on_ray=True, cores=2):
    request, spec = prepared(request_for("untidy_envs:Signal", *words))
    request = request.refitted(traits=replace(request.task.traits, cost=cost))
    return make_plan(request, spec, 0, Hardware(cores, 2, memory), on_ray)


WAITING, COMPUTING = EnvCost(0.02, 0.0001), EnvCost(0.05, 0.05)


@pytest.mark.parametrize(
    ("cost", "words", "expected"),
    [
        (EnvCost(0.001, 0.001), (), (None, 16, 16, 10_000)),
        (WAITING, (), (True, 40, 100, 0)),
        (COMPUTING, (), (True, 4, 4, 0)),
        (EnvCost(0.02, 0, 2 * GIB), (), (True, 7, 7, 0)),
        (EnvCost(0.02, 0, build_cpu_seconds=3), (), (True, 10, 10, 0)),
        (EnvCost(0.0001, 0.0001, reset_seconds=2), (), (True, 20, 100, 0)),
        (WAITING, ("actors.envs=1", "eval.least_steps=900"), (True, 1, 1, 900)),
        (WAITING, ("env.processes=false",), (False, 16, 16, 10_000)),
        (WAITING, ("algo=reinforce",), (True, 8, 100, 0)),
    ],
)
def test_the_copies_fit_their_cost_and_what_the_user_set_is_kept(cost, words, expected):
    config = plan_for(cost, *words).config
    fitted = config.env.processes, config.actors.envs, config.eval.envs, config.eval.least_steps
    assert fitted == expected


@pytest.mark.parametrize(
    ("cost", "words", "expected"),
    [
        (WAITING, (), (32, 1_000)),
        (COMPUTING, (), (64, 600)),
        (EnvCost(1, 1), (), (64, 256)),
        (COMPUTING, ("replay.samples_per_step=3", "replay.warmup_steps=7"), (3, 7)),
    ],
)
def test_dearer_steps_are_learnt_from_sooner_and_more_often(cost, words, expected):
    replay = plan_for(cost, *words).config.replay
    assert (replay.samples_per_step, replay.warmup_steps) == expected


def test_a_slow_constructor_is_not_taken_for_a_hang():
    assert plan_for(EnvCost(0.02, 0, build_seconds=40)).config.recovery.stall_seconds == 200


def test_only_a_number_that_the_user_gave_fixes_the_actors():
    elastic = [plan_for(WAITING, *w).config.actors.elastic for w in ((), ("actors.envs=8",))]
    assert elastic == [True, False]
    actors = plan_for(WAITING, "actors.count=16").config.actors
    assert (actors.count, actors.envs_per_actor, actors.elastic) == (16, 3, False)
    with pytest.raises(api.RefusedError, match="16 actors and the learner need"):
        plan_for(COMPUTING, "actors.count=16")


def test_more_copies_than_the_memory_holds_are_refused():
    with pytest.raises(api.RefusedError, match=r"most of it for 56 processes \(actors\.envs"):
        plan_for(EnvCost(0.02, 0, GIB), "actors.envs=40", "eval.envs=16", memory=16 * GIB)


def test_no_measured_time_changes_a_local_run():
    slow_plan, quick_plan = (plan_for(cost, on_ray=False) for cost in (WAITING, EnvCost()))
    assert slow_plan.config == quick_plan.config
    assert "give env.processes=true" in slow_plan.notices[0]


@pytest.mark.parametrize("algo", ["apex", pytest.param("ppo", marks=slow)])
def test_a_local_run_with_only_minutes_is_fitted_and_ends_with_a_score(tmp_path, capsys, algo):
    settings = {"env.kwargs.step_seconds": 0.05, "eval.clips": 0, "actors.envs": 4}
    summary = api.train(
        untidy.Signal, settings | {"algo": algo}, minutes=0.1, local=True, out=tmp_path
    ).summary
    assert "4 copies step in a process each" in capsys.readouterr().out
    assert (summary["stop_reason"], summary["score"]["lengths"][0]) == ("minutes", 5)
    assert api.resume(tmp_path, local=True).summary["env_steps"] == summary["env_steps"]


@slow
def test_with_no_settings_a_slow_simulator_is_stepped_in_many_processes(rollick, tmp_path):
    words = ("env.kwargs.step_seconds=0.02", "--steps", 8000, "--out", "run")
    run = rollick("train", "untidy_envs:Signal", *words).ends_with(0)
    assert "copies step in a process each" in run.out
    summary = summary_of(tmp_path / "run")
    assert (summary["score"]["mean_return"], summary["restarts"]) == (5, 0)
    assert summary["score"]["episodes"] == 10
    assert scalars_of(tmp_path / "run")["episode_length/train"][-1].value == 5


@slow
def test_a_crash_in_a_copy_costs_only_that_copy(rollick, tmp_path):
    words = (f"env.kwargs.folder={tmp_path}", "env.processes=true", "eval.period_steps=1e9")
    run = rollick("train", "untidy_envs:Gated", *words, "--steps", "1e9", "--out", "run")
    run.wait_for_steps()
    copies = [psutil.Process(int(p.read_text().split()[0])) for p in tmp_path.glob("made-*")]
    copies[0].kill()
    run.wait_for_output("Restarting a copy of the environment")
    assert all(map(is_alive, copies[1:]))
    steps = status_of(tmp_path / "run")["env_steps"]
    run.wait_for(lambda: status_of(tmp_path / "run")["env_steps"] > steps + 2000)
    copies += [psutil.Process(int(p.read_text().split()[0])) for p in tmp_path.glob("made-*")]
    run.process.terminate()
    run.ends_with(143)
    assert summary_of(tmp_path / "run")["restarts"] == 1
    assert not any(map(is_alive, copies))


@slow
def test_long_episodes_leave_time_to_learn_and_to_score_and_show_their_progress(rollick, tmp_path):
    run = rollick("train", "untidy_envs:LongWinded", "--minutes", 1.25, "--out", "run").ends_with(0)
    assert "Scoring: 0 of 10 episodes" in run.out
    score = summary_of(tmp_path / "run")["score"]
    assert (score["lengths"], score["mean_return"] > 900) == ([1000] * 10, True)
