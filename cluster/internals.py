"""Holds every use of Ray's private names. An upgrade of Ray can break these, so each has a test."""

import logging
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
from ray._private import node, ray_constants, services, utils
from ray._raylet import AuthenticationTokenLoader, Config, GcsClient  # type: ignore[attr-defined]
from ray.exceptions import RayError
from ray.runtime_env import RuntimeEnvConfig

if TYPE_CHECKING:
    import grpc  # type: ignore[import-untyped]
    from ray.job_submission import JobSubmissionClient


_INSTALLERS = ("pip", "uv", "conda")
_RESIZE_SECONDS = 5
_UNLIMITED_SECONDS = 24 * 3600


def draining_nodes() -> set[str]:
    """Give the ids of the nodes that got SIGTERM, or that a cloud is about to take back."""
    return set(ray._private.state.state.get_draining_nodes())


def node_resources() -> dict[str, dict[str, float]]:
    """Give what each live node offers now. `ray.nodes` has only what it started with."""
    return dict(ray._private.state.total_resources_per_node())


def resize_node(address: str, node_id: str, resources: Mapping[str, float]) -> bool:
    """Change what a live node offers. False means that more is in use, or the head is away."""
    try:
        client = GcsClient(address=address)
        now = client.resize_raylet_resource_instances(node_id, dict(resources), _RESIZE_SECONDS)
    except (RayError, ValueError):  # the second is for a node that has not registered yet
        return False
    return all(now.get(name) == amount for name, amount in resources.items())


def start_local_ray(
    variables: dict[str, str],
    on_start: Callable[["subprocess.Popen[bytes]"], None],
    temp_dir: Path | None,
    system_config: dict[str, Any],
    **options: Any,
) -> None:
    """Start a Ray whose processes alone get `variables`, and pass each one to `on_start`.

    `ray.init` has no way to do either, so the class that it starts processes with is replaced.
    """

    def start(command: list[str], env: dict[str, str], **rest: Any) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(command, env=env | variables, **rest)
        on_start(process)
        return process

    with (
        _replaced(services, "ConsolePopen", start),
        # Outside Linux, Ray's own reaper would kill the caller's whole process group.
        _replaced(services, "start_reaper", lambda fate_share: None),
        # One node needs no autoscaler, dashboard or relay of logs, and each takes a second to load.
        _replaced(node.Node, "start_monitor", lambda *_: None),
        _replaced(node.Node, "start_api_server", lambda *_, **__: None),
        _replaced(node.Node, "start_log_monitor", lambda *_: None),
        _replaced(utils, "get_dashboard_dependency_error", ImportError),  # for a minimal agent
    ):
        folder = temp_dir and str(temp_dir)
        ray.init("local", _temp_dir=folder, _system_config=system_config, **options)


def disconnect() -> None:
    """Disconnect without stopping Ray. `ray.shutdown` would send each process SIGTERM and wait."""
    ray._private.worker._global_node = None
    ray.shutdown()


@contextmanager
def loopback_only() -> Iterator[None]:
    """Make a Ray that is started inside use the loopback address, however Ray was imported."""
    with _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def using_token(token: str) -> Iterator[None]:
    """Authenticate this process with `token`, and keep the token out of `os.environ`."""
    loader, name = AuthenticationTokenLoader.instance(), "RAY_AUTH_TOKEN"
    with ExitStack() as cleanup:
        cleanup.callback(loader.reset_cache)
        loader.reset_cache()
        os.putenv(name, token)  # Ray reads it once, and keeps it
        try:
            loader.has_token(ignore_auth_mode=True)
        finally:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)
        yield


def reread_settings() -> None:
    """Make Ray reread the `RAY_` variables, which it otherwise reads only when it is imported."""
    Config.initialize("")


def running_head() -> str:
    """Give the host and port that `ray.init("auto")` finds, or raise `ConnectionError`."""
    return str(services.canonicalize_bootstrap_address("auto"))


def head_channel(address: str, send_token: bool) -> "grpc.Channel":
    """Open a gRPC channel with Ray's own settings for TLS and proxies."""
    from ray._private.authentication import authentication_utils
    from ray._private.grpc_utils import init_grpc_channel

    with _replaced(authentication_utils, "is_token_auth_enabled", lambda: send_token):
        return init_grpc_channel(address, ray_constants.GLOBAL_GRPC_OPTIONS)


def install_attempts() -> int:
    """Give the number of times that a node tries to install a job's packages."""
    from ray._private.runtime_env.agent import runtime_env_consts

    return int(runtime_env_consts.RUNTIME_ENV_RETRY_TIMES)


def job_client(address: str, timeout: Callable[[str], float]) -> "JobSubmissionClient":
    """Make a job client with a `timeout` for each endpoint. Ray's own would wait for ever."""
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
            return super()._do_request(method, endpoint, timeout=timeout(endpoint), **options)

    for name in ("dashboard", "dashboard.modules.dashboard_sdk", "_private.runtime_env.packaging"):
        logging.getLogger(f"ray.{name}").setLevel(logging.ERROR)
    return Client(address)


def upload_package(client: "JobSubmissionClient", uri: str, package: Path) -> None:
    """Put a zip file on the cluster under `uri`, unless it is there already."""
    if not client._package_exists(uri):
        client._upload_package(uri, str(package), False, is_file=True)


def uploaded_package(uri: str) -> bytes:
    """Download the zip file behind `uri`. Only a job can do so, and only while it runs."""
    package: bytes = GcsClient(address=os.environ["RAY_ADDRESS"]).internal_kv_get(uri.encode())
    return package


@contextmanager
def _replaced(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def install_seconds(runtime_env: Mapping[str, Any]) -> float:
    """Give a node's time to install a job's packages, over all attempts. It is 0 without any."""
    if not any(runtime_env.get(installer) for installer in _INSTALLERS):
        return 0.0
    config = {**RuntimeEnvConfig.default_config(), **(runtime_env.get("config") or {})}
    seconds = config["setup_timeout_seconds"]
    return float(_UNLIMITED_SECONDS if seconds == -1 else seconds * install_attempts())
