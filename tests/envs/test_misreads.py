"""What an environment gives is read as it was meant, or refused. It is never quietly changed."""

import random

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces

import rollick as api
from rollick.analysis.export import export
from rollick.cluster.baselines import GymView
from rollick.core.config.settings import EnvConfig
from rollick.core.storage.run_folder import RunFolder
from rollick.envs.construction import make_env
from rollick.envs.probe import probe
from rollick.envs.spaces import SpaceAdapter

import untidy_envs as untidy
from helpers import config_for

slow = pytest.mark.slow
QUICK = {"eval.least_steps": 0, "eval.clips": 0, "gamma": 0.5}
BYTES = spaces.Box(0, 255, (2,), np.uint8)


def trained(env, out, settings=None, steps=2000, **kwargs):
    settings = QUICK | {"env.kwargs": kwargs} | (settings or {})
    return api.train(env, settings, steps=steps, local=True, out=out)


def read(space, value):
    adapter = SpaceAdapter(space, spaces.Discrete(2), EnvConfig(id=""))
    (field,) = adapter.batch([adapter.row(value, {})]).values()
    return field[0].tolist()


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (BYTES, np.array([1, 0.9]), r"value 0\.9, which its space, Box\(0, 255"),
        (BYTES, np.array([300, 1]), "value 300"),
        (BYTES, np.array([1, -1]), "value -1"),
        (spaces.Box(0, 9, (2,), np.int32), [1.5, 2], r"value 1\.5"),
        (spaces.Box(0, 1, (2,), bool), [0.5, 1], r"value 0\.5"),
        (spaces.Box(0, 1, (1,)), [1e39], r"value 1e\+39"),
        (spaces.Box(0, 1, (1,)), np.array([1j]), r"is not in Box"),
        (spaces.Discrete(5), 2.5, r"value 2\.5, which its space, Discrete\(5\)"),
        (spaces.MultiDiscrete([3, 3]), [1, 0.1], r"value 0\.1"),
        (spaces.MultiBinary(2), [1, 0.5], r"value 0\.5"),
        (spaces.Dict(a=spaces.Tuple([BYTES])), {"a": ([0.25, 1],)}, r"part 'a\.0' has the value"),
        (spaces.Box(0, 1, (3, 16, 12)), np.zeros((3, 12, 16)), r"\(3, 12, 16\).*\(3, 16, 12\)"),
        (spaces.Box(0, 1, (2, 3)), np.zeros(6), r"shape \(6,\).*shape \(2, 3\)"),
    ],
)
def test_what_a_space_cannot_hold_is_refused_by_name(space, value, message):
    with pytest.raises(api.RefusedError, match=message):
        read(space, value)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (BYTES, [3.0, 255.0], [3, 255]),
        (BYTES, torch.tensor([3, 4]), [3, 4]),
        (BYTES, np.array([[3], [4]]), [3, 4]),
        (BYTES, np.array([3, True], object), [3, 1]),
        (spaces.Box(0, 1, (1,)), 0.5, [0.5]),
        (spaces.Box(0, 1, (1,)), [0.1], [np.float32(0.1)]),
        (spaces.Discrete(5), np.array([2.0]), [2]),
    ],
)
def test_harmless_forms_pass(space, value, expected):
    assert read(space, value) == expected


def test_a_value_that_spoils_late_stops_the_run_and_names_its_part(tmp_path):
    with pytest.raises(api.RefusedError, match=r"part 'level' has the value 0\.5"):
        trained(untidy.Spoilt, tmp_path, after=50)
    assert RunFolder(tmp_path).summary()["stop_reason"] == "error"


def test_a_loaded_policy_refuses_another_layout_and_a_nan(tmp_path):
    policy = api.load(trained(untidy.Rescaled, tmp_path, steps=20, side=7))
    with pytest.raises(api.RefusedError, match=r"\(7, 7, 3\).*\(3, 7, 7\)"):
        policy.act(np.zeros((7, 7, 3)))
    with pytest.raises(api.RefusedError, match="NaN"):
        policy.act(np.full((3, 7, 7), np.nan))


