"""What a container lacks, and the files that describe ours."""

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from helpers import ROOT, summary_of

COMPOSE = shutil.which("docker-compose", path=f"{ROOT}/.venv/conda/bin:{os.environ['PATH']}")
HADOLINT = shutil.which("hadolint", path=Path(sys.executable).parent)
KUBERNETES = "1.33"


def manifests():
    files = sorted(ROOT.glob("deploy/kuberay/*.yaml"))
    return [document for file in files for document in YAML(typ="safe").load_all(file)]


def ray_cluster():
    (cluster,) = (manifest for manifest in manifests() if manifest["kind"] == "RayCluster")
    return cluster


@pytest.mark.skipif(not HADOLINT, reason="needs hadolint")
def test_hadolint_passes_and_the_image_is_pinned_and_not_root():
    subprocess.run([HADOLINT, ROOT / "deploy/Dockerfile"], check=True)
    text = (ROOT / "deploy/Dockerfile").read_text()
    assert re.search(r"^ARG BASE_IMAGE=\S+@sha256:\w+\nFROM \$BASE_IMAGE$", text, re.MULTILINE)
    assert int(re.findall(r"^USER (\d+)$", text, re.MULTILINE)[-1]) > 0


@pytest.mark.skipif(not COMPOSE, reason="needs docker-compose")
@pytest.mark.parametrize("gpu", [False, True])
def test_compose_accepts_the_files_and_publishes_on_loopback_only(gpu):
    files = ["-f", "docker-compose.yml", *(["-f", "deploy/compose.gpu.yml"] * gpu)]
    text = subprocess.check_output([COMPOSE, *files, "config", "--format", "json"], cwd=ROOT)
    services = json.loads(text)["services"]
    ports = {
        (n, p["host_ip"], p["target"]) for n, s in services.items() for p in s.get("ports", ())
    }
    assert ports == {("head", "127.0.0.1", 8265), ("tensorboard", "127.0.0.1", 6006)}
    assert all("healthcheck" in s and s["restart"] == "unless-stopped" for s in services.values())
    built = {service["image"] for service in services.values() if "build" in service}
    assert {service["image"] for service in services.values()} == built
    if gpu:
        (device,) = services["gpu-worker"]["deploy"]["resources"]["reservations"]["devices"]
        assert device["capabilities"] == ["gpu"]
        assert services["gpu-worker"]["command"] == services["worker"]["command"]
        assert services["gpu-worker"]["networks"] == {"default": {"aliases": ["workers"]}}
    checks = [" ".join(service["healthcheck"]["test"]) for service in services.values()]
    assert all("--noproxy" in check for check in checks if "curl" in check)


def test_each_pod_has_an_init_and_keeps_memory_from_ray_for_its_processes():
    spec = ray_cluster()["spec"]
    deployments = [each["spec"] for each in manifests() if each["kind"] == "Deployment"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"], *deployments):
        assert {each["command"][0] for each in group["template"]["spec"]["containers"]} == {"tini"}
    for group in spec["workerGroupSpecs"]:
        limit = group["template"]["spec"]["containers"][0]["resources"]["limits"]["memory"]
        claimed = sum(
            int(group["rayStartParams"][key]) for key in ("memory", "object-store-memory")
        )
        assert claimed <= (int(limit.removesuffix("Gi")) - 1) * 2**30


def test_the_manifests_and_the_ray_pods_fit_kubernetes_schema():
    spec = ray_cluster()["spec"]
    templates = [group["template"] for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    pods = [{"apiVersion": "v1", "kind": "PodTemplate", "template": each} for each in templates]
    for manifest in pods + [each for each in manifests() if each["kind"] != "RayCluster"]:
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
    assert ["runs" in json.dumps(each["spec"]["volumes"]) for each in templates] == [
        True,
        False,
        False,
    ]
    assert f"ray=={spec['rayVersion']}\n" in (ROOT / "deploy/constraints.txt").read_text()


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD names no file")
def test_the_ray_cluster_fits_kuberays_schema():
    def closed(node):
        """Kubernetes drops a field that it does not know, where this refuses it."""
        if isinstance(node, dict):
            node = {key: closed(value) for key, value in node.items()}
            if node.get("type") == "object" and "properties" in node:
                node.setdefault("additionalProperties", False)
        return node

    definition = YAML(typ="safe").load(Path(os.environ["KUBERAY_CRD"]))
    (version,) = (each for each in definition["spec"]["versions"] if each["name"] == "v1")
    jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"])).validate(ray_cluster())


@pytest.mark.slow
def test_with_64_mb_of_shared_memory_it_trains(rollick, tmp_path):
    alone = ("unshare", "--mount", "--map-root-user", "bash", "-c")
    mount = "mount -t tmpfs -o size=64m none /dev/shm"
    if subprocess.run([*alone, mount], check=False).returncode:
        pytest.skip("this system allows no private mount")
    program = (*alone, f'{mount} && exec "$@"', "bash", sys.executable, "-m", "rollick")
    words = ("replay.warmup_steps=500", "replay.capacity=2000", "eval.max_episode_steps=20")
    rollick(
        "train", "breakout", *words, "--steps", 1500, "--out", "run", program=program
    ).ends_with(0)
    assert summary_of(tmp_path / "run")["updates"] > 20


@pytest.mark.slow
def test_pong_trains_and_plays_with_no_display_and_no_libgl(rollick, tmp_path):
    bare = {"DISPLAY": "", "WAYLAND_DISPLAY": "", "LD_DEBUG": "files"}  # lists each library sought
    words = ("replay.capacity=2000", "replay.warmup_steps=500", "eval.max_episode_steps=20")
    for command in (
        ("train", "ALE/Pong-v5", *words, "--steps", 700, "--local", "--out", "run"),
        ("play", "run", "--to", "pong.mp4"),
    ):
        libraries = rollick(*command, env=bare).ends_with(0).err
        assert "libtorch" in libraries
        assert not any(name in libraries for name in ("libGL.so", "libEGL.so", "libX11.so"))
    assert (tmp_path / "pong.mp4").stat().st_size > 1000


def test_a_node_raises_its_limit_on_open_files_and_shows_rays_output_if_ray_ends(rollick):
    lowered = ("bash", "-c", 'ulimit -Sn 256 && exec "$@"', "bash", sys.executable, "-m", "rollick")
    node = rollick("serve", "node", "--", "bash", "-c", "ulimit -Sn", program=lowered).ends_with(1)
    assert int(node.err) >= min(65_536, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
