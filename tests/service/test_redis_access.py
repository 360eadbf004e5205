"""Who can get into the stack's Redis. These use the real entry points and a real Redis."""

import os
import shutil
import subprocess
from contextlib import suppress

import psutil
import pytest
import redis
from ruamel.yaml import YAML

from helpers import ROOT
from plain_cluster import free_ports

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")

# In place of `ray start`: it shows its arguments, uses Redis as Ray would, and stays.
RAY = """#!/bin/sh
exec >&2
echo "arguments: $*"
echo "address: $RAY_REDIS_ADDRESS"
redis-cli -u "redis://$RAY_REDIS_ADDRESS" set written-by ray
echo done
exec sleep 300
"""


class Services:
    def __init__(self, rollick, folder):
        self._rollick, self.secrets, (self.port,) = rollick, folder / "secrets", free_ports(1)
        self.secrets.mkdir()
        (folder / "ray").write_text(RAY)
        (folder / "ray").chmod(0o755)
        self._variables = {
            "ROLLICK_SECRETS": str(self.secrets),
            "RAY_REDIS_ADDRESS": f"127.0.0.1:{self.port}",
            "RAY_TMPDIR": str(folder / "tmp"),
            "PATH": f"{folder}:{os.environ['PATH']}",
        }

    @property
    def password(self):
        return (self.secrets / "redis-password").read_text()

    def client(self, password):
        return redis.Redis("127.0.0.1", self.port, password=password, retry=None)

    def start_redis(self):
        options = ("--bind", "127.0.0.1", "--port", self.port, "--save", "")
        server = self._rollick("serve", "redis", "--", *options, env=self._variables)
        server.wait_for_output("Ready to accept connections")
        return server

    def start_head(self, words=("serve", "node", "--", "ray", "start", "--head"), **variables):
        return self._rollick(*words, env=self._variables | variables)


@pytest.fixture
def services(rollick, tmp_path):
    yield Services(rollick, tmp_path)
    # The entry points start their programs in new sessions, which the fixture `rollick` misses.
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.cwd() == str(tmp_path):
                process.kill()


@pytest.mark.parametrize("under_kuberay", [False, True])
def test_ray_uses_redis_with_no_password_among_its_arguments(services, under_kuberay):
    services.start_redis()
    if under_kuberay:
        cluster = YAML(typ="safe").load(ROOT / "deploy/kuberay/ray-cluster.yaml")
        (container,) = cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
        head = services.start_head(
            container["command"][3:],
            REDIS_PASSWORD=services.password,
            KUBERAY_GEN_RAY_START_CMD="ray start --head --redis-password=$REDIS_PASSWORD",
        )
    else:
        head = services.start_head()
    head.wait_for(lambda: "done" in head.err)
    assert "arguments: start --head" in head.err
    assert services.password not in head.err
    assert services.client(services.password).get("written-by") == b"ray"


def test_the_address_that_ray_uses_serves_no_other_process(services):
    services.start_redis()
    head = services.start_head()
    head.wait_for(lambda: "done" in head.err)
    address = head.err.split("address: ")[1].split()[0]
    assert address.startswith("127.0.0.1:")
    command = ["redis-cli", "-u", f"redis://{address}", "set", "written-by", "another"]
    assert subprocess.run(command, capture_output=True).returncode
    assert services.client(services.password).get("written-by") == b"ray"


def test_the_head_waits_for_a_redis_that_is_restarting(services):
    server = services.start_redis()
    server.process.terminate()
    server.ends_with(0)
    head = services.start_head()
    head.wait_for(lambda: "address" in head.err)
    services.start_redis()
    head.wait_for(lambda: "done" in head.err)
    assert services.client(services.password).get("written-by") == b"ray"


def test_a_wrong_password_is_reported_and_not_shown(services):
    services.start_redis()
    (services.secrets / "redis-password").write_text("not-the-password")
    head = services.start_head()
    head.wait_for(lambda: "done" in head.err)
    assert "Redis refused the password" in head.err
    assert "not-the-password" not in head.out + head.err


@pytest.mark.parametrize("address", ["redis", "127.0.0.1:port", "rediss://127.0.0.1:6379"])
def test_an_address_that_cannot_be_used_is_refused(services, address):
    (services.secrets / "redis-password").write_text("any")
    assert "should be HOST:PORT" in services.start_head(RAY_REDIS_ADDRESS=address).ends_with(2).err


def test_an_upgrade_replaces_the_password_that_ps_showed_once_and_keeps_the_token(services):
    token, shown = "1a" * 32, "2b" * 32
    (services.secrets / "token").write_text(token)
    (services.secrets / "redis-password").write_text(shown)
    server = services.start_redis()
    with pytest.raises(redis.AuthenticationError):
        services.client(shown).ping()
    password = services.password
    assert (services.secrets / "redis-password").stat().st_mode & 0o077 == 0

    server.process.terminate()
    server.ends_with(0)
    services.start_redis()
    assert services.client(password).ping()
    assert (services.secrets / "token").read_text() == token
