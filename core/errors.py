"""The errors that Rollick raises itself."""


class RefusedError(Exception):
    """A request that cannot be met. The message names the cause and needs no traceback."""


class NotFiniteError(ArithmeticError):
    """A NaN or an infinity appeared. The message names its source."""


class DiskFullError(Exception):
    """A run could not write to its folder. The message says how to go on."""


class GivenUpError(Exception):
    """A part kept failing. Its first error is the cause."""
