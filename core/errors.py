"""Defines the errors that Rollick raises itself."""


class RefusedError(Exception):
    """A request cannot be met. The message names the cause and needs no traceback."""


class SpaceError(RefusedError, ValueError):
    """An observation or an action mask cannot be read as its space declares it."""


class RenderError(RefusedError):
    """An environment failed to render."""


class NotFiniteError(ArithmeticError):
    """A NaN or an infinity appeared. The message names its source."""


class DiskFullError(Exception):
    """A run could not write to its folder. The message says how to go on."""


class FolderLostError(Exception):
    """A live run's folder was deleted or moved."""


class RestartLimitError(Exception):
    """A part kept failing. Its first error is the cause."""


class ShortageError(RefusedError):
    """The cluster has too few CPUs or GPUs. A job waits for more."""


class StalledError(Exception):
    """A part is alive, but makes no progress."""


class DiedError(Exception):
    """A part's process ended."""


class NodeLostError(Exception):
    """The node with the learner and the replay has gone, or is about to."""
