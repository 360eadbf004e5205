"""A cluster's job server: the one port that a client needs."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ray._raylet import GcsClient  # type: ignore[attr-defined]
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from ...core.errors import RefusedError
from .session import temporary_environment

DEFAULT_ADDRESS = "http://127.0.0.1:8265"
_PATIENCE_SECONDS = 60


class JobState(NamedTuple):
    ended: bool
    stopped: bool
    """By `ray job stop`."""
    exit_code: int | None
    message: str


class _Client(JobSubmissionClient):
    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        """Ray's own would wait for ever on a head that has vanished."""
        return super()._do_request(method, endpoint, timeout=_PATIENCE_SECONDS, **options)


class JobServer:
    """Whatever goes wrong on the way there is a `RefusedError`."""

    def __init__(self, address: str | None) -> None:
        named = os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS")
        self._address = address or named or DEFAULT_ADDRESS
        if "://" not in self._address and self._address.endswith(":8265"):
            self._address = f"http://{self._address}"
        for name in ("ray.dashboard", "ray._private.runtime_env.packaging"):
            logging.getLogger(name).setLevel(logging.ERROR)
        logging.getLogger("ray.dashboard.modules.dashboard_sdk").setLevel(logging.ERROR)
        # Ray lets the variables overrule the argument.
        with self._talking(), temporary_environment({"RAY_API_SERVER_ADDRESS": self._address}):
            self._client = _Client(self._address)

    def submit(
        self, job_id: str, command: str, runtime_env: dict[str, Any], **metadata: str
    ) -> None:
        with self._talking():
            self._client.submit_job(
                entrypoint=command, submission_id=job_id, runtime_env=runtime_env, metadata=metadata
            )

    def upload(self, uri: str, package: Path) -> None:
        with self._talking():
            if not self._client._package_exists(uri):
                self._client._upload_package(uri, str(package), False, is_file=True)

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
                f"{self._address} needs the cluster's token in RAY_AUTH_TOKEN. With compose:"
                f'\n  export RAY_AUTH_TOKEN="$(docker compose exec -T head cat /secrets/token)"\n'
                f"Ray says: {error}"
            ) from error
        except (OSError, RuntimeError, ValueError) as error:
            raise RefusedError(f"the Ray job server at {self._address} failed: {error}") from error


def uploaded_package(uri: str) -> bytes:
    """For a job, while it runs."""
    package: bytes = GcsClient(address=os.environ["RAY_ADDRESS"]).internal_kv_get(uri.encode())
    return package
