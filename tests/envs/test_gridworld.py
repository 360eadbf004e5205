import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from rollick.envs.gridworld import transition_matrix

UP, RIGHT, DOWN, LEFT = range(4)


def play(actions):
    env = gymnasium.make("Rollick/GridWorld-v0")
    assert env.reset(seed=0)[0] == 0
    return [env.step(action)[:4] for action in actions]


def test_the_shortest_way_to_the_goal_returns_minus_three():
    steps = play([RIGHT] * 4 + [DOWN] * 4)
    assert [reward for _, reward, _, _ in steps] == [-1] * 7 + [4]
    assert steps[-1] == (24, 4, True, False)


def test_the_pit_ends_the_episode():
    assert play([DOWN] * 4 + [RIGHT] * 2)[-1] == (22, -3, True, False)


def test_bumping_a_wall_costs_a_step_until_the_time_limit():
    assert play([UP, LEFT] * 50) == [(0, -1, False, False)] * 99 + [(0, -1, False, True)]


def test_a_slip_is_any_of_the_other_three_moves():
    matrix = transition_matrix(0.1)
    np.testing.assert_allclose(matrix.sum(2), 1)
    np.testing.assert_allclose(matrix[12, RIGHT, [13, 7, 11, 17]], [0.9, *[0.1 / 3] * 3])
    np.testing.assert_allclose(matrix[0, RIGHT, [1, 0, 5]], [0.9, 0.2 / 3, 0.1 / 3])


def test_stochastic_steps_follow_the_matrix():
    env = gymnasium.make("Rollick/GridWorldStochastic-v0")
    env.reset(seed=0)
    landings = [(env.reset(), env.step(RIGHT))[1][0] for _ in range(5000)]
    shares = np.bincount(landings, minlength=25) / 5000
    np.testing.assert_allclose(shares, transition_matrix(0.1)[0, RIGHT], atol=0.015)


@pytest.mark.parametrize(("slip", "value"), [(0.0, -3.1125632), (0.1, -3.4430247)])
def test_value_iteration_gives_the_known_start_value(slip, value):
    env = gymnasium.make("Rollick/GridWorld-v0", slip=slip).unwrapped
    values = np.zeros(25)
    for _ in range(200):
        values = (env.transitions @ (env.rewards + 0.8 * values)).max(1)
        values[[22, 24]] = 0
    assert values[0] == pytest.approx(value, abs=1e-7)


def test_it_is_a_well_behaved_environment_that_renders():
    env = gymnasium.make("Rollick/GridWorld-v0", render_mode="ansi")
    check_env(env.unwrapped)
    env.reset()
    env.step(RIGHT)
    assert env.render().splitlines()[::4] == [". A . . .", ". . P . G"]
