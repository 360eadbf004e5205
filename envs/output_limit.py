"""Keeps an environment that prints at every step from burying the progress, or filling a disk."""

import sys
from typing import Any, ClassVar, TextIO

ALLOWANCE = 8_192  # environments may print this many characters in each process


class _LimitedStream:
    left: ClassVar[int] = ALLOWANCE

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if sys.gettrace():  # a debugger's output must not be hidden
            return self._stream.write(text)
        if (left := _LimitedStream.left) > 0:
            _LimitedStream.left -= len(text)
            notice = "\n[The rest of the environment's output is hidden.]\n"
            self._stream.write(text if len(text) < left else text[:left] + notice)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class OutputLimit:
    """Limits what environments print inside it, and turns their `sys.exit` into an error."""

    def __enter__(self) -> None:
        self._streams = sys.stdout, sys.stderr
        sys.stdout, sys.stderr = map(_LimitedStream, self._streams)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        sys.stdout, sys.stderr = self._streams
        if isinstance(error, SystemExit):  # the run would end unsaved, and might look successful
            raise RuntimeError(f"the environment called sys.exit({error.code!r})") from error
