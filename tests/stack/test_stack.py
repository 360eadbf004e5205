"""The services of docker-compose.yml, each on a host of its own. The tests share one stack."""

import json
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlencode

import pytest

from compose import Stack, can_make_containers
from helpers import checkpoint_of, saved_steps, status_of, summary_of, wait_until, write_project

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not can_make_containers(), reason="needs root, namespaces and redis-server"),
]
JOB_SERVER = "http://127.0.0.1:8265"
STEPS = 16_000  # at a millisecond each, so that a fault always finds the run unfinished


@pytest.fixture(scope="module")
def started_stack(tmp_path_factory):
    stack = Stack(tmp_path_factory.mktemp("stack"))
    try:
        stack.up()
        yield stack
    finally:
        stack.close()


@pytest.fixture
def stack(started_stack):
    started_stack.up()
    yield started_stack
    for container in started_stack.containers:
        print(f"--- {container.name}\n{container.log[-1500:]}")


@pytest.fixture
def client(stack, rollick):
    """Runs a command on the stack's host, with the token got as the docs say."""
    token = stack["head"][0].run("cat", "/secrets/token").stdout

    def run(name, *words, token=token):
        program = [*stack.on_host, Path(sys.executable).with_name(name)]
        return rollick(*words, program=program, env={"RAY_AUTH_TOKEN": token, "PYTHONPATH": ""})

    return run


@pytest.fixture
def under_way(stack, client, tmp_path):
    """Submits a user's environment, and waits for a checkpoint with some training in it."""

    def submit(name, *words, steps=STEPS):
        write_project(tmp_path, step_seconds=0.001)
        quick = ("recovery.checkpoint_seconds=2", "eval.period_steps=1e9", "--steps", steps)
        quick += ("env.processes=false",)  # so that its steps stay a millisecond apart
        client(
            "rollick", "submit", "corridor.py:Corridor", "--out", name, *quick, *words
        ).ends_with(0)
        run = stack.volume("runs") / name
        wait_until(lambda: saved_steps(run) > 1000, 180)
        return run

    return submit


def curl(stack, url, *options):
    command = [*stack.on_host, "curl", "-s", *options, url]
    return subprocess.run(command, capture_output=True, text=True).stdout


def curve(stack, run, tag):
    query = urlencode({"run": run, "tag": tag})
    points = curl(stack, f"http://127.0.0.1:6006/data/plugin/scalars/scalars?{query}", "-f")
    return [value for _, _, value in json.loads(points or "[]")]


def await_finish(run):
    wait_until(lambda: status_of(run).get("state") == "finished", 300)
    return (run / "train.log").read_text()


def assert_finishes_whole(run):
    log, summary = await_finish(run), summary_of(run)
    assert (summary["env_steps"], summary["score"]["mean_return"]) == (STEPS, 5)
    assert summary["replay_size"] > STEPS / 2
    return log


def listed(client):
    rows = json.loads(client("rollick", "runs", "--json").ends_with(0).out)
    return {row["name"]: row for row in rows}


def worker_with(stack, kind):
    return next(worker for worker in stack["worker"] if worker.actors(kind))


def test_the_demo_learns_in_tensorboard(stack):
    def is_rising():
        scores = curve(stack, "demo", "score/train")
        return scores and scores[-1] > 2 * scores[0]

    wait_until(is_rising, pause=1)
    await_finish(stack.volume("runs") / "demo")
    assert summary_of(stack.volume("runs") / "demo")["stop_reason"] == "solved"


def test_no_token_and_a_wrong_token_are_refused(stack, client):
    code = ("-o", "/dev/null", "-w", "%{http_code}", "-d", '{"entrypoint": "true"}')
    assert curl(stack, f"{JOB_SERVER}/api/jobs/", *code) == "401"
    assert curl(stack, f"{JOB_SERVER}/api/jobs/", *code, "-H", "Authorization: Bearer no") == "403"
    for token in ("", "wrong"):
        refused = client("rollick", "submit", "cartpole", token=token).ends_with(2)
        assert "docker compose exec -T head cat /secrets/token" in refused.err
    assert "NOAUTH" in stack["worker"][0].run("redis-cli", "-h", "redis", "ping").stdout


def test_what_ps_shows_on_the_host_lets_nobody_in(stack, client):
    await_finish(stack.volume("runs") / "demo")
    job = client("rollick", "submit", "gridworld", "--out", "watched", "--follow")
    seen = set()

    def has_ended():
        seen.update(line for container in stack.containers for line in container.command_lines())
        return job.process.poll() is not None

    wait_until(has_ended, pause=0.2)
    job.ends_with(0)
    assert any("gcs_server" in line and "--redis_port" in line for line in seen)
    secrets = [path.read_text() for path in stack.volume("secrets").iterdir()]
    assert [line for line in seen if any(secret in line for secret in secrets)] == []

    (port,) = {port for line in seen for port in re.findall(r"--redis_port=(\d+)", line)}

    def ping(address, port):
        command = [*stack.on_host, "redis-cli", "-h", address, "-p", port, "ping"]
        return subprocess.run(command, capture_output=True, text=True)

    assert "NOAUTH" in ping(stack["redis"][0].address, "6379").stdout
    assert "refused" in ping(stack["head"][0].address, port).stderr


