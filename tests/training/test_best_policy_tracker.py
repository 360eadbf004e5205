"""Which policy is evaluated next, which is the best, and when a task counts as solved."""

import pytest

from rollick.core.scores import Score
from rollick.core.seeds import Purpose
from rollick.core.types import Snapshot
from rollick.training.best_policy import BestPolicyTracker

from helpers import config_for


def snapshot(version=0):
    return Snapshot(version, {}, {})


def score_of(*returns, length=1):
    return Score(list(returns), [length] * len(returns), capped=0, epsilon=0)


def test_a_long_evaluation_delays_the_next():
    tracker = BestPolicyTracker(
        config_for("CartPole-v1", "eval.period_steps=100", "eval.share=0.1")
    )
    assert [tracker.is_due(steps) for steps in (99, 100)] == [False, True]
    tracker.begin(snapshot(), 100)
    assert not tracker.is_due(10_000)
    tracker.record(score_of(1, 1, length=25))
    assert [tracker.is_due(steps) for steps in (599, 600)] == [False, True]


def test_the_best_policy_is_kept_when_a_later_one_is_worse():
    tracker = BestPolicyTracker(config_for("cartpole"))
    for version, mean in enumerate([10, 90, 40]):
        assert tracker.begin(snapshot(version), 0).purpose == Purpose.SELECTION
        assert tracker.record(score_of(mean)) is None
    assert (tracker.best.version, tracker.solved) == (1, False)


@pytest.mark.parametrize(("again", "kept"), [(70, (1, 80)), (85, (0, 85))])
def test_a_lucky_score_must_be_repeated_to_beat_the_last_policy(again, kept):
    tracker = BestPolicyTracker(config_for("cartpole"))
    first = tracker.begin(snapshot(0), 0)
    tracker.record(score_of(90))
    assert tracker.reevaluation() is None
    last = tracker.begin(snapshot(1), 0)
    tracker.record(score_of(80))
    reevaluation = tracker.reevaluation()
    assert (reevaluation.snapshot.version, reevaluation.purpose) == (0, Purpose.SELECTION)
    assert reevaluation.index not in (first.index, last.index)
    tracker.record_reevaluation(score_of(again))
    assert (tracker.best.version, tracker.best_mean) == kept


def test_short_noisy_episodes_get_longer_evaluations_for_as_long_as_that_may_pay():
    tracker = BestPolicyTracker(
        config_for("FrozenLake-v1", "eval.least_steps=1000", "eval.solved_score=0.7")
    )

    def after(wins, episodes):
        request = tracker.record(score_of(*[1] * wins, *[0] * (episodes - wins), length=10))
        return request and request.episodes

    tracker.begin(snapshot(), 0)
    assert [after(10, 10), after(75, 100), after(284, 400)] == [100, 400, None]  # 0.71 is too close
    assert (tracker.solved, tracker.best_mean) == (False, 0.71)
    assert tracker.begin(snapshot(), 0).episodes == 100
    assert [after(75, 100), after(300, 400), after(1200, 1600)] == [400, 1600, None]
    assert tracker.solved


def test_a_fluke_is_not_solved():
    tracker = BestPolicyTracker(config_for("cartpole"))
    for confirmation, solved in (([500] * 95 + [100] * 5, False), ([500] * 99 + [400], True)):
        screening = tracker.begin(snapshot(), 0)
        longer = tracker.record(score_of(500, 500))
        assert (longer.episodes, longer.index) == (100, screening.index + 1)
        tracker.record(score_of(*confirmation))  # a mean of 480 is too close to 475 to call
        assert tracker.solved == solved
