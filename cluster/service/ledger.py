"""Indexes the cluster's runs in Redis. The run folders remain the source of truth."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...core.storage.status import RunStatus
from .secrets import redis_password

LEASE_SECONDS = 15
_RUNS, _BUILT, _LEASE = "rollick:runs", "rollick:built", "rollick:lease:"
_REBUILD_SECONDS = 30
_TIMEOUT_SECONDS = 2


class LedgerDownError(Exception):
    """Redis does not answer."""


class Entry(NamedTuple):
    """Holds a run's status in the ledger, and whether its driver's lease is still valid."""

    status: RunStatus
    leased: bool


def open_ledger() -> "Ledger | None":
    """Open the cluster's ledger, or give None if the cluster has no Redis."""
    url = os.environ.get("ROLLICK_REDIS_URL")
    return Ledger(url, redis_password()) if url else None


class Ledger:
    """Stores each run's status in Redis, with a lease that the run's driver keeps renewing."""

    def __init__(self, url: str, password: str | None) -> None:
        import redis  # here, so that a run with no ledger saves a tenth of a second

        self._errors = redis.RedisError
        self._redis = redis.Redis.from_url(
            url,
            password=password,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            decode_responses=True,
        )

    def report(self, name: str, status: RunStatus) -> None:
        """Store a driver's status and renew its lease, or release the lease if the run ended."""
        with self._translating_errors(), self._redis.pipeline() as changes:
            changes.hset(_RUNS, name, status.model_dump_json())
            if status.is_live:
                changes.set(_LEASE + name, "", ex=LEASE_SECONDS)
            else:
                changes.delete(_LEASE + name)
            changes.execute()

    def set_status(self, name: str, status: RunStatus) -> None:
        with self._translating_errors():
            self._redis.hset(_RUNS, name, status.model_dump_json())

    def forget(self, name: str) -> None:
        with self._translating_errors():
            self._redis.hdel(_RUNS, name)

    def entries(self) -> dict[str, Entry]:
        with self._translating_errors(), self._redis.pipeline() as pipeline:
            pipeline.hgetall(_RUNS)
            (runs,) = pipeline.execute()
            for name in runs:
                pipeline.exists(_LEASE + name)
            leases = pipeline.execute()
        return {
            name: Entry(RunStatus(**json.loads(text)), bool(leased))
            for (name, text), leased in zip(runs.items(), leases, strict=True)
        }

    @property
    def is_fresh(self) -> bool:
        """Say whether the index is recent. It expires, because run folders come and go."""
        with self._translating_errors():
            return bool(self._redis.exists(_BUILT))

    def mark_fresh(self) -> None:
        with self._translating_errors():
            self._redis.set(_BUILT, "", ex=_REBUILD_SECONDS)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise LedgerDownError(f"Redis: {error}") from error
