import sys
from functools import partial

import pytest

from rollick.core.code_digest import code_digest
from rollick.core.user_code import forget_edited_files, load

from untidy_envs import Signal

FILES = {
    "game": """
import rules as r
from base import Base as Parent

BONUS = 1
TABLE = {"a": 1}
TABLE["a"] = 2

def unused():
    return 1

class Game(Parent):
    def pay(self, steps=3):
        return r.PRIZE + BONUS + TABLE["a"] + self.run

if __name__ == "__main__":
    steps = run = 100
""",
    "rules": "PRIZE = 10\nOTHER = 1\n",
    "base": "class Base:\n    def fee(self):\n        from fees import FEE\n        return FEE\n",
    "fees": "FEE = 5\n",
}


@pytest.mark.parametrize(
    ("file", "old", "new", "is_a_change"),
    [
        ("game", "r.PRIZE + BONUS", "r.PRIZE - BONUS", True),
        ("game", "BONUS = 1", "BONUS = 0", True),
        ("game", '["a"] = 2', '["a"] = 3', True),
        ("game", "steps=3", "steps=4", True),
        ("rules", "10", "-10", True),
        ("base", "return FEE", "return -FEE", True),
        ("fees", "5", "6", True),
        ("game", "r.PRIZE + BONUS", "(r.PRIZE  # why\n\n  +BONUS)", False),
        ("game", "(Parent):", "(Parent):\n    'A docstring.'\n", False),
        ("game", '{"a": 1}', "{'a': 1,}", False),
        ("game", "\n", "\r\n", False),
        ("game", "return 1", "return 22", False),
        ("game", "100", "2000", False),
        ("rules", "OTHER = 1", "OTHER = 22", False),
    ],
)
def test_only_an_edit_to_what_the_code_uses_changes_it(
    tmp_path, monkeypatch, file, old, new, is_a_change
):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name, text in FILES.items():
        (tmp_path / f"{name}.py").write_text(text)
    try:
        before = code_digest([load(f"{tmp_path}/game.py:Game")])
        (tmp_path / f"{file}.py").write_text(FILES[file].replace(old, new))
        forget_edited_files()
        assert (code_digest([load(f"{tmp_path}/game.py:Game")]) != before) == is_a_change
    finally:
        for name in FILES:
            sys.modules.pop(name, None)


def test_installed_code_has_no_digest():
    assert code_digest([load("gymnasium.wrappers:TimeLimit"), load("json:loads")]) is None


def test_values_that_a_function_carries_count():
    def maker(prize):
        return lambda: Signal(prize)

    for make in (maker, lambda prize: partial(Signal, prize=prize)):
        assert code_digest([make(1)]) == code_digest([make(1)]) != code_digest([make(-1)])


def test_a_notebooks_class_counts_by_its_bytecode_and_its_globals(monkeypatch):
    monkeypatch.delattr(sys.modules["__main__"], "__file__")

    def digest(cell):
        exec(cell, scope := {"__name__": "__main__"})
        return code_digest([scope["Game"]])

    cell = "PRIZE = 1\nclass Game:\n    size = 3\n    def pay(self):\n        return 2 * PRIZE\n"
    assert digest(cell) == digest(cell.replace("return", "# why\n\n        return"))
    edits = [cell, *(cell.replace(digit, "9") for digit in "123")]
    assert len(set(map(digest, edits))) == 4
