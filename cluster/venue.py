"""Where a run's parts work: in this process, on a private Ray, or on a cluster."""

import os
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from ..core.algorithms import RLLIB
from ..core.loading import Request
from ..core.run_folder import RunFolder
from ..core.types import EnvSpec
from .service.places import current_job, name_of
from .wiring import Wiring


@dataclass(frozen=True)
class Venue:
    local: bool
    address: str | None

    def wire(
        self,
        request: Request,
        spec: EnvSpec,
        started: float,
        waiting: Callable[[str], None] | None,
    ) -> AbstractContextManager[Wiring]:
        """Given `waiting`, a run that does not fit queues, and keeps telling it what is missing."""
        # Each is imported when chosen: one needs no Ray, and the other no torch in this process.
        if request.config.family is RLLIB:
            from .on_ray.rllib import rllib_wiring

            return rllib_wiring(request, spec, started)
        if self.local:
            from .local import local_wiring

            return local_wiring(request, spec, started)
        from .on_ray.launch import ray_wiring

        address = self.address or os.environ.get("RAY_ADDRESS")
        return ray_wiring(request, spec, started, address, waiting)

    def resume_command(self, run: RunFolder) -> str:
        if current_job():
            return shlex.join(["rollick", "submit", "--resume", name_of(run)])
        where = ["--local"] if self.local else ["--address", self.address] if self.address else []
        return shlex.join(["rollick", "resume", str(run.path), *where])
