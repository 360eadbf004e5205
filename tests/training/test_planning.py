from dataclasses import replace

import pytest

from rollick.core.errors import RefusedError
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.training.hardware import available_memory, usable_cores
from rollick.training.planning import GIB, Hardware, make_plan

from helpers import NUMBER_SPEC, request_for

ATARI = EnvSpec({"screen": Field((84, 84), "uint8", stack=4)}, discrete(4))
MIB = 2**20


def plan_for(*words, cores=2, memory=64 * GIB, gpu=False, spec=ATARI):
    return make_plan(request_for(*words), spec, 0, Hardware(cores, cores, memory, gpu), True)


def test_a_presets_capacity_is_lowered_only_if_it_cannot_fit():
    roomy, tight = (plan_for("breakout", "algo=dqn", memory=n * GIB) for n in (5, 4))
    assert (roomy.config.replay.capacity, roomy.notices) == (300_000, ())
    assert 1.49 * GIB < tight.agent.store().nbytes <= 1.5 * GIB
    assert f"lowered to {tight.config.replay.capacity:,}" in tight.notices[0]


def test_a_capacity_that_the_user_set_is_refused():
    with pytest.raises(RefusedError, match=r"1,000,000 needs 6\.\d\d GiB, and 1\.50 GiB is avail"):
        plan_for("ALE/Pong-v5", "replay.capacity=1e6", memory=4 * GIB)


def test_a_machine_too_small_for_the_warm_up_is_refused():
    with pytest.raises(RefusedError, match="0 transitions would fit"):
        plan_for("breakout", memory=GIB)


@pytest.mark.parametrize(
    ("cores", "gpu", "actors", "threads"),
    [(1, False, 1, 1), (2, False, 1, 2), (8, False, 2, 8), (16, True, 14, 2), (500, True, 16, 2)],
)
def test_actors_and_threads_fit_the_cores(cores, gpu, actors, threads):
    plan = plan_for("breakout", cores=cores, gpu=gpu)
    assert (plan.config.actors.count, plan.learner_threads) == (actors, threads)


def test_a_gpu_scales_a_new_runs_preset_but_never_what_was_chosen_or_saved():
    def sizes(request):
        plan = make_plan(request, ATARI, 0, Hardware(16, 16, 64 * GIB, gpu=True), on_ray=False)
        return plan.config.actors.envs, plan.config.learner.batch_size, plan.threaded

    batch = request_for("breakout").config.learner.batch_size
    assert sizes(request_for("breakout")) == (128, 256, True)
    assert sizes(request_for("breakout", "learner.batch_size=16")) == (128, 16, True)
    assert sizes(replace(request_for("breakout"), task=None)) == (32, batch, True)
    assert sizes(request_for("breakout", "learner.threads=1")) == (32, batch, False)
    assert sizes(request_for("breakout", "algo=dqn")) == (32, 32, True)
    assert sizes(request_for("cartpole")) == (16, 128, False)


def test_actors_left_over_from_a_larger_machine_are_lowered():
    resumed = replace(request_for("cartpole", "actors.count=40"), chosen=frozenset())
    plan = make_plan(resumed, NUMBER_SPEC, 0, Hardware(2, 2, 64 * GIB), on_ray=True)
    assert (plan.config.actor_count, plan.notices) == (1, ("40 actors do not fit on 2 CPUs.",))


def test_a_small_network_gets_one_thread():
    assert plan_for("cartpole", cores=16, spec=NUMBER_SPEC).learner_threads == 1


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/box\n",
            "sys/fs/cgroup/pod/box/memory.max": "max\n",
            "sys/fs/cgroup/pod/box/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pod/memory.max": f"{100 * MIB}\n",
            "sys/fs/cgroup/pod/memory.stat": f"anon {30 * MIB}\nfile {60 * MIB}\n",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000\n",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{100 * MIB}\n",
            "sys/fs/cgroup/memory/memory.stat": f"total_rss {30 * MIB}\ntotal_cache {60 * MIB}\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "100000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_count(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (available_memory(tmp_path), usable_cores(tmp_path)) == (70 * MIB, 1)
