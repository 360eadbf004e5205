"""What a run folder of an earlier format lacks, and how that is made up for as it is read."""

import numpy as np

from .presets import Settings
from .types import Arrays, State

ADDED_SETTINGS: Settings = {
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
    # In format 4
    "env.float64": False,
}
"""A run without them was trained as if it had these values."""


def with_input_gains(tree: State) -> State:
    """Add the gain of each input scale, which formats 2 and 3 worked out in every forward pass.

    `tree` is one network's weights, or a checkpoint's state with any number of them inside.
    """
    tree = {key: with_input_gains(x) if isinstance(x, dict) else x for key, x in tree.items()}
    for key in [key for key in tree if key.startswith("input_scales.") and key.endswith(".mean")]:
        scale = key.removesuffix("mean")
        deviation, size = np.sqrt(tree[f"{scale}variance"]), np.abs(tree[key])
        unit = np.where(deviation > 1e-7 * size, deviation, np.maximum(size, 1))
        tree.setdefault(f"{scale}gain", 1 / np.asarray(unit, np.float64))
    return tree


def copy_in_checkpoint(state: State, name: object, version: int, ended: bool) -> Arrays | None:
    """Give a checkpoint's own copy of a policy, whose file had no checksum before format 4."""
    best, learnt = state["judge"]["selector"]["best"], state["learner"].get("algorithm", {})
    if name == "best" and best:
        return dict(best["weights"]) if best["version"] == version else None
    if not ended or learnt.get("updates") != version or name not in ("best", "last"):
        return None
    return learnt.get("online") or learnt.get("actor") or {"table": learnt["table"]}
