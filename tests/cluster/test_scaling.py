"""What the replay actor does for a chunk must not grow with the number of actors."""

import pickle
from contextlib import closing

import numpy as np
import pytest

from rollick.cluster.replay_actor import Compressed
from rollick.cluster.session import ray_session
from rollick.envs.factory import make_envs

from helpers import ROOT, Player, config_for


def test_a_chunk_that_crosses_nodes_is_small_and_arrives_whole():
    with closing(make_envs(config_for("breakout").env, 2)) as envs:
        chunk = Player(envs, 2).chunk(128)
    compressed = Compressed.of(chunk)
    assert len(compressed.data) < len(pickle.dumps(chunk)) / 10
    np.testing.assert_equal(vars(compressed.opened()), vars(chunk))


@pytest.mark.slow
def test_32_actors_share_one_copy_of_the_weights_and_cost_no_more_a_chunk_than_a_few(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "benchmarks"), prepend=":")
    from scaling import measure

    with ray_session(None):
        load = measure(32, "vector", seconds=8)
    assert load.shared_weights
    assert min(load.chunks_by_actor) >= 1  # none is starved
    assert load.checks / sum(load.chunks_by_actor) < 10  # waking all who wait would make it 32
