"""Ray's private names stay in one module, which is tried on the one version of Ray that is allowed.

The job server's private calls are tried in `tests/service/test_jobs.py`.
"""

import ast
import os
import re
import tomllib

import psutil
import pytest
import ray
from packaging.requirements import Requirement
from packaging.version import Version
from ray._raylet import GcsClient
from ray.core.generated.autoscaler_pb2 import DRAIN_NODE_REASON_PREEMPTION

from rollick.cluster import internals
from rollick.cluster.addresses import find_head
from rollick.cluster.session import private_ray

from helpers import ROOT, wait_until

NAMED_TUPLES = {"_replace", "_asdict", "_fields", "_make"}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def extends_ray(tree):
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    from_ray = (node for node in imports if (node.module or "").split(".")[0] == "ray")
    names = {"ray", *(alias.asname or alias.name for node in from_ray for alias in node.names)}
    bases = (b for node in ast.walk(tree) if isinstance(node, ast.ClassDef) for b in node.bases)
    return any(ast.unparse(base).split(".")[0] in names for base in bases)


def private_uses(source):
    """Imports of Ray's private names, private keywords, and private attributes of other objects."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = [node.module] if getattr(node, "module", None) else []
            for path in (".".join([*module, alias.name]).split(".") for alias in node.names):
                if path[0] == "ray":
                    yield from filter(is_private, path)
        elif isinstance(node, ast.Constant) and re.match(r"ray\.(\w+\.)*_[a-z]", str(node.value)):
            yield node.value
        elif isinstance(node, ast.Attribute) and ast.unparse(node).startswith("ray."):
            yield from filter(is_private, [node.attr])
    if not re.search(r"^\s*(import ray\b|from ray\b|from \S*internals )", source, re.MULTILINE):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.keyword) and is_private(node.arg or ""):
            yield node.arg
        elif isinstance(node, ast.Attribute) and is_private(node.attr):
            is_ours = ast.unparse(node.value) in ("self", "cls") or (
                ast.unparse(node.value) == "super()" and not extends_ray(tree)
            )
            if not is_ours and node.attr not in NAMED_TUPLES:
                yield node.attr


@pytest.mark.parametrize(
    "source",
    [
        "from ray._raylet import GcsClient",
        "from ray import _private",
        "import ray._private.state",
        "ray._private.state",
        "import_module('ray._private.state')",
        "import ray; ray.init(_temp_dir='x')",
        "from ray.job_submission import C; self._client._package_exists(uri)",
        "from ray.job_submission import C\nclass D(C):\n  def f(self): super()._do_request()",
    ],
)
def test_each_way_to_reach_a_private_name_is_noticed(source):
    assert list(private_uses(source))


def test_only_one_module_uses_rays_private_names():
    folders = [path for path in (ROOT / "rollick").iterdir() if path.is_symlink()]
    paths = [*(ROOT / "rollick").glob("*.py"), *(p for f in folders for p in f.rglob("*.py"))]
    uses = {path.resolve(): set(private_uses(path.read_text())) for path in paths}
    assert uses.pop((ROOT / "cluster/internals.py").resolve())
    assert {path: names for path, names in uses.items() if names} == {}


def test_the_upper_bound_on_ray_allows_only_the_tested_minor_version():
    constraints = (ROOT / "deploy/constraints.txt").read_text()
    tested = Version(re.search(r"^ray==(\S+)", constraints, re.MULTILINE)[1])
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (allowed,) = (r.specifier for r in map(Requirement, project["dependencies"]) if r.name == "ray")
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}.0" not in allowed
    assert f"{tested.major}.{tested.minor - 1}.99" not in allowed
    assert ray.__version__ in allowed


def test_the_private_calls_work_on_a_running_ray():
    before = set(psutil.Process().children())
    with private_ray(cores=1):
        context = ray.get_runtime_context()
        assert context.gcs_address.startswith("127.0.0.1:")
        assert find_head(context.gcs_address) == context.gcs_address
        home = ray.get(ray.remote(lambda: os.environ["HOME"]).remote())
        assert home != os.environ["HOME"]
        assert internals.draining_nodes() == set()
        assert ray.util.placement_group([{"CPU": 1}]).wait(60)  # an idle node would leave at once
        node = context.get_node_id()
        GcsClient(context.gcs_address).drain_node(node, DRAIN_NODE_REASON_PREEMPTION, "test", 0)
        wait_until(lambda: internals.draining_nodes() == {node}, 20)
    assert set(psutil.Process().children()) <= before
    assert not ray.is_initialized()


def test_a_node_is_resized_as_far_as_it_is_not_in_use():
    with private_ray(cores=2):
        context = ray.get_runtime_context()
        address, node = context.gcs_address, context.get_node_id()
        assert internals.resize_node(address, node, {"CPU": 5})
        wait_until(lambda: internals.node_resources()[node]["CPU"] == 5)
        assert ray.util.placement_group([{"CPU": 3}]).wait(60)
        assert not internals.resize_node(address, node, {"CPU": 1})
        wait_until(lambda: internals.node_resources()[node]["CPU"] == 3)
        assert not internals.resize_node(address, "0" * len(node), {"CPU": 1})
