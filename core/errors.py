"""The errors that Rollick raises itself."""


class RefusedError(Exception):
    """A request that cannot be met. The message names the cause and needs no traceback."""


class NotFiniteError(ArithmeticError):
    """A NaN or an infinity appeared. The message names its source."""
