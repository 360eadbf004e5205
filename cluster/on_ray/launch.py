"""From a request to a Ray wiring, and back to nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ...core.loading import Request
from ...core.types import EnvSpec
from ..hardware import available_memory, usable_cores
from ..planning import Hardware, make_plan
from ..wiring import Wiring
from .session import callers_ray, ray_session


@contextmanager
def ray_wiring(
    request: Request,
    spec: EnvSpec,
    started: float,
    address: str | None,
    waiting: Callable[[str], None] | None = None,
) -> Iterator[Wiring]:
    memory, joined = None, bool(address) or callers_ray()
    if not joined:
        cores, memory = usable_cores(), available_memory()
        make_plan(request, spec, started, Hardware(cores, cores, memory), on_ray=True)  # may refuse
    with ray_session(address) as environment:
        # Imported only now, so that a refusal does not wait for Ray to load.
        from .actors import RayWiring
        from .admission import queue, reserve

        if waiting:
            reservation = queue(request, spec, started, waiting)
        else:
            reservation = reserve(request, spec, started, memory)
        wiring, patient = RayWiring(reservation, environment, elastic=joined), True
        try:
            yield wiring
        except KeyboardInterrupt:
            patient = False
            raise
        finally:
            wiring.close(patient)
