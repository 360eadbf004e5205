"""scripts/setup in a copy of the checkout, with fake programs that describe another machine."""

import shutil
import subprocess
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
TOOLS = ("bash", "cat", "cmp", "cp", "dirname", "mkdir", "sed", "sort")
PYTHON = """
case $1 in
  --version) echo "Python $VERSION" ;;
  -c) [[ -z $NO_ENSUREPIP ]] ;;
  -m) mkdir -p .venv/bin && cp "$0" .venv/bin/python && cp "${0%/*}/pip" .venv/bin/ ;;
esac
"""
# Like PyPI, its own sources have no build of torch with a `+` in its version.
PIP = """
[[ $1 == install ]] || exit 1
[[ $* == *torch==*+* && $* != *--editable* && ($* != *--index-url* || -n $OFFLINE) ]] && exit 1
echo "${*:3}" >>installs
"""
NVIDIA_SMI = """
[[ $GPUS == broken ]] && echo 'Driver/library version mismatch' && exit 18
[[ $1 == *compute_cap* && $GPUS != *,* ]] && echo 'Field "compute_cap" is not valid' && exit 2
echo "$GPUS"
"""
UNAME = 'if [[ $1 == -m ]]; then echo "$MACHINE"; else echo "$SYSTEM"; fi'
CPU = "torch==2.13.0+cpu --index-url https://download.pytorch.org/whl/cpu"
CUDA_12 = "torch==2.13.0+cu126 --index-url https://download.pytorch.org/whl/cu126"
PYPI = "torch===2.13.0"


