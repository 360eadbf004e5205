"""A run on Ray leaves its caller's process alone, and copes with the machine's habits."""

import json
import os
import re
import sys
import textwrap

import psutil
import pytest

from helpers import summary_of, wait_until

slow = pytest.mark.slow
SHORT = ("train", "cartpole", "--steps", 300, "eval.clips=0", "--out", "run")

# The caller starts children of its own from before Ray starts until after it has shut down.
BUSY_CALLER = """
import ctypes, json, os, signal, subprocess, sys, threading
import psutil, rollick

children, seen, done = [], {}, threading.Event()
before = dict(os.environ)
WAITS = ["sh", "-c", 'read line; exit 7']

def start_children():
    while not done.wait(0.05):
        children.append(subprocess.Popen(WAITS, stdin=subprocess.PIPE))
        seen.update(os.environ.items() - before.items())
        subreaper = ctypes.c_int()
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(37, ctypes.byref(subreaper), 0, 0, 0)  # PR_GET_CHILD_SUBREAPER
        if subreaper.value:
            seen["subreaper"] = "yes"

def on_sigterm(*_):
    pass

signal.signal(signal.SIGTERM, on_sigterm)
thread = threading.Thread(target=start_children)
thread.start()
try:
    rollick.train("cartpole", {"eval.clips": 0}, steps=300)
finally:
    done.set()
    thread.join()
others = {p.pid for p in psutil.Process().children()} - {child.pid for child in children}
for child in children:
    child.stdin.close()
print(json.dumps({
    "codes": [child.wait() for child in children],
    "others": list(others),
    "seen": list(seen),
    "left": list(dict(os.environ.items() ^ before.items())),
    "handler": signal.getsignal(signal.SIGTERM) is on_sigterm,
}))
"""


def python(rollick, tmp_path, source, **variables):
    (tmp_path / "script.py").write_text(textwrap.dedent(source))
    return rollick("script.py", program=[sys.executable], env=variables)


@slow
def test_a_callers_children_variables_and_handler_are_left_alone(rollick, tmp_path):
    script = python(rollick, tmp_path, BUSY_CALLER).ends_with(0)
    found = json.loads(script.out.splitlines()[-1])
    assert set(found["codes"]) == {7}
    assert found["others"] == script.processes() == []
    # Ray sets these itself, as it is imported and as it starts.
    rays_own = {"RAY_CLIENT_MODE", "RAY_USAGE_STATS_ENABLED", "PYTHONBREAKPOINT"}
    pygames = ("SDL_", "PYGAME_")
    assert {name for name in found["seen"] if not name.startswith(pygames)} <= rays_own
    assert not {"RAY_USAGE_STATS_ENABLED", "PYTHONBREAKPOINT"} & set(found["left"])
    assert found["handler"]


def test_a_child_of_the_caller_gets_no_token_and_outlives_the_session(rollick, tmp_path):
    source = """
        import subprocess, ray
        from rollick.cluster.session import ray_session
        with ray_session(None):
            assert ray.get(ray.remote(lambda: 3).remote()) == 3
            child = subprocess.Popen(["sh", "-c", "read line; exit 7"], stdin=subprocess.PIPE)
            print(subprocess.getoutput("echo token=$RAY_AUTH_TOKEN mode=$RAY_AUTH_MODE"))
        child.stdin.close()
        print(child.wait())
    """
    script = python(rollick, tmp_path, source, RAY_AUTH_TOKEN="theirs").ends_with(0)
    assert script.out.splitlines() == ["token=theirs mode=", "7"]
    assert script.processes() == []


@slow
@pytest.mark.parametrize("fate_sharing", [True, False], ids=["linux", "as-on-macos"])
def test_a_killed_caller_takes_ray_with_it_and_nothing_else(rollick, tmp_path, fate_sharing):
    """One child is a fork, which inherits every pipe. Both are started while Ray starts."""
    source = f"""
        import os, subprocess, time, ray
        from rollick.cluster.session import ray_session
        ray._private.utils.detect_fate_sharing_support = lambda: {fate_sharing}
        init, children = ray.init, []

        def init_beside_children(*args, **options):
            children.append(subprocess.Popen(["sleep", "100"]).pid)
            if not (fork := os.fork()):
                time.sleep(100)
                os._exit(0)
            children.append(fork)
            init(*args, **options)

        ray.init = init_beside_children
        with ray_session(None):
            print(*children, "started", flush=True)
            time.sleep(100)
    """
    script = python(rollick, tmp_path, source)
    script.wait_for_output("started")
    children = {psutil.Process(int(pid)) for pid in script.out.split()[:2]}
    assert "raylet" in [process.name() for process in script.processes()]
    script.process.kill()
    wait_until(lambda: set(script.processes()) <= children, 20)
    assert set(script.processes()) == children


@slow
def test_a_private_ray_wants_its_token_though_the_caller_turned_tokens_off(rollick, tmp_path):
    source = """
        import os, ray
        from rollick.cluster.session import ray_session
        for _ in range(2):
            with ray_session(None):
                print(ray.get(ray.remote(lambda: os.environ["RAY_AUTH_MODE"]).remote()))
        print(os.environ["RAY_AUTH_MODE"])
    """
    script = python(rollick, tmp_path, source, RAY_AUTH_MODE="disabled").ends_with(0)
    assert script.out.split() == ["token", "token", "disabled"]


@slow
@pytest.mark.parametrize(
    ("variable", "kind"),
    [("TMPDIR", "long"), ("RAY_TMPDIR", "long"), ("TMPDIR", "unwritable"), ("TMPDIR", "relative")],
)
def test_any_temporary_folder_will_do(rollick, tmp_path, variable, kind):
    long = tmp_path / ("x" * 90)
    long.mkdir()
    folder = {"long": str(long), "unwritable": f"{os.devnull}/missing", "relative": "tmp"}[kind]
    assert rollick(*SHORT, env={variable: folder}).ends_with(0).err == ""
    assert summary_of(tmp_path / "run")["env_steps"] == 300


def limited(flags):
    return ("bash", "-c", f'ulimit {flags} && exec "$@"', "bash", sys.executable, "-m", "rollick")


def test_too_few_open_files_are_refused(rollick, tmp_path):
    run = rollick(*SHORT, program=limited("-n 64"))
    assert run.process.wait(60) == 2
    (line,) = run.err.splitlines()
    assert "the limit here is 64" in line
    assert not (tmp_path / "run").exists()


@slow
@pytest.mark.parametrize("way", ["a low soft limit", "the limit that is asked for", "--local"])
def test_few_open_files_can_be_enough(rollick, tmp_path, way):
    if way == "a low soft limit":
        run = rollick(*SHORT, program=limited("-Sn 64"))
    elif way == "--local":
        run = rollick(*SHORT, "--local", program=limited("-n 64"))
    else:
        refusal = rollick(*SHORT, program=limited("-n 64")).ends_with(2).err
        asked = re.search(r"at least (\d+)", refusal)[1]
        run = rollick(*SHORT, "--actors", 4, program=limited(f"-n {asked}"))
    assert run.ends_with(0).err == ""
    assert summary_of(tmp_path / "run")["env_steps"] == 300
