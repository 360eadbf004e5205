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


def test_a_warm_start_takes_the_others_agent_and_refuses_a_mismatch_by_name(tmp_path):
    small = {"eval.clips": 0, "network.hidden": [8], "steps": 50}
    source = api.train("cartpole", small, algo="dqn", local=True, out=tmp_path / "source")
    run = api.train("CartPole-v0", steps=50, init=source, local=True, out=tmp_path / "warm")
    config = api.load(run).config
    assert (config.algo, config.network.hidden) == ("dqn", (8,))
    for env, settings, reason in (
        ("Acrobot-v1", {}, r"state is float32 of shape \(6,\), and not float32 of shape \(4,\)"),
        ("cartpole", {"network.hidden": [9]}, "network.hidden cannot differ"),
        ("cartpole", {"algo": "apex"}, "algo cannot differ"),
    ):
        with pytest.raises(api.RefusedError, match=reason):
            api.train(env, settings, init=source, local=True, out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize("env_id", ["Taxi-v3", "Blackjack-v1", "Pendulum-v1"])
def test_a_policy_acts_on_a_vectors_batch_as_on_each_observation(tmp_path, env_id):
    env_id = env_id if env_id in gymnasium.registry else "Taxi-v4"
    policy = api.load(api.train(env_id, {"eval.clips": 0}, steps=50, local=True, out=tmp_path))
    envs = gymnasium.make_vec(env_id, 5, "sync")
    actions = policy.act_batch(*envs.reset(seed=0))
    shown = [gymnasium.make(env_id).reset(seed=seed) for seed in range(5)]
    assert actions in envs.action_space
    np.testing.assert_allclose(actions, [policy.act(*each) for each in shown], atol=1e-6)
    np.testing.assert_equal(policy.act_batch(*map(list, zip(*shown, strict=True))), actions)
    with pytest.raises(api.RefusedError):
        policy.act_batch(*shown[0])
