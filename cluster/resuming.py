"""From a run folder, and what the user wants changed, to the request that carries the run on."""

from dataclasses import replace
from typing import NamedTuple

from ..actors.selection import Selector
from ..core.algorithms import RLLIB
from ..core.budget import Budget
from ..core.checkpoints import Checkpoint
from ..core.config import Config, EnvConfig
from ..core.errors import RefusedError
from ..core.lending import NO_IMPORT_PATH
from ..core.loading import Request, as_json, check_read, restore_config, settings_of
from ..core.migrations import ADDED_SETTINGS
from ..core.presets import Settings
from ..core.run_folder import RunFolder
from ..core.types import EnvSpec, State
from ..envs.making import env_code
from .preparing import checked_spec

_BUDGET = ("steps", "minutes")
_ENV = ("env.id", "env.flatten", "env.action_masks", "env.float64", "env.screen_size")
_LAYERS = ("hidden", "convolutions", "dueling", "layer_norm", "scaling", "encoder")
_FIXED = ("algo", "seed", "table.bins", *_ENV, *(f"network.{name}" for name in _LAYERS))
_IN_THE_REPLAY = ("gamma", "actors.clip_rewards", "actors.cut_at_life_loss")
_SCORING = ("eval.epsilon", "eval.max_episode_steps")


class Resumption(NamedTuple):
    request: Request
    spec: EnvSpec
    checkpoint: Checkpoint | None
    """Without whatever the changes have made untrue."""


def resumption(
    run: RunFolder, checkpoint: Checkpoint | None, overrides: Settings, started: float
) -> Resumption:
    before = run.config()
    if before.family is RLLIB:
        raise RefusedError(f"{run.path} was trained by RLlib, and cannot be resumed")
    if checkpoint is None and run.stages():
        raise RefusedError(f"{run.path} has lost its checkpoints, and cannot be resumed")
    settings = settings_of(before)
    if settings["learner.device"] == "cuda":  # this machine may have none
        settings["learner.device"] = "auto"
    if new_budget := any(key in overrides for key in _BUDGET):
        settings |= dict.fromkeys(_BUDGET)
    config = restore_config(settings | overrides)
    check_read(config, overrides)
    if checkpoint:
        _check_unchanged(config, checkpoint.state["settings"])
    spec, code = checked_spec(config), env_code(config.env)
    request = Request(run.path.name, config, frozenset(overrides), env_code=code)
    if checkpoint is None:  # it was killed before it had trained
        return Resumption(request, spec, None)

    _check_same_spaces(config, spec, checkpoint.state)
    checkpoint = _without_stale_results(checkpoint, config, code)
    config, budget = _with_budget(config, checkpoint.state, new_budget, started)
    if budget.is_empty:  # a later `resume` still has the budget that the run had
        config = config.model_copy(update={key: getattr(before, key) for key in _BUDGET})
    else:  # it speaks for this change, and not for later ones
        config = config.changed("replay", keep_if_changed=False)
    # The actors that the last machine had are lowered to fit this one, not refused.
    chosen = frozenset(checkpoint.state["chosen"]) - {"actors.count"} | request.chosen
    return Resumption(
        replace(request, config=config, chosen=chosen, budget=budget), spec, checkpoint
    )


def _with_budget(
    config: Config, saved: State, is_new: bool, started: float
) -> tuple[Config, Budget]:
    steps, minutes = config.steps, config.minutes
    if not is_new and minutes == saved["settings"]["minutes"]:
        minutes = saved["minutes_left"]
    done, progress = saved["store"]["steps"], saved["store"]["progress"]
    if _is_solved(config, saved):
        if not is_new:
            steps = done
        elif steps is None or steps > done:  # more was asked for, so it must not stop at once
            config = config.changed("eval", solved_score=None)
    return config, Budget(steps, minutes, started, done, progress)


def _without_stale_results(checkpoint: Checkpoint, config: Config, code: str | None) -> Checkpoint:
    """Drop the scores, and the experience, that were of another task. The networks are kept."""
    saved, now = checkpoint.state, as_json(settings_of(config))
    then = ADDED_SETTINGS | saved["settings"]
    task_now, task_then = _task(now), _task(then)
    changes = [
        key for key in task_then | task_now if task_then.get(key, ...) != task_now.get(key, ...)
    ]
    left_its_script = (
        then["env.id"].startswith(f"{NO_IMPORT_PATH}:") and then["env.id"] != now["env.id"]
    )
    if (
        saved.get("env_code", code) != code
        and not left_its_script
        and "env.wrappers" not in changes
    ):
        changes.append("the environment's code")
    if not (names := ", ".join(changes + [key for key in _SCORING if now[key] != then[key]])):
        return checkpoint

    selector = Selector.without_scores(saved["judge"]["selector"], saved["store"]["steps"])
    state, files = saved | {"judge": saved["judge"] | {"selector": selector}}, checkpoint.files
    notice = f"Changed since the last checkpoint: {names}. Earlier scores no longer count"
    if changes and not config.replay.keep_if_changed:
        counts = {key: saved["store"][key] for key in ("steps", "samples")}
        state, files = state | {"store": counts | {"progress": 0.0}}, []
        state["judge"]["clips"] = 0
        notice += ", and exploration and the learning rate start again"
        if config.family.uses_replay:
            notice += " with an empty replay (replay.keep_if_changed=true keeps all three)"
    notices = (*checkpoint.notices, f"{notice}.")
    return replace(checkpoint, state=state, files=files, notices=notices, task_changed=True)


def _task(settings: Settings) -> Settings:
    """Give the settings that make the task, with no paths in them, since code may move."""
    task = {key: value for key, value in settings.items() if key.startswith("env.kwargs.")}
    wrappers = EnvConfig(id="", wrappers=settings["env.wrappers"]).named_wrappers
    return task | {"env.wrappers": [(name.rpartition(":")[2], given) for name, given in wrappers]}


def _check_same_spaces(config: Config, spec: EnvSpec, saved: State) -> None:
    if spec != EnvSpec.from_json(saved["spec"]):
        raise RefusedError(
            f"{config.env.id} now has other observations or actions than the run was trained on: "
            f"{spec.as_json()}, not {saved['spec']}"
        )


def _check_unchanged(config: Config, trained_with: Settings) -> None:
    now, trained_with = settings_of(config), ADDED_SETTINGS | trained_with
    for settings in (now, trained_with):
        for key in ("network.encoder", "env.action_masks"):  # code may move, and unset is off
            settings[key] = bool(settings.get(key))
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
