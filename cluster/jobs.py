"""Talks to a cluster's job server, which is the only port that a client needs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ray.exceptions import AuthenticationError

from ..core.errors import RefusedError
from .addresses import CONTACT_SECONDS, find_job_server
from .internals import job_client, upload_package
from .session import one_line, temporary_environment

_REQUEST_SECONDS = 60  # no request waits for a job's packages to be installed


class JobState(NamedTuple):
    """Says how a Ray job is doing. `stopped` means that `ray job stop` ended it."""

    ended: bool
    stopped: bool
    exit_code: int | None
    message: str


class JobServer:
    """Submits and inspects Ray jobs, and raises any failure to do so as a `RefusedError`."""

    def __init__(self, address: str | None) -> None:
        self._address = find_job_server(address)
        # Ray lets the variables overrule the argument.
        with self._refusing(), temporary_environment({"RAY_API_SERVER_ADDRESS": self._address}):
            try:
                self._client = job_client(self._address, _timeout)
            except (KeyError, TypeError) as error:
                raise ValueError("its answer is not that of a Ray job server") from error

    def submit(
        self, job_id: str, command: str, runtime_env: dict[str, Any], **metadata: str
    ) -> None:
        with self._refusing():
            self._client.submit_job(
                entrypoint=command, submission_id=job_id, runtime_env=runtime_env, metadata=metadata
            )

    def upload(self, uri: str, package: Path) -> None:
        with self._refusing():
            upload_package(self._client, uri, package)

    def state(self, job_id: str) -> JobState | None:
        """Give a job's state, or None if the cluster does not know the job."""
        with self._refusing():
            try:
                job = self._client.get_job_info(job_id)
            except RuntimeError as error:
                if "status code 404" in str(error):
                    return None
                raise
        stopped = job.status == "STOPPED"
        return JobState(job.status.is_terminal(), stopped, job.driver_exit_code, job.message or "")

    def log(self, job_id: str) -> str:
        with self._refusing():
            return str(self._client.get_job_logs(job_id))

    def delete_ended(self, prefix: str, seconds_ago: float) -> None:
        with self._refusing():
            for job in self._client.list_jobs():
                is_old = job.end_time and job.end_time / 1000 < time.time() - seconds_ago
                if is_old and (job_id := job.submission_id or "").startswith(prefix):
                    with suppress(RuntimeError):  # another client was quicker
                        self._client.delete_job(job_id)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise RefusedError(
                f"{self._address} needs the cluster's token in RAY_AUTH_TOKEN. With compose: "
                f'export RAY_AUTH_TOKEN="$(docker compose exec -T head cat /secrets/token)". '
                f"Ray says: {one_line(error)}"
            ) from error
        except (OSError, RuntimeError, ValueError) as error:
            message = f"the Ray job server at {self._address} failed: {one_line(error)}"
            raise RefusedError(message) from error


def _timeout(endpoint: str) -> float:
    """Give an endpoint's timeout. The version is asked first, so a wrong address fails there."""
    return CONTACT_SECONDS if endpoint == "/api/version" else _REQUEST_SECONDS
