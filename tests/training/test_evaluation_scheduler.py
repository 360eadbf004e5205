"""Which policies are evaluated and saved. Each policy scores its one weight, in ten steps."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from rollick.core.config.loading import settings_of
from rollick.core.scores import Score
from rollick.core.seeds import Purpose
from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import Snapshot, StoreStatus
from rollick.training.evaluation import EvaluationScheduler

from helpers import config_for


def policy(version, score):
    return Snapshot(version, {"score": np.array([score], float)}, {})


@pytest.fixture
def run(tmp_path):
    words = ("eval.period_steps=100", "eval.episodes=2", "eval.solved_score=null", "eval.clips=2")
    config, requests = config_for("cartpole", *words), []
    folder, reporter = RunFolder.create(tmp_path, settings_of(config)), Mock(training_seconds=1)

    def answer(_deadline=None):
        count, (score,) = requests[-1].episodes, requests[-1].snapshot.online["score"]
        return Score([score] * count, [10] * count, capped=0, epsilon=0)

    def reach(steps, published):
        reporter.status = StoreStatus(steps, progress=steps / 400)
        scheduler.begin_if_due(lambda: published)
        if scheduler.tracker.is_evaluating:
            scheduler.record(answer())

    scheduler = EvaluationScheduler(config, folder, reporter, requests.append, answer)
    return SimpleNamespace(scheduler=scheduler, folder=folder, requests=requests, reach=reach)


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
