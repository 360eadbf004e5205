"""From a run folder, and what the user wants changed, to the request that carries the run on."""

from dataclasses import replace
from typing import NamedTuple

from ..agents.registry import algo_name, find_agent, restore_config
from ..core.budget import Budget
from ..core.config.changes import check_same, shaping_settings
from ..core.config.loading import as_json, settings_of
from ..core.config.settings import Config, EnvConfig, OffPolicyConfig, Settings, Wrappers
from ..core.errors import RefusedError
from ..core.specs import EnvSpec
from ..core.storage.checkpoints import Checkpoint
from ..core.storage.run_folder import RunFolder
from ..core.types import State
from ..core.user_code import NO_IMPORT_PATH
from ..envs.construction import env_code
from .best_policy import BestPolicyTracker
from .requests import Request, checked_traits

_BUDGET = ("steps", "minutes")
_FIXED = ("seed", "env.id", "init")
_CHANGE = "change on resume"
_SCORING = (
    "eval.epsilon",
    "eval.max_episode_steps",
    "eval.metric",
    "eval.goal",
    "eval.env.",
    "env.summed_metrics",
    "env.averaged_metrics",
)


class Resumption(NamedTuple):
    """Holds all that is needed to carry a run on."""

    request: Request
    spec: EnvSpec
    checkpoint: Checkpoint | None
    """The checkpoint, without whatever the changes have made untrue."""


def resumption(
    run: RunFolder, checkpoint: Checkpoint | None, overrides: Settings, started: float
) -> Resumption:
    before = run.settings()
    if checkpoint is None and run.stages():
        raise RefusedError(f"{run.path} has lost its checkpoints, and cannot be resumed")
    settings = before.copy()
    if settings.get("learner.device") == "cuda":  # this machine may have none
        settings["learner.device"] = "auto"
    if "actors.count" in overrides:  # a number that the user gives is kept
        settings["actors.elastic"] = False
    if overrides.get("eval.metric", before.get("eval.metric")) != before.get("eval.metric"):
        settings |= {"eval.solved_score": None, "eval.goal": "highest"}  # they were of the old one
    if new_budget := any(key in overrides for key in _BUDGET):
        settings |= dict.fromkeys(_BUDGET)
    if checkpoint:  # first, since another agent would not know this one's settings
        algo = algo_name((settings | overrides).get("algo"))
        check_same({"algo": algo}, checkpoint.state["settings"], ["algo"], _CHANGE)
    config = restore_config(settings | overrides)
    if checkpoint:
        now = as_json(settings_of(config))
        fixed = [*_FIXED, *shaping_settings(now), *config.fixed_on_resume]
        check_same(now, checkpoint.state["settings"], fixed, _CHANGE)
    request = Request(run.path.name, config, frozenset(overrides), find_agent(config.algo))
    traits, code = checked_traits(request), env_code(config.env)
    request, spec = replace(request, env_code=code, cost=traits.cost), traits.spec
    if checkpoint is None:  # it was killed before it had trained
        return Resumption(request, spec, None)

    trained_on = EnvSpec.from_json(checkpoint.state["spec"])
    spec.check_is(trained_on, config.env.id, "the run was trained on")
    checkpoint = _without_stale_results(checkpoint, config, code)
    config, budget = _with_budget(config, checkpoint.state, new_budget, started)
    if budget.is_empty:  # a later `resume` still has the budget that the run had
        kept = {key: before[key] for key in _BUDGET if key in before}
        config = restore_config(settings_of(config) | kept)
    elif isinstance(config, OffPolicyConfig):  # it speaks for this change, and not for later ones
        config = config.changed("replay", keep_if_changed=False)
    # The actors that the last machine had are lowered to fit this one, not refused.
    chosen = frozenset(checkpoint.state["chosen"]) - {"actors.count"} | request.chosen
    request = replace(request, config=config, chosen=chosen, budget=budget)
    return Resumption(request, spec, checkpoint)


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
    then = saved["settings"]
    changes = _differing(_task(then), _task(now))
    was_in_a_script = then["env.id"].startswith(f"{NO_IMPORT_PATH}:")
    left_its_script = was_in_a_script and then["env.id"] != now["env.id"]
    is_other_code = saved.get("env_code", code) != code and not left_its_script
    if is_other_code and "env.wrappers" not in changes:
        changes.append("the environment's code")
    if not (names := ", ".join(changes + _differing(_scoring(then), _scoring(now)))):
        return checkpoint

    evaluation, files = saved["evaluation"], checkpoint.files
    tracker = BestPolicyTracker.without_scores(evaluation["tracker"], saved["store"]["steps"])
    state = saved | {"evaluation": evaluation | {"tracker": tracker}}
    notice = f"Changed since the last checkpoint: {names}. Earlier scores no longer count"
    if changes and not now.get("replay.keep_if_changed"):
        counts = {key: saved["store"][key] for key in ("steps", "samples")}
        state, files = state | {"store": counts | {"progress": 0.0}}, []
        state["evaluation"]["clips"] = 0
        notice += ", and exploration and the learning rate start again"
        if isinstance(config, OffPolicyConfig):
            notice += " with an empty replay (replay.keep_if_changed=true keeps all three)"
    notices = (*checkpoint.notices, f"{notice}.")
    return replace(checkpoint, state=state, files=files, notices=notices, task_changed=True)


def _task(settings: Settings) -> Settings:
    """Give the settings that make the task, with no paths in them, since code may move."""
    task = {key: value for key, value in settings.items() if key.startswith("env.kwargs.")}
    return task | {"env.wrappers": _without_paths(settings["env.wrappers"])}


def _scoring(settings: Settings) -> Settings:
    scoring = {key: value for key, value in settings.items() if key.startswith(_SCORING)}
    wrappers = settings["eval.env.wrappers"]
    return scoring | {"eval.env.wrappers": wrappers and _without_paths(wrappers)}


def _without_paths(wrappers: Wrappers) -> list[tuple[str, Settings]]:
    named = EnvConfig(id="", wrappers=wrappers).named_wrappers
    return [(name.rpartition(":")[2], given) for name, given in named]


def _differing(old: Settings, new: Settings) -> list[str]:
    return [key for key in old | new if old.get(key, ...) != new.get(key, ...)]


def _is_solved(config: Config, saved: State) -> bool:
    tracker = BestPolicyTracker(config)
    tracker.restore(saved["evaluation"]["tracker"])
    return tracker.solved
