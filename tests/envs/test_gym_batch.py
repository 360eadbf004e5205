import numpy as np
import pytest
from gymnasium import spaces

from rollick.core.config import EnvConfig
from rollick.core.errors import NotFiniteError, RefusedError
from rollick.envs.factory import make_envs, probe
from rollick.envs.spaces import SpaceAdapter


def test_spaces_that_do_not_start_at_zero():
    envs = make_envs(EnvConfig(id="toy_envs:Endless-v0"), 2)
    assert envs.reset(np.arange(2))["state"].tolist() == [[0], [0]]
    assert envs.step(np.array([0, 1])).observation["state"].tolist() == [[2], [2]]


def test_a_wholly_discrete_observation_is_a_row_of_indices():
    parts = {"a": spaces.MultiDiscrete([2, 3], start=[1, 1]), "b": spaces.MultiBinary(2)}
    space = spaces.Tuple([spaces.Discrete(4, start=-1), spaces.Dict(parts)])
    adapter = SpaceAdapter(space, spaces.Discrete(2))
    assert adapter.spec.fields["state"].categories == (4, 2, 3, 2, 2)
    assert adapter.row((2, {"b": [0, 1], "a": [2, 1]})) == [3, 1, 0, 0, 1]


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
        (EnvConfig(id="Pendulum-v1"), "needs Discrete actions"),
        (EnvConfig(id="CartPole-v1", kwargs={"wind": 3}), "wind"),
        (EnvConfig(id="Rollick/GridWorld-v0", kwargs={"slip": 2}), "slip is a probability"),
    ],
)
def test_an_environment_that_cannot_be_used_is_refused(config, message):
    with pytest.raises(RefusedError, match=message):
        probe(config)
