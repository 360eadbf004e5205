"""Drives docker-compose.yml on a real engine, as a project of its own, with ports of its own."""

import json
import os
import secrets
import shutil
import signal
import subprocess
from pathlib import Path

from helpers import ROOT
from plain_cluster import free_ports


def has_engine():
    """The tests read the volumes and signal the containers' processes, which takes root."""
    if not shutil.which("docker") or os.geteuid():
        return False
    checks = (["docker", "info"], ["docker", "compose", "version"])
    return not any(subprocess.run(check, capture_output=True).returncode for check in checks)


def docker(*words):
    result = subprocess.run(["docker", *map(str, words)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


class Container:
    def __init__(self, name):
        self.name = name

    @property
    def facts(self):
        return json.loads(docker("inspect", self.name))[0]

    @property
    def address(self):
        (network,) = self.facts["NetworkSettings"]["Networks"].values()
        return network["IPAddress"]

    def run(self, *words):
        command = ["docker", "exec", self.name, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True)

    def command_lines(self):
        """What `ps` shows of the container to any user of the host."""
        script = 'for f in /proc/[0-9]*/cmdline; do tr "\\0" " " <"$f"; echo; done 2>/dev/null'
        return self.run("sh", "-c", script).stdout.splitlines()

    def actors(self, kind):
        return [line for line in self.command_lines() if line.startswith(f"ray::{kind}Actor")]

    def crash(self):
        """Docker restarts it after this. It would take `docker kill` for a user's stop."""
        os.kill(self.facts["State"]["Pid"], signal.SIGKILL)

    def remove(self):
        docker("rm", "--force", self.name)


class Stack:
    """BASE_IMAGE and TORCH_LINKS reach the build from the environment, as they do for a user."""

    def __init__(self, **variables):
        self.name, (jobs_port, tensorboard_port) = f"rollick-{secrets.token_hex(4)}", free_ports(2)
        self.job_server = f"http://127.0.0.1:{jobs_port}"
        self.tensorboard = f"http://127.0.0.1:{tensorboard_port}"
        ports = {"ROLLICK_JOBS_PORT": jobs_port, "ROLLICK_TENSORBOARD_PORT": tensorboard_port}
        self._environment = os.environ | {k: str(x) for k, x in (ports | variables).items()}
        self.compose("build")

    def __getitem__(self, service):
        return [each for each in self.containers if f"-{service}-" in each.name]

    @property
    def containers(self):
        return [Container(n) for n in sorted(self.compose("ps", "--format", "{{.Name}}").split())]

    def compose(self, *words):
        command = ["docker", "compose", "--project-name", self.name, *words]
        options = {"cwd": ROOT, "env": self._environment, "capture_output": True, "text": True}
        result = subprocess.run(command, **options)
        assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
        return result.stdout

    def up(self, workers=2):
        self.compose("up", "--wait", "--scale", f"worker={workers}")

    def volume(self, name):
        where = docker("volume", "inspect", "--format", "{{.Mountpoint}}", f"{self.name}_{name}")
        return Path(where.strip())

    def client_environment(self):
        token = self["head"][0].run("cat", "/secrets/token").stdout
        return {"RAY_AUTH_TOKEN": token, "RAY_API_SERVER_ADDRESS": self.job_server}

    def close(self):
        self.compose("down", "--volumes", "--timeout", "0")
