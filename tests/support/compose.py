"""Runs docker-compose.yml without Docker: each container is a process in namespaces of its own.

The "image" is this machine's files, or the root that `dockerfile.py` built, if ROLLICK_TEST_IMAGE
names one. Only with the latter do services run as the image's user.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

import dockerfile
from helpers import ROOT, SUPPORT, wait_until

IMAGE = os.environ.get("ROLLICK_TEST_IMAGE")
NETWORK = "198.51.100"
ENTER = ("--net", "--mount", "--pid", "--uts", "--root", "--wd")
# Process 1, as `init: true` gives: it reaps orphans, and passes SIGTERM on to the command alone.
INIT = """
"$@" & child=$!
trap 'kill -TERM $child' TERM
while kill -0 $child 2>/dev/null; do wait $child; code=$?; done
exit $code
"""


def can_make_containers():
    command = ["unshare", "--net", "--pid", "--fork", "--mount-proc", "ip", "link", "add", "br0"]
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip", "redis-server", "curl")))
    return (
        tools and not subprocess.run([*command, "type", "bridge"], capture_output=True).returncode
    )


def read_services():
    text = (ROOT / "docker-compose.yml").read_text()
    text = re.sub(r"\$\$|\$\{\w+:-([^}]*)\}", lambda match: match[1] or "$", text)
    return YAML(typ="safe").load(text)["services"]


def has_left_our_network(process):
    return Path(f"/proc/{process.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()


class Container:
    def __init__(self, stack, service, number):
        self.stack, self.service, self.name = stack, service, f"{service}-{number}"
        self.settings = stack.services[service]
        self.folder = stack.folder / self.name
        self.process = self.address = None
        self.wanted, self.starts = False, 0
        (self.folder / "tmp").mkdir(parents=True)
        (self.folder / "tmp").chmod(0o1777)
        shutil.copytree(stack.home, self.folder / "home")
        if IMAGE:
            subprocess.run(
                ["chown", "-R", dockerfile.last("USER"), self.folder / "home"], check=True
            )
        path = dockerfile.DEBIAN_PATH
        path = path if IMAGE else f"{Path(sys.executable).parent}:{path}"
        self.environment = dockerfile.image_environment(path) | {"HOME": "/home/rollick"}
        self.environment |= self.settings.get("environment", {})
        if not IMAGE:
            self.environment["PYTHONPATH"] = str(ROOT)

    @property
    def is_running(self):
        return self.process is not None and self.process.poll() is None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        assert self.settings["init"]
        user = ["--userspec", "{0}:{0}".format(dockerfile.last("USER"))] if IMAGE else []
        enter = ["chroot", *user, self.folder / "root", "env", "-C", dockerfile.last("WORKDIR")]
        command = [*enter, "bash", "-c", INIT, "init", *shlex.split(self.settings["command"])]
        script = f'set -e; read go; {self._mounts()}; hostname {self.name}; exec "$@"'
        apart = ["--net", "--uts", "--mount", "--pid", "--fork", "--kill-child"]
        with (self.folder / "log").open("a") as log:
            self.process = psutil.Popen(
                ["unshare", *apart, "bash", "-c", script, "bash", *map(str, command)],
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        wait_until(lambda: has_left_our_network(self.process) and self.process.children())
        (self._init,) = self.process.children()
        self.stack.connect(self)
        self.process.stdin.write(b"\n")
        self.process.stdin.close()
        self.wanted, self.starts = True, self.starts + 1

    def run(self, *words):
        """As `docker compose exec`."""
        user = ["-S", dockerfile.last("USER"), "-G", dockerfile.last("USER")] if IMAGE else []
        command = ["nsenter", "-t", str(self._init.pid), *ENTER, *user, *map(str, words)]
        return subprocess.run(command, env=self.environment, capture_output=True, text=True)

    def is_healthy(self):
        check = self.settings["healthcheck"]
        limit = check["timeout"].removesuffix("s")
        return (
            self.is_running and not self.run("timeout", limit, "sh", "-c", check["test"]).returncode
        )

    def actors(self, kind):
        """The processes of the Ray actors `Rollout`, `Evaluator`, `Learner` or `Replay`."""
        found = []
        with suppress(psutil.NoSuchProcess):
            for process in self.process.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    found += [process] * "".join(process.cmdline()).startswith(f"ray::{kind}Actor")
        return found

    def command_lines(self):
        """What `ps` shows of the container to any user of the host."""
        found = []
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                found.append(" ".join(process.cmdline()))
        return found

    def ask_to_stop(self):
        self.wanted = False
        with suppress(psutil.NoSuchProcess):
            self._init.terminate()

    def await_stop(self):
        """Fails where Docker would have to kill it."""
        self.process.wait(int(self.settings.get("stop_grace_period", "10s").removesuffix("s")))

    def kill(self, for_good=False):
        with self.stack.lock:
            self.wanted = not for_good
            if self.is_running:
                self._init.kill()
                self.process.wait()

    def _mounts(self):
        root, base = self.folder / "root", Path(IMAGE or "/")
        own = {"/tmp": self.folder / "tmp", "/home/rollick": self.folder / "home"}
        volumes = [volume.split(":") for volume in self.settings.get("volumes", ())]
        own |= {target: self.stack.volume(name) for name, target, *_ in volumes}
        skipped = ("tmp", "home", "proc", "dev", "sys", "runs", "data", "secrets")
        shared = {f"/{p.name}": p for p in base.iterdir() if p.is_dir() and p.name not in skipped}
        ours = () if IMAGE else (ROOT, sys.prefix, sys.base_prefix)  # these may be under /tmp
        binds = [*shared.items(), *own.items(), *((p, p) for p in ("/dev", "/sys", *ours))]
        steps = [["mkdir", "-p", f"{root}/proc", f"{root}/runs"]]
        for target, source in binds:
            steps += [["mkdir", "-p", f"{root}{target}"]]
            steps += [["mount", "--rbind", source, f"{root}{target}"]]
        steps += [["mount", "-o", "remount,bind,ro", f"{root}{v[1]}"] for v in volumes if "ro" in v]
        shared_memory = f"size={self.settings.get('shm_size', '64m')}"
        steps += [
            ["mount", "-t", "proc", "proc", f"{root}/proc"],
            ["mount", "-t", "tmpfs", "-o", shared_memory, "shm", f"{root}/dev/shm"],
        ]
        for name in ("hosts", "resolv.conf"):
            steps += [["mount", "--bind", self.stack.folder / name, f"{root}/etc/{name}"]]
        return "; ".join(shlex.join(map(str, step)) for step in steps)


class Stack:
    """Its host is a network namespace too, with a bridge and no way out."""

    def __init__(self, folder):
        self.folder, self.services, self.lock = folder, read_services(), threading.RLock()
        self.home = folder / "home"
        self.home.mkdir()
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        self.containers, self._links = [], 0
        self._host = psutil.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        wait_until(lambda: has_left_our_network(self._host))
        self.on_host = ["nsenter", "-t", str(self._host.pid), "-n"]
        bridge = f"link add bridge0 type bridge\naddress add {NETWORK}.1/24 dev bridge0"
        self._ip(self._host, f"link set lo up\n{bridge}\nlink set bridge0 up")
        (folder / "hosts").touch()
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")  # so a lookup fails at once
        ports = [f"{p}:{name}" for name, s in self.services.items() for p in s.get("ports", ())]
        forward = [sys.executable, SUPPORT / "publish_ports.py", folder / "hosts", *ports]
        self._publisher = psutil.Popen([*self.on_host, *forward])
        self._closed = threading.Event()
        self._restarter = threading.Thread(target=self._restart_the_dead, daemon=True)
        self._restarter.start()

    def __getitem__(self, service):
        return [container for container in self.containers if container.service == service]

    def volume(self, name):
        path = self.folder / "volumes" / name
        if not path.exists():
            path.mkdir(parents=True)
            if IMAGE:
                os.chown(path, int(dockerfile.last("USER")), int(dockerfile.last("USER")))
        return path

    def up(self, **scale):
        """As `docker compose up --wait`."""
        for tier in self._tiers():
            for service in tier:
                usual = self.services[service].get("deploy", {}).get("replicas", 1)
                for number in range(len(self[service]), scale.get(service, usual)):
                    self.containers.append(Container(self, service, number + 1))
                with self.lock:
                    for container in self[service][: scale.get(service, usual)]:
                        if not container.is_running:
                            container.start()
            for container in (c for service in tier for c in self[service] if c.wanted):
                wait_until(container.is_healthy, 180, pause=1)

    def stop(self):
        """As `docker compose stop`: a service goes before those that it depends on."""
        for tier in reversed(self._tiers()):
            running = [c for service in tier for c in self[service] if c.is_running]
            for container in running:
                container.ask_to_stop()
            for container in running:
                container.await_stop()

    def close(self):
        self._closed.set()
        self._restarter.join()
        for container in self.containers:
            container.kill(for_good=True)
        for process in (self._publisher, self._host):
            process.kill()
            process.wait()

    def connect(self, container):
        """As with Docker, it gets the lowest free address, which may not be the one that it had."""
        others = [c for c in self.containers if c.is_running and c is not container]
        number = min(set(range(2, 99)) - {int(c.address.rpartition(".")[2]) for c in others})
        container.address, self._links = f"{NETWORK}.{number}", self._links + 1
        link, peer = f"link{self._links}", f"name eth0 address 02:42:00:00:00:{number:02x}"
        pair = f"link add {link} type veth peer {peer} netns {container.process.pid}"
        self._ip(self._host, f"{pair}\nlink set {link} master bridge0 up")
        address = f"address add {container.address}/24 dev eth0\nlink set eth0 up"
        self._ip(container.process, f"link set lo up\n{address}\nroute add default via {NETWORK}.1")
        lines = [f"{c.address} {c.name} {c.service}" for c in (*others, container)]
        with (self.folder / "hosts").open("r+") as hosts:  # in place: containers have it mounted
            hosts.write("\n".join(["127.0.0.1 localhost", *lines, ""]).ljust(4096))

    def _tiers(self):
        tiers, left = [], dict(self.services)
        while left:
            tiers.append([n for n, s in left.items() if not left.keys() & s.get("depends_on", {})])
            left = {name: settings for name, settings in left.items() if name not in tiers[-1]}
        return tiers

    def _restart_the_dead(self):
        while not self._closed.wait(1):
            with self.lock:
                for container in self.containers:
                    policy = container.settings["restart"] == "unless-stopped"
                    if policy and container.wanted and not container.is_running:
                        container.start()

    @staticmethod
    def _ip(process, lines):
        command = ["nsenter", "-t", str(process.pid), "-n", "ip", "-batch", "-"]
        subprocess.run(command, input=lines, text=True, check=True)
