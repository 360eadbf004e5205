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

    tracker.begin(snapshot(), 4000)
    assert [after(10, 10), after(65, 90), after(18, 25), after(52, 75)] == [90, 25, 75, None]
    assert (tracker.solved, tracker.best_mean) == (False, 0.7)  # which is too close to call
    assert tracker.begin(snapshot(), 8000).episodes == 10
    assert [after(8, 10), after(70, 90), after(20, 25), after(57, 75)] == [90, 25, 75, 100]
    assert [after(77, 100), after(154, 200)] == [200, None]
    assert (tracker.solved, len(tracker.last[1].returns)) == (True, 400)


def test_an_early_evaluation_is_short_and_so_is_one_that_shows_no_change():
    tracker = BestPolicyTracker(config_for("FrozenLake-v1", "eval.least_steps=1000"))
    for steps in (400, 40_000):
        tracker.begin(snapshot(), steps)
        assert tracker.record(score_of(*[0] * 10, length=10)) is None


def test_a_fluke_is_not_solved():
    tracker = BestPolicyTracker(config_for("cartpole"))
    for rest, solved in (([500] * 70 + [100] * 5, False), ([500] * 74 + [400], True)):
        screening = tracker.begin(snapshot(), 0)
        first = tracker.record(score_of(500, 500))
        assert (first.episodes, first.index) == (25, screening.index + 1)
        assert (tracker.record(score_of(*[500] * 25)).episodes, tracker.solved) == (75, False)
        tracker.record(score_of(*rest))  # a mean of 480 is too close to 475 to call
        assert tracker.solved == solved
