from contextlib import closing
from unittest.mock import patch

import numpy as np
import pytest
import torch

from rollick.agents.dqn import Apex
from rollick.core.budget import Budget
from rollick.core.errors import NotFiniteError
from rollick.learner.loop import Learner
from rollick.training.parts import WeightBoard

from helpers import NUMBER_SPEC, config_for, numbered_chunk

CPU = torch.device("cpu")


class Rig:
    """A learner on a real replay."""

    def __init__(self, *overrides, **overlap):
        config = config_for("cartpole", "replay.warmup_steps=10", *overrides)
        agent = Apex(config, NUMBER_SPEC)
        self.replay, self.board = agent.store().build(Budget(10**4, None, 0)), WeightBoard()
        torch.manual_seed(0)
        self.dqn, period = agent.trainer(CPU), agent.store().broadcast_period
        self.learner = Learner(
            config.learner, self.dqn, CPU, self.replay, self.board, period, **overlap
        )

    def train(self, steps, chunk=10):
        with closing(self.learner):
            for first in range(0, steps, chunk):
                assert self.replay.add(numbered_chunk(first, np.ones(chunk)))
                while self.learner.step():
                    pass
        return self


def test_the_target_period_is_in_steps():
    every_ten_steps = ("learner.batch_size=10", "replay.samples_per_step=1")
    rig = Rig(*every_ten_steps, "learner.target_period_steps=501")
    with patch.object(rig.dqn, "_sync_target", wraps=rig.dqn._sync_target) as sync:
        rig.train(5040)
    assert (rig.dqn.updates, sync.call_count) == (503, 1 + 10)  # the first is the calibration's


@pytest.mark.parametrize("overlap", [{}, {"look_ahead": True}, {"read_late": True}])
def test_every_sample_is_learnt_and_broadcast_and_returns_a_priority(overlap):
    rig = Rig("learner.broadcast_period_steps=1", **overlap).train(600, chunk=300)
    snapshot = rig.board.newest()
    assert snapshot.version == rig.replay.report().samples / 128 == 73
    assert snapshot.online.keys() == snapshot.target.keys()
    assert not np.array_equal(snapshot.online["head.bias"], snapshot.target["head.bias"])
    assert (rig.replay.state()["buffer"]["scaled_priorities"] != 1).mean() > 0.5


def test_looking_ahead_repeats_to_the_bit():
    first, second = (Rig(look_ahead=True).train(1500, chunk=500).dqn.state() for _ in range(2))
    np.testing.assert_equal(first, second)


def test_a_loss_that_is_not_finite_stops_the_learner_before_it_broadcasts():
    rig = Rig("learner.learning_rate=1e30")
    with pytest.raises(NotFiniteError, match="the learner's"):
        rig.train(300, chunk=300)
    assert rig.board.newest().version == 0


def test_results_that_are_read_late_wait_for_the_next_sample_or_for_a_pause():
    rig = Rig(
        "learner.broadcast_period_steps=10000", "learner.prefetch_samples=128", read_late=True
    )
    rig.replay.add(numbered_chunk(0, np.ones(26)))  # enough credit for two batches
    with patch.object(rig.replay, "update_priorities") as delivery:
        moments = [(rig.learner.step(), rig.dqn.updates, delivery.call_count) for _ in range(4)]
    assert moments == [(True, 1, 0), (True, 2, 1), (True, 2, 2), (False, 2, 2)]


def test_a_state_is_refused_if_results_still_unread_are_not_finite():
    rig = Rig("learner.learning_rate=1e30", "learner.broadcast_period_steps=10000", read_late=True)
    rig.replay.add(numbered_chunk(0, np.ones(100)))
    assert rig.learner.step()
    with pytest.raises(NotFiniteError):
        rig.learner.state()
    with pytest.raises(RuntimeError, match="not fit to keep"):
        rig.learner.state()
