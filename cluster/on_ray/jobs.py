"""A cluster's job server: the one port that a client needs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ray.exceptions import AuthenticationError

from ...core.errors import RefusedError
from .addresses import CONTACT_SECONDS, find_job_server
from .internals import job_client, upload_package
from .session import one_line, temporary_environment

_PATIENCE_SECONDS = 60  # no request waits for a job's packages to be installed


class JobState(NamedTuple):
    ended: bool
    stopped: bool
    """By `ray job stop`."""
    exit_code: int | None
    message: str


class JobServer:
    """Whatever goes wrong on the way there is a `RefusedError`."""

    def __init__(self, address: str | None) -> None:
        self._address = find_job_server(address)
        # Ray lets the variables overrule the argument.
        with self._talking(), temporary_environment({"RAY_API_SERVER_ADDRESS": self._address}):
            try:
                self._client = job_client(self._address, _timeout)
            except (KeyError, TypeError) as error:
                raise ValueError("its answer is not that of a Ray job server") from error

    def submit(
        self, job_id: str, command: str, runtime_env: dict[str, Any], **metadata: str
    ) -> None:
        with self._talking():
            self._client.submit_job(
                entrypoint=command, submission_id=job_id, runtime_env=runtime_env, metadata=metadata
            )

    def upload(self, uri: str, package: Path) -> None:
        with self._talking():
            upload_package(self._client, uri, package)

    def state(self, job_id: str) -> JobState | None:
        """None if the cluster does not know the job."""
        with self._talking():
            try:
                job = self._client.get_job_info(job_id)
            except RuntimeError as error:
                if "status code 404" in str(error):
                    return None
                raise
        stopped = job.status == "STOPPED"
        return JobState(job.status.is_terminal(), stopped, job.driver_exit_code, job.message or "")

    def log(self, job_id: str) -> str:
        with self._talking():
            return str(self._client.get_job_logs(job_id))

    def delete_ended(self, prefix: str, seconds_ago: float) -> None:
        with self._talking():
            for job in self._client.list_jobs():
                is_old = job.end_time and job.end_time / 1000 < time.time() - seconds_ago
                if is_old and (job_id := job.submission_id or "").startswith(prefix):
                    with suppress(RuntimeError):  # another client was quicker
                        self._client.delete_job(job_id)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except AuthenticationError as error:
            raise RefusedError(
                f"{self._address} needs the cluster's token in RAY_AUTH_TOKEN. With compose: "
                f'export RAY_AUTH_TOKEN="$(docker compose exec -T head cat /secrets/token)". '
                f"Ray says: {one_line(error)}"
            ) from error
        except (OSError, RuntimeError, ValueError) as error:
            raise RefusedError(
                f"the Ray job server at {self._address} failed: {one_line(error)}"
            ) from error


def _timeout(endpoint: str) -> float:
    """The client asks for the version first, so a wrong address shows there."""
    return CONTACT_SECONDS if endpoint == "/api/version" else _PATIENCE_SECONDS
