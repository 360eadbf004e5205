"""When checkpoints are due and what they hold, with a real replay and disk and a set clock."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from rollick.core.budget import Budget
from rollick.core.storage.checkpoints import CheckpointStore
from rollick.replay.prioritized import ReplaySpec
from rollick.training.checkpointer import Checkpointer
from rollick.training.coordinator import Capture

from helpers import NUMBER_SPEC, config_for, numbered_chunk


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr("rollick.core.clock.now", lambda: clock.seconds)
    return clock


@pytest.fixture
def replay():
    return ReplaySpec(config_for("cartpole"), NUMBER_SPEC).build(Budget(10**6, None, 0))


@pytest.fixture
def checkpointer(clock, replay, tmp_path):
    parts = SimpleNamespace(
        full_segments=replay.full_segments,
        capture=lambda saved_rows: Capture({}, {}, replay.capture(saved_rows)),
    )
    with closing(Checkpointer(parts, CheckpointStore(tmp_path), None, period=30)) as made:
        yield made


def save(checkpointer):
    store = checkpointer.capture().store
    checkpointer.commit(store.status.env_steps, store.state)


def rows_of(checkpoint):
    return [(file.first, file.end) for file in checkpoint.files if file.ring == "transitions"]


def test_the_pause_doubles_up_to_the_period(checkpointer, clock):
    times = []
    for clock.seconds in range(101):
        if checkpointer.is_due:
            checkpointer.capture()
            times.append(clock.seconds)
    assert times == [5, 10, 20, 40, 70, 100]


def test_each_row_is_written_once(checkpointer, replay):
    for first in (0, 10):
        replay.add(numbered_chunk(first, [1] * 10))
        save(checkpointer)
    assert rows_of(checkpointer.last_checkpoint()) == [(0, 10), (10, 20)]


def test_rows_written_after_the_last_checkpoint_are_forgotten_with_the_replay(checkpointer, replay):
    replay.add(numbered_chunk(0, [1] * 10))
    save(checkpointer)
    replay.add(numbered_chunk(10, [1] * 10))
    checkpointer.capture()
    assert rows_of(checkpointer.last_checkpoint()) == [(0, 10)]
    replay.add(numbered_chunk(20, [1] * 10))
    save(checkpointer)
    assert rows_of(checkpointer.last_checkpoint()) == [(0, 10), (10, 30)]


def test_no_checkpoint_follows_rows_that_failed_to_be_written(
    checkpointer, replay, tmp_path, monkeypatch
):
    def fail(*_):
        raise OSError("the disk is full")

    monkeypatch.setattr(CheckpointStore, "add", fail)
    replay.add(numbered_chunk(0, [1] * 10))
    with pytest.raises(OSError, match="the disk is full"):
        save(checkpointer)
        checkpointer.wait()
    checkpointer.close()
    assert not list(tmp_path.glob("*.npz"))
