"""The Atari protocol, and the behaviour of ale-py that it relies on."""

from contextlib import closing

import numpy as np
import pytest

from rollick.core.config.settings import EnvConfig
from rollick.core.errors import RefusedError
from rollick.envs.atari import open_games
from rollick.envs.factory import make_envs
from rollick.envs.probe import probe

BREAKOUT = EnvConfig(id="ALE/Breakout-v5")


def random_game(config):
    rng = np.random.default_rng(0)
    with closing(make_envs(config, 1)) as envs:
        first, steps = envs.reset(np.array([3])), []
        while not steps or not steps[-1].ended[0]:
            steps.append(envs.step(rng.integers(envs.spec.action_count, size=1)))
    return first, steps


def test_a_hundred_steps_of_a_v5_id_are_four_hundred_frames():
    with closing(make_envs(BREAKOUT, 1)) as envs:
        envs.reset(np.array([0]))
        before = envs.frames_played[0]
        for _ in range(100):
            envs.step(np.zeros(1, int))
        assert envs.frames_played[0] - before == 400
        assert envs.spec.action_count == 4


def test_a_game_runs_through_all_its_lives_and_shows_its_true_last_screen():
    first, steps = random_game(BREAKOUT)
    assert sum(step.life_lost[0] for step in steps) == 4
    assert steps[-1].terminated[0]
    last, before = steps[-1].reached["screen"], steps[-2].observation["screen"]
    np.testing.assert_array_equal(last[:, :3], before[:, 1:])
    for start in (first["screen"], steps[-1].observation["screen"]):
        assert [frame.any() for frame in start[0]] == [False, False, False, True]


def test_rewards_are_not_clipped():
    _, steps = random_game(EnvConfig(id="ALE/SpaceInvaders-v5"))
    assert max(step.reward[0] for step in steps) >= 5


def test_actions_stick_only_if_asked():
    def screens(**kwargs):
        _, steps = random_game(EnvConfig(id=BREAKOUT.id, kwargs=kwargs))
        return [step.reached["screen"].tobytes() for step in steps]

    assert screens() == screens(repeat_action_probability=0.0)
    assert screens() != screens(repeat_action_probability=0.25)


def test_an_argument_that_would_break_the_protocol_is_refused():
    with pytest.raises(RefusedError, match=r"env\.kwargs\.frameskip"):
        probe(EnvConfig(id=BREAKOUT.id, kwargs={"frameskip": 2}))


@pytest.mark.parametrize("size", [84, 42])
def test_every_stack_is_the_emulators_own_or_its_rounded_mean(size):
    def expected(screens):
        blocks = screens.reshape(-1, 4, size, 84 // size, size, 84 // size)
        return np.floor(blocks.mean((3, 5)) + 0.5)

    rng, endings, seeds = np.random.default_rng(0), 0, np.array([3, 4])
    config = EnvConfig(id=BREAKOUT.id, screen_size=size)
    with closing(make_envs(config, 2)) as envs, closing(open_games(config, 2, 1)) as twin:
        assert (envs.reset(seeds)["screen"] == expected(twin.reset(seed=seeds)[0])).all()
        while endings < 2:
            step = envs.step(actions := rng.integers(4, size=2))
            screens, *_, info = twin.step(actions)
            assert (step.observation["screen"] == expected(screens)).all()
            if step.ended.any():
                screens[step.ended] = info["final_obs"][step.ended]
            assert (step.reached["screen"] == expected(screens)).all()
            endings += step.ended.sum()
