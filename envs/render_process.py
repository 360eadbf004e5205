"""Renders a Gymnasium environment in a child process, where a hang or a crash harms nothing."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import closing, suppress
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe
from typing import Any

import gymnasium
import numpy as np

from ..core.config.settings import EnvConfig
from ..core.errors import RenderError
from ..core.types import Array, Arrays, EnvStep, objects
from ..core.user_code import pack_user_code, unpack_user_code
from .gym_batch import GymBatch

_CALL_SECONDS = 120  # making, resetting, stepping or closing the environment may take this long
_CLOSING_SECONDS = 5
_NO_DISPLAY = {"SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "dummy"}  # pygame would look for both


class RenderProcess:
    """Steps and renders one environment in a child process, which makes it at the first reset."""

    steps_per_second: float

    def __init__(self, config: EnvConfig, frame_seconds: float) -> None:
        """A `render` that takes longer than `frame_seconds` ends the child."""
        self._setup, self._frame_seconds = (pack_user_code(), config, frame_seconds), frame_seconds
        self._pipe, theirs = Pipe()
        with theirs:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                env=_NO_DISPLAY | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def reset(self, seeds: Array) -> Arrays:
        observation, self.steps_per_second = self._ask((*self._setup, seeds))
        return dict(observation)

    def step(self, actions: Array) -> EnvStep:
        step: EnvStep = self._ask(actions)
        return step

    def image(self) -> Array:
        """Give the current image, or the final one if the last step ended the episode."""
        return self._image

    def close(self) -> None:
        self._pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(_CLOSING_SECONDS)
        with suppress(ProcessLookupError):  # a crashed environment may have left children
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.wait()

    def _ask(self, request: Any) -> Any:
        try:
            self._pipe.send(request)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            code = self._child.wait()
            if code == -signal.SIGALRM:
                raise RenderError(f"a frame took more than {self._frame_seconds:g} s") from None
            ending = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            raise RenderError(f"rendering crashed its process ({ending})") from None
        if isinstance(answer, RenderError):
            raise answer
        self._image: Array = answer[1]
        return answer[0]


def as_rgb(frame: Any) -> Array:
    """Give any usual form of a frame as bytes: [height, width, 3]."""
    pixels = np.asarray(frame)
    if pixels.ndim == 2:
        pixels = pixels[:, :, None]
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3, 4):
        pixels = np.moveaxis(pixels, 0, 2)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or pixels.dtype.kind not in "biuf":
        shown = "None" if frame is None else f"a {type(frame).__name__} of shape {np.shape(frame)}"
        raise RenderError(f"render gave {shown}, which is no image")
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels[:, :, :3].astype(np.float32), posinf=0)
        are_fractions = np.asarray(frame).dtype.kind in "bf" and pixels.max() < 2
        pixels = (pixels * (255 if are_fractions else 1)).round().clip(0, 255).astype(np.uint8)
    return np.array(np.broadcast_to(pixels[:, :, :3], (*pixels.shape[:2], 3)))


class _FrameRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders after each step, before the batch resets an episode that has ended."""

    frame_seconds: float

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.record()
        return result

    def record(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, self.frame_seconds)  # SIGALRM ends native code too
        self.image = as_rgb(self.env.render())
        signal.alarm(_CALL_SECONDS)


def _serve(pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    user_code, config, frame_seconds, seeds = pipe.recv()
    signal.alarm(_CALL_SECONDS)
    unpack_user_code(user_code)
    with closing(GymBatch(config, 1)) as batch:
        recorder = batch.envs[0] = _FrameRecorder(batch.envs[0])
        recorder.frame_seconds = frame_seconds
        answer: Any = batch.reset(seeds), float(recorder.metadata.get("render_fps") or 30)
        recorder.record()
        while True:
            signal.alarm(0)
            pipe.send((answer, recorder.image))
            actions = pipe.recv()
            signal.alarm(_CALL_SECONDS)
            answer = replace(batch.step(actions), info=objects([None]))  # it may not pickle


if __name__ == "__main__":
    with Connection(int(sys.argv[1])) as parent:
        try:
            _serve(parent)
        except RenderError as error:
            parent.send(error)
        except Exception as error:  # if the parent has closed the pipe, sending fails too
            with suppress(OSError):
                parent.send(RenderError(f"rendering raised {error!r}"))
