"""From a request to a Ray wiring, and back to nothing."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...core.loading import Request
from ...core.types import EnvSpec
from ..hardware import available_memory, usable_cores
from ..planning import Hardware, make_plan
from ..wiring import Wiring
from .session import joined_ray, private_ray


@contextmanager
def ray_wiring(
    request: Request, spec: EnvSpec, started: float, address: str | None
) -> Iterator[Wiring]:
    environment = {"OMP_NUM_THREADS": "1"}  # the learner asks for more itself
    if address:
        session, memory = joined_ray(address), None
    else:
        cores, memory = usable_cores(), available_memory()
        make_plan(request, spec, started, Hardware(cores, cores, memory), on_ray=True)  # may refuse
        session = private_ray(cores)
        environment["HOME"] = str(Path.home())  # Ray itself is given a temporary one
    with session:
        # Imported only now, so that a refusal does not wait for Ray to load.
        from .actors import RayWiring
        from .placement import survey

        site = survey(request.config, memory)
        plan = make_plan(request, spec, started, site.hardware, on_ray=True)
        with closing(RayWiring(plan, site, environment)) as wiring:
            yield wiring
