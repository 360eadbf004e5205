"""The average of the weights that is scored and saved."""

import numpy as np
import pytest

from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import Snapshot
from rollick.learner.averaging import WeightAverage

from helpers import checkpoint_of, request_for, train_locally


def at(version, value):
    return Snapshot(version, {"w": np.array(value, float)}, {})


def test_new_weights_count_by_their_share_of_the_horizon():
    average = WeightAverage(0.1, at(0, 100))
    average.add(at(90, 1))  # long after the first, which is forgotten
    assert average.including(at(90, 1))["w"] == 1
    assert average.including(at(95, 20))["w"] == pytest.approx(1 + 5 / 9.5 * 19)
    assert [average.is_due(updates) for updates in (90, 91)] == [False, True]


@pytest.mark.parametrize("share", [0, 0.5])
def test_the_saved_policy_is_the_average(tmp_path, share):
    words = ("steps=2500", "eval.clips=0", "eval.period_steps=1e6")
    train_locally(request_for("cartpole", *words, f"learner.averaging_share={share}"), tmp_path)
    online = checkpoint_of(tmp_path).state["learner"]["trainer"]["online"]["head.weight"]
    saved = RunFolder(tmp_path).load_policy("last").online["head.weight"]
    assert np.array_equal(saved, online) == (not share)
