"""Jobs on a Ray cluster that has no Redis."""

import json
import shutil
import sys
import zipfile

import pytest

from rollick.agents.registry import restore_config
from rollick.cluster.internals import install_seconds
from rollick.core.config.loading import settings_of
from rollick.core.storage.run_folder import RunFolder

from helpers import ROOT, config_for, saved_steps, status_of, summary_of, wait_until, write_project
from plain_cluster import BIN, plain_cluster

slow = pytest.mark.slow
ENDLESS = ("cartpole", "eval.solved_score=null", "--steps", "1e9")
LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with plain_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def client(cluster, rollick):
    return lambda *words, **options: rollick(*words, env=cluster.client, **options)


def test_a_job_gets_the_users_code_and_exact_arguments_and_no_old_runs(cluster, client, tmp_path):
    write_project(tmp_path)
    (tmp_path / "runs/old").mkdir(parents=True)
    with (tmp_path / "runs/old/replay.bin").open("wb") as file:
        file.truncate(600 * 10**6)
    name, target = "it's run 2; b $(touch x)", "corridor:Corridor-v0"
    words = ("network.hidden=[64, 64]", "steps=1500", "actors.count=2")
    (tmp_path / "local.yaml").write_text(client("config", target, *words).ends_with(0).out)
    local = config_for(str((tmp_path / "local.yaml").rename(tmp_path / ".local.yaml")))
    job = client("submit", target, *words, "--out", name, "--follow").ends_with(0)

    run = cluster.runs / name
    assert f"Run folder: {run}\n" in job.out
    assert restore_config(RunFolder(run).settings()) == local
    assert summary_of(run)["env_steps"] == 1500
    (package,) = cluster.runs.glob(".jobs/*/*.zip")
    sent = {path for path in zipfile.ZipFile(package).namelist() if "output-" not in path}
    assert sent == {"corridor.py", "pace.py"}
    (row,) = json.loads(client("runs", "--json").ends_with(0).out)
    score = summary_of(run)["score"]["mean_return"]
    assert (row["name"], row["state"], row["score"]) == (name, "finished", score)
    assert row["steps_per_second"] > 0


@slow
def test_a_plain_job_never_writes_to_its_temporary_folder(cluster, client, tmp_path):
    RunFolder.create(tmp_path / "project/old", settings_of(config_for("cartpole")))
    (tmp_path / "project/mine.yaml").write_text("preset: gridworld\nsteps: 300\n")
    plainly = ("job", "submit", "--working-dir", "project", "--")
    script = 'test ! -e old/run.json && rollick train mine.yaml --local --out "$1"'
    client(*plainly, "sh", "-c", script, "sh", "out/a", program=[BIN / "ray"]).ends_with(0)
    assert summary_of(cluster.runs / "out/a")["env_steps"] == 300
    inside = script.replace("$1", "$PWD/b")
    refused = client(*plainly, "sh", "-c", inside, program=[BIN / "ray"]).ends_with(1)
    assert "would not outlast this job" in refused.out


@slow
def test_jobs_queue_and_can_be_stopped_and_resumed(cluster, client):
    first, second = cluster.runs / "first", cluster.runs / "second"
    client("submit", *ENDLESS, "--out", "first").ends_with(0)
    client("submit", "cartpole", "--minutes", 0.2, "--out", "second").ends_with(0)
    client("submit", "cartpole", "learner.device=cuda", "--out", "third").ends_with(0)
    wait_until(lambda: saved_steps(first) > 2000 and status_of(cluster.runs / "third")["detail"])
    table = client("runs").ends_with(0).out
    assert "the run needs 2 CPUs, 0 GPUs and 0.01 GiB; the cluster has 0 CPUs" in table
    assert "the learner needs 1 GPU, and the cluster has 0" in table
    assert "third has stopped at step 0" in client("stop", "third").ends_with(0).out
    assert "did you mean 'first'" in client("stop", "frist").ends_with(2).err

    client("stop", "first").ends_with(0)
    steps = summary_of(first)["env_steps"]
    assert (status_of(first)["state"], saved_steps(first)) == ("stopped", steps)
    refused = client("submit", "--resume", "first", "gamma=0.5").ends_with(2)
    assert "gamma cannot change" in refused.err
    client("submit", "--resume", "first", "--steps", steps + 500, "--follow").ends_with(0)
    assert summary_of(first)["replay_size"] == min(steps + 500, 100_000)
    assert summary_of(second)["wall_seconds"] < 60, "the queue was charged to its minutes"


