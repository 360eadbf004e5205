"""Resubmits the runs that were cut short."""

import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from ...core.errors import RefusedError
from ...core.run_folder import RunFolder
from ...core.status import RunStatus, last_status, read_status, write_status
from ..on_ray.jobs import JobServer
from ..on_ray.packages import install_seconds
from .launching import launch, new_job_id, relaunch
from .ledger import Ledger, LedgerDownError
from .listing import current
from .places import run_named, runs_folder
from .tickets import Ticket, discard_orphans, load_ticket, save_ticket

MOST_REVIVALS = 5
_HEALTHY_SECONDS = 300  # of training, after which the count of revivals starts again
_STARTING_SECONDS = 120  # a job that a dead head had just taken can stay pending for ever
_ENDING_SECONDS = 10  # and one that it was running stays running long after its driver has gone
_MAX_INSTALL_SECONDS = 900  # Ray itself fails a job that has been pending for this long
_ROUND_SECONDS = 2

_log = logging.getLogger("keeper")


class Keeper:
    def __init__(self, ledger: Ledger, address: str | None, demo: bool) -> None:
        self._ledger, self._address, self._demo = ledger, address, demo
        self._awaited_since: dict[str, float] = {}  # by job
        self._trouble = ""

    def keep(self) -> None:
        """For ever. Each round that goes well touches a file, for a health check."""
        while True:
            try:
                self.look_round()
                Path(tempfile.gettempdir(), "rollick-keeper").touch()
                self._trouble = ""
            except (RefusedError, LedgerDownError) as error:
                if str(error) != self._trouble:
                    _log.warning("Waiting for the cluster: %s", error)
                self._trouble = str(error)
            time.sleep(_ROUND_SECONDS)

    def look_round(self) -> None:
        server = JobServer(self._address)
        if self._demo:
            self._submit_demo(server)
        if not self._ledger.is_fresh:
            discard_orphans()
        for name, status in current(self._ledger).items():
            if status.was_cut_short:
                try:
                    self._tend(server, name)
                except (RefusedError, OSError) as error:  # one run must not hold up the others
                    _log.warning("Cannot resubmit %r now: %s", name, error)

    def _tend(self, server: JobServer, name: str) -> None:
        run, ticket = run_named(name), load_ticket(name)
        if ticket is None or not read_status(run).was_cut_short:
            return
        job = server.state(ticket.job_id) if ticket.job_id else None
        if job and job.stopped:
            run.stop_path.touch()
        elif job is None or job.ended or self._is_overdue(ticket):
            self._revive(server, run, ticket, job.message if job else "")
        self._ledger.note(name, read_status(run))

    def _is_overdue(self, ticket: Ticket) -> bool:
        """If its job does start after all, the run's lock lets only one of the two write."""
        since = self._awaited_since.setdefault(str(ticket.job_id), time.monotonic())
        starting = _STARTING_SECONDS + min(
            install_seconds(ticket.runtime_env), _MAX_INSTALL_SECONDS
        )
        return time.monotonic() - since > (_ENDING_SECONDS if ticket.begun else starting)

    def _revive(self, server: JobServer, run: RunFolder, ticket: Ticket, last_words: str) -> None:
        with run.locked():
            status = last_status(run)
            if load_ticket(ticket.name) != ticket:  # someone else was quicker
                return
            healthy = status.training_seconds - ticket.revived_at >= _HEALTHY_SECONDS
            count = 1 if healthy else ticket.revivals + 1
            if count > MOST_REVIVALS:
                self._give_up(run, status, last_words)
                return
            job_id, seconds = new_job_id("resume"), status.training_seconds
            ticket = replace(ticket, job_id=job_id, begun=False, revivals=count, revived_at=seconds)
            save_ticket(ticket)
        relaunch(server, job_id, ticket, revival=True)
        _log.info("Resubmitted %r as %s (%d of %d).", ticket.name, job_id, count, MOST_REVIVALS)

    def _give_up(self, run: RunFolder, status: RunStatus, last_words: str) -> None:
        ending = last_words.strip().rpartition("\n")[2] or status.detail
        detail = f"given up after {MOST_REVIVALS} resubmissions: {ending}"
        write_status(run, replace(status, state="failed", detail=detail, hopeless=True))
        _log.error("%s was %s", run.path, detail)

    def _submit_demo(self, server: JobServer) -> None:
        """Once for each runs folder, even if its run is deleted later."""
        done, job_id = runs_folder() / ".demo", "rollick-demo"
        if done.exists() or (run_named("demo").path / "run.json").exists():
            done.touch()
            self._demo = False
        elif (job := server.state(job_id)) is None:
            launch(server, job_id, ["train", "cartpole", "--out", "demo"], {})
        elif job.ended and job.exit_code != 2:  # not refused, but cut short before it had a folder
            server.delete_ended(job_id, _ENDING_SECONDS)
