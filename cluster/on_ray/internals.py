"""Every use of Ray's private names. An upgrade of Ray can break these, so each has a test."""

import ray


def draining_nodes() -> set[str]:
    """The ids of the nodes that got SIGTERM, or that a cloud is about to take back."""
    return set(ray._private.state.state.get_draining_nodes())
