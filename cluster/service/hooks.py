"""Hooks the service into a run, to choose its folder and keep its job spec and ledger entry."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...core.config.settings import Settings
from ...core.storage.run_folder import RunFolder
from ...core.storage.status import RunStatus
from ...training.hooks import RunHooks
from .job_specs import JobSpec, load_job_spec, save_job_spec
from .ledger import LedgerDownError, open_ledger
from .paths import current_job, name_of, persistent_path, runs_folder


class ServiceHooks(RunHooks):
    """Keeps what the keeper needs to submit a run again, and renews the run's lease."""

    def __init__(self) -> None:
        self._job = current_job()
        self.in_job = self._job is not None
        self.is_resubmission = self._job is not None and self._job.is_resubmission
        self._spec: JobSpec | None = None

    def runs_folder(self) -> Path:
        return runs_folder()

    def resolve(self, path: Path) -> Path:
        return persistent_path(path)

    def resume_command(self, run: RunFolder, flags: Sequence[str]) -> str:
        if self.in_job:
            return shlex.join(["rollick", "submit", "--resume", name_of(run)])
        return super().resume_command(run, flags)

    def on_start(self, run: RunFolder, local: bool, overrides: Settings) -> None:
        self._name, job = name_of(run), self._job
        self._ledger = None if Path(self._name).is_absolute() else open_ledger()
        if not job and (local or not self._ledger):
            return
        words = [f"{key}={json.dumps(value)}" for key, value in overrides.items()]
        words += ["--local"] * local
        if job and not job.is_resubmission:
            self._spec = JobSpec(self._name, job.id, job.runtime_env, words)
        else:
            before = load_job_spec(self._name) or JobSpec(name=self._name)
            self._spec = replace(before, job_id=job.id if job else None, begun=True, words=words)
        save_job_spec(self._spec)

    def on_status(self, status: RunStatus) -> None:
        if self._ledger:
            with suppress(LedgerDownError):
                self._ledger.report(self._name, status)

    def on_shutdown(self) -> None:
        if self._spec:  # an orderly end does not count against the run
            save_job_spec(replace(self._spec, resubmissions=0))
