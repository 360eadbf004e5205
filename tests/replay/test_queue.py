import numpy as np
import pytest

from rollick.core.budget import Budget
from rollick.core.types import Trajectory, Transitions
from rollick.replay.queue import QueueSpec, TrajectoryQueue

from helpers import config_for


def trajectory(source, version, count=2):
    """Its rewards are its source, and its actions are its version."""
    column = np.full(count, source)
    seen, action = {"state": column[:, None]}, np.full(count, version)
    return Trajectory(source, version, Transitions(seen, action, column, column, seen, column, {}))


def lagging_queue(actors, max_policy_lag):
    config = config_for("cartpole", "algo=actor-critic", f"actors.count={actors}")
    return QueueSpec(config, max_policy_lag).build(Budget(100, None, 0))


def versions_in_each_round(queue):
    return [sample.transitions.action.tolist() for sample in iter(queue.sample, None)]


def test_a_round_waits_for_every_actor_and_is_handed_over_once():
    queue = TrajectoryQueue(2, 0, Budget(100, None, 0))
    assert queue.add(trajectory(1, version=0))
    assert queue.sample() is None
    assert queue.add(trajectory(0, version=0))
    assert queue.sample().transitions.reward.tolist() == [0, 0, 1, 1]
    assert queue.sample() is None


def test_only_the_weights_of_the_learner_now_count():
    queue = TrajectoryQueue(2, 0, Budget(100, None, 0))
    queue.add(trajectory(0, version=0))
    queue.follow(7)
    for source, version in ((1, 7), (0, 0), (0, 8)):
        queue.add(trajectory(source, version))
    assert queue.sample() is None
    queue.add(trajectory(0, version=7, count=3))
    assert queue.sample().transitions.reward.tolist() == [0, 0, 0, 1, 1]


def test_a_round_that_the_budget_cuts_is_not_learnt():
    queue = TrajectoryQueue(1, 0, Budget(5, None, 0))
    assert queue.add(trajectory(0, version=0, count=9))
    assert queue.sample() is None
    assert (queue.report().env_steps, queue.report().exhausted) == (5, True)


@pytest.mark.parametrize("max_policy_lag", [0, 1, 3])
def test_an_actor_may_be_ahead_by_the_policy_lag_and_the_rest_is_dropped(max_policy_lag):
    queue, kept = lagging_queue(1, max_policy_lag), max_policy_lag + 1
    assert all(queue.add(trajectory(0, version=0, count=1)) for _ in range(6))
    assert queue.report().env_steps == kept
    assert queue.metrics.means()["actors/weight_lag_updates"] == max_policy_lag / 2
    assert versions_in_each_round(queue) == [[0]] * kept


@pytest.mark.parametrize(("version", "is_kept"), [(4, False), (5, True), (7, True), (8, False)])
def test_a_trajectory_is_dropped_if_it_is_too_old_or_from_a_lost_learner(version, is_kept):
    queue = lagging_queue(1, max_policy_lag=2)
    queue.follow(7)
    assert queue.add(trajectory(0, version, count=1))
    assert versions_in_each_round(queue) == [[version]] * is_kept


def test_the_policy_lag_counts_the_rounds_that_wait_ahead_of_a_trajectory():
    queue = lagging_queue(1, max_policy_lag=2)
    queue.follow(7)
    for version in (5, 5, 6, 6, 7):  # the second 5 and the second 6 would be three updates old
        queue.add(trajectory(0, version, count=1))
    assert versions_in_each_round(queue) == [[5], [6], [7]]


def test_a_round_waits_for_the_slowest_actor_however_far_another_is_ahead():
    queue = lagging_queue(2, max_policy_lag=1)
    for _ in range(2):
        queue.add(trajectory(0, version=0, count=1))
    assert queue.sample() is None
    queue.add(trajectory(1, version=0, count=1))
    assert versions_in_each_round(queue) == [[0, 0]]
    queue.add(trajectory(1, version=1, count=1))
    assert versions_in_each_round(queue) == [[0, 1]]
