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
from gymnasium import spaces
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..agents.registry import restore_config
from ..core.config.defaults import FULL_SIZE, is_atari
from ..core.config.settings import NetworkAgentConfig
from ..core.errors import RefusedError
from ..core.specs import MASK
from ..core.storage.files import writing_output
from ..core.storage.run_folder import PolicyName, RunFolder
from ..core.types import Array, Arrays, Library
from ..core.version import VERSION
from ..envs.atari import PREPROCESSING, AtariBatch
from ..envs.construction import make_env
from ..envs.gym_batch import OutputLimit
from ..envs.leaves import assemble, leaves
from ..envs.spaces import MASK_KEY, given_mask
from .policy import TrainedPolicy

_TORCH = Library(torch, lambda tensor, dtype: tensor.to(getattr(torch, dtype)))
CHECKED_OBSERVATIONS = 64
_TOLERANCE = 1e-3  # the outputs may differ by this share of the largest value

Observed = tuple[Any, dict[str, Any]]
"""Holds an observation, and the `info` that came with it."""


class ExportedPolicy(nn.Module):
    """Goes from raw observations to actions, as one torch module."""

    def __init__(self, policy: TrainedPolicy) -> None:
        super().__init__()
        self._spaces, self._has_values = policy.spaces, policy.agent.has_q_values
        self.model: Any = policy.agent.exported(policy.snapshot.online)
        self.eval()

    def forward(self, obs: Any, action_mask: Tensor | None = None) -> dict[str, Tensor]:
        parts = [leaf.pick(obs) for leaf in self._spaces.leaves]
        fields = self._spaces.arrange(parts + [action_mask] * self._spaces.mask_is_in_info, _TORCH)
        q, spec, actions = self.model.preferences(fields), self._spaces.spec, self._spaces.actions
        if MASK in fields:
            allowed = nn.functional.pad(fields[MASK].int(), (0, spec.continuous), value=1)
            q = q.masked_fill(allowed == 0, -torch.inf)
        action = _TORCH.cast(actions.elements(spec.best_actions(q, _TORCH), _TORCH), actions.dtype)
        if not isinstance(actions.space, spaces.Tuple | spaces.Dict):
            action = action.reshape(-1, *actions.space.shape or ())
        return {"action": action} | ({"q_values": q} if self._has_values else {})


def export(run: RunFolder, name: PolicyName, to: Path) -> None:
    """Export a policy in fp32, whatever training used. Nothing is written if the check fails."""
    config = restore_config(run.settings())
    if isinstance(config, NetworkAgentConfig):
        config = config.changed("network", precision="fp32")
    policy = TrainedPolicy(config, run.load_policy(name))
    samples = _play(policy)
    model = ExportedPolicy(policy)
    example = _batch(policy, samples[:2])
    dynamic = pytree.tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, example)
    write = _write_onnx if to.suffix.lower() == ".onnx" else _write_program
    for noisy in ("torch.onnx", "torch.export", "onnxscript"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), writing_output(to) as file:
        program = torch.export.export(model, example, dynamic_shapes=dynamic)
        data, run_it = write(program, policy, example)
        for some in (samples[:1], samples):
            _check(policy, some, run_it(_batch(policy, some)))
        file.write(data)


def _write_onnx(
    program: Any, policy: TrainedPolicy, example: tuple[Any, ...]
) -> tuple[bytes, Callable[[tuple[Any, ...]], Arrays]]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    inputs = [".".join(["obs", *map(str, leaf.path)]) for leaf in leaves(policy.spaces.space)]
    inputs += [MASK_KEY] * policy.spaces.mask_is_in_info
    outputs = ["action", "q_values"][: 1 + policy.agent.has_q_values]
    batch = pytree.tree_map(lambda _: {0: "batch"}, example)
    converted = torch.onnx.export(
        program, input_names=inputs, output_names=outputs, dynamic_shapes=batch, verbose=False
    )
    assert converted is not None
    for node in converted.model.graph:
        node.metadata_props.clear()  # they hold tracebacks, with the exporting machine's paths
    converted.model.metadata_props.update(_metadata(policy))
    data = converted.model_proto.SerializeToString()
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])

    def run_it(given: tuple[Any, ...]) -> Arrays:
        feed = dict(zip(inputs, (x.numpy() for x in pytree.tree_leaves(given)), strict=True))
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    return data, run_it


