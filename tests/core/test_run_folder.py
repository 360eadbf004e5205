import numpy as np
import pytest

from rollick.agents.registry import restore_config
from rollick.core.config.loading import settings_of
from rollick.core.errors import RefusedError
from rollick.core.storage.run_folder import RunFolder
from rollick.core.types import Snapshot

from helpers import config_for

CONFIG = config_for("breakout", "minutes=3", "env.kwargs.repeat_action_probability=0.25")
SETTINGS = settings_of(CONFIG)


def test_the_config_and_a_policy_come_back(tmp_path):
    weights = {"w": np.arange(6, dtype=np.float32).reshape(2, 3)}
    RunFolder.create(tmp_path, SETTINGS).save_policy("best", Snapshot(12, weights, {}))
    run = RunFolder.open(tmp_path)
    assert restore_config(run.settings()) == CONFIG == config_for(str(tmp_path / "config.yaml"))
    assert run.load_policy("best").version == 12
    np.testing.assert_equal(run.load_policy("best").online, weights)


def test_runs_started_together_get_folders_of_their_own(tmp_path):
    paths = {RunFolder.create_under(tmp_path, "../ALE/Pong-v5", SETTINGS).path for _ in range(3)}
    assert paths == set(tmp_path.iterdir())
    assert len(paths) == 3


def test_a_few_stages_are_kept_from_first_to_last(tmp_path):
    run = RunFolder.create(tmp_path, SETTINGS)
    for steps in range(101):
        run.save_stage(steps, Snapshot(steps, {"w": np.zeros(1)}, {}))
    stages = run.stages()
    assert (len(stages), stages[0], stages[-1]) == (8, 0, 100)
    assert np.diff(stages).max() <= 30


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(RefusedError, match="has format 99"):
        RunFolder.open(tmp_path)


def test_a_damaged_policy_is_named(tmp_path):
    run = RunFolder.create(tmp_path, SETTINGS)
    (tmp_path / "policies/last.safetensors").write_bytes(b"half a file")
    with pytest.raises(RefusedError, match=r"last\.safetensors"):
        run.load_policy("last")
