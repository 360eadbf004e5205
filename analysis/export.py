"""Writes a run's policy as ONNX or as a `torch.export` program, and checks what it wrote."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ..agents.registry import restore_config
from ..core.config.defaults import is_atari
from ..core.config.settings import NetworkAgentConfig
from ..core.errors import RefusedError
from ..core.specs import MASK
from ..core.storage.files import writing_output
from ..core.storage.run_folder import PolicyName, RunFolder
from ..core.types import Array, Arrays, concatenate
from ..core.version import VERSION
from ..envs.atari import PREPROCESSING, AtariEnv
from ..envs.construction import make_env
from ..envs.gym_batch import OutputLimit
from ..envs.leaves import assemble, leaves
from ..envs.spaces import MASK_KEY, given_mask
from ..models.memory import STATE, last_step
from ..models.network import TORCH
from .policy import TrainedPolicy

_MIN_OBSERVATIONS = 64
_EPISODES, _MAX_EPISODE_STEPS = 2, 1_000  # are played to check a policy that has a memory
_TOLERANCE = 1e-3  # the outputs may differ by this share of the largest value

Runner = Callable[[dict[str, Any]], Arrays]
"""Runs a written model on its arguments, by name."""


class Observed(NamedTuple):
    """Holds what a policy was given at one step, and what it made of that."""

    observation: Any
    info: dict[str, Any]
    reward: float | None
    """It is None at an episode's start."""
    preferences: Array


class ExportedPolicy(nn.Module):
    """Goes from raw observations to actions, as one torch module."""

    def __init__(self, policy: TrainedPolicy) -> None:
        super().__init__()
        self._spaces, self._has_values = policy.spaces, policy.agent.has_q_values
        self.model: Any = policy.agent.exported(policy.snapshot.online)
        self.eval()

    def forward(
        self,
        obs: Any,
        action_mask: Tensor | None = None,
        state: Tensor | None = None,
        reward: Tensor | None = None,
    ) -> dict[str, Tensor]:
        parts = [leaf.pick(obs) for leaf in self._spaces.leaves]
        fields = self._spaces.arrange(parts + [action_mask] * self._spaces.mask_is_in_info, TORCH)
        if state is not None and reward is not None:  # a row of zeros begins an episode
            seen = reward[:, None] * (state != 0).any(1, keepdim=True)
            fields[STATE] = torch.cat([state[:, :-1], seen], 1)
        spec, actions, outputs = (
            self._spaces.spec,
            self._spaces.actions,
            self.model.preferences(fields),
        )
        q, memory = outputs[:, : spec.action_width], outputs[:, spec.action_width :]
        if MASK in fields:
            allowed = nn.functional.pad(fields[MASK].int(), (0, spec.continuous), value=1)
            q = q.masked_fill(allowed == 0, -torch.inf)
        best = spec.best_actions(q, TORCH)
        action = TORCH.cast(actions.elements(best, TORCH), actions.dtype)
        if not isinstance(actions.space, spaces.Tuple | spaces.Dict):
            action = action.reshape(-1, *actions.space.shape or ())
        results = {"action": action} | ({"q_values": q} if self._has_values else {})
        if reward is not None:
            taken = last_step(spec, best, torch.zeros_like(reward), TORCH)
            results["next_state"] = torch.cat([memory, taken], 1)
        return results


def export(run: RunFolder, name: PolicyName, to: Path) -> int:
    """Export a policy in fp32, and give the number of observations that it was checked on.

    Nothing is written if the check fails.
    """
    config = restore_config(run.settings())
    if isinstance(config, NetworkAgentConfig):
        config = config.changed("network", precision="fp32")
    policy = TrainedPolicy(config, run.load_policy(name))
    samples = _play(policy)
    model = ExportedPolicy(policy)
    example = _arguments(policy, samples[:2])
    dynamic = pytree.tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, example)
    write = _write_onnx if to.suffix.lower() == ".onnx" else _write_program
    for noisy in ("torch.onnx", "torch.export", "onnxscript"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), writing_output(to) as file:
        program = torch.export.export(model, *_split(example), dynamic_shapes=dynamic)
        data, run_it = write(program, policy, example)
        (_check_episodes if policy.has_memory else _check_batches)(policy, samples, run_it)
        file.write(data)
    return len(samples)


def _write_onnx(
    program: Any, policy: TrainedPolicy, example: dict[str, Any]
) -> tuple[bytes, Runner]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    inputs = [".".join(["obs", *map(str, leaf.path)]) for leaf in leaves(policy.spaces.space)]
    inputs += [*example][1:]
    outputs = ["action", "q_values"][: 1 + policy.agent.has_q_values]
    outputs += ["next_state"] * policy.has_memory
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

    def run_it(given: dict[str, Any]) -> Arrays:
        feed = dict(zip(inputs, (x.numpy() for x in pytree.tree_leaves(given)), strict=True))
        return dict(zip(outputs, session.run(outputs, feed), strict=True))

    return data, run_it


