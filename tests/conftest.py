import os

import pytest

from helpers import SUPPORT, Command

# So that commands and Ray workers can import the toy environments.
os.environ["PYTHONPATH"] = str(SUPPORT)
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
