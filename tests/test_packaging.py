"""Installed outside the checkout, beside a user's own `envs` and `core`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT, summary_of


def run(*words):
    subprocess.run([sys.executable, "-m", *map(str, words)], check=True)


def wheel_by_way_of_the_sdist(folder):
    run("build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel_by_way_of_the_sdist, lambda _: f"git+{ROOT.as_uri()}"])
def test_an_installed_copy_trains_on_ray(rollick, tmp_path, source):
    site, package = tmp_path / "site", source(tmp_path / "dist")
    run("pip", "install", "--no-deps", "--no-build-isolation", "--target", site, package)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"rollick", "bin"}
    assert Path(site / "rollick/cluster/service/keeper.py").is_file()
    for name in ("envs", "core"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('this is the user\\'s own')")

    installed = {"PYTHONPATH": str(site)}
    where = ("-c", "import rollick.envs; print(rollick.envs.__file__)")
    assert str(site) in rollick(*where, program=[sys.executable], env=installed).ends_with(0).out
    rollick("train", "gridworld", "--out", "run", env=installed).ends_with(0)
    assert summary_of(tmp_path / "run")["score"]["mean_return"] == -3


def test_the_image_gets_every_code_folder():
    folders = {path.name for path in (ROOT / "rollick").iterdir() if path.is_symlink()}
    assert {f"!{name}" for name in folders} <= set((ROOT / ".dockerignore").read_text().split())
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    assert set(re.findall(r"COPY (\w+) /src/rollick/\1\n", dockerfile)) == folders
