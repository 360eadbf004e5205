from pathlib import Path

import pytest

from rollick.cluster.service.submitting import packed
from rollick.core.errors import RefusedError

from helpers import write_project


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write_project(tmp_path)
    monkeypatch.chdir(tmp_path)


def write(*names, size=1):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with Path(name).open("wb") as file:
            file.truncate(size)


def sent(target, *overrides, excluded=()):
    with packed(target, list(overrides), [], excluded) as shipment:
        folder = Path(shipment.runtime_env.get("working_dir", "nothing"))
        files = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
        return shipment.words, files


def test_a_preset_sends_nothing():
    assert sent("cartpole", "gamma=0.9") == (["cartpole", "gamma=0.9"], set())


def test_code_and_data_go_and_secrets_runs_and_environments_stay(tmp_path):
    write("data/prices.csv", "data/raw.bin", ".env", ".git/config", "runs/a", "env/pyvenv.cfg")
    write("kept/run.json", "kept/checkpoints/1.npz", "theirs/events.out.tfevents.1", "theirs/model")
    words, files = sent(f"{tmp_path}/corridor.py:Corridor", excluded=["*.bin"])
    assert words[-1] == 'env.id="corridor.py:Corridor"'
    assert files == {"corridor.py", "pace.py", "data/prices.csv"}


def test_a_settings_file_from_elsewhere_goes_along(tmp_path, tmp_path_factory):
    settings = tmp_path_factory.mktemp("elsewhere") / "mine.yaml"
    settings.write_text(f"env:\n  id: {tmp_path}/corridor.py:Corridor\n")
    words, files = sent(str(settings))
    assert words == ["_rollick/mine.yaml", 'env.id="corridor.py:Corridor"']
    assert files == {"corridor.py", "pace.py", "_rollick/mine.yaml"}


def test_too_much_is_refused_with_the_largest_file():
    write("data/huge.bin", size=2**30)
    with pytest.raises(RefusedError, match=r"100 MiB.*data/huge\.bin.*--exclude"):
        sent("corridor.py:Corridor")
