import numpy as np
import pytest

from rollick.core.budget import Budget
from rollick.core.errors import NotFiniteError, RefusedError
from rollick.core.storage.checkpoints import CheckpointStore
from rollick.replay.prioritized import ReplaySpec

from helpers import NUMBER_SPEC, config_for, numbered_chunk

CONFIG = config_for("cartpole", "replay.capacity=1000", "replay.warmup_steps=1e3", "replay.alpha=0")


def new_replay():
    return ReplaySpec(CONFIG, NUMBER_SPEC).build(Budget(10**6, None, 0))


def save(folder, checkpoints, steps=200):
    """A checkpoint after each `steps`. Transition i pays i, and starts from the observation [i]."""
    store, replay, saved_rows = CheckpointStore(folder), new_replay(), {}
    for number in range(checkpoints):
        replay.buffer.add(numbered_chunk(number * steps, np.ones(steps)))
        capture = replay.capture(saved_rows)
        for segment in capture.segments:
            store.add(segment)
            saved_rows[segment.ring] = segment.end
        store.commit(replay.buffer.added, capture.state)
    return store


def load(folder):
    """The transitions that come back, and what is said."""
    checkpoint, replay = CheckpointStore(folder).load(), new_replay()
    for segment in checkpoint.segments():
        replay.load(segment)
    replay.restore(checkpoint.state)
    sample = replay.buffer.sample(1, 2000)
    rewards, starts = sample.transitions.reward, sample.transitions.observation["state"][:, 0]
    assert sample.ids.tolist() == rewards.tolist() == starts.tolist()
    return set(sample.ids), " ".join(checkpoint.notices)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_each_row_is_written_once_and_the_disk_use_is_bounded(tmp_path):
    save(tmp_path, checkpoints=40)
    assert sorted(int(path.stem) for path in tmp_path.glob("*.npz")) == [7800, 8000]
    spans = sorted(tuple(map(int, p.name.split("-")[1:3])) for p in tmp_path.glob("transitions-*"))
    assert spans == [(first, first + 200) for first in range(6800, 8000, 200)]
    assert len(list(tmp_path.iterdir())) <= 2 + 6 + 7
    assert load(tmp_path) == (set(range(7000, 8000)), "")


@pytest.mark.parametrize("damage", [flip_a_bit, cut_in_half, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize("pattern", ["*600.npz", "frames-800-*", "transitions-400-*"])
def test_a_damaged_newest_checkpoint_falls_back_and_says_so(tmp_path, pattern, damage):
    save(tmp_path, checkpoints=3)
    damage(next(tmp_path.glob(pattern)))
    transitions, said = load(tmp_path)
    assert transitions == set(range(400))
    assert "damaged" in said
    assert said.endswith("400.npz.")


@pytest.mark.parametrize("pattern", ["frames-400-*", "transitions-200-*"])
def test_damage_that_both_share_costs_only_the_transitions_in_it(tmp_path, pattern):
    save(tmp_path, checkpoints=4)
    next(tmp_path.glob(pattern)).unlink()
    transitions, said = load(tmp_path)
    assert transitions == set(range(200)) | set(range(400, 800))
    assert "without the transitions in its damaged files" in said


def test_with_every_checkpoint_damaged_nothing_starts_afresh(tmp_path):
    save(tmp_path, checkpoints=2)
    for path in tmp_path.glob("*.npz"):
        cut_in_half(path)
    with pytest.raises(RefusedError, match=r"400\.npz is damaged.*200\.npz is damaged"):
        CheckpointStore(tmp_path).load()


def test_saving_the_same_step_again_keeps_the_checkpoint_before(tmp_path):
    save(tmp_path, checkpoints=2)
    store = CheckpointStore(tmp_path)
    store.commit(400, store.load().state)
    cut_in_half(next(tmp_path.glob("*400.npz")))
    assert load(tmp_path)[0] == set(range(200))


def test_a_nan_reaches_no_checkpoint(tmp_path):
    store = save(tmp_path, checkpoints=1)
    before = set(tmp_path.iterdir())
    with pytest.raises(NotFiniteError, match="learner/bias"):
        store.commit(300, {"learner": {"bias": np.array([0, np.nan])}})
    assert set(tmp_path.iterdir()) == before


def test_loading_runs_no_pickled_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.savez(tmp_path / "1.npz", tree=np.array([Trap()]))
    with pytest.raises(RefusedError, match="damaged"):
        CheckpointStore(tmp_path).load()
    assert not (tmp_path / "sprung").exists()
