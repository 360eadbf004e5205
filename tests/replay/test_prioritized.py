import numpy as np
import pytest

from rollick.core.budget import Budget
from rollick.replay.prioritized import ReplaySpec

from helpers import NUMBER_SPEC, config_for, numbered_chunk, through_a_file


def replay_with(*overrides, steps=10**9):
    config = config_for("cartpole", "replay.samples_per_step=8", *overrides)
    return ReplaySpec(config, NUMBER_SPEC).build(Budget(steps, None, 0))


def add(replay, count=128):
    return replay.add(numbered_chunk(replay.report().env_steps, np.ones(count)))


@pytest.mark.parametrize("actors_share_of_turns", [0.02, 0.5, 0.98])
def test_the_ratio_holds_whichever_side_is_faster(actors_share_of_turns):
    rng, replay = np.random.default_rng(0), replay_with()
    while replay.report().env_steps < 20_000:
        add(replay) if rng.random() < actors_share_of_turns else replay.sample()
    status = replay.report()
    assert 7.5 <= status.samples / (status.env_steps - 1000) <= 8


@pytest.mark.parametrize("seed", range(20))
def test_one_side_can_always_go_on(seed):
    rng = np.random.default_rng(seed)
    chunk = int(rng.integers(1, 300))
    replay = replay_with(
        f"replay.samples_per_step={10 ** rng.uniform(-2, 2):f}",
        f"learner.batch_size={rng.integers(1, 512)}",
        f"learner.prefetch_samples={rng.integers(1, 1000)}",
        f"actors.chunk_steps={chunk}",
    )
    for _ in range(200):
        moves = [lambda: add(replay, chunk), replay.sample]
        rng.shuffle(moves)
        assert moves[0]() or moves[1]()


def test_nothing_is_sampled_in_the_warm_up_and_the_budget_is_exact():
    replay = replay_with(steps=1100)
    assert add(replay, 1000)
    assert replay.sample() is None
    assert add(replay, 500)
    assert not add(replay)
    assert not replay.report().exhausted
    assert len(replay.sample().ids) == 768  # the whole batches within 100 steps x 8
    status = replay.report()
    assert (status.env_steps, status.size, status.progress, status.exhausted) == (
        1100,
        1100,
        1,
        True,
    )


@pytest.mark.parametrize("ratio", [2, 8, 16])
def test_a_restored_replay_has_no_extra_sample_credit_whatever_its_new_ratio(ratio):
    replay, restored = replay_with(), replay_with(f"replay.samples_per_step={ratio}")
    add(replay, 1128)
    replay.sample()
    capture = replay.capture({})
    for segment in capture.segments:
        restored.load(segment)
    restored.restore(through_a_file(capture.state))
    assert restored.report() == replay.report()
    assert restored.sample() is None
    add(restored, 128)
    assert len(restored.sample().ids) == 128 * ratio
