import numpy as np
import pytest

from rollick.core.config.settings import EnvConfig
from rollick.core.errors import NotFiniteError, RefusedError
from rollick.envs.factory import make_envs
from rollick.envs.probe import probe


def test_spaces_that_do_not_start_at_zero():
    envs = make_envs(EnvConfig(id="toy_envs:Endless-v0"), 2)
    assert envs.reset(np.arange(2))["state"].tolist() == [[0], [0]]
    assert envs.step(np.array([0, 1])).observation["state"].tolist() == [[2], [2]]


def test_a_nan_reward_names_the_environment():
    envs = make_envs(EnvConfig(id="toy_envs:Endless-v0", kwargs={"nan_at": 2}), 1)
    envs.reset(np.arange(1))
    envs.step(np.zeros(1, int))
    with pytest.raises(NotFiniteError, match="Endless-v0 returned a reward that is NaN"):
        envs.step(np.zeros(1, int))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (EnvConfig(id="cartpol"), "did you mean 'cartpole'"),
        (EnvConfig(id="CartPol-v1"), "Did you mean: `CartPole`"),
        (EnvConfig(id="ALE/Breakou-v5"), "Did you mean: `Breakout`"),
        (EnvConfig(id="nowhere:Thing-v0"), "No module named 'nowhere'"),
        (EnvConfig(id="CartPole-v1", kwargs={"wind": 3}), "wind"),
        (EnvConfig(id="Rollick/GridWorld-v0", kwargs={"slip": 2}), "slip is a probability"),
    ],
)
def test_an_environment_that_cannot_be_used_is_refused(config, message):
    with pytest.raises(RefusedError, match=message):
        probe(config)