def _write_program(
    program: Any, policy: TrainedPolicy, example: tuple[Any, ...]
) -> tuple[bytes, Callable[[tuple[Any, ...]], Arrays]]:
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"rollick.json": json.dumps(_metadata(policy))})
    module = torch.export.load(io.BytesIO(file.getvalue())).module()
    return file.getvalue(), lambda given: {key: x.numpy() for key, x in module(*given).items()}


def _metadata(policy: TrainedPolicy) -> dict[str, str]:
    config, adapter = policy.config, policy.spaces
    facts = {
        "rollick": VERSION,
        "environment": config.env.id.rpartition("/")[2] if ":" in config.env.id else config.env.id,
        "algorithm": config.algo.rpartition("/")[2],
        "observation_space": str(adapter.space),
        "action_space": str(adapter.actions.space),
    }
    if policy.agent.has_q_values:
        rewards = "clipped to [-1, 1]" if config.actors.clip_rewards else "in their own units"
        facts["q_values"] = f"Discounted by {config.gamma:g} a step, of rewards {rewards}"
    return facts | ({"preprocessing": PREPROCESSING} if is_atari(config.env.id) else {})


def _play(policy: TrainedPolicy) -> list[Observed]:
    config, samples = policy.config.env, list[Observed]()
    if is_atari(config.id):
        with closing(AtariBatch(config.model_copy(update={"screen_size": FULL_SIZE}), 1)) as game:
            screens = game.reset(np.zeros(1, int))["screen"]
            while len(samples) < CHECKED_OBSERVATIONS:
                samples.append((screens[0], {}))
                screens = game.step(np.array([policy.act(screens[0])])).observation["screen"]
        return samples
    with OutputLimit(), closing(make_env(config)) as env:
        observation, info = env.reset(seed=0)
        while len(samples) < CHECKED_OBSERVATIONS:
            mask = given_mask(observation, info or {})
            samples.append(copy.deepcopy((observation, {MASK_KEY: mask})))
            observation, _, terminated, truncated, info = env.step(policy.act(*samples[-1]))
            if terminated or truncated:
                observation, info = env.reset()
    return samples


def _batch(policy: TrainedPolicy, samples: list[Observed]) -> tuple[Any, ...]:
    """Give the model's arguments, with each part in its own space's dtype."""
    adapter, parts = policy.spaces, []
    for leaf in leaves(adapter.space):
        dtype = leaf.space.dtype if leaf.is_array else leaf.dtype
        rows = [leaf.copy_from(observation) for observation, _ in samples]
        parts.append(torch.from_numpy(np.array(rows).astype(dtype)))
    masks = [torch.from_numpy(np.array([adapter.row(*sample)[-1] for sample in samples], np.int8))]
    return assemble(adapter.space, iter(parts)), *masks[: adapter.mask_is_in_info]


def _agrees(policy: TrainedPolicy, expected: Array, given: Array, tolerance: float) -> bool:
    """Say whether actions are those that the expected preferences give, if each is a little off."""
    spec, actions, logits = policy.spec, policy.spaces.actions, sum(policy.spec.choices)
    favoured = expected + tolerance * actions.preferences_for(given)
    margin = np.r_[np.zeros(logits), np.full(spec.continuous, tolerance)]
    low, high = (actions.elements(spec.best_actions(favoured + x)) for x in (-margin, margin))
    return bool(((low.astype(given.dtype) <= given) & (given <= high.astype(given.dtype))).all())


def _check(policy: TrainedPolicy, samples: list[Observed], outputs: Arrays) -> None:
    expected = np.array([policy.preferences(*sample) for sample in samples])
    tolerance = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max()
    as_good = _agrees(policy, expected, outputs["action"].reshape(len(samples), -1), tolerance)
    close = np.allclose(outputs.get("q_values", expected), expected, rtol=0, atol=tolerance)
    if not (close and as_good):
        raise RefusedError("the exported model does not agree with the policy, and was not written")
