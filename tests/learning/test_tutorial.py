"""The commands of docs/tutorial.md, as they stand there."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from helpers import ROOT


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_tutorials_agent_beats_the_rule_of_thumb_without_rollick_or_torch(rollick, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    rollick("-ec", "".join(blocks), program=["bash"], env=path).ends_with(0)

    for name in ("torch", "rollick"):
        (tmp_path / f"examples/{name}.py").write_text("raise ImportError")
    report = rollick("examples/run_shop.py", "shop.onnx", program=[sys.executable]).ends_with(0).out
    rule, agent = map(int, re.findall(r"(\d+) cents", report))
    assert agent > 1.01 * rule