@pytest.mark.parametrize(
    "kwargs",
    [
        {"offset": 1e9},
        {"scale": 1e-30, "declared": "float32"},
        *(
            pytest.param(kwargs, marks=slow)
            for kwargs in (
                {"offset": 1e12, "declared": "int64"},
                {"offset": 1e7, "declared": "float32"},
                {"offset": 1e9, "side": 4},
                {"offset": 1e4, "declared": "float32", "side": 4},
                {"scale": 1e-30, "side": 4},
            )
        ),
    ],
    ids=str,
)
def test_no_precision_is_lost_before_scaling_in_training_or_in_the_export(tmp_path, kwargs):
    run = trained(untidy.Rescaled, tmp_path / "run", **kwargs)
    assert run.score == 5
    export(RunFolder(run.path), "best", tmp_path / "model.onnx")
    model, env = onnxruntime.InferenceSession(tmp_path / "model.onnx"), untidy.Rescaled(**kwargs)
    shown = [env.observe() for env.colour in range(3)]
    assert model.run(["action"], {"obs": np.array(shown)})[0].tolist() == [0, 1, 2]


@pytest.mark.parametrize("kwargs", [{"offset": 1e9}, {"scale": 1e-60}], ids=str)
def test_a_float32_space_that_rounds_everything_to_one_value_stops_the_run(tmp_path, kwargs):
    with pytest.raises(api.RefusedError, match="rounds them all to one"):
        trained(untidy.Rescaled, tmp_path, declared="float32", given="float64", **kwargs)


@pytest.mark.parametrize("wrappers", [[], ["RecordEpisodeStatistics", "OrderEnforcing"]], ids=str)
def test_a_mask_from_a_method_is_obeyed(tmp_path, wrappers):
    run = trained(untidy.MaskedByMethod, tmp_path, {"env.wrappers": wrappers})
    assert run.score == 5
    policy, env = api.load(run), untidy.MaskedByMethod()
    observation, info = env.reset(seed=0)
    assert policy.act(observation, {"action_mask": env.action_masks()}) == env.colour
    with pytest.raises(api.RefusedError, match=r"env\.action_masks\(\)"):
        policy.act(observation, info)


def test_another_library_never_takes_a_forbidden_action():
    view = GymView(config_for("untidy_envs:MaskedByMethod", "env.action_masks=true"))
    assert {view.step(turn % 3)[1] for turn in range(60)} == {0, 1}


def test_a_late_mask_is_never_ignored(tmp_path, rollick):
    (tmp_path / "start.yaml").write_text(
        rollick("config", "untidy_envs:MaskedLate").ends_with(0).out
    )
    with pytest.raises(api.RefusedError, match=r"env\.action_masks=true to obey"):
        trained(tmp_path / "start.yaml", tmp_path / "unset")
    obeying = trained(untidy.MaskedLate, tmp_path / "set", {"env.action_masks": True})
    assert obeying.score == 5


def test_the_global_generators_are_seeded_and_the_callers_are_left_alone(tmp_path):
    def draws():
        return random.random(), np.random.random(), torch.rand(()).item()  # noqa: NPY002

    def seed(value):
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(value)

    weights = []
    for callers_seed in (1, 2):
        seed(callers_seed)
        expected = draws()
        seed(callers_seed)
        run = trained(untidy.GloballyRandom, tmp_path / str(callers_seed), steps=600)
        api.load(run)
        assert draws() == expected
        weights.append((run.path / "policies/last.safetensors").read_bytes())
    assert weights[0] == weights[1]


@pytest.mark.parametrize(
    ("target", "words", "prize"),
    [
        ("FromDict", ["env.kwargs.length=4"], 1),
        ("FromDict", ["env.kwargs.env_config.length=4"], 1),
        ("FromDict", ["env.kwargs.env_config={length: 4}"], 1),
        ("FromDict", ["env.kwargs.env_config={length: 9, prize: 2}", "env.kwargs.length=4"], 2),
        ("FromDict-v0", ["env.kwargs.length=4"], 3),
    ],
)
def test_a_constructor_that_takes_one_dict_gets_its_arguments(target, words, prize):
    config = config_for(f"untidy_envs:{target}", *words).env
    copies = [make_env(config).unwrapped for _ in range(2)]  # each empties the dict it is given
    assert [(env.length, env.prize) for env in copies] == [(4, prize)] * 2


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Talking", {}, "part 'mission' is a _Sentence.*FilterObservation"),
        ("Unseeded", {}, r"TypeError.*reset\(self, \*, seed=None, options=None\)"),
        ("Quitting", {}, r"sys\.exit\(0\)"),
        ("Signal", {"prise": 2}, "TypeError.*prise"),
    ],
)
def test_an_error_names_its_kind_and_what_to_do(name, kwargs, message):
    with pytest.raises(api.RefusedError, match=message):
        probe(EnvConfig(id=f"untidy_envs:{name}", kwargs=kwargs))