def _write_program(
    program: Any, policy: TrainedPolicy, example: dict[str, Any]
) -> tuple[bytes, Runner]:
    file = io.BytesIO()
    torch.export.save(program, file, extra_files={"rollick.json": json.dumps(_metadata(policy))})
    module = torch.export.load(io.BytesIO(file.getvalue())).module()

    def run_it(given: dict[str, Any]) -> Arrays:
        positional, named = _split(given)
        return {key: x.numpy() for key, x in module(*positional, **named).items()}

    return file.getvalue(), run_it


def _split(arguments: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A program takes the observation and any mask in order, and the rest by name."""
    named = {key: x for key, x in arguments.items() if key in ("state", "reward")}
    return tuple(x for key, x in arguments.items() if key not in named), named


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
    if policy.has_memory:
        facts["state"] = "Zeros at an episode's start, and then the last step's next_state"
    return facts | ({"preprocessing": PREPROCESSING} if is_atari(config.env.id) else {})


def _play(policy: TrainedPolicy) -> list[Observed]:
    """Give some steps of play. For a policy with a memory, they are whole episodes."""
    config, samples = policy.config.env, list[Observed]()
    with (
        OutputLimit(),
        closing(AtariEnv(config) if is_atari(config.id) else make_env(config)) as env,
    ):
        for episode in count():
            (observation, info), reward = env.reset(seed=episode), None
            policy.reset()
            for _ in range(
                _MAX_EPISODE_STEPS if policy.has_memory else _MIN_OBSERVATIONS - len(samples)
            ):
                given = copy.deepcopy(
                    (observation, {MASK_KEY: given_mask(observation, info or {})})
                )
                samples.append(Observed(*given, reward, policy.preferences(*given, reward)))
                observation, paid, terminated, truncated, info = env.step(
                    policy.act(*given, reward)
                )
                reward = np.asarray(paid, float).item()
                if terminated or truncated:
                    break
            if len(samples) >= _MIN_OBSERVATIONS and episode + 1 >= _EPISODES * policy.has_memory:
                return samples
    raise AssertionError


def _arguments(policy: TrainedPolicy, samples: list[Observed]) -> dict[str, Any]:
    """Give the model's arguments, with each part in its own space's dtype."""
    adapter, parts = policy.spaces, []
    for leaf in leaves(adapter.space):
        dtype = leaf.space.dtype if leaf.is_array else leaf.dtype
        rows = [leaf.copy_from(sample.observation) for sample in samples]
        parts.append(torch.from_numpy(np.array(rows).astype(dtype)))
    arguments = {"obs": assemble(adapter.space, iter(parts))}
    if adapter.mask_is_in_info:
        masks = [adapter.row(sample.observation, sample.info)[-1] for sample in samples]
        arguments[MASK_KEY] = torch.from_numpy(np.array(masks, np.int8))
    if policy.has_memory:
        arguments["state"] = torch.from_numpy(policy.initial_state(len(samples)))
        arguments["reward"] = torch.tensor([sample.reward or 0.0 for sample in samples])
    return arguments


def _check_batches(policy: TrainedPolicy, samples: list[Observed], run_it: Runner) -> None:
    for some in (samples[:1], samples):
        _check(policy, some, run_it(_arguments(policy, some)))


def _check_episodes(policy: TrainedPolicy, samples: list[Observed], run_it: Runner) -> None:
    """Feed the model its own state, so that any drift over an episode shows."""
    steps: list[Arrays] = []
    for before, sample in zip([None, *samples], samples, strict=False):
        arguments = _arguments(policy, [sample])
        if before and sample.reward is not None:
            # At a near tie the model may choose otherwise, and play went by the policy's action.
            played = policy.spec.best_actions(before.preferences[None])
            taken = last_step(policy.spec, played, np.zeros(1))
            memory = steps[-1]["next_state"][:, : -taken.shape[1]]
            arguments["state"] = torch.from_numpy(np.concatenate([memory, taken], 1))
        steps.append(run_it(arguments))
    _check(policy, samples, concatenate(steps))


def _agrees(policy: TrainedPolicy, expected: Array, given: Array, tolerance: float) -> bool:
    """Say whether actions are those that the expected preferences give, if each is a little off."""
    spec, actions, logits = policy.spec, policy.spaces.actions, sum(policy.spec.choices)
    favoured = expected + tolerance * actions.preferences_for(given)
    margin = np.r_[np.zeros(logits), np.full(spec.continuous, tolerance)]
    low, high = (actions.elements(spec.best_actions(favoured + x)) for x in (-margin, margin))
    return bool(((low.astype(given.dtype) <= given) & (given <= high.astype(given.dtype))).all())


def _check(policy: TrainedPolicy, samples: list[Observed], outputs: Arrays) -> None:
    expected = np.array([sample.preferences for sample in samples])
    tolerance = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max()
    as_good = _agrees(policy, expected, outputs["action"].reshape(len(samples), -1), tolerance)
    close = np.allclose(outputs.get("q_values", expected), expected, rtol=0, atol=tolerance)
    if not (close and as_good):
        raise RefusedError("the exported model does not agree with the policy, and was not written")
