"""A part on a thread of its own."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from queue import SimpleQueue
from typing import Generic, Protocol, TypeVar

import torch

from ..core.graphs import side_stream
from ..core.metrics import Tally


class Part(Protocol):
    tally: Tally

    def step(self) -> bool: ...

    def close(self) -> None: ...


class _Shift(Enum):
    OFF = auto()
    UNTIL_IDLE = auto()
    ENDLESS = auto()


P = TypeVar("P", bound=Part)
T = TypeVar("T")


class Worker(Generic[P]):
    """Steps its part, and takes calls between two steps. Only its thread touches the part."""

    def __init__(
        self, build: Callable[[], P], device: torch.device, tallies: SimpleQueue[Tally]
    ) -> None:
        self._tallies = tallies
        self._thread = ThreadPoolExecutor(1, "part", _prepare_thread, (device,))
        self._part = self._thread.submit(build)
        self._shift = _Shift.OFF
        self._stepping = False
        self.fault: Exception | None = None

    def call(self, function: Callable[[P], T]) -> T:
        return self._thread.submit(lambda: function(self._part.result())).result()

    def work(self, until_idle: bool = False) -> None:
        """A part that is never idle for good must wait within its step, or it would spin."""
        self._thread.submit(self._begin, _Shift.UNTIL_IDLE if until_idle else _Shift.ENDLESS)

    def rest(self) -> None:
        self._thread.submit(self._begin, _Shift.OFF).result()

    def close(self) -> None:
        self.rest()
        if self._part.exception() is None:
            self.call(lambda part: part.close())
        self._thread.shutdown()

    def _begin(self, shift: _Shift) -> None:
        self._shift = shift
        if not self._stepping:
            self._step()

    def _step(self) -> None:
        self._stepping = False
        if self._shift is _Shift.OFF or self.fault:
            return
        try:
            part = self._part.result()
            self._stepping = part.step() or self._shift is _Shift.ENDLESS
        except Exception as error:
            self.fault = error
            return
        self._tallies.put(part.tally.drain())
        if self._stepping:
            self._thread.submit(self._step)


def _prepare_thread(device: torch.device) -> None:
    torch.set_num_threads(1)
    if device.type == "cuda":  # or an actor's few kernels would queue behind the learner's many
        torch.cuda.set_stream(side_stream())
