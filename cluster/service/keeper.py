"""Resubmits the runs that were cut short."""

import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ...core.errors import RefusedError
from ...core.storage.run_folder import RunFolder
from ...core.storage.status import RunStatus, last_status, read_status, write_status
from ..internals import install_seconds
from ..jobs import JobServer
from . import job_specs
from .job_specs import JobSpec, load_job_spec, save_job_spec
from .ledger import Ledger, LedgerDownError
from .listing import current
from .paths import run_named, runs_folder

MAX_RESUBMISSIONS = 5
_HEALTHY_SECONDS = 300  # this much training resets the count of resubmissions
_STARTING_SECONDS = 120  # a job that a dead head had just taken can stay pending for ever
_ENDING_SECONDS = 10  # a dead head's job can show as running long after its driver has gone
_MAX_INSTALL_SECONDS = 900  # Ray itself fails a job that has been pending for this long
_POLL_SECONDS = 2

_log = logging.getLogger("keeper")


class Keeper:
    """Watches the ledger, and resubmits each run that was cut short, up to a limit."""

    def __init__(self, ledger: Ledger, address: str | None, demo: bool) -> None:
        self._ledger, self._address, self._demo = ledger, address, demo
        self._awaited_since: dict[str, float] = {}  # the keys are job ids
        self._last_error = ""

    def keep(self, greeting: str | None = None) -> None:
        """Check the runs for ever. Each successful pass touches a file, for a health check."""
        while True:
            try:
                self.poll()
                Path(tempfile.gettempdir(), "rollick-keeper").touch()
                if greeting:
                    print(greeting, flush=True)
                self._last_error, greeting = "", None
            except (RefusedError, LedgerDownError) as error:
                if str(error) != self._last_error:
                    _log.warning("Waiting for the cluster: %s", error)
                self._last_error = str(error)
            time.sleep(_POLL_SECONDS)

    def poll(self) -> None:
        server = JobServer(self._address)
        if self._demo:
            self._submit_demo(server)
        if not self._ledger.is_fresh:
            job_specs.discard_orphans()
        for name, status in current(self._ledger).items():
            if status.was_cut_short:
                try:
                    self._recover(server, name)
                except (RefusedError, OSError) as error:  # one run must not hold up the others
                    _log.warning("Cannot resubmit %r now: %s", name, error)

    def _recover(self, server: JobServer, name: str) -> None:
        run, job_spec = run_named(name), load_job_spec(name)
        if job_spec is None or not read_status(run).was_cut_short:
            return
        job = server.state(job_spec.job_id) if job_spec.job_id else None
        if job and job.stopped:
            run.stop_path.touch()
        elif job is None or job.ended or self._is_overdue(job_spec):
            self._resubmit(server, run, job_spec, job.message if job else "")
        self._ledger.set_status(name, read_status(run))

    def _is_overdue(self, job_spec: JobSpec) -> bool:
        """Say whether to give up on a job. If it starts after all, the run's lock is the guard."""
        since = self._awaited_since.setdefault(str(job_spec.job_id), time.monotonic())
        installing = min(install_seconds(job_spec.runtime_env), _MAX_INSTALL_SECONDS)
        limit = _ENDING_SECONDS if job_spec.begun else _STARTING_SECONDS + installing
        return time.monotonic() - since > limit

    def _resubmit(self, server: JobServer, run: RunFolder, job_spec: JobSpec, message: str) -> None:
        with run.locked():
            status = last_status(run)
            if load_job_spec(job_spec.name) != job_spec:  # someone else was quicker
                return
            healthy = status.training_seconds - job_spec.resubmitted_at >= _HEALTHY_SECONDS
            count = 1 if healthy else job_spec.resubmissions + 1
            if count > MAX_RESUBMISSIONS:
                self._give_up(run, status, message)
                return
            job_id, seconds = job_specs.new_job_id("resume"), status.training_seconds
            job_spec = replace(
                job_spec, job_id=job_id, begun=False, resubmissions=count, resubmitted_at=seconds
            )
            save_job_spec(job_spec)
        job_specs.relaunch(server, job_id, job_spec, resubmission=True)
        _log.info(
            "Resubmitted %r as %s (%d of %d).", job_spec.name, job_id, count, MAX_RESUBMISSIONS
        )

    def _give_up(self, run: RunFolder, status: RunStatus, message: str) -> None:
        ending = message.strip().rpartition("\n")[2] or status.detail
        detail = f"given up after {MAX_RESUBMISSIONS} resubmissions: {ending}"
        write_status(run, status.changed(state="failed", detail=detail, not_retryable=True))
        _log.error("%s was %s", run.path, detail)

    def _submit_demo(self, server: JobServer) -> None:
        """Once for each runs folder, even if its run is deleted later."""
        done, job_id = runs_folder() / ".demo", "rollick-demo"
        if done.exists() or (run_named("demo").path / "run.json").exists():
            done.touch()
            self._demo = False
        elif (job := server.state(job_id)) is None:
            job_specs.launch(server, job_id, ["train", "cartpole", "--out", "demo"], {})
        elif job.ended and job.exit_code != 2:  # it was cut short before it had a folder
            server.delete_ended(job_id, _ENDING_SECONDS)
