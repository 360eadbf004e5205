import pytest

from rollick.core.errors import RestartLimitError
from rollick.training.restarts import Restarts


def test_the_pause_doubles_and_the_first_fault_ends_the_run():
    restarts, first = Restarts("the learner", 3), OSError("first")
    assert [restarts.failed(e, 0) for e in (first, OSError(), OSError())] == [
        (1, 0.5),
        (2, 1),
        (3, 2),
    ]
    with pytest.raises(
        RestartLimitError, match=r"the learner still failed.*OSError: last"
    ) as caught:
        restarts.failed(OSError("last"), 0)
    assert caught.value.__cause__ is first


@pytest.mark.parametrize(
    ("seconds", "env_steps", "number"), [(20, 11, 1), (19, 11, 2), (99, 10, 2)]
)
def test_only_a_spell_of_real_progress_starts_the_count_again(seconds, env_steps, number):
    restarts = Restarts("the learner", 3)
    restarts.failed(OSError(), 10)
    restarts.worked(seconds, env_steps)
    assert restarts.failed(OSError(), env_steps)[0] == number
