"""A plain run listens on loopback only, sends nothing out, and leaves the user's home alone."""

import ipaddress
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

# A test host with a LAN address and a default route, on a link that leads nowhere. It is quiet
# without IPv6, so any packet on the link is the run's.
HOST = """
set -e
ip link set lo up
sysctl -qew net.ipv6.conf.default.disable_ipv6=1
ip link add lan type veth peer name nowhere
ip address add 192.0.2.2/24 dev lan
ip link set lan up
ip link set nowhere up
ip route add default via 192.0.2.1
"$@" || true
echo "packets sent: $(awk '/lan:/ {print $11}' /proc/net/dev)"
"""


def can_make_a_host():
    command = ["unshare", "--net", "bash", "-c", HOST, "bash", "true"]
    return shutil.which("unshare") and subprocess.run(command, capture_output=True).returncode == 0


def listening_addresses(pid):
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        path = Path(f"/proc/{pid}/net/{table}")
        for line in path.read_text().splitlines()[1:] if path.exists() else ():
            _, local, _, state, *_ = line.split()
            if state == "0A":
                words = bytes.fromhex(local.split(":")[0])
                packed = b"".join(words[i : i + 4][::-1] for i in range(0, len(words), 4))
                address = ipaddress.ip_address(socket.inet_ntop(family, packed))
                yield getattr(address, "ipv4_mapped", None) or address


@pytest.mark.skipif(not can_make_a_host(), reason="needs a network namespace")
def test_a_plain_run_keeps_to_itself(rollick, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # Ray is imported first, as a user's environment module might do.
    main = "import ray; from rollick.cli.main import main; raise SystemExit(main())"
    in_host = ("unshare", "--net", "bash", "-c", HOST, "bash", sys.executable, "-c", main)
    environment = {"HOME": str(home), "RAY_USAGE_STATS_ENABLED": "1"}
    run = rollick("train", "cartpole", "eval.solved_score=null", program=in_host, env=environment)
    run.wait_for_steps()

    addresses = list(listening_addresses(run.process.pid))
    assert len(addresses) > 5
    assert [address for address in addresses if not address.is_loopback] == []
    (driver,) = psutil.Process(run.process.pid).children()
    driver.terminate()
    run.process.wait()
    assert "packets sent: 0\n" in run.out
    assert list(home.iterdir()) == []
