"""One small `ray start`, on loopback, that knows nothing of Rollick but that it is installed."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

from helpers import Command, wait_until

BIN = Path(sys.executable).parent


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def plain_cluster(folder, **variables):
    """Gives its runs folder, its head's address, and the variables that a client needs."""
    port, dashboard, agent = free_ports(3)
    client = {
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
    }
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    with tempfile.TemporaryDirectory(prefix="ray-") as short:  # its sockets' paths have a limit
        variables |= {
            "HOME": str(folder),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PIP_NO_INDEX": "1",
            "RAY_TMPDIR": short,
            "RAY_AUTH_TOKEN": client["RAY_AUTH_TOKEN"],
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        ports = (f"--port={port}", f"--dashboard-port={dashboard}")
        sizes = ("--num-cpus=2", f"--memory={2**30}", f"--object-store-memory={2**28}")
        words = ("start", "--head", "--block", *ports, f"--dashboard-agent-listen-port={agent}")
        head = Command(
            (*words, *sizes), folder, variables | {"PYTHONUNBUFFERED": "1"}, [BIN / "ray"]
        )
        try:
            head.wait_for_output("block forever")
            runs, address = folder / "rollick-runs", f"127.0.0.1:{port}"
            yield SimpleNamespace(runs=runs, address=address, client=client)
        finally:
            head.kill()


@contextmanager
def redis_server(folder):
    """Gives its URL."""
    (port,) = free_ports(1)
    words = ("--bind", "127.0.0.1", "--port", port, "--save", "")
    server = Command(words, folder, program=["redis-server"])
    try:
        ping = ["redis-cli", "-p", str(port), "ping"]
        wait_until(lambda: b"PONG" in subprocess.run(ping, capture_output=True).stdout)
        yield f"redis://127.0.0.1:{port}"
    finally:
        server.kill()
