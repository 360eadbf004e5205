"""Every sampled stack is what the actor saw."""

from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest

from rollick.core.budget import Budget
from rollick.envs.factory import make_envs
from rollick.envs.probe import probe
from rollick.replay.buffer import PrioritizedBuffer
from rollick.replay.prioritized import ReplaySpec

from helpers import Player, config_for, copy_buffer
from toy_envs import Stamped


def stamped_buffer(frames, capacity=50):
    return PrioritizedBuffer(Stamped.spec, capacity, frames, 0.0, 0.0, np.random.default_rng(0))


def check_every_stack(buffer):
    sample = buffer.sample(1, 2 * buffer.size)
    assert len(set(sample.ids)) == buffer.size
    for row, reward in enumerate(sample.transitions.reward):
        *who, time = sample.transitions.observation["screen"][row, -1]
        window = {1: 1, 1.5: 2, 1.75: 3}[reward]
        for shown, at in (
            (sample.transitions.observation, time),
            (sample.transitions.next_observation, time + window),
        ):
            assert shown["screen"][row].tolist() == Stamped.stack(*map(int, who), at).tolist()
            assert shown["clock"][row] == at


@pytest.mark.parametrize("frames", [20, 55, 200])
@pytest.mark.parametrize("seed", range(3))
def test_at_episode_starts_at_the_seam_and_after_loading(seed, frames):
    rng, buffer = np.random.default_rng(seed), stamped_buffer(frames)
    players = [Player(Stamped(actor, rng), 2, source=actor) for actor in (1, 2)]
    while buffer.added < 500:
        # One actor is slow, so frames that it refers to may be long gone.
        buffer.add(players[int(rng.random() < 0.15)].chunk(rounds=rng.integers(1, 6)))
        if rng.random() < 0.05:
            size, buffer = buffer.size, copy_buffer(buffer, stamped_buffer(frames))
            assert buffer.size == size
        if buffer.size:
            check_every_stack(buffer)
    assert buffer.size >= min(45, frames // 10)


def test_frames_that_never_arrived_are_not_made_up():
    player, buffer = Player(Stamped(1, np.random.default_rng(0), 200), 2), stamped_buffer(200)
    player.chunk(rounds=5)
    buffer.add(player.chunk(rounds=10))
    assert 0 < buffer.size < buffer.added
    check_every_stack(buffer)


def test_a_restored_buffer_draws_the_same_sample():
    buffer, restored = stamped_buffer(80), stamped_buffer(80)
    buffer.add(Player(Stamped(1, np.random.default_rng(0)), 2).chunk(rounds=40))
    buffer.sample(1, 7)
    copy_buffer(buffer, restored)
    np.testing.assert_equal(asdict(restored.sample(2, 9)), asdict(buffer.sample(2, 9)))


@pytest.mark.parametrize(("frames", "capacity"), [(30, 50), (200, 20), (300, 90)])
def test_a_buffer_of_another_size_takes_what_fits_and_goes_on(frames, capacity):
    rng, buffer = np.random.default_rng(0), stamped_buffer(80)
    buffer.add(Player(Stamped(1, rng), 2).chunk(rounds=100))
    other = copy_buffer(buffer, stamped_buffer(frames, capacity))
    assert other.size == min(capacity, buffer.size) if frames > 80 else 0 < other.size < 30
    successor = Player(Stamped(2, rng), 2)  # the same source, numbering its frames afresh
    for _ in range(10):
        check_every_stack(other)
        other.add(successor.chunk(rounds=5))


def test_with_the_real_emulator():
    with closing(make_envs(config_for("breakout").env, 2)) as envs:
        player = Player(envs, 2, n_step=1)
        buffer = PrioritizedBuffer(envs.spec, 800, 820, 0.0, 0.0, np.random.default_rng(0))
        for _ in range(40):
            buffer.add(player.chunk(rounds=10))
    assert any(step.ended.any() for step in player.steps)
    acted_on = [player.first] + [step.observation for step in player.steps[:-1]]
    sample = buffer.sample(1, 800)
    assert sample.ids.tolist() == list(range(800))
    for found, seen in (
        (sample.transitions.observation, acted_on),
        (sample.transitions.next_observation, [step.reached for step in player.steps]),
    ):
        assert np.array_equal(found["screen"], np.concatenate([view["screen"] for view in seen]))


@pytest.mark.parametrize("capacity", [50_000, 300_000])
def test_an_atari_transition_takes_under_seven_and_a_half_kilobytes(capacity):
    config = config_for("breakout", "algo=dqn", f"replay.capacity={capacity}", "actors.count=2")
    spec = ReplaySpec(config, probe(config.env))
    allocated = spec.build(Budget(1, None, 0)).buffer.nbytes
    assert 84 * 84 * capacity < allocated <= spec.nbytes <= 7500 * capacity
