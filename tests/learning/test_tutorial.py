"""The commands of the tutorials, as they stand there."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from helpers import ROOT, checkpoint_of, summary_of


def follow(rollick, folder, page):
    shutil.copytree(ROOT / "examples", folder / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    rollick("-ec", "".join(blocks), program=["bash"], env=path).ends_with(0)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_tutorials_agent_beats_the_rule_of_thumb_without_rollick_or_torch(rollick, tmp_path):
    follow(rollick, tmp_path, "tutorial.md")
    for name in ("torch", "rollick"):
        (tmp_path / f"examples/{name}.py").write_text("raise ImportError")
    report = rollick("examples/run_shop.py", "shop.onnx", program=[sys.executable]).ends_with(0).out
    rule, agent = map(int, re.findall(r"(\d+) cents", report))
    assert agent > 1.01 * rule


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_second_tutorial_is_solved_on_held_out_data_and_tracked(rollick, tmp_path):
    follow(rollick, tmp_path, "tutorial-metrics.md")
    page = (ROOT / "docs/tutorial-metrics.md").read_text()
    for kind, suffix in (("yaml", "yaml"), ("python", "py")):
        (quoted,) = re.findall(rf"```{kind}\n(.*?)```", page, re.DOTALL)
        assert quoted in (ROOT / f"examples/docking.{suffix}").read_text()
    for run in (tmp_path / "runs/docking", tmp_path / "runs/tuned"):
        assert summary_of(run)["stop_reason"] == "solved"
        assert summary_of(run)["score"]["metrics"]["is_success"] > 0.75
        assert checkpoint_of(run).state["env_calls"][-1][1] == [8]
    assert json.loads((tmp_path / "runs/docking/mlflow.json").read_text())["sent"]["score/eval"] > 0
