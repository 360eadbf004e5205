import numpy as np
import pytest

from rollick.actors.adders import n_step_windows
from rollick.core.config.settings import EnvConfig
from rollick.envs.factory import make_envs
from rollick.replay.buffer import PrioritizedBuffer

from helpers import NUMBER_SPEC, Player
from toy_envs import ThreeLives


def scripted(count=1, **kwargs):
    return Player(make_envs(EnvConfig(id="toy_envs:Scripted-v0", kwargs=kwargs), count), count)


def stored(chunks):
    """(observation, reward, discount, next observation), as the learner would get them."""
    buffer = PrioritizedBuffer(NUMBER_SPEC, 100, 200, 0.0, 0.0, np.random.default_rng(0))
    for chunk in chunks:
        buffer.add(chunk)
    sample = buffer.sample(1, buffer.size).transitions
    starts, ends = sample.observation["state"][:, 0], sample.next_observation["state"][:, 0]
    return sorted(zip(starts, sample.reward, sample.discount, ends, strict=True))


@pytest.mark.parametrize(
    ("time_limit", "discounts"), [(True, [0.125, 0.25, 0.5]), (False, [0, 0, 0])]
)
def test_a_time_limit_is_not_an_ending(time_limit, discounts):
    player = scripted(episodes=[[1, 2, 4], [100] * 9], time_limit=time_limit)
    expected = list(zip([0, 1, 2], [3, 4, 4], discounts, [3, 3, 3], strict=True))
    assert stored([player.chunk(rounds=5)]) == expected


def test_the_reset_step_is_not_stored():
    player = scripted(2, episodes=[[1] * 3, [1] * 5], by_seed=True)
    transitions = stored([player.chunk(rounds=15)])
    assert len(transitions) == 30
    assert all(start < end and start // 100 == end // 100 for start, _, _, end in transitions)


@pytest.mark.parametrize("rounds", [1, 2, 4, 20])
def test_sending_a_chunk_cuts_no_window(rounds):
    player = scripted(episodes=[[1] * 20], time_limit=True)
    transitions = stored([player.chunk(rounds) for _ in range(20 // rounds)])
    whole = [(start, 1.75, 0.125, start + 3) for start in range(18)]
    assert transitions == [*whole, (18, 1.5, 0.25, 20), (19, 1, 0.5, 20)]


def test_the_first_priority_is_the_td_error():
    player = scripted(episodes=[[1, 2, 4]], time_limit=True)
    chunk = player.chunk(rounds=3, value=5.0, bootstrap=8.0)
    assert chunk.priority.tolist() == [abs(3 + 1 - 5), 4 + 2 - 5, 4 + 4 - 5]


def test_training_may_clip_rewards_and_cut_returns_at_a_lost_life():
    plain = Player(ThreeLives(), 1).chunk(rounds=6).columns
    shaping = "actors.clip_rewards=true", "actors.cut_at_life_loss=true"
    shaped = Player(ThreeLives(), 1, 0, 3, 0.5, *shaping).chunk(rounds=6).columns
    assert plain["reward"].tolist() == [8.75, 3.5, 8.75, 3.5, 7, 0]
    assert plain["discount"].tolist() == [0.125, 0.125, 0.125, 0, 0, 0]
    assert shaped["reward"].tolist() == [1, 0] * 3
    assert shaped["discount"].tolist() == [0] * 6


@pytest.mark.parametrize("seed", range(20))
def test_windows_match_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    length, n = rng.integers(1, 12), rng.integers(1, 7)
    rewards, ends = rng.normal(size=(length, 3)), rng.random((length, 3)) < 0.25
    discounts = np.where(ends & (rng.random(ends.shape) < 0.5), 0, 0.9)
    windows = n_step_windows(rewards, discounts, ends, n)
    for start, env in np.ndindex(length, 3):
        total, discount = 0, 1
        for time in range(start, min(start + n, length)):
            total += discount * rewards[time, env]
            discount *= discounts[time, env]
            if ends[time, env]:
                break
        complete = ends[time, env] or time == start + n - 1
        found = [column[start, env] for column in windows]
        assert found == pytest.approx([total, discount, time, complete])