@pytest.fixture
def setup(tmp_path):
    for folder in ("scripts", "deploy"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    programs, installs = tmp_path / "bin", tmp_path / "installs"
    programs.mkdir()
    for tool in TOOLS:
        (programs / tool).symlink_to(shutil.which(tool))

    def run(*words, **variables):
        fakes = {"python3": PYTHON, "pip": PIP, "uname": UNAME}
        for name, text in (
            fakes | ({"nvidia-smi": NVIDIA_SMI} if "GPUS" in variables else {})
        ).items():
            (programs / name).write_text(f"#!/usr/bin/env bash\n{text}")
            (programs / name).chmod(0o755)
        installs.write_text("")
        usual = {"PATH": programs, "VERSION": "3.12.3", "SYSTEM": "Linux", "MACHINE": "x86_64"}
        command = [tmp_path / "scripts/setup", *words]
        done = subprocess.run(command, env=usual | variables, capture_output=True, text=True)
        done.installs = installs.read_text().splitlines()
        return done

    return run


@pytest.mark.parametrize(
    ("extras", "wanted"), [("", ".[rllib]"), ("dev,box2d", ".[rllib,dev,box2d]")]
)
def test_it_upgrades_pip_then_installs_torch_then_the_tested_versions(setup, extras, wanted):
    done = setup(extras)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    pip, torch, rest = done.installs
    assert (pip, torch) == ("--upgrade pip", CPU)
    assert "--constraint deploy/constraints.txt" in rest
    assert rest.endswith(f"torch==2.13.0+cpu --editable {wanted}")


@pytest.mark.parametrize(
    ("gpus", "machine", "torch", "unused"),
    [
        ("580.65.06, 7.5", "x86_64", PYPI, None),
        ("590.44.01, 12.0", "x86_64", PYPI, None),
        ("580.65.06, 7.0", "x86_64", CUDA_12, None),
        ("575.57.08, 9.0", "x86_64", CUDA_12, None),
        ("525.60.13, 5.0", "x86_64", CUDA_12, None),
        ("580.65.06, 8.6\n580.65.06, 6.1", "x86_64", CUDA_12, None),
        ("580.65.06, 9.0", "aarch64", PYPI, None),
        ("580.65.06, 6.1\n580.65.06, 12.0", "x86_64", PYPI, "compute capability 6.1"),
        ("570.86.10, 12.0", "x86_64", CPU, "driver 570.86.10 and compute capability 12.0"),
        ("520.61.05, 8.6", "x86_64", CPU, "driver 520.61.05"),
        ("535.54.03, 3.7", "x86_64", CPU, "compute capability 3.7"),
        ("580.65.06, 7.5", "aarch64", CPU, "compute capability 7.5"),
        ("580.65.06, [N/A]", "x86_64", CPU, "compute capability [N/A]"),
        ("470.256.02", "x86_64", CPU, "driver 470.256.02"),
        ("broken", "x86_64", CPU, "Driver/library version mismatch"),
    ],
)
def test_torch_is_a_build_that_the_gpu_can_run_or_it_says_why_not(
    setup, gpus, machine, torch, unused
):
    done = setup(GPUS=gpus, MACHINE=machine)
    assert (done.returncode, done.installs[1]) == (0, torch)
    assert unused in done.stderr if unused else done.stderr == ""


def test_a_mac_takes_torch_from_pypi(setup):
    assert setup(SYSTEM="Darwin", MACHINE="arm64").installs[1] == PYPI


def test_a_build_that_the_user_chose_is_installed_and_kept(setup):
    assert setup().installs[1] == CPU
    assert setup(TORCH_BUILD="cu126").installs[1] == CUDA_12
    assert setup("dev").installs[1] == CUDA_12


def test_it_installs_again_only_when_the_pins_have_changed(setup, tmp_path):
    assert setup().installs
    assert setup("dev").installs
    assert setup().installs == setup("dev").installs == []
    with (tmp_path / "deploy/constraints.txt").open("a") as pins:
        pins.write("another==1.0\n")
    assert setup().installs


def test_a_set_up_that_failed_says_why_and_is_tried_again(setup):
    done = setup(OFFLINE="1")
    assert done.returncode == 2
    assert "could not install torch==2.13.0+cpu" in done.stderr
    assert setup().installs[1] == CPU


@pytest.mark.parametrize(
    ("extras", "variables", "cause"),
    [
        ("", {"VERSION": "3.10.12"}, "needs Python 3.11 or 3.12, but python3 is Python 3.10.12"),
        ("", {"VERSION": "3.14.0"}, "needs Python 3.11 or 3.12, but python3 is Python 3.14.0"),
        ("", {"PYTHON": "missing"}, "cannot run missing"),
        ("", {"NO_ENSUREPIP": "1"}, "install python3-venv"),
        ("dev,bx2d", {}, "there is no extra 'bx2d'"),
    ],
)
def test_a_refusal_comes_before_the_venv_is_made(setup, tmp_path, extras, variables, cause):
    done = setup(extras, **variables)
    assert done.returncode == 2
    assert cause in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_a_venv_of_an_old_python_is_refused(setup):
    setup()
    done = setup("dev", VERSION="3.10.12")
    assert (done.returncode, done.installs) == (2, [])
    assert "Delete .venv" in done.stderr


def test_the_image_and_the_script_pin_the_same_torch(setup):
    assert (
        f"ARG TORCH={setup().installs[1].split()[0]}\n" in (ROOT / "deploy/Dockerfile").read_text()
    )


def declared(extra=None):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["optional-dependencies"][extra] if extra else project["dependencies"]
    return {canonicalize_name(need.name): need for need in map(Requirement, lines)}


def test_only_the_extra_rllib_holds_gymnasium_back():
    def allows_a_later_gymnasium(ray):
        needs = [need for need in map(Requirement, requires("ray")) if need.name == "gymnasium"]
        needs = [n for n in needs if any(n.marker.evaluate({"extra": e}) for e in ray.extras)]
        return all("1.4.0" in need.specifier for need in (*needs, declared()["gymnasium"]))

    assert allows_a_later_gymnasium(declared()["ray"])
    assert "tune" in declared()["ray"].extras
    assert not allows_a_later_gymnasium(declared("rllib")["ray"])


def test_ray_is_held_below_its_next_minor_release():
    assert list(declared()["ray"].specifier.filter(["2.60.0", "2.61.3", "2.62.0"])) == ["2.61.3"]


def test_every_requirement_has_a_pin_that_it_admits():
    files = ROOT.glob("deploy/constraints*.txt")
    lines = [line.split(";")[0] for file in files for line in file.read_text().splitlines()]
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    for name, need in (declared() | declared("dev")).items():
        assert name == "torch" or pins[name] in need.specifier
