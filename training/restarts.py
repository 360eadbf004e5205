"""How often a part may be restarted, and how soon."""

from ..core.errors import NotFiniteError, RefusedError, RestartLimitError

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0
_HEALTHY_SECONDS = 20.0


class Restarts:
    """Counts a part's failures in a row. Good work in between starts the count again."""

    def __init__(self, name: str, limit: int) -> None:
        self._name, self._limit = name, limit
        self._faults: list[Exception] = []
        self._worked_seconds = 0.0
        self._failed_at_step = 0

    def worked(self, seconds: float, env_steps: int) -> None:
        self._worked_seconds += seconds
        if self._worked_seconds >= _HEALTHY_SECONDS and env_steps > self._failed_at_step:
            self.forgive()

    def forgive(self) -> None:
        self._faults.clear()

    def failed(self, fault: Exception, env_steps: int) -> tuple[int, float]:
        """The restart's number, and the seconds to wait for it. Raises if there is to be none."""
        if isinstance(fault, NotFiniteError | RefusedError):  # it would only happen again
            raise fault from None
        self._faults.append(fault)
        self._worked_seconds, self._failed_at_step = 0.0, env_steps
        if (count := len(self._faults)) > self._limit:
            raise RestartLimitError(
                f"{self._name} still failed after recovery.restarts={self._limit} restarts. "
                f"Its first fault is above, and its last was: {headline(fault)}"
            ) from self._faults[0]
        return count, min(_FIRST_PAUSE_SECONDS * 2 ** min(count - 1, 10), _LONGEST_PAUSE_SECONDS)


def headline(fault: Exception) -> str:
    return f"{type(fault).__name__}: {str(fault).partition(chr(10))[0]}"
