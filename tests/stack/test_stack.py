"""The services of docker-compose.yml, on a real Docker engine. The tests share one stack."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

import psutil
import pytest

from rollick.training.hardware import usable_cores

from compose import Stack, docker, has_engine
from helpers import checkpoint_of, saved_steps, status_of, summary_of, wait_until, write_project

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not has_engine(), reason="needs root, a Docker engine and Compose"),
]
STEPS = 16_000  # at a millisecond each, so that a fault always finds the run unfinished


@pytest.fixture(scope="module")
def started_stack():
    with closing(Stack()) as stack:
        yield stack


@pytest.fixture
def stack(started_stack):
    started_stack.up()
    yield started_stack
    print(started_stack.compose("logs", "--tail", "30"))
    for log in started_stack.volume("runs").glob("*/train.log"):
        print(log.parent.name, log.read_text()[-2000:])


@pytest.fixture
def client(stack, rollick):
    """Runs a command on the stack's host, with the token got as the docs say."""
    variables = stack.client_environment() | {"PYTHONPATH": ""}

    def run(name, *words, **changes):
        program = [Path(sys.executable).with_name(name)]
        return rollick(*words, program=program, env=variables | changes)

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


def curl(url, *options):
    command = ["curl", "-s", "--noproxy", "*", *options, url]
    return subprocess.run(command, capture_output=True, text=True).stdout


def curve(stack, run, tag):
    query = urlencode({"run": run, "tag": tag})
    points = curl(f"{stack.tensorboard}/data/plugin/scalars/scalars?{query}", "-f")
    return [value for _, _, value in json.loads(points or "[]")]


def offered(stack):
    """Gives the resources of each worker, as Ray has them."""
    script = (
        "import json, ray; from rollick.cluster.internals import node_resources; "
        "ray.init('auto', logging_level='ERROR'); print(json.dumps([*node_resources().values()]))"
    )
    nodes = json.loads(stack["head"][0].run("python", "-c", script).stdout)
    return [node for node in nodes if "CPU" in node]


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


def test_up_says_where_to_watch_and_how_to_submit_and_nothing_else(stack):
    wait_until(lambda: "Rollick is ready" in stack.compose("logs", "keeper"), pause=1)
    shown = stack.compose("logs", "keeper", "head", "worker")
    assert stack.tensorboard.replace("127.0.0.1", "localhost") in shown
    assert "rollick submit" in shown
    assert "ray stop" not in shown
    assert len(shown.splitlines()) < 15


def test_the_image_is_not_root_has_an_init_and_finds_gkes_nvidia_driver(stack):
    script = "id -u; command -v tini; echo $LD_LIBRARY_PATH $PATH"
    user, init, paths = stack["worker"][0].run("sh", "-c", script).stdout.splitlines()
    assert (user, init) == ("10001", "/usr/bin/tini")
    assert re.fullmatch(r"/usr/local/nvidia/lib64 /opt/rollick/bin:.*:/usr/local/nvidia/bin", paths)