@slow
def test_ray_runs_pip_for_a_job_and_again_for_its_resumption(cluster, client, tmp_path):
    write_project(tmp_path)
    wheel = tmp_path / "pace-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as file:
        file.write(tmp_path / "pace.py", "pace.py")
        file.writestr(
            "pace-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: pace\nVersion: 1.0"
        )
        file.writestr("pace-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        file.writestr("pace-1.0.dist-info/RECORD", "")
    (tmp_path / "pace.py").unlink()
    words = ("submit", "corridor.py:Corridor", "--steps", 300, "--out", "extra", "--follow")
    assert "No module named 'pace'" in client(*words).ends_with(2).err
    (tmp_path / "needs.txt").write_text(f"\ufeff# ours\r\n\r\n{wheel.name}\r\n")
    client(*words, "-r", "needs.txt").ends_with(0)
    assert summary_of(cluster.runs / "extra")["env_steps"] == 300
    tickets = [json.loads(path.read_text()) for path in cluster.runs.glob(".jobs/*/ticket.json")]
    (ticket,) = (ticket for ticket in tickets if ticket["name"] == "extra")
    assert install_seconds(ticket["runtime_env"]) >= 600
    client("submit", "--resume", "extra", "--steps", 400, "--follow").ends_with(0)
    assert summary_of(cluster.runs / "extra")["env_steps"] == 400


def test_rays_private_calls_put_a_package_on_the_cluster_and_fetch_it(cluster, rollick, tmp_path):
    (tmp_path / "code.zip").write_bytes(b"the code")
    source = (
        "from rollick.cluster import internals, jobs\n"
        "server, uri = jobs.JobServer(None), 'gcs://_ray_pkg_0123456789abcdef.zip'\n"
        "server.upload(uri, 'code.zip')\n"
        "server.upload(uri, 'not read, since the package is there')\n"
        "print(internals.uploaded_package(uri).decode())"
    )
    # With only the head's address, the client has to ask it where the job server is.
    variables = {"RAY_AUTH_TOKEN": cluster.client["RAY_AUTH_TOKEN"], "RAY_ADDRESS": cluster.address}
    script = rollick("-c", source, program=[sys.executable], env=variables | LOOPBACK)
    assert script.ends_with(0).out == "the code\n"


@slow
def test_leaving_a_cluster_spares_the_callers_children(cluster, rollick):
    source = (
        "import subprocess\n"
        "from rollick.cluster.session import ray_session\n"
        f"with ray_session('{cluster.address}'):\n"
        "    child = subprocess.Popen(['sh', '-c', 'read line; exit 7'], stdin=subprocess.PIPE)\n"
        f"with ray_session('{cluster.address}'):\n"
        "    child.stdin.close()\n"
        "print(child.wait())"
    )
    script = rollick("-c", source, program=[sys.executable], env=cluster.client | LOOPBACK)
    assert (script.ends_with(0).out, script.err) == ("7\n", "")


@pytest.mark.parametrize("token", ["wrong", ""])
def test_a_wrong_token_is_refused_at_the_head(cluster, rollick, tmp_path, token):
    words = ("train", "cartpole", "--out", "run", "--address", cluster.address)
    run = rollick(*words, env={"RAY_AUTH_TOKEN": token} | LOOPBACK).ends_with(2)
    (line,) = run.err.splitlines()
    assert "needs the cluster's token" in line
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["submit", "cartpole", "gama=0.9"], "did you mean 'gamma'"),
        (["submit", "CartPol-v1"], "Did you mean: `CartPole`"),
        (["submit", "cartpole", "--out", "../../etc"], "cannot name a run"),
        (["submit", "cartpole", "--pip", "missing.whl"], "cannot read missing.whl"),
        (["submit", "--resume", "old", "--out", "new"], "--out is for a new run"),
        (["runs", "nowhere"], "a folder that exists"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(rollick, tmp_path, words, message):
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    assert message in rollick(*words).ends_with(2).err


@pytest.mark.slow
def test_a_job_takes_the_users_own_agent_along_and_resumes_with_it(cluster, client, tmp_path):
    shutil.copy(ROOT / "examples/qr_dqn.py", tmp_path)
    words = ("--algo", "qr_dqn.py:QRDQN", "network.quantiles=4", "--steps", 1200, "--out", "own")
    client("submit", "cartpole", *words, "--follow").ends_with(0)
    (tmp_path / "qr_dqn.py").unlink()
    client("submit", "--resume", "own", "--steps", 1400, "--follow").ends_with(0)
    assert summary_of(cluster.runs / "own")["updates"] == 50


@slow
def test_a_search_and_a_warm_start_run_as_jobs(cluster, client, tmp_path):
    write_project(tmp_path)
    words = ("corridor.py:Corridor", "--algo", "q-learning", "--steps", 500, "--follow")
    search = ("--search", "gamma=0.5..0.9", "--trials", 2, "--seeds", 1)
    client("submit", *words, *search, "--out", "search").ends_with(0)
    assert "id: corridor.py:Corridor" in (cluster.runs / "search/best.yaml").read_text()
    client("submit", *words, "--local", "--out", "cold").ends_with(0)
    client("submit", *words, "--local", "--init", "cold", "--out", "warm").ends_with(0)
    assert RunFolder(cluster.runs / "warm").settings()["init"] == str(cluster.runs / "cold")
