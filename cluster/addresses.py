"""Checks a cluster's address before Ray gets it, since Ray would retry a wrong one for minutes."""

import os
from urllib.parse import urlsplit

from ..core.errors import RefusedError

DEFAULT_JOB_SERVER = "http://127.0.0.1:8265"
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
CONTACT_SECONDS = 10
"""A head or a job server has this long to give its first answer."""


def find_head(address: str, seconds: float = CONTACT_SECONDS) -> str:
    """Return the host and port of the Ray head at `address`, once it has answered."""
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # as in `ray.init`
    if address != "auto":
        _check_head_form(address)
    from . import internals

    try:
        head = internals.running_head() if address == "auto" else address
    except ConnectionError as error:
        raise RefusedError("the address is auto, and no Ray is running on this machine") from error
    # The token goes only to what has shown itself to be a head that wants one.
    if not _admits(head, seconds, send_token=False) and not _admits(head, seconds, send_token=True):
        raise RefusedError(f"the Ray head at {head} needs the cluster's token in RAY_AUTH_TOKEN")
    return head


def find_job_server(address: str | None) -> str:
    """Return a job server's URL, or the address of a head that can name its job server."""
    named = os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS")
    address = address or named or DEFAULT_JOB_SERVER
    if "://" not in address and address.endswith(":8265"):
        address = f"http://{address}"
    scheme, host, _ = _split(address)
    if address == "auto" or _is_host_and_port(address):
        return find_head(address)
    if scheme == "ray" and host:
        raise RefusedError(
            f"{address} is a Ray Client address, and this command needs the cluster's job server, "
            f"such as --address http://{host}:8265"
        )
    if scheme not in ("http", "https") or not host:
        raise RefusedError(f"{address!r} is not a job server's address, such as http://HOST:8265")
    return address


def _admits(head: str, seconds: float, send_token: bool) -> bool:
    """Make a call that only a head can answer. Give False if the token is missing or wrong."""
    import grpc  # type: ignore[import-untyped]
    from ray.exceptions import AuthenticationError

    from .internals import head_channel

    try:
        with head_channel(head, send_token) as channel:
            ask = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
            ask(b"", timeout=seconds, wait_for_ready=True)
    except AuthenticationError:  # this process has no token
        return False
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.UNAUTHENTICATED:
            return False
        raise RefusedError(
            f"no Ray head answers at {head}. A head's port is usually 6379, and a job server's "
            f"address starts with http://"
        ) from error
    return True


def _check_head_form(address: str) -> None:
    scheme, host, _ = _split(address)
    if host and scheme in ("ray", "http", "https"):
        kind = "a Ray Client" if scheme == "ray" else "a job server's"
        server = f"http://{host}:8265" if scheme == "ray" else address
        raise RefusedError(
            f"{address} is {kind} address, which cannot drive a run. On a node of the cluster, "
            f"give the head's, such as {host}:6379. From elsewhere, use: "
            f"rollick submit --address {server}"
        )
    if not _is_host_and_port(address):
        raise RefusedError(f"{address!r} is not a Ray head's address: give HOST:PORT, or auto")


def _is_host_and_port(address: str) -> bool:
    _, host, port = _split(address)
    return bool(host and port) and address.lower() == f"{host}:{port}"


def _split(address: str) -> tuple[str, str, int | None]:
    """Return the scheme, the host and the port. All are empty if the address is malformed."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return "", "", None
    if not address.isprintable() or " " in address:
        return "", "", None
    return parts.scheme, f"[{host}]" if ":" in host else host, port


def in_ray_job() -> bool:
    return bool(os.environ.get(JOB_VARIABLE))
