"""Steps any Gymnasium environment, several at a time."""

import sys
from contextlib import ExitStack
from typing import Any, ClassVar, TextIO

import numpy as np

from ..core.config.settings import EnvConfig
from ..core.episode_info import metrics_in
from ..core.errors import NotFiniteError, SpaceError
from ..core.seeds import seed_globals
from ..core.types import Array, Arrays, EnvCall, EnvStep, objects
from ..core.watchdog import Watchdog
from .construction import Env, call_method, make_env, numbered
from .leaves import RoundingCheck
from .spaces import SpaceAdapter, given_mask

ALLOWANCE = 8_192  # environments may print this many characters in each process
_ROUNDING_BATCHES = 64
SEVERAL_COPIES = (
    "Rollick makes several copies of an environment at once; actors.envs and eval.envs ask for "
    "fewer. If each needs a port or a file to itself, give the constructor a parameter "
    "`env_index`, and each copy gets a different number."
)

RowStep = tuple[list[Array], list[Array], float, bool, bool, Any]
"""Holds what one copy reached, what it shows next, its reward, its two endings and its `info`."""


class _LimitedStream:
    left: ClassVar[int] = ALLOWANCE

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if sys.gettrace():  # a debugger's output must not be hidden
            return self._stream.write(text)
        if (left := _LimitedStream.left) > 0:
            _LimitedStream.left -= len(text)
            notice = "\n[The rest of the environment's output is hidden.]\n"
            self._stream.write(text if len(text) < left else text[:left] + notice)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class OutputLimit:
    """Limits what environments print inside it, and turns their `sys.exit` into an error."""

    def __enter__(self) -> None:
        self._streams = sys.stdout, sys.stderr
        sys.stdout, sys.stderr = map(_LimitedStream, self._streams)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        sys.stdout, sys.stderr = self._streams
        if isinstance(error, SystemExit):  # the run would end unsaved, and might look successful
            raise RuntimeError(f"the environment called sys.exit({error.code!r})") from error


class GymBatch:
    """Steps Gymnasium environments one after another in this process, as an `EnvBatch`."""

    def __init__(self, config: EnvConfig, count: int, vector_size: int = 1) -> None:
        """`vector_size` is what a maker of a `VectorEnv` is asked for."""
        self._id, self.envs = config.id, list[Env]()
        with OutputLimit(), ExitStack() as closing:  # all are closed, even if one raises
            for _ in range(count):
                try:
                    self.envs.append(make_env(closing.enter_context(numbered(config)), vector_size))
                except Exception as error:
                    if self.envs:
                        error.add_note(SEVERAL_COPIES)
                    raise
                closing.callback(_close, self.envs[-1])
            first = self.envs[0]
            self.spaces = SpaceAdapter(first.observation_space, first.action_space, config)
            self._closing = closing.pop_all()
        self.spec = self.spaces.spec
        self.has_shown_a_mask = self.spaces.mask_is_observed
        self._seeks_masks = config.action_masks is not False and bool(self.spec.choices)
        self._obeys_masks = bool(config.action_masks)
        self._rounding_batches = 0
        self._rounding = {
            place: RoundingCheck(leaf)
            for place, leaf in enumerate(self.spaces.leaves)
            if leaf.dtype == np.float32
        }

    def reset(self, seeds: Array) -> Arrays:
        seed_globals(int(seeds[0]))
        with OutputLimit():
            pairs = zip(self.envs, seeds.tolist(), strict=True)
            return self._observations([self._reset(env, seed) for env, seed in pairs])

    def step(self, actions: Array) -> EnvStep:
        return self.step_these(self.envs, actions)

    def step_these(self, envs: list[Env], actions: Array) -> EnvStep:
        """Step `envs`, which may belong to other batches with the same config."""
        with OutputLimit():
            pairs = zip(envs, self.spaces.actions.decode(actions), strict=True)
            results = [self._step(env, action) for env, action in pairs]
        return self._batched(results)

    def call(self, call: EnvCall) -> None:
        with OutputLimit():
            for env in self.envs:
                call_method(env, call)

    def close(self) -> None:
        with OutputLimit():
            self._closing.close()

    def _batched(self, results: list[RowStep]) -> EnvStep:
        reached_rows, upcoming_rows, *columns = zip(*results, strict=True)
        rewards, terminations, truncations, infos = columns
        reached, any_ended = self._observations(reached_rows), any(terminations + truncations)
        if self._rounding:
            self._check_rounding(reached_rows)
        return EnvStep(
            reached=reached,
            observation=self._observations(upcoming_rows) if any_ended else reached,
            reward=self._finite(np.array(rewards)),
            terminated=np.array(terminations),
            truncated=np.array(truncations),
            life_lost=(never := np.zeros(len(results), bool)),
            skipped=never,
            info=objects(infos),
        )

    def _step(self, env: Env, action: Any) -> RowStep:
        with Watchdog("an environment's step"):
            result = env.step(action)
        if len(result) != 5:
            raise TypeError("step should return (observation, reward, terminated, truncated, info)")
        observation, reward, terminated, truncated, info = result
        reached = upcoming = self._row(observation, info)
        if terminated or truncated:
            info = metrics_in(info)  # the reset may write over it
            upcoming = self._reset(env)
        scalar = reward.item() if isinstance(reward, np.ndarray) else reward
        return reached, upcoming, float(scalar), bool(terminated), bool(truncated), info

    def _reset(self, env: Env, seed: int | None = None) -> list[Array]:
        with Watchdog("an environment's reset"):
            result = env.reset(seed=seed)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("reset should return (observation, info)")
        return self._row(*result)

    def _row(self, observation: Any, info: Any) -> list[Array]:
        unseen = self._seeks_masks and not self.has_shown_a_mask
        if unseen and (info or isinstance(observation, dict)):
            self._seek_mask(observation, info or {})
        return self.spaces.row(observation, info or {})

    def _seek_mask(self, observation: Any, info: Any) -> None:
        if given_mask(observation, info) is None:
            return
        if not self._obeys_masks:
            raise SpaceError(
                f"{self._id} gave an action mask that it did not give at its start, so this run "
                f"was made without masks. Train again with env.action_masks=true to obey them, "
                f"or set env.action_masks=false to ignore them"
            )
        self.has_shown_a_mask = True

    def _observations(self, rows: Any) -> Arrays:
        try:
            return self.spaces.batch(rows)
        except NotFiniteError as error:
            raise NotFiniteError(f"{self._id} returned {error}") from None

    def _check_rounding(self, rows: Any) -> None:
        self._rounding_batches += 1
        for place, check in list(self._rounding.items()):
            if (given := np.array([row[place] for row in rows])).dtype == np.float32:
                del self._rounding[place]
                continue
            check.add(given)
            if self._rounding_batches == _ROUNDING_BATCHES:
                self._rounding.pop(place).conclude()

    def _finite(self, rewards: Array) -> Array:
        if not np.isfinite(rewards).all():
            raise NotFiniteError(f"{self._id} returned a reward that is NaN or infinite")
        return rewards


def _close(env: Env) -> None:
    with Watchdog("an environment's close"):
        env.close()