def test_four_jobs_at_once_submitted_both_ways_all_finish(stack, client):
    words = ("gridworld", "--steps", 3000, "eval.solved_score=null", "--actors", 2)
    plainly = ("job", "submit", "--address", JOB_SERVER, "--", "rollick", "train")
    jobs = [client("ray", *plainly, *words, "--out", f"plain {i}") for i in (1, 2)]
    jobs += [client("rollick", "submit", *words, "--out", f"sent {i}", "--follow") for i in (1, 2)]
    outputs = [job.ends_with(0).out for job in jobs]
    assert sum("Queued: the run needs 3 CPUs" in output for output in outputs) >= 2

    rows = listed(client)
    for name in ("plain 1", "plain 2", "sent 1", "sent 2"):
        score = summary_of(stack.volume("runs") / name)["score"]["mean_return"]
        assert [rows[name][key] for key in ("state", "env_steps", "score")] == [
            "finished",
            3000,
            score,
        ]
        wait_until(lambda name=name: curve(stack, name, "score/eval"), pause=1)


def test_a_run_finishes_when_its_learners_worker_is_killed(stack, under_way):
    run = under_way("worker")
    worker_with(stack, "Learner").kill(for_good=True)
    assert "Moving the run: the learner's node was lost" in assert_finishes_whole(run)


def test_actors_use_a_worker_that_joins_and_carry_on_when_it_is_lost(stack, client, under_way):
    run = under_way("elastic", "--actors", 4, steps=10**9)
    stack.up(worker=3)
    newcomer = stack["worker"][2]
    wait_until(lambda: len(newcomer.actors("Rollout")) == 2)
    newcomer.kill(for_good=True)
    home = worker_with(stack, "Learner")
    next(worker for worker in stack["worker"] if worker is not home).kill(for_good=True)
    wait_until(lambda: "waits for a worker" in (run / "train.log").read_text())
    steps = saved_steps(run)
    wait_until(lambda: saved_steps(run) > steps + 3000)
    assert "has stopped" in client("rollick", "stop", "elastic").ends_with(0).out
    assert "Moving the run" not in (run / "train.log").read_text()


@pytest.mark.parametrize("service", ["head", "redis"])
def test_a_run_finishes_when_a_service_is_killed_and_restarts(stack, under_way, service):
    run, (container,) = under_way(service), stack[service]
    starts, steps = container.starts, saved_steps(run)
    container.kill()
    log = assert_finishes_whole(run)
    assert container.starts > starts
    resumed_at = [int(n.replace(",", "")) for n in re.findall(r"from step ([\d,]+)", log)]
    assert min(resumed_at, default=steps) >= steps
    assert resumed_at or service == "redis"  # which the head may outlive


def test_sigterm_to_every_container_at_once_loses_no_step(stack, under_way):
    """As when the host shuts down: Docker then keeps to no order."""
    run = under_way("shutdown", "recovery.checkpoint_seconds=1000")
    running = [container for container in stack.containers if container.is_running]
    for container in running:
        container.ask_to_stop()
    for container in running:
        container.await_stop()
    steps = summary_of(run)["env_steps"]
    assert (status_of(run)["state"], saved_steps(run)) == ("interrupted", steps)
    stack.up()
    assert f"Resuming from step {steps:,}" in assert_finishes_whole(run)


def test_stopping_the_stack_saves_and_starting_it_resumes_all_but_stopped_runs(
    stack, client, under_way
):
    stopped = under_way("stopped")
    client("rollick", "stop", "stopped").ends_with(0)
    run = under_way("stack", "recovery.checkpoint_seconds=1000")
    stack.stop()
    steps = summary_of(run)["env_steps"]
    assert checkpoint_of(run).state["store"]["steps"] == steps < STEPS
    for path in stack.volume("redis").rglob("*.aof"):  # the ledger has to come from the folders
        path.write_bytes(b"")
    (stack.volume("runs") / "demo").rename(stack.folder / "demo")

    stack.up()
    assert f"Resuming from step {steps:,}" in assert_finishes_whole(run)
    states = {name: row["state"] for name, row in listed(client).items()}
    assert (states["stack"], states["stopped"]) == ("finished", "stopped")
    assert "demo" not in states
    client("rollick", "submit", "--resume", "stopped", "--follow").ends_with(0)
    assert_finishes_whole(stopped)


def test_the_secrets_are_in_no_log_and_no_run(stack):
    secrets = [path.read_bytes() for path in stack.volume("secrets").iterdir()]
    assert [len(secret) for secret in secrets] == [64, 64]
    places = [stack.volume("runs"), *(c.folder / "tmp" for c in stack.containers)]
    files = [path for place in places for path in place.rglob("*") if path.is_file()]
    files += [container.folder / "log" for container in stack.containers]
    assert [path for path in files if any(secret in path.read_bytes() for secret in secrets)] == []
