"""Upgrades the settings, checkpoints and weights of earlier run formats as they are read."""

from dataclasses import asdict

import numpy as np

from ..config.settings import Settings
from ..specs import discrete
from ..types import Arrays, State

_ADDED_SETTINGS: Settings = {
    # In format 2
    "env.wrappers": [],
    "env.action_masks": False,
    "env.flatten": True,
    "network.encoder": None,
    "network.scaling": False,
    "eval.least_steps": 0,
    # In format 3
    "env.screen_size": 84,
    "network.convolutions": None,
    "network.impala": [],
    # In format 4
    "env.float64": False,
    "actors.elastic": False,
    "learner.averaging_share": 0.0,
    "env.summed_metrics": [],
    "env.averaged_metrics": [],
    "eval.metric": None,
    "eval.goal": "highest",
    "eval.env.wrappers": None,
    "init": None,
}
"""A run from before these settings existed was trained as if it had these values."""
_ADDED_TO_APEX: Settings = {"n_step_decay_share": 0.0, "learner.muon": False}


_RENAMED_KEYS = {
    "judge": "evaluation",
    "selector": "tracker",
    "trials": "requests",
    "last_judged": "last_evaluated",
    "monitor": "reporter",
    "charts": "tensorboard",
    "algorithm": "trainer",
    "owed": "credit",
    "picture": "image",
}
_RENAMED_WEIGHTS = {
    "input_scales.": "encoder.normalizers.",
    "encoders.": "encoder.fields.",
    "own.": "encoder.user.",
    "dense.": "core.dense.",
    "norm.": "core.norm.",
    "value_scale.": "value_normalizer.",
}


def upgraded_settings(settings: Settings) -> Settings:
    has_network = any(key.startswith("network.") for key in settings)
    added = (key for key in _ADDED_SETTINGS if has_network or not key.startswith("network."))
    own = _ADDED_TO_APEX if settings.get("algo") == "apex" else {}
    return {key: _ADDED_SETTINGS[key] for key in added} | own | settings


def upgraded_state(state: State) -> State:
    """Give a checkpoint's state as format 4 has it."""
    if "settings" in state:
        state = state | {"settings": upgraded_settings(state["settings"])}
    if "judge" not in state:
        return state
    spec, upgraded = state["spec"], _renamed(state)
    if buffer := upgraded["store"].get("buffer"):
        buffer["scaled_priorities"] = buffer.pop("weights")
    fields = {name: _renamed(field) for name, field in spec["fields"].items()}
    upgraded["spec"] = {"fields": fields, "action": asdict(discrete(spec["actions"]))}
    return upgraded


def upgraded_weights(weights: State) -> State:
    """Rename a network's layers, and add the gains that were once worked out in each pass."""
    upgraded = {}
    for key, array in weights.items():
        old = next((prefix for prefix in _RENAMED_WEIGHTS if key.startswith(prefix)), "")
        upgraded[_RENAMED_WEIGHTS.get(old, "") + key.removeprefix(old)] = array
        if old == "input_scales." and key.endswith(".mean"):
            deviation, size = np.sqrt(weights[key.removesuffix("mean") + "variance"]), np.abs(array)
            unit = np.where(deviation > 1e-7 * size, deviation, np.maximum(size, 1))
            gain = f"{_RENAMED_WEIGHTS[old]}{key.split('.')[1]}.gain"
            upgraded[gain] = 1 / np.asarray(unit, np.float64)
    return upgraded


def _renamed(tree: State) -> State:
    return {
        _RENAMED_KEYS.get(key, key): _renamed(value) if isinstance(value, dict) else value
        for key, value in upgraded_weights(tree).items()
    }


def copy_in_checkpoint(state: State, name: object, version: int, ended: bool) -> Arrays | None:
    """Give a checkpoint's own copy of a policy, whose file had no checksum before format 4."""
    best, learnt = state["evaluation"]["tracker"]["best"], state["learner"].get("trainer", {})
    if name == "best" and best:
        return dict(best["weights"]) if best["version"] == version else None
    if not ended or learnt.get("updates") != version or name not in ("best", "last"):
        return None
    return learnt.get("online") or learnt.get("actor") or {"table": learnt["table"]}
