"""Starts a new run from another's weights."""

from pathlib import Path

from ..agents.registry import restore_config
from ..core.config.changes import check_same, shaping_settings
from ..core.config.loading import as_json, settings_of
from ..core.config.settings import Config, Settings
from ..core.errors import RefusedError
from ..core.specs import EnvSpec
from ..core.storage.run_folder import RunFolder
from ..core.types import State


def inherited_settings(path: Path) -> Settings:
    """Give the settings that the weights of the run at `path` were made for."""
    settings = settings_of(restore_config(RunFolder.open(path).settings()))
    return {key: settings[key] for key in ("algo", "gamma", *shaping_settings(settings))}


def check_init(config: Config, spec: EnvSpec) -> None:
    assert config.init
    _, saved = _source(config.init)
    now, made_with = as_json(settings_of(config)), saved["settings"]
    check_same(now, made_with, ["algo", *shaping_settings(now)], f"differ from {config.init}'s")
    spec.check_is(EnvSpec.from_json(saved["spec"]), config.env.id, f"{config.init} was trained on")


def initial_state(config: Config) -> State | None:
    """Give what the learner of a run that has no checkpoint starts from."""
    if not config.init:
        return None
    run, saved = _source(config.init)
    return {"init": run.load_policy("best").online, "trainer": saved["learner"]["trainer"]}


def _source(path: str) -> tuple[RunFolder, State]:
    run = RunFolder.open(Path(path))
    if (saved := run.checkpoints().newest_state()) is None:
        raise RefusedError(f"{path} has no checkpoint to start from")
    return run, saved
