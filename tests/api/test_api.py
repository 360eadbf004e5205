import sys
import textwrap

import gymnasium
import numpy as np
import pytest
import torch

import rollick as api

from wild_envs import Doors

QUICK = {"eval": {"least_steps": 0, "episodes": 1, "final_episodes": 1, "clips": 0}}
SCRIPT = """
import gymnasium, ray, torch, rollick

class Coin(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.side, {}
    def step(self, action):
        return 0, float(action == self.side), True, False, {}

class Encoder(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 5)

"""


@pytest.mark.parametrize(
    ("mask_in", "unit", "offset"), [("info", 1e5, 1e7), ("observation", 1e-4, 0)]
)
def test_masks_hold_and_values_are_in_the_environments_units(tmp_path, mask_in, unit, offset):
    """`Doors` raises at a forbidden action. A target that ignored masks would give other values."""
    arguments = {"mask_in": mask_in, "unit": unit, "offset": offset}
    settings = QUICK | {"gamma": 0.5, "n_step": 1, "env.kwargs": arguments}
    run = api.train(Doors, settings, steps=6000, local=True, out=tmp_path)
    assert run.score == pytest.approx(5 * unit)
    policy, start = api.load(run, last=True), Doors(**arguments).reset()
    assert policy.act(*start) == 2
    np.testing.assert_allclose(policy.q_values(*start) / unit, [1, -np.inf, 3], atol=0.1)


@pytest.mark.parametrize("algo", ["q-learning", "reinforce", "actor-critic", "dqn"])
def test_every_algorithm_obeys_masks(tmp_path, algo):
    own = {"q-learning": {"table.bins": [[-0.5, 3.5, 4]]}, "dqn": {"learner.munchausen": 0.9}}
    settings = QUICK | {"gamma": 0.5} | own.get(algo, {})
    run = api.train(Doors, settings, algo=algo, steps=4000, local=True, out=tmp_path)
    assert run.score == 5
    if algo == "q-learning":
        values = api.load(run, last=True).q_values(*Doors().reset())
        np.testing.assert_allclose(values, [1, -np.inf, 3], atol=0.01)


def test_code_with_no_import_path_is_asked_for_again(tmp_path, rollick):
    def make():
        return gymnasium.make("CartPole-v1")

    encoder = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6))
    code, threads = {"env": make, "encoder": encoder}, torch.get_num_threads()
    run = api.train(make, QUICK, encoder=encoder, steps=300, local=True, out=tmp_path / "run")
    assert torch.get_num_threads() == threads
    with pytest.raises(api.RefusedError, match="make was defined in a script or a notebook"):
        api.load(run)
    assert "pass it to rollick.resume or rollick.load" in rollick("eval", "run").ends_with(2).err
    assert api.resume(run, steps=500, local=True, **code).summary["replay_size"] == 500
    assert api.load(run, **code).act(make().reset()[0]) in (0, 1)


def test_an_instance_and_a_misspelt_setting_are_refused():
    with pytest.raises(api.RefusedError, match="pass a class or a function"):
        api.train(gymnasium.make("CartPole-v1"))
    with pytest.raises(api.RefusedError, match="did you mean 'gamma'"):
        api.train("cartpole", {"gama": 0.9})


@pytest.mark.slow
def test_a_scripts_own_code_trains_on_a_private_ray_and_on_its_own_which_stays(tmp_path, rollick):
    main = """
        run = rollick.train(Coin, encoder=Encoder, steps=2000, actors=2)
        ray.init(num_cpus=2, include_dashboard=False)
        assert run.score == 1
        policy = rollick.load(run, env=Coin, encoder=Encoder)
        assert [policy.act(0), policy.act(1)] == [0, 1]
        gymnasium.register("Coin-v0", Coin, reward_threshold=0.9)
        assert rollick.train("Coin-v0").summary["stop_reason"] == "solved"
        print(ray.get(ray.remote(lambda: "Ray is still here").remote()))
    """
    (tmp_path / "script.py").write_text(SCRIPT + textwrap.dedent(main))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    private = {"HOME": str(tmp_path), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    script = rollick("script.py", program=[sys.executable], env=private)
    assert "Ray is still here" in script.ends_with(0).out
