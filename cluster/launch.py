"""Starts or resumes a run on the backend that was asked for."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..core import clock
from ..core.config.settings import Settings
from ..core.specs import EnvSpec
from ..training.callbacks import Callback
from ..training.coordinator import Backend
from ..training.driver import Driver, OpenBackend, Outcome
from ..training.hardware import available_memory, usable_cores
from ..training.inline import InlineBackend
from ..training.planning import Hardware, local_plan, make_plan
from ..training.requests import Request
from ..training.threaded import ThreadedBackend
from .hooks import run_hooks
from .session import callers_ray, ray_session


def train(
    request: Request,
    out: Path | None = None,
    local: bool = False,
    address: str | None = None,
    started: float | None = None,
    callbacks: Sequence[Callback] = (),
) -> Outcome:
    return _driver(local, address, started, callbacks).train(request, out)


def resume(
    path: Path,
    overrides: Settings,
    local: bool = False,
    address: str | None = None,
    started: float | None = None,
    callbacks: Sequence[Callback] = (),
) -> Outcome:
    return _driver(local, address, started, callbacks).resume(path, overrides)


@contextmanager
def local_backend(request: Request, spec: EnvSpec, started: float, *_: object) -> Iterator[Backend]:
    with ExitStack() as cleanup:
        plan = local_plan(request, spec, started)
        yield (ThreadedBackend if plan.threaded else InlineBackend)(plan, cleanup)


@contextmanager
def ray_backend(
    address: str | None,
    request: Request,
    spec: EnvSpec,
    started: float,
    waiting: Callable[[str], None] | None = None,
) -> Iterator[Backend]:
    """Given `waiting`, a run that does not fit queues, and keeps telling it what is missing."""
    memory, joined = None, bool(address) or callers_ray()
    if not joined:
        cores, memory = usable_cores(), available_memory()
        make_plan(request, spec, started, Hardware(cores, cores, memory), on_ray=True)  # may refuse
    with ray_session(address) as environment:
        # These import Ray, which neither a refusal nor a local run should wait for.
        from .backend import RayBackend
        from .placement import queue, reserve

        if waiting:
            reservation = queue(request, spec, started, waiting)
        else:
            reservation = reserve(request, spec, started, memory)
        with RayBackend(reservation, environment, joined) as backend:
            yield backend


def _driver(
    local: bool, address: str | None, started: float | None, callbacks: Sequence[Callback]
) -> Driver:
    flags = ["--local"] if local else ["--address", address] if address else []
    on_ray = partial(ray_backend, address or os.environ.get("RAY_ADDRESS"))
    backend: OpenBackend = local_backend if local else on_ray
    return Driver(backend, flags, run_hooks(), started or clock.now(), callbacks)
