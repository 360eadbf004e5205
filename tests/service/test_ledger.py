"""With a real Redis."""

import json
import shutil

import pytest
import redis

from rollick.cluster.service.keeper import MAX_RESUBMISSIONS
from rollick.cluster.service.ledger import open_ledger
from rollick.cluster.service.listing import cluster_rows

from helpers import SUPPORT, saved_steps, status_of, summary_of, wait_until, with_fault
from plain_cluster import BIN, plain_cluster, redis_server

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
ENDLESS = ("train", "cartpole", "eval.solved_score=null", "--steps", "1e9")


@pytest.fixture
def url(tmp_path, monkeypatch):
    with redis_server(tmp_path) as url:
        monkeypatch.setenv("ROLLICK_REDIS_URL", url)
        monkeypatch.setenv("ROLLICK_RUNS", str(tmp_path / "runs"))
        yield url


def states():
    return {row["name"]: row["state"] for row in cluster_rows()}


def test_the_ledger_follows_a_run_and_outlives_neither_its_driver_nor_its_folder(
    url, rollick, tmp_path
):
    ledger, server = open_ledger(), redis.Redis.from_url(url)
    shutil.copytree(SUPPORT / "format-1", tmp_path / "runs/old")
    run = rollick(*ENDLESS, "--local", "--out", "runs/live")
    run.wait_for(lambda: any(e.leased and e.status.score for e in ledger.entries().values()))
    assert states() == {"live": "running", "old": "finished"}

    assert "runs/live has stopped" in rollick("stop", "runs/live").ends_with(0).out
    assert "rollick resume runs/live --local" in run.ends_with(143).out
    assert (
        ledger.entries()["live"].status.env_steps == summary_of(tmp_path / "runs/live")["env_steps"]
    )
    assert not ledger.entries()["live"].leased

    run = rollick("resume", "runs/live", "--local")
    run.wait_for(lambda: ledger.entries()["live"].leased)
    run.kill()
    shutil.rmtree(tmp_path / "runs/old")
    server.flushall()
    assert states() == {"live": "interrupted"}
    assert ledger.entries()["live"].status.state == "interrupted"

    server.shutdown()
    assert states() == {"live": "interrupted"}
    assert json.loads(rollick("runs", "runs", "--json").ends_with(0).out)[0]["name"] == "live"


@pytest.mark.slow
def test_the_keeper_gives_up_in_the_end_and_leaves_alone_what_it_should(url, rollick, tmp_path):
    (tmp_path / "cluster").mkdir()
    runs = tmp_path / "runs"
    with plain_cluster(tmp_path / "cluster") as cluster:

        def ray_job(*words):
            return rollick("job", *words, program=[BIN / "ray"], env=cluster.client).ends_with(0)

        keeper = rollick("serve", "keeper", env=cluster.client)
        ray_job(
            "submit", "--no-wait", "--submission-id", "a", "--", "rollick", *ENDLESS, "--out", "a"
        )
        wait_until(lambda: saved_steps(runs / "a") > 1000)
        ray_job("stop", "a")
        not_a_number = ("toy_envs:Endless-v0", "env.kwargs.nan_at=99", "--local", "--out", "nan")
        rollick("submit", *not_a_number, "--follow", env=cluster.client).ends_with(1)

        dying = with_fault("rollick.training.supervisor:Supervisor.start", "die")
        options = ("--no-wait", "--runtime-env-json", json.dumps({"env_vars": dying}))
        ray_job("submit", *options, "--", "rollick", *ENDLESS, "--out", "doomed")
        wait_until(lambda: status_of(runs / "doomed").get("state") == "failed", 240)

    assert (
        keeper.err.count("Resubmitted")
        == keeper.err.count("Resubmitted 'doomed'")
        == MAX_RESUBMISSIONS
    )
    assert states() == {"a": "stopped", "nan": "failed", "doomed": "failed"}
    assert saved_steps(runs / "a") == summary_of(runs / "a")["env_steps"]
