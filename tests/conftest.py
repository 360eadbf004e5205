import os

import pytest

from helpers import ROOT, SUPPORT, Command

# So that commands and Ray workers import the toy environments, and this checkout.
os.environ["PYTHONPATH"] = os.pathsep.join([str(SUPPORT), str(ROOT)])
os.environ.pop("RAY_ADDRESS", None)


@pytest.fixture
def rollick(tmp_path):
    """Starts `rollick ...` in a temporary folder, and ends whatever a failed test leaves."""
    commands = []

    def start(*words, **options):
        commands.append(Command(words, tmp_path, **options))
        return commands[-1]

    yield start
    for command in commands:
        command.kill()
