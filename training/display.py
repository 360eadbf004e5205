"""Shows progress as a bar on a terminal or as plain lines elsewhere, and writes the run's log."""

import os
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column

from ..core.metrics import EvaluationProgress
from ..core.scores import format_score

_LINE_SECONDS = 10


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Go quiet where Rich would exit, so that a run that was piped to `head` goes on."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Display:
    """Writes to the terminal and to the run's log."""

    def __init__(self, log_path: Path) -> None:
        self._log = log_path.open("a", encoding="utf-8", buffering=1)
        self._console = _Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar = Progress(
            BarColumn(bar_width=None),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=self._console,
            transient=True,
            refresh_per_second=2,
        )
        self._task = self._bar.add_task("starting", total=1.0)
        self._next_line = 0.0
        if self._console.is_interactive:
            self._bar.start()

    def say(self, text: str) -> None:
        self.log(text)
        with suppress(OSError):  # a run outlives its terminal, or the pipe that it printed to
            self._console.print(text)

    def log(self, text: str) -> None:
        self._log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")

    def show_progress(
        self,
        share: float,
        env_steps: int,
        score: float | None,
        speed: float,
        seconds_left: float,
        evaluation: EvaluationProgress | None = None,
    ) -> None:
        text = (
            f"{env_steps:,} steps | score {'-' if score is None else format_score(score)} | "
            f"{speed:,.0f} steps/s | {duration(seconds_left)} left"
        )
        if evaluation:
            text += f" | evaluating {evaluation.finished:,}/{evaluation.episodes:,}"
        self.show(share, text)

    def show(self, share: float, text: str) -> None:
        self._bar.update(self._task, completed=share, description=text)
        if time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _LINE_SECONDS
            (self.log if self._console.is_interactive else self.say)(f"{share:4.0%} {text}")

    def close(self) -> None:
        if self._console.is_interactive:
            with suppress(OSError):
                self._bar.stop()
        self._log.close()


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))) if seconds < 1e9 else "-:--:--"
