"""Rollick: distributed actor-learner reinforcement learning. docs/python.md is the manual."""

from typing import TYPE_CHECKING, Any

from .core.errors import RefusedError
from .core.version import VERSION

if TYPE_CHECKING:
    from .api import Evaluation, Run, load, resume, train

__version__ = VERSION
__all__ = ["Evaluation", "RefusedError", "Run", "load", "resume", "train"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that the command line and Ray's workers start sooner."""
    if name not in __all__:
        raise AttributeError(f"module 'rollick' has no attribute {name!r}")
    from . import api

    return getattr(api, name)
