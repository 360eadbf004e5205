from contextlib import closing
from functools import partial

import pytest

from rollick.actors.evaluator import Evaluator
from rollick.core.config.settings import EnvConfig, EvalConfig
from rollick.core.scores import EvaluationRequest, Score
from rollick.core.seeds import Purpose
from rollick.core.types import Snapshot
from rollick.envs.factory import make_envs
from rollick.envs.pools import InProcessPool

from toy_envs import FirstAction, ThreeLives


def play(make_env, episodes=1, seed=0):
    with closing(Evaluator(EvalConfig(), InProcessPool(make_env), FirstAction())) as evaluator:
        evaluator.start(EvaluationRequest(Snapshot(0, {}, {}), episodes, seed, Purpose.REPORTING))
        while evaluator.step():
            pass
        return evaluator.report()


def env_maker(name):
    return partial(make_envs, EnvConfig(id=name))


def test_three_lives_are_one_game():
    assert play(lambda _: ThreeLives()) == Score(returns=[21], lengths=[6], capped=0, epsilon=0)


def test_an_endless_environment_stops_at_the_default_cap_and_says_so():
    score = play(env_maker("toy_envs:Endless-v0"))
    assert (score.returns, score.capped) == ([27_000], 1)
    assert "1 stopped at the cap of 27,000 steps" in str(score)


@pytest.mark.slow
def test_always_noop_on_breakout_stops_at_the_cap_and_says_so():
    score = play(env_maker("ALE/Breakout-v5"))
    assert (score.lengths, score.capped) == ([27_000], 1)
    assert "stopped at the cap" in str(score)


def test_a_seed_settles_the_episodes():
    first, again, other = (play(env_maker("CartPole-v1"), 40, seed).returns for seed in (1, 1, 2))
    assert len(first) == 40
    assert first == again != other
