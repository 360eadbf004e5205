from contextlib import closing
from dataclasses import asdict

import numpy as np
import pytest

from rollick.core.config.settings import EnvConfig
from rollick.envs.factory import make_envs
from rollick.envs.pools import make_pool


@pytest.mark.parametrize(
    ("name", "threads", "processes"),
    [("CartPole-v1", 1, False), ("CartPole-v1", 1, True), ("ALE/Breakout-v5", 2, False)],
)
def test_any_few_environments_step_as_each_would_alone(name, threads, processes):
    config = EnvConfig(id=name, processes=processes)
    rng = np.random.default_rng(0)
    alone = [make_envs(EnvConfig(id=name), 1) for _ in range(3)]
    with closing(make_pool(config, threads=threads)) as pool:
        for place in range(pool.grow_to(3)):
            seed = np.array([place])
            np.testing.assert_equal(pool.reset([place], seed), alone[place].reset(seed))
        for _ in range(100):
            places = rng.permutation(3)[: rng.integers(1, 4)].tolist()
            actions = rng.integers(2, size=len(places))
            _, together = pool.step(places, actions)
            for row, place in enumerate(places):
                expected = alone[place].step(actions[[row]])
                np.testing.assert_equal(asdict(together.row(row)), asdict(expected))
