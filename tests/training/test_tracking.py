"""A real MLflow store on the disk, and Weights & Biases offline."""

import json
import socket

import pytest
import safetensors.numpy

from helpers import request_for, resume_locally, scalars_of, train_locally

WORDS = ("steps=600", "eval.period_steps=200", "replay.warmup_steps=100", "eval.clips=0")
KEY = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")


def trained(path, *words):
    return train_locally(request_for("metric_envs:Ledger", *WORDS, *words), path)


def holds_the_key(run):
    return any(KEY.encode() in path.read_bytes() for path in run.rglob("*") if path.is_file())


def test_mlflow_gets_one_whole_record_though_it_was_down_and_the_run_was_resumed(
    tmp_path, monkeypatch, capsys
):
    run = tmp_path / "run"
    with socket.socket() as closed:  # it is bound, and accepts nothing
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:{KEY}@127.0.0.1:{closed.getsockname()[1]}"
        )
        assert trained(run, "tracking.mlflow=true", "env.kwargs.odd=true")["env_steps"] == 600
    said = capsys.readouterr()
    assert "MLflow lacks some of this run" in said.out
    assert KEY not in said.out + said.err and not holds_the_key(run)

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    resume_locally(run)
    summary = resume_locally(run, "steps=1200")
    import mlflow

    client = mlflow.MlflowClient()
    (record,) = client.search_runs([client.get_experiment_by_name("rollick").experiment_id])
    assert (record.info.status, record.info.run_name) == ("FINISHED", "run")
    assert (record.data.params["steps"], record.data.tags["resumed.steps"]) == ("600", "1200")
    assert record.data.metrics["final/score"] == summary["score"]["mean_return"]
    for tag in ("score/eval", "metrics/train/profit", "learner/loss"):
        sent = sorted((m.step, m.value) for m in client.get_metric_history(record.info.run_id, tag))
        assert sent == [(point.step, point.value) for point in scalars_of(run)[tag]]
    policy = client.download_artifacts(record.info.run_id, "best.safetensors", str(tmp_path))
    assert safetensors.numpy.load_file(policy)
    assert (tmp_path / "best.safetensors").read_bytes() == (
        run / "policies/best.safetensors"
    ).read_bytes()


def test_weights_and_biases_gets_the_same_record_again_and_its_key_stays_out(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    trained(run := tmp_path / "run", "tracking.wandb=true")
    resume_locally(run, "steps=900")
    record = json.loads((run / "wandb.json").read_text())["id"]
    files = list(tmp_path.glob("wandb/offline-run-*/run-*.wandb"))
    assert [path.name for path in files] == [f"run-{record}.wandb"] * 2
    for text in (b"metrics/eval/profit", b"replay.warmup_steps", b"best.safetensors"):
        assert all(text in path.read_bytes() for path in files)
    assert "lacks" not in (run / "train.log").read_text() and not holds_the_key(run)


@pytest.mark.slow
def test_a_tracker_that_never_answers_does_not_end_the_run(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert trained(tmp_path / "run", "tracking.mlflow=true")["stop_reason"] == "steps"
    assert "MLflow lacks some" in (tmp_path / "run/train.log").read_text()
