"""Which policies are evaluated and saved. Each policy scores its one weight, in ten steps."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from rollick.core import clock
from rollick.core.budget import Budget
from rollick.core.config.loading import settings_of
from rollick.core.scores import Score
from rollick.core.seeds import Purpose
from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import Snapshot, StoreStatus
from rollick.training.evaluation import EvaluationScheduler

from helpers import config_for

BUDGET = Budget(None, minutes=10, started=0)


def policy(version, score):
    return Snapshot(version, {"score": np.array([score], float)}, {})


@pytest.fixture
def run(tmp_path, monkeypatch):
    words = ("eval.period_steps=100", "eval.episodes=2", "eval.solved_score=null", "eval.clips=2")
    config, requests = config_for("cartpole", *words), []
    folder = RunFolder.create(tmp_path, settings_of(config))
    times = {"episode_length": 0, "episode_seconds": 0, "seconds_in_command": 1}
    reporter = Mock(training_seconds=1, status=StoreStatus(), **times)
    now = SimpleNamespace(seconds=0.0, each_evaluation=0.0)
    monkeypatch.setattr(clock, "now", lambda: now.seconds)

    def answer(deadline=math.inf):
        count, (score,) = requests[-1].episodes, requests[-1].snapshot.online["score"]
        now.seconds = min(deadline, ends_at := now.seconds + now.each_evaluation)
        played = Score([score] * count, [10] * count, 0, 0, seconds=now.each_evaluation)
        return played if ends_at <= deadline else None

    def reach(steps, published):
        reporter.status = StoreStatus(steps, progress=steps / 400)
        scheduler.begin_if_due(lambda: published)
        if scheduler.tracker.is_evaluating:
            scheduler.record(answer())

    scheduler = EvaluationScheduler(config, folder, reporter, requests.append, answer, BUDGET)
    parts = {"folder": folder, "requests": requests, "reporter": reporter}
    return SimpleNamespace(scheduler=scheduler, reach=reach, now=now, **parts)


def test_evaluations_keep_their_period_and_the_best_policy_is_saved(run):
    for steps, score in ((99, 9), (100, 1), (199, 9), (210, 3), (310, 2)):
        run.reach(steps, policy(steps, score))
    asked = [(request.snapshot.version, request.clip) for request in run.requests]
    assert asked == [(100, False), (210, True), (310, False)]
    assert (run.folder.load_policy("best").version, run.folder.stages()) == (210, [100, 210, 310])


@pytest.mark.parametrize(
    ("last_score", "versions"), [(5, [100, 150, 150]), (1, [100, 150, 100, 100])]
)
def test_the_final_policy_competes_and_the_winner_is_scored_on_new_seeds(run, last_score, versions):
    run.reach(100, policy(100, 3))
    assert run.scheduler.score_the_best(policy(150, last_score)).mean == max(3, last_score)
    assert [request.snapshot.version for request in run.requests] == versions
    *choosing, closing = (request.purpose for request in run.requests)
    assert (set(choosing), closing) == ({Purpose.SELECTION}, Purpose.REPORTING)
    assert run.folder.load_policy("best").version == versions[-1]


def stopping_time(run):
    while run.scheduler.stop_reason() is None:
        run.now.seconds += 1
    return run.now.seconds


@pytest.mark.parametrize(
    ("each_evaluation", "stops_at", "versions"),
    [(5, 576, [100, 150, 100, 100]), (20, 540, [100, 150, 100]), (100, 480, [100, 150])],
)
def test_training_stops_in_time_for_as_much_closing_as_is_worth_it(
    run, each_evaluation, stops_at, versions
):
    run.now.each_evaluation = each_evaluation
    run.reach(100, policy(100, 3))
    assert stopping_time(run) == stops_at
    assert run.scheduler.score_the_best(policy(150, 1))
    assert [request.snapshot.version for request in run.requests] == versions
    assert run.folder.load_policy("best").version == versions[-1]
    assert run.now.seconds <= 600


def test_longer_training_episodes_make_it_stop_sooner(run):
    run.now.each_evaluation = 50
    run.reach(100, policy(100, 3))
    run.reporter.episode_length = 30
    assert stopping_time(run) == 600 - 3 * 50 * 1.2


def test_with_no_time_for_an_episode_it_trains_to_the_end_and_says_so(run):
    run.now.seconds = run.reporter.episode_seconds = 500
    assert stopping_time(run) == 600
    assert run.scheduler.score_the_best(policy(150, 1)) is None
    assert (run.requests, run.now.seconds) == ([], 600)
    assert "no time for whole episodes" in run.reporter.say.call_args[0][0]


def test_episodes_that_take_far_longer_than_expected_are_given_up(run):
    run.reporter.seconds_in_command, run.now.each_evaluation = 500, 1000
    assert stopping_time(run) == 540
    assert run.scheduler.score_the_best(policy(150, 1)) is None
    assert run.now.seconds == 660
