"""Every run on the cluster, in Redis. The run folders are the truth, and this is their index."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import NamedTuple

from ...core.status import RunStatus
from .secrets import redis_password

LEASE_SECONDS = 15
_RUNS, _BUILT, _LEASE = "rollick:runs", "rollick:built", "rollick:lease:"
_REBUILD_SECONDS = 30
_PATIENCE_SECONDS = 2


class LedgerDownError(Exception):
    """Redis does not answer."""


class Entry(NamedTuple):
    status: RunStatus
    leased: bool


def open_ledger() -> "Ledger | None":
    """None where the cluster has no Redis."""
    url = os.environ.get("ROLLICK_REDIS_URL")
    return Ledger(url, redis_password()) if url else None


class Ledger:
    def __init__(self, url: str, password: str | None) -> None:
        import redis  # a tenth of a second, which a run with no ledger is spared

        self._errors = redis.RedisError
        self._redis = redis.Redis.from_url(
            url,
            password=password,
            socket_timeout=_PATIENCE_SECONDS,
            socket_connect_timeout=_PATIENCE_SECONDS,
            decode_responses=True,
        )

    def report(self, name: str, status: RunStatus) -> None:
        """For the run's driver: renews its lease, or gives it up if the run has ended."""
        with self._talking(), self._redis.pipeline() as changes:
            changes.hset(_RUNS, name, json.dumps(asdict(status)))
            if status.is_live:
                changes.set(_LEASE + name, "", ex=LEASE_SECONDS)
            else:
                changes.delete(_LEASE + name)
            changes.execute()

    def note(self, name: str, status: RunStatus) -> None:
        with self._talking():
            self._redis.hset(_RUNS, name, json.dumps(asdict(status)))

    def forget(self, name: str) -> None:
        with self._talking():
            self._redis.hdel(_RUNS, name)

    def entries(self) -> dict[str, Entry]:
        with self._talking(), self._redis.pipeline() as questions:
            questions.hgetall(_RUNS)
            (runs,) = questions.execute()
            for name in runs:
                questions.exists(_LEASE + name)
            leases = questions.execute()
        return {
            name: Entry(RunStatus(**json.loads(text)), bool(leased))
            for (name, text), leased in zip(runs.items(), leases, strict=True)
        }

    @property
    def is_fresh(self) -> bool:
        """False once Redis has lost its data, and now and then, since folders come and go."""
        with self._talking():
            return bool(self._redis.exists(_BUILT))

    def mark_fresh(self) -> None:
        with self._talking():
            self._redis.set(_BUILT, "", ex=_REBUILD_SECONDS)

    @contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise LedgerDownError(f"Redis: {error}") from error
