import numpy as np

from rollick.core.budget import Budget
from rollick.core.types import Parcel, Sample
from rollick.replay.queue import RoundQueue


def parcel(source, version, count=2):
    column = np.full(count, source)
    seen = {"state": column[:, None]}
    return Parcel(source, version, Sample(column, seen, column, column, column, seen, column, 0.0))


def test_a_round_waits_for_every_actor_and_is_handed_over_once():
    queue = RoundQueue(2, Budget(100, None, 0))
    assert queue.offer(parcel(1, version=0))
    assert queue.take() is None
    assert queue.offer(parcel(0, version=0))
    assert queue.take().reward.tolist() == [0, 0, 1, 1]
    assert queue.take() is None


def test_only_the_weights_of_the_learner_now_count():
    queue = RoundQueue(2, Budget(100, None, 0))
    queue.offer(parcel(0, version=0))
    queue.follow(7)
    for source, version in ((1, 7), (0, 0), (0, 8)):
        queue.offer(parcel(source, version))
    assert queue.take() is None
    queue.offer(parcel(0, version=7, count=3))
    assert queue.take().reward.tolist() == [0, 0, 0, 1, 1]


def test_a_round_that_the_budget_cuts_is_not_learnt():
    queue = RoundQueue(1, Budget(5, None, 0))
    assert queue.offer(parcel(0, version=0, count=9))
    assert queue.take() is None
    assert (queue.status().env_steps, queue.status().exhausted) == (5, True)
