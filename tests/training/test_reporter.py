"""What the reporter expects an evaluation's episodes to take, going by those of training."""

from contextlib import closing
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from rollick.core import clock
from rollick.core.budget import Budget
from rollick.core.config.loading import settings_of
from rollick.core.metrics import Metrics
from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import StoreStatus
from rollick.learner.loop import LearnerCounts
from rollick.training.coordinator import Report
from rollick.training.reporter import Reporter

from helpers import config_for


@pytest.mark.parametrize(
    ("busy_seconds", "limit", "length", "seconds"),
    [(100, 9999, 500, 50), (20, 9999, 500, 10), (100, 30, 30, 3)],
)
def test_an_episode_is_timed_without_the_actors_waits_and_up_to_the_limit(
    tmp_path, monkeypatch, busy_seconds, limit, length, seconds
):
    now = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(clock, "now", lambda: now.seconds)
    words = ("actors.count=1", "actors.envs=8", f"eval.max_episode_steps={limit}")
    config, metrics = config_for("cartpole", *words), Metrics()
    metrics.add_episode(score=1, length=500)
    metrics.busy_seconds["actors"] = busy_seconds
    run = RunFolder.create(tmp_path, settings_of(config))
    with closing(Reporter(run, config, Budget(None, minutes=10, started=0), Mock())) as reporter:
        now.seconds = 100  # each of the 8 environments has made 10 steps a second
        reporter.record(Report(StoreStatus(env_steps=8_000), LearnerCounts(), metrics))
    assert (reporter.episode_length, reporter.episode_seconds) == (length, pytest.approx(seconds))
