"""How many actors a run asks for, and when it gives them back."""

from types import SimpleNamespace

import numpy as np
import pytest
import ray

from rollick.cluster.autoscaler import Autoscaler, Load, useful_actors
from rollick.cluster.backend import RayBackend
from rollick.cluster.placement import reserve
from rollick.cluster.session import private_ray
from rollick.cluster.sharing import Turn, new_owner, optional_name, whose_turn
from rollick.core import clock
from rollick.training.coordinator import Coordinator, RecoveryHooks
from rollick.training.requests import prepared

from helpers import config_for, request_for, wait_until

OURS, THEIRS = new_owner(), new_owner()


@pytest.mark.parametrize(
    ("learner", "replay", "expected"), [(0.25, 0.1, 6), (0.1, 0.7, 3), (0, 0, 16), (0.95, 0.1, 2)]
)
def test_two_actors_grow_as_far_as_the_rest_can_keep_up(learner, replay, expected):
    assert useful_actors(2, {"learner": learner, "replay": replay}) == expected


def test_a_run_whose_learner_is_busy_asks_for_nothing_and_says_once_that_workers_would_not_help():
    placements, said = SimpleNamespace(has_room=True, wanted=5), []
    autoscaler = Autoscaler(config_for("cartpole", "actors.elastic=true"), placements, said.append)
    for seconds in range(20):
        autoscaler.observe(Load(seconds, 1, 0.9 * seconds, 0), is_steady=True, is_learning=True)
    assert said == ["More workers would not help: the learner is busy 90% of the time."]
    assert placements.wanted == 1


def groups(owner, granted=0, pending=0, **bundle):
    states, bundles = ["CREATED"] * granted + ["PENDING"] * pending, {0: bundle or {"CPU": 1}}
    return [
        {"name": owner and optional_name(owner), "state": s, "bundles": bundles} for s in states
    ]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], Turn.ASK),
        (groups("", pending=1, CPU=3), Turn.GIVE_WAY),
        (groups("", pending=1, CPU=3) + groups(THEIRS, 4), Turn.WAIT),
        (groups("", pending=1, CPU=4), Turn.ASK),  # it would not fit anyway
        (groups("", pending=1, CPU=1, GPU=1), Turn.ASK),
        (groups(THEIRS, 1, pending=5), Turn.GIVE_WAY),
        (groups(THEIRS, 2, pending=5), Turn.WAIT),
        (groups(THEIRS, 3, pending=5), Turn.ASK),
        (groups(THEIRS, 1), Turn.ASK),
    ],
)
def test_a_run_with_three_gained_actors_gives_way_to_jobs_and_to_poorer_runs(others, expected):
    assert whose_turn(OURS, groups(OURS, 3, pending=2) + others, free={}) == expected


@pytest.fixture
def growing(tmp_path):
    """A run with room for two more actors. Its simulator cannot be made while `broken` exists."""
    words = (f"env.kwargs.broken={tmp_path / 'broken'}", "steps=1e9", "actors.cpus=1")
    with private_ray(cores=3):
        request, spec = prepared(request_for("untidy_envs:Sluggish", *words, "recovery.restarts=0"))
        with RayBackend(reserve(request, spec, clock.now(), None), {}) as backend:
            said, parts = [], Coordinator(backend)
            parts.start(recovery=RecoveryHooks(say=said.append))

            def await_saying(text):
                wait_until(lambda: parts.advance() and said and text in said[-1], pause=0)

            yield parts, await_saying


@pytest.mark.slow
def test_a_run_grows_and_gives_way_and_its_ladder_and_seeds_stay_right(growing):
    parts, await_saying = growing

    def check_ladder(actors):
        placed = [rollout for rollout in parts._rollouts if rollout.placement]
        epsilons = np.concatenate([each.call(lambda r: r._policy._final) for each in placed])
        ladder = 0.4 ** np.linspace(8, 1, actors * parts.plan.config.actors.envs_per_actor)
        np.testing.assert_allclose(np.sort(epsilons), ladder)

    await_saying("Now 3 x")
    check_ladder(3)
    wait_until(lambda: parts.advance() and len(parts.capture({}).rollouts) == 3, pause=0)
    assert len({str(state) for state in parts.capture({}).rollouts.values()}) == 3
    assert any(g["state"] == "PENDING" for g in ray.util.placement_group_table().values())

    job = ray.util.placement_group([{"CPU": 1}])
    await_saying("Now 2 x 64 environments: another run needs the room")
    wait_until(lambda: parts.advance() and job.wait(0.01), pause=0)
    check_ladder(2)
    ray.util.remove_placement_group(job)
    await_saying("Now 3 x")


@pytest.mark.slow
def test_a_run_outlives_a_new_actor_that_cannot_start(growing, tmp_path):
    parts, await_saying = growing
    wait_until(lambda: parts.advance() and parts._rollouts[0].is_built, pause=0)
    (tmp_path / "broken").touch()
    await_saying("Going on with the first actors only")
    steps = parts.advance().status.env_steps
    wait_until(lambda: parts.advance().status.env_steps > steps + 200, pause=0)
    assert ray.available_resources()["CPU"] == 2
