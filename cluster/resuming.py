"""From a run folder, and what the user wants changed, to the request that carries the run on."""

from ..actors.selection import Selector
from ..core.algorithms import RLLIB
from ..core.budget import Budget
from ..core.checkpoints import Checkpoint
from ..core.config import Config
from ..core.errors import RefusedError
from ..core.lending import NO_IMPORT_PATH
from ..core.loading import Request, check_read, restore_config, settings_of
from ..core.presets import Settings
from ..core.run_folder import ADDED_SETTINGS, RunFolder
from ..core.types import EnvSpec, State

_BUDGET = ("steps", "minutes")
_ENV = ("env.id", "env.flatten", "env.action_masks", "env.screen_size")
_LAYERS = ("hidden", "convolutions", "dueling", "layer_norm", "scaling", "encoder")
_FIXED = ("algo", "seed", "table.bins", *_ENV, *(f"network.{name}" for name in _LAYERS))
_IN_THE_REPLAY = ("gamma", "actors.clip_rewards", "actors.cut_at_life_loss")


def resumed_request(
    run: RunFolder, checkpoint: Checkpoint | None, overrides: Settings, started: float
) -> Request:
    before = run.config()
    if before.family is RLLIB:
        raise RefusedError(f"{run.path} was trained by RLlib, and cannot be resumed")
    if checkpoint is None and run.stages():
        raise RefusedError(f"{run.path} has lost its checkpoints, and cannot be resumed")
    settings = settings_of(before)
    if settings["learner.device"] == "cuda":  # this machine may have none
        settings["learner.device"] = "auto"
    new_budget = any(key in overrides for key in _BUDGET)
    if new_budget:
        settings |= dict.fromkeys(_BUDGET)
    config = restore_config(settings | overrides)
    check_read(config, overrides)
    if checkpoint is None:  # it was killed before it had trained
        return Request(run.path.name, config, frozenset(overrides))

    saved = checkpoint.state
    _check_unchanged(config, saved["settings"])
    # The actors that the last machine had are lowered to fit this one, not refused.
    chosen = frozenset(saved["chosen"]) - {"actors.count"} | frozenset(overrides)
    steps, minutes = config.steps, config.minutes
    if not new_budget and minutes == saved["settings"]["minutes"]:
        minutes = saved["minutes_left"]
    done, progress = saved["store"]["steps"], saved["store"]["progress"]
    if _is_solved(config, saved):
        if not new_budget:
            steps = done
        elif steps is None or steps > done:  # more was asked for, so it must not stop at once
            config = config.changed("eval", solved_score=None)
    budget = Budget(steps, minutes, started, done, progress)
    if budget.is_empty:  # a later `resume` still has the budget that the run had
        config = config.model_copy(update={key: getattr(before, key) for key in _BUDGET})
    return Request(run.path.name, config, chosen, budget)


def check_same_spaces(config: Config, spec: EnvSpec, checkpoint: Checkpoint) -> None:
    if spec != EnvSpec.from_json(checkpoint.state["spec"]):
        raise RefusedError(
            f"{config.env.id} now has other observations or actions than the run was trained on: "
            f"{spec.as_json()}, not {checkpoint.state['spec']}"
        )


def _check_unchanged(config: Config, trained_with: Settings) -> None:
    now, trained_with = settings_of(config), ADDED_SETTINGS | trained_with
    for settings in (now, trained_with):  # code may move, as from a script into a file
        settings["network.encoder"] = bool(settings.get("network.encoder"))
    source, _, name = trained_with["env.id"].rpartition(":")
    if source == NO_IMPORT_PATH or (source and now["env.id"].endswith(f":{name}")):
        now["env.id"] = trained_with["env.id"]
    for key in _FIXED + (_IN_THE_REPLAY if config.family.uses_replay else ()):
        if config.family.reads(key) and now.get(key) != trained_with.get(key):
            raise RefusedError(
                f"{key} cannot change on resume: what the run has saved was made with "
                f"{key}={trained_with.get(key)}"
            )


def _is_solved(config: Config, saved: State) -> bool:
    selector = Selector(config)
    selector.restore(saved["judge"]["selector"])
    return selector.solved
