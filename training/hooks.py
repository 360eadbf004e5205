"""Where a service may take part in a run. A plain run has these defaults."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..core.config.settings import Settings
from ..core.storage.run_folder import RunFolder
from ..core.storage.status import RunStatus


class RunHooks:
    """Says where runs live, and hears how one is doing."""

    in_job = False
    """Whether this process is a job, which queues for room and has a temporary working folder."""
    is_resubmission = False
    """Whether the service started this command, and not a user."""

    def runs_folder(self) -> Path:
        configured = os.environ.get("ROLLICK_RUNS")
        return Path(configured).expanduser().resolve() if configured else Path("runs")

    def resolve(self, path: Path) -> Path:
        """Give the place that a user's path stands for."""
        return path

    def resume_command(self, run: RunFolder, flags: Sequence[str]) -> str:
        return shlex.join(["rollick", "resume", str(run.path), *flags])

    def on_start(self, run: RunFolder, local: bool, overrides: Settings) -> None:
        """Hear that a run is held. To go on as it was asked for, it needs `overrides` again."""

    def on_status(self, status: RunStatus) -> None:
        """Hear its status, every few seconds and at its end, on another thread."""

    def on_shutdown(self) -> None:
        """Hear that it has saved and ended because it was shut down."""
