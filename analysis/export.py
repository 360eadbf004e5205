"""Writes a run's policy as ONNX or as a `torch.export` program, and checks what it wrote."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..core.errors import RefusedError
from ..core.files import writing_output
from ..core.presets import FULL_SIZE, is_atari
from ..core.run_folder import PolicyName, RunFolder
from ..core.types import Array, Arrays
from ..core.version import VERSION
from ..envs.atari import PREPROCESSING, AtariBatch
from ..envs.leaves import assemble, leaves
from ..envs.making import make_env
from ..envs.muffling import Muffling
from ..envs.spaces import MASK_KEY, given_mask
from .agent import Agent
from .portable import Portable

CHECKED_OBSERVATIONS = 64
_TOLERANCE = 1e-3  # of the largest value

Moment = tuple[Any, dict[str, Any]]
"""An observation, and the `info` that came with it."""


def export(run: RunFolder, name: PolicyName, to: Path) -> None:
    """In fp32, whatever training used. A file that fails its check is never put in place."""
    config = run.config().changed("network", precision="fp32")
    agent = Agent(run, name, config)
    moments = _play(agent)
    model = Portable(agent, agent.spec, run.load_policy(name).online)
    example = _batch(agent, moments[:2])
    dynamic = pytree.tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, example)
    write = _write_onnx if to.suffix.lower() == ".onnx" else _write_program
    for noisy in ("torch.onnx", "torch.export", "onnxscript"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), writing_output(to) as file:
        program = torch.export.export(model, example, dynamic_shapes=dynamic)
        data, run_it = write(program, agent, example)
        for some in (moments[:1], moments):
            _check(agent, some, run_it(_batch(agent, some)))
        file.write(data)


def _write_onnx(
    program: Any, agent: Agent, example: tuple[Any, ...]
) -> tuple[bytes, Callable[[tuple[Any, ...]], Arrays]]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    inputs = [".".join(["obs", *map(str, leaf.path)]) for leaf in leaves(agent.spaces.space)]
    inputs += [MASK_KEY] * agent.spaces.mask_is_in_info
    outputs = ["action", "q_values"][: 1 + agent.has_values]
    batch = pytree.tree_map(lambda _: {0: "batch"}, example)
    converted = torch.onnx.export(
        program, input_names=inputs, output_names=outputs, dynamic_shapes=batch, verbose=False
    )
    assert converted is not None
    for node in converted.model.graph:
        node.metadata_props.clear()  # tracebacks, with the exporter's own paths
    converted.model.metadata_props.update(_metadata(agent))
    data = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])

    def run_it(given: tuple[Any, ...]) -> Arrays:
        feed = dict(zip(inputs, (x.numpy() for x in pytree.tree_leaves(given)), strict=True))
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    return data, run_it


def _write_program(
    program: Any, agent: Agent, example: tuple[Any, ...]
) -> tuple[bytes, Callable[[tuple[Any, ...]], Arrays]]:
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"rollick.json": json.dumps(_metadata(agent))})
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda given: {key: x.numpy() for key, x in module(*given).items()}


def _metadata(agent: Agent) -> dict[str, str]:
    config, adapter = agent.config, agent.spaces
    facts = {
        "rollick": VERSION,
        "environment": config.env.id.rpartition("/")[2] if ":" in config.env.id else config.env.id,
        "algorithm": config.algo,
        "observation_space": str(adapter.space),
        "action_space": str(adapter.actions.space),
    }
    if agent.has_values:
        rewards = "clipped to [-1, 1]" if config.actors.clip_rewards else "in their own units"
        facts["q_values"] = f"Discounted by {config.gamma:g} a step, of rewards {rewards}"
    return facts | ({"preprocessing": PREPROCESSING} if is_atari(config.env.id) else {})


def _play(agent: Agent) -> list[Moment]:
    config, moments = agent.config.env, list[Moment]()
    if is_atari(config.id):
        with closing(AtariBatch(config.model_copy(update={"screen_size": FULL_SIZE}), 1)) as game:
            screens = game.reset(np.zeros(1, int))["screen"]
            while len(moments) < CHECKED_OBSERVATIONS:
                moments.append((screens[0], {}))
                screens = game.step(np.array([agent.act(screens[0])])).observation["screen"]
        return moments
    with Muffling(), closing(make_env(config)) as env:
        observation, info = env.reset(seed=0)
        while len(moments) < CHECKED_OBSERVATIONS:
            moments.append(
                copy.deepcopy((observation, {MASK_KEY: given_mask(observation, info or {})}))
            )
            observation, _, terminated, truncated, info = env.step(agent.act(*moments[-1]))
            if terminated or truncated:
                observation, info = env.reset()
    return moments


def _batch(agent: Agent, moments: list[Moment]) -> tuple[Any, ...]:
    """The model's arguments, with each part in its space's own type."""
    adapter, parts = agent.spaces, []
    for leaf in leaves(adapter.space):
        dtype = leaf.space.dtype if leaf.is_array else leaf.dtype
        rows = [leaf.copy_from(observation) for observation, _ in moments]
        parts.append(torch.from_numpy(np.array(rows).astype(dtype)))
    masks = [torch.from_numpy(np.array([adapter.row(*moment)[-1] for moment in moments], np.int8))]
    return assemble(adapter.space, iter(parts)), *masks[: adapter.mask_is_in_info]


def _check(agent: Agent, moments: list[Moment], outputs: Arrays) -> None:
    expected = np.array([agent.preferences(*moment) for moment in moments])
    tolerance = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max()
    table, given = agent.spaces.actions.table, outputs["action"].reshape(len(moments), 1, -1)
    taken: Array = (given == table).all(2)
    as_good = (taken & (expected >= expected.max(1, keepdims=True) - tolerance)).any(1)
    close = np.allclose(outputs.get("q_values", expected), expected, rtol=0, atol=tolerance)
    if not (close and as_good.all()):
        raise RefusedError("the exported model does not agree with the policy, and was not written")
