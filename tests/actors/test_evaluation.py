from contextlib import closing
from functools import partial

import pytest

from rollick.actors.evaluation import Evaluator
from rollick.actors.selection import Selector
from rollick.core.config import EnvConfig, EvalConfig
from rollick.core.scores import Score, Trial
from rollick.core.seeds import Purpose
from rollick.core.types import Snapshot
from rollick.envs.factory import make_envs

from helpers import config_for
from toy_envs import FirstAction, ThreeLives


def snapshot(version=0):
    return Snapshot(version, {}, {})


def play(make_env, episodes=1, seed=0):
    with closing(Evaluator(EvalConfig(), make_env, FirstAction())) as evaluator:
        evaluator.start(Trial(snapshot(), episodes, seed, Purpose.REPORTING))
        while evaluator.step():
            pass
        return evaluator.score()


def env_maker(name):
    return partial(make_envs, EnvConfig(id=name), 1)


def score_of(*returns, length=1):
    return Score(list(returns), [length] * len(returns), capped=0, epsilon=0)


def test_three_lives_are_one_game():
    assert play(ThreeLives) == Score(returns=[21], lengths=[6], capped=0, epsilon=0)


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


def test_a_long_evaluation_delays_the_next():
    selector = Selector(config_for("CartPole-v1", "eval.period_steps=100", "eval.share=0.1"))
    assert [selector.is_due(steps) for steps in (99, 100)] == [False, True]
    selector.begin(snapshot(), 100)
    assert not selector.is_due(10_000)
    selector.record(score_of(1, 1, length=25))
    assert [selector.is_due(steps) for steps in (599, 600)] == [False, True]


def test_the_best_policy_is_kept_when_a_later_one_is_worse():
    selector = Selector(config_for("cartpole"))
    for version, mean in enumerate([10, 90, 40]):
        assert selector.begin(snapshot(version), 0).purpose == Purpose.SELECTION
        assert selector.record(score_of(mean)) is None
    assert (selector.best.version, selector.solved) == (1, False)


@pytest.mark.parametrize(("again", "kept"), [(70, (1, 80)), (85, (0, 85))])
def test_a_lucky_score_must_be_repeated_to_beat_the_last_policy(again, kept):
    selector = Selector(config_for("cartpole"))
    first = selector.begin(snapshot(0), 0)
    selector.record(score_of(90))
    assert selector.rematch() is None
    last = selector.begin(snapshot(1), 0)
    selector.record(score_of(80))
    rematch = selector.rematch()
    assert (rematch.snapshot.version, rematch.purpose) == (0, Purpose.SELECTION)
    assert rematch.index not in (first.index, last.index)
    selector.record_rematch(score_of(again))
    assert (selector.best.version, selector.best_mean) == kept


def test_short_noisy_episodes_get_longer_trials_for_as_long_as_that_may_pay():
    selector = Selector(
        config_for("FrozenLake-v1", "eval.least_steps=1000", "eval.solved_score=0.7")
    )

    def after(wins, episodes):
        trial = selector.record(score_of(*[1] * wins, *[0] * (episodes - wins), length=10))
        return trial and trial.episodes

    selector.begin(snapshot(), 0)
    assert [after(10, 10), after(75, 100), after(284, 400)] == [100, 400, None]  # 0.71 is too close
    assert (selector.solved, selector.best_mean) == (False, 0.71)
    assert selector.begin(snapshot(), 0).episodes == 100
    assert [after(75, 100), after(300, 400), after(1200, 1600)] == [400, 1600, None]
    assert selector.solved


def test_a_fluke_is_not_solved():
    selector = Selector(config_for("cartpole"))
    for confirmation, solved in (([500] * 95 + [100] * 5, False), ([500] * 99 + [400], True)):
        screening = selector.begin(snapshot(), 0)
        longer = selector.record(score_of(500, 500))
        assert (longer.episodes, longer.index) == (100, screening.index + 1)
        selector.record(score_of(*confirmation))  # a mean of 480 is too close to 475 to call
        assert selector.solved == solved
