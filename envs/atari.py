"""Runs Atari games on ale-py's native vector environment, under the protocol in docs/scores.md."""

from collections.abc import Sequence
from typing import Any

import ale_py
import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from ..core.config.defaults import FULL_SIZE, is_atari
from ..core.config.settings import EnvConfig
from ..core.errors import RefusedError
from ..core.specs import EnvSpec, Field, discrete
from ..core.types import NUMPY, Array, Arrays, EnvCall, EnvStep, Library
from ..core.watchdog import Watchdog
from .spaces import SpaceAdapter

PREPROCESSING = (
    "obs is uint8 [batch, 4, 84, 84]: the last four steps' screens, oldest first, with zeros "
    "before a game's first. A step repeats its action for four frames. Its screen is the maximum "
    "of the last two, in ALE's grey, resized to 84x84. Actions index the minimal action set. "
    "ale_py.vector_env.AtariVectorEnv gives just this by default."
)
_STICKINESS = "repeat_action_probability"

ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def canonical_id(env_id: str) -> str:
    """Map any ALE id to `ALE/Game-v5`, since they differ only in what the protocol overrides."""
    known = gymnasium.registry.get(env_id.removeprefix("ale_py:"))
    if known is None or is_atari(env_id) or not str(known.entry_point).startswith("ale_py"):
        return env_id
    return f"ALE/{known.kwargs['game'].title().replace('_', '')}-v5"


def open_games(config: EnvConfig, count: int, threads: int, **screen: Any) -> AtariVectorEnv:
    if config.wrappers or config.action_masks:
        raise RefusedError(
            "Atari follows its own protocol, with no env.wrappers or env.action_masks"
        )
    if unknown := config.kwargs.keys() - {_STICKINESS}:
        raise RefusedError(f"env.kwargs.{min(unknown)}: Atari takes only {_STICKINESS}")
    stickiness = config.kwargs.get(_STICKINESS, 0.0)
    if not isinstance(stickiness, int | float) or not 0 <= stickiness <= 1:
        raise RefusedError(f"env.kwargs.{_STICKINESS}={stickiness!r}: should be from 0 to 1")
    # Only the game is taken from the id: its frame skip and sticky actions are not ours.
    game = gymnasium.spec(config.id.removeprefix("ale_py:")).kwargs["game"]
    return AtariVectorEnv(
        game,
        count,
        num_threads=min(threads, count),
        autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP,
        repeat_action_probability=stickiness,
        frameskip=4,
        maxpool=True,
        stack_num=4,
        noop_max=30,
        max_num_frames_per_episode=108_000,
        # The emulator's own versions of these spoil scores and last observations.
        reward_clipping=False,
        episodic_life=False,
        life_loss_info=False,
        **screen,
    )


def shrunk(screens: Any, size: int, library: Library = NUMPY) -> Any:
    """Average 2x2 blocks in integers, so that an exported model sees just what training saw."""
    if size == FULL_SIZE:
        return screens
    rows = library.cast(screens[..., ::2, :], "int32") + screens[..., 1::2, :]
    return library.cast((rows[..., ::2] + rows[..., 1::2] + 2) // 4, "uint8")


class AtariSpaces(SpaceAdapter):
    """Takes the protocol's screens, whatever size the network reads."""

    def __init__(self, config: EnvConfig, actions: int) -> None:
        screens = gymnasium.spaces.Box(0, 255, (4, FULL_SIZE, FULL_SIZE), np.uint8)
        plain = config.model_copy(update={"flatten": False})
        super().__init__(screens, gymnasium.spaces.Discrete(actions), plain, "screen")
        self._size = config.screen_size

    def arrange(self, parts: Sequence[Any], library: Library) -> dict[str, Any]:
        return {"screen": shrunk(super().arrange(parts, library)["screen"], self._size, library)}


class AtariBatch:
    """Steps several Atari games together, as an `EnvBatch`."""

    def __init__(self, config: EnvConfig, count: int, threads: int = 1) -> None:
        self._games = open_games(config, count, threads)
        actions = len(self._games.ale.get_action_set())
        self._size = size = config.screen_size
        self.spec = EnvSpec({"screen": Field((size, size), "uint8", stack=4)}, discrete(actions))
        self._lives: Array = np.zeros(count, int)
        self.frames_played: Array = np.zeros(count, int)
        """Counts the emulator frames so far in each current game."""

    def reset(self, seeds: Array) -> Arrays:
        screens: Array
        screens, info = self._games.reset(seed=seeds)
        self._stacks: Array = shrunk(screens, self._size)
        self._lives, self.frames_played = info["lives"], info["episode_frame_number"]
        return {"screen": self._stacks}

    def step(self, actions: Array) -> EnvStep:
        with Watchdog("the emulator's step"):
            screens, reward, terminated, truncated, info = self._games.step(actions)
        ended = terminated | truncated
        newest = shrunk(screens[:, -1:], self._size)
        self._stacks = reached = np.concatenate([self._stacks[:, 1:], newest], 1)
        if ended.any():
            self._stacks = reached.copy()
            self._stacks[ended] = shrunk(screens[ended], self._size)
            reached[ended] = shrunk(info["final_obs"][ended], self._size)  # no other row is valid
        life_lost = (info["lives"] < self._lives) & ~ended
        self._lives, self.frames_played = info["lives"], info["episode_frame_number"]
        return EnvStep(
            reached={"screen": reached},
            observation={"screen": self._stacks},
            reward=reward.astype(float),
            terminated=terminated,
            truncated=truncated,
            life_lost=life_lost,
            skipped=np.zeros_like(ended),
            info=np.empty(len(ended), object),
        )

    def call(self, call: EnvCall) -> None:
        raise RefusedError(f"a callback called {call.method!r}, and Atari games have no methods")

    def close(self) -> None:
        self._games.close()


class AtariEnv:
    """Shows one game as a user of a policy sees it: by Gymnasium's methods, at the full size."""

    def __init__(self, config: EnvConfig) -> None:
        self._game = AtariBatch(config.model_copy(update={"screen_size": FULL_SIZE}), 1)
        self.close = self._game.close

    def reset(self, seed: int) -> tuple[Array, dict[str, Any]]:
        return self._game.reset(np.array([seed]))["screen"][0], {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        step = self._game.step(np.array([action]))
        return step.reached["screen"][0], step.reward[0], step.terminated[0], step.truncated[0], {}


class RenderedAtari(AtariBatch):
    """Plays a twin game in full colour to render from, since the native environment cannot."""

    steps_per_second = 15.0

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, 1)
        self._twin = open_games(config, 1, 1, grayscale=False, img_height=210, img_width=160)

    def reset(self, seeds: Array) -> Arrays:
        self._screens: Array = self._twin.reset(seed=seeds)[0]
        return super().reset(seeds)

    def step(self, actions: Array) -> EnvStep:
        screens, _, terminated, truncated, info = self._twin.step(actions)
        self._screens = info["final_obs"] if terminated[0] or truncated[0] else screens
        return super().step(actions)

    def image(self) -> Array:
        """Give the current screen, or the final one if the last step ended the game."""
        return np.asarray(self._screens[0, -1])

    def close(self) -> None:
        self._twin.close()
        super().close()
