import pytest

from rollick.core import clock
from rollick.core.budget import Budget


@pytest.mark.parametrize(
    ("total", "before", "progress", "now", "expected"),
    [
        (1000, 500, 0.5, 750, 0.75),  # the same budget: as if it had never stopped
        (2500, 500, 0.5, 1500, 0.75),  # a larger one spreads what remains
        (2000, 1000, 1.0, 1001, 1.0),  # a finished schedule holds
        (100, 500, 0.5, 500, 0.5),  # a budget already spent moves nothing
    ],
)
def test_progress_never_goes_back(total, before, progress, now, expected):
    assert Budget(total, None, 0, before, progress).progress(now) == expected


def test_a_time_budget_spreads_what_remains_from_the_commands_start():
    budget = Budget(None, 1000, clock.now() - 500 * 60, steps_before=7, progress_before=0.2)
    assert budget.progress(7) == pytest.approx(0.6, abs=0.01)
    assert budget.minutes_left == pytest.approx(500, abs=5)


def test_another_node_takes_the_time_spent_from_the_driver_and_not_from_its_own_clock():
    an_hour_ahead = Budget(None, 10, clock.now() - 3600)
    assert an_hour_ahead.after(300).progress(0) == pytest.approx(0.5, abs=0.05)


def test_schedules_follow_steps_if_given_and_else_the_clock(monkeypatch):
    monkeypatch.setattr("rollick.core.clock.now", lambda: 1030.0)
    assert Budget(steps=1000, minutes=2, started=1000).progress(100) == 0.1
    assert Budget(steps=None, minutes=2, started=1000).progress(100) == 0.25
    assert Budget(steps=None, minutes=0.1, started=1000).progress(100) == 1
