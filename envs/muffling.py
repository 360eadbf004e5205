"""Keeps an environment that prints at every step from burying the progress, or filling a disk."""

import sys
from typing import Any, ClassVar, TextIO

ALLOWANCE = 8_192  # characters, for each process


class _Muffled:
    left: ClassVar[int] = ALLOWANCE

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if sys.gettrace():  # a debugger speaks through this too
            return self._stream.write(text)
        if (left := _Muffled.left) > 0:
            _Muffled.left -= len(text)
            notice = "\n[The rest of the environment's output is hidden.]\n"
            self._stream.write(text if len(text) < left else text[:left] + notice)
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class Muffling:
    """Wraps calls to environments."""

    def __enter__(self) -> None:
        self._streams = sys.stdout, sys.stderr
        sys.stdout, sys.stderr = map(_Muffled, self._streams)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        sys.stdout, sys.stderr = self._streams
        if isinstance(error, SystemExit):  # the run would end unsaved, and might look successful
            raise RuntimeError(f"the environment called sys.exit({error.code!r})") from error