def test_the_workers_divide_the_machine_among_them_however_many_they_are(stack):
    await_finish(stack.volume("runs") / "demo")
    for count in (1, 3):
        stack.up(workers=count)

        def is_divided(count=count):
            nodes, memory = offered(stack), psutil.virtual_memory().total
            claimed = sum(node["memory"] + node["object_store_memory"] for node in nodes)
            cpus = [node["CPU"] for node in nodes]
            return cpus == [max(1, usable_cores() // count)] * count and claimed <= memory

        wait_until(is_divided, pause=1)


def test_no_token_and_a_wrong_token_are_refused(stack, client):
    code = ("-o", "/dev/null", "-w", "%{http_code}", "-d", '{"entrypoint": "true"}')
    assert curl(f"{stack.job_server}/api/jobs/", *code) == "401"
    assert curl(f"{stack.job_server}/api/jobs/", *code, "-H", "Authorization: Bearer no") == "403"
    for token in ("", "wrong"):
        refused = client("rollick", "submit", "cartpole", RAY_AUTH_TOKEN=token).ends_with(2)
        assert "docker compose exec -T head cat /secrets/token" in refused.err
    assert "NOAUTH" in stack["worker"][0].run("redis-cli", "-h", "redis", "ping").stdout


def test_what_ps_shows_on_the_host_lets_nobody_in(stack, client):
    await_finish(stack.volume("runs") / "demo")
    job = client("rollick", "submit", "gridworld", "--out", "watched", "--follow")
    seen = set()

    def has_ended():
        seen.update(" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
        return job.process.poll() is not None

    wait_until(has_ended, pause=0.2)
    job.ends_with(0)
    assert any("gcs_server" in line and "--redis_port" in line for line in seen)
    secrets = [path.read_text() for path in stack.volume("secrets").iterdir()]
    assert [line for line in seen if any(secret in line for secret in secrets)] == []

    (port,) = {port for line in seen for port in re.findall(r"--redis_port=(\d+)", line)}

    def ping(address, port):
        return stack["worker"][0].run("redis-cli", "-h", address, "-p", port, "ping")

    assert "NOAUTH" in ping(stack["redis"][0].address, "6379").stdout
    assert "refused" in ping(stack["head"][0].address, port).stderr


def test_four_jobs_at_once_submitted_both_ways_all_finish(stack, client):
    words = ("gridworld", "--steps", 3000, "eval.solved_score=null", "--actors", usable_cores())
    plainly = ("job", "submit", "--address", stack.job_server, "--", "rollick", "train")
    jobs = [client("ray", *plainly, *words, "--out", f"plain {i}") for i in (1, 2)]
    jobs += [client("rollick", "submit", *words, "--out", f"sent {i}", "--follow") for i in (1, 2)]
    outputs = [job.ends_with(0).out for job in jobs]
    assert sum("Queued: the run needs" in output for output in outputs) >= 2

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
    worker_with(stack, "Learner").remove()
    assert "Moving the run: the learner's node was lost" in assert_finishes_whole(run)


def test_squeezed_actors_use_a_worker_that_joins_and_carry_on_when_it_is_lost(
    stack, client, under_way
):
    run = under_way("squeezed", "--actors", 2 * usable_cores(), steps=10**9)
    stack.up(workers=3)
    newcomer = stack["worker"][2]
    wait_until(lambda: newcomer.actors("Rollout"), pause=1)
    home = worker_with(stack, "Learner")
    for worker in stack["worker"]:
        if worker.name != home.name:
            worker.remove()
    wait_until(lambda: "waits for a worker" in (run / "train.log").read_text())
    steps = saved_steps(run)
    wait_until(lambda: saved_steps(run) > steps + 3000)
    assert "has stopped" in client("rollick", "stop", "squeezed").ends_with(0).out
    assert "Moving the run" not in (run / "train.log").read_text()


def test_a_run_on_a_slow_simulator_grows_gives_way_to_a_job_and_outlives_a_worker(
    stack, client, tmp_path
):
    write_project(tmp_path, step_seconds=0.3)
    words = ("corridor.py:Corridor", "--steps", "1e9", "eval.period_steps=1e9")
    client("rollick", "submit", *words, "--out", "grows").ends_with(0)
    log = stack.volume("runs") / "grows/train.log"

    def await_change(cause):
        wait_until(lambda: log.exists() and cause in log.read_text())

    def await_an_actor_on_each_worker():
        wait_until(lambda: all(worker.actors("Rollout") for worker in stack["worker"]), pause=1)

    await_finish(stack.volume("runs") / "demo")
    await_change("the actors are the bottleneck")
    stack.up(workers=3)
    await_an_actor_on_each_worker()
    job = client("rollick", "submit", "gridworld", "--actors", 1, "--out", "guest", "--follow")
    await_change("another run needs the room")
    job.ends_with(0)
    await_an_actor_on_each_worker()
    next(worker for worker in stack["worker"] if not worker.actors("Learner")).remove()
    await_change("a worker has left")
    client("rollick", "stop", "grows").ends_with(0)
    assert checkpoint_of(log.parent).state["store"]["steps"] == summary_of(log.parent)["env_steps"]
    assert "Moving the run" not in log.read_text()


@pytest.mark.parametrize("service", ["head", "redis"])
def test_a_run_finishes_when_a_service_is_killed_and_restarts(stack, under_way, service):
    run, (container,) = under_way(service), stack[service]
    starts, steps = container.facts["RestartCount"], saved_steps(run)
    container.crash()
    log = assert_finishes_whole(run)
    assert container.facts["RestartCount"] > starts
    resumed_at = [int(n.replace(",", "")) for n in re.findall(r"from step ([\d,]+)", log)]
    assert min(resumed_at, default=steps) >= steps
    assert resumed_at or service == "redis"  # which the head may outlive


def test_sigterm_to_every_container_at_once_loses_no_step(stack, under_way):
    """As when the host shuts down: Docker then keeps to no order."""
    run = under_way("shutdown", "recovery.checkpoint_seconds=1000")
    docker("stop", "--time", 70, *(container.name for container in stack.containers))
    steps = summary_of(run)["env_steps"]
    assert (status_of(run)["state"], saved_steps(run)) == ("interrupted", steps)
    stack.up()
    assert f"Resuming from step {steps:,}" in assert_finishes_whole(run)


def test_stopping_the_stack_saves_and_starting_it_resumes_all_but_stopped_runs(
    stack, client, under_way, tmp_path
):
    stopped = under_way("stopped")
    client("rollick", "stop", "stopped").ends_with(0)
    run = under_way("stack", "recovery.checkpoint_seconds=1000")
    stack.compose("down")
    steps = summary_of(run)["env_steps"]
    assert checkpoint_of(run).state["store"]["steps"] == steps < STEPS
    for path in stack.volume("redis").rglob("*.aof"):  # the ledger has to come from the folders
        path.write_bytes(b"")
    shutil.move(stack.volume("runs") / "demo", tmp_path)

    stack.up()
    assert f"Resuming from step {steps:,}" in assert_finishes_whole(run)
    states = {name: row["state"] for name, row in listed(client).items()}
    assert (states["stack"], states["stopped"]) == ("finished", "stopped")
    assert "demo" not in states
    client("rollick", "submit", "--resume", "stopped", "--follow").ends_with(0)
    assert_finishes_whole(stopped)


def test_the_secrets_are_in_no_log_and_no_run(stack, tmp_path):
    secrets = [path.read_bytes() for path in stack.volume("secrets").iterdir()]
    assert [len(secret) for secret in secrets] == [64, 64]
    for container in stack.containers:
        (folder := tmp_path / container.name).mkdir()
        docker("cp", f"{container.name}:/tmp", folder)
    (tmp_path / "log").write_text(stack.compose("logs"))
    files = [p for top in (stack.volume("runs"), tmp_path) for p in top.rglob("*") if p.is_file()]
    assert any(path.name == "gcs_server.out" for path in files)
    assert [path for path in files if any(secret in path.read_bytes() for secret in secrets)] == []
