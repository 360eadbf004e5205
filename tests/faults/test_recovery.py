"""Real Ray processes, killed and frozen, while training goes on."""

import re
import signal

import pytest

from rollick.core.storage.run_folder import RunFolder

from helpers import checkpoint_of, saved_steps, scalars_of, summary_of, with_fault

NAMES = {
    "Rollout": "rollout actor",
    "Evaluator": "the evaluator",
    "Learner": "the learner",
    "Replay": "the replay",
}
LONG = ("--out", "run", "--steps", "1e9", "eval.clips=0", "recovery.checkpoint_seconds=1")
CARTPOLE = ("train", "cartpole", "eval.solved_score=null", *LONG)
slow = pytest.mark.slow


def last(folder, tag):
    events = scalars_of(folder).get(tag)
    return events[-1].step if events else 0


def saved_updates(folder):
    return RunFolder.open(folder).checkpoints().newest_state()["learner"]["trainer"]["updates"]


def wait_for_more_of_everything(run, folder):
    """Enough steps that none can be left over from before, then updates and an evaluation."""
    mark = last(folder, "actors/episodes") + 2000
    run.wait_for(lambda: min(last(folder, "learner/loss"), last(folder, "score/eval")) > mark)


def stop(run, folder):
    run.process.terminate()
    assert run.ends_with(143).err == ""
    assert run.processes() == []
    return summary_of(folder)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("algo", "number"),
    [
        ("apex", signal.SIGKILL),
        pytest.param("apex", signal.SIGSTOP, marks=slow),
        pytest.param("actor-critic", signal.SIGKILL, marks=slow),
        pytest.param("reinforce", signal.SIGSTOP, marks=slow),
    ],
)
def test_each_part_is_replaced(rollick, tmp_path, algo, number):
    folder = tmp_path / "run"
    brisk = ("eval.period_steps=500", "eval.episodes=1", "recovery.stall_seconds=8")
    roomy = ["replay.capacity=1e6"] if algo == "apex" else []
    run = rollick(*CARTPOLE, "--algo", algo, "--actors", 2, *brisk, *roomy)
    run.wait_for(lambda: saved_steps(folder) > 3000)
    learnt = {}
    for kind, name in NAMES.items():
        before, learnt[kind] = saved_steps(folder), saved_updates(folder)
        run.actors(kind)[0].send_signal(number)
        run.wait_for_output(f"Restarting {name}")
        wait_for_more_of_everything(run, folder)
    summary = stop(run, folder)

    assert summary["restarts"] == scalars_of(folder)["run/restarts"][-1].value == 4
    assert (folder / "train.log").read_text().count("Restarting") == 4
    assert summary["env_steps"] == saved_steps(folder)
    carried_on = re.search(r"The learner carries on from update ([\d,]+)", run.out)
    assert int(carried_on[1].replace(",", "")) >= learnt["Learner"] > 0
    if algo == "apex":
        back = re.search(r"The replay is back with ([\d,]+) transitions", run.out)
        assert int(back[1].replace(",", "")) >= before  # so the learner's death cost it none
        assert checkpoint_of(folder).notices == ()


@slow
def test_a_hung_actor_is_named_and_replaced_and_so_is_one_that_raises(rollick, tmp_path):
    words = (f"env.kwargs.folder={tmp_path}", "recovery.stall_seconds=5", "eval.period_steps=1e9")
    run = rollick("train", "toy_envs:Fickle-v0", *words, *LONG)
    run.wait_for_steps()
    for fault, notice in (
        ("hang-once", "an environment's reset took more than 5 s"),
        ("raise-once", "the simulator caught fire"),
    ):
        (tmp_path / fault).touch()
        run.wait_for_output(notice)
        mark = last(tmp_path / "run", "actors/episodes") + 1000
        run.wait_for(lambda mark=mark: saved_steps(tmp_path / "run") > mark)
    assert stop(run, tmp_path / "run")["restarts"] == 2


@slow
def test_an_actor_that_is_only_slow_is_left_alone(rollick, tmp_path):
    words = (
        f"env.kwargs.folder={tmp_path}",
        "env.kwargs.step_seconds=1",
        "recovery.stall_seconds=5",
    )
    one_chunk = ("actors.envs=4", "actors.chunk_steps=16", "steps=4", "eval.final_episodes=1")
    rollick("train", "toy_envs:Fickle-v0", *words, *one_chunk, "--out", "run").ends_with(0)
    assert summary_of(tmp_path / "run")["restarts"] == 0


@slow
def test_with_a_slow_learner_memory_and_the_actors_lead_level_off(rollick, tmp_path):
    folder, slowed = tmp_path / "run", with_fault("rollick.agents.dqn:DQNTrainer.update", 0.2)
    small = ("replay.capacity=1000", "replay.samples_per_step=1", "learner.prefetch_samples=128")
    run = rollick(*CARTPOLE, "--actors", 3, *small, env=slowed)

    def memory_after(steps):
        run.wait_for(lambda: saved_steps(folder) > steps)
        processes = [each for kind in NAMES for each in run.actors(kind)]
        return sum(process.memory_info().rss for process in processes)

    early, late = memory_after(8000), memory_after(25_000)
    assert late < 1.02 * early
    summary = stop(run, folder)
    assert summary["env_steps"] - 1000 - summary["samples"] <= 2 * (128 + 128) + 150
