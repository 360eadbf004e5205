"""Chooses a run's hooks, so that a plain run imports nothing of the service."""

import os

from ..training.hooks import RunHooks
from .addresses import in_ray_job


def run_hooks() -> RunHooks:
    if not in_ray_job() and not os.environ.get("ROLLICK_REDIS_URL"):
        return RunHooks()
    from .service.hooks import ServiceHooks

    return ServiceHooks()
