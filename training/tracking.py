"""Starts a process for each tracker, so that one that is slow or down cannot hold a run up."""

import importlib.util
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ..core.config.settings import TrackingConfig
from ..core.errors import RefusedError
from ..core.storage.run_folder import RunFolder

_NAMES = {"mlflow": "MLflow", "wandb": "Weights & Biases"}
_CLOSING_SECONDS = 30


def check_trackers(config: TrackingConfig) -> None:
    for tracker in _wanted(config):
        if importlib.util.find_spec(tracker) is None:
            raise RefusedError(
                f"tracking.{tracker} needs {_NAMES[tracker]}, which is the extra `{tracker}`. "
                f'In a clone: pip install ".[{tracker}]"'
            )


@contextmanager
def tracking(config: TrackingConfig, run: RunFolder, say: Callable[[str], None]) -> Iterator[None]:
    """Upload what is written to the run's folder inside. The end waits briefly for the rest."""
    uploaders = {tracker: _start(tracker, config.project, run) for tracker in _wanted(config)}
    seconds = _CLOSING_SECONDS
    try:
        yield
    except KeyboardInterrupt:
        seconds = 0
        raise
    finally:
        deadline = time.monotonic() + seconds
        for uploader in uploaders.values():
            assert uploader.stdin
            uploader.stdin.close()
        for tracker, uploader in uploaders.items():
            if fault := _finish(uploader, deadline):
                say(f"{_NAMES[tracker]} lacks some of this run ({fault}). A resume sends the rest.")


def _wanted(config: TrackingConfig) -> list[str]:
    return [tracker for tracker in _NAMES if getattr(config, tracker)]


def _start(tracker: str, project: str, run: RunFolder) -> "subprocess.Popen[str]":
    folder = os.open(run.root, os.O_RDONLY)  # so that it never reaches a later run of this name
    words = ["rollick.analysis.uploader", tracker, project, run.path.resolve().name, str(folder)]
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", *words],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            pass_fds=[folder],
            start_new_session=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a tracker's own messages may quote its address or key
            text=True,
        )
    finally:
        os.close(folder)


def _finish(uploader: "subprocess.Popen[str]", deadline: float) -> str | None:
    """End an uploader, and say what kept it from sending everything."""
    with uploader:
        try:
            code = uploader.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            return "it did not answer in time"
        finally:
            with suppress(ProcessLookupError):  # a tracker may have started helpers of its own
                os.killpg(uploader.pid, signal.SIGKILL)
        assert uploader.stdout
        return uploader.stdout.readline().strip() or f"exit code {code}" if code else None
