"""The sequence adder and its replay, against a naive twin that keeps whole episodes."""

import numpy as np
import pytest

from rollick.actors.sequences import SequenceAdder
from rollick.core.budget import Budget
from rollick.core.specs import EnvSpec, Field, discrete
from rollick.core.types import EnvStep
from rollick.replay.sequences import SequenceReplaySpec

from helpers import config_for, copy_buffer

SPEC = EnvSpec({"state": Field((1,), "float32")}, discrete(1000))
ENVS = 3


def naive_sequences(episode, length, burn_in, is_over):
    """`episode` lists its observations. Gives each sequence's observations and burn-in."""
    start, burn = 0, 0
    while len(steps := episode[start : start + length + 1]) - 1 > burn:
        if is_over or len(steps) == length + 1:
            yield tuple(steps), burn
        start, burn = start + length - burn_in, burn_in


@pytest.mark.parametrize("seed", range(12))
def test_what_is_sampled_is_what_was_played_across_the_seam_and_after_loading(seed):
    """Each observation is a new number. An action, a reward and a state repeat the one seen."""
    rng = np.random.default_rng(seed)
    length = int(rng.integers(1, 9))
    burn_in, capacity = int(rng.integers(length)), 10_000 if seed % 2 else 40
    sizes = (f"replay.capacity={capacity}", "replay.warmup_steps=1", "learner.batch_size=8")
    config = config_for("CartPole-v1", *sizes, "gamma=0.5", f"actors.envs={ENVS}")
    spec = SequenceReplaySpec(config, SPEC, length, burn_in, state_width=1)
    buffer = spec.build(Budget(None, 1, 0)).buffer
    adder = SequenceAdder(0, config, SPEC, length, burn_in, lambda c: np.ones(len(c["length"])))

    def observed(numbers):
        return {"state": numbers[:, None].astype(np.float32)}

    shown, expected, terminal, counted, real = np.arange(ENVS), set(), set(), 0, 0
    episodes = [[number] for number in shown]
    adder.begin(observed(shown))
    for time in range(1, 121):
        reached, fresh = 2 * ENVS * time + np.arange(2 * ENVS).reshape(2, ENVS)
        fate = rng.choice(["on", "ends", "cut", "crash"], ENVS, p=[0.88, 0.05, 0.04, 0.03])
        skipped, following = fate == "crash", np.where(fate == "on", reached, fresh)
        flags = fate == "ends", (fate == "cut") | skipped, np.zeros(ENVS, bool), skipped
        step = EnvStep(observed(reached), observed(following), 1.0 * shown, *flags, [None] * ENVS)
        adder.add(shown, observed(shown), step)
        for env in range(ENVS):
            episodes[env] += [] if skipped[env] else [reached[env]]
            expected |= {*naive_sequences(episodes[env], length, burn_in, fate[env] != "on")}
            episodes[env] = episodes[env] if fate[env] == "on" else [fresh[env]]
        terminal |= {*reached[fate == "ends"]}
        shown, real = following, real + int((~skipped).sum())
        if rng.random() < 0.3 or time == 120:
            buffer.add(chunk := adder.flush(0))
            counted += chunk.steps
    assert (counted, buffer.added) == (real, len(expected))
    assert buffer.rings["frames"].count <= ENVS * 120 * 1.3  # each once, and one for each start

    loaded = copy_buffer(buffer, spec.build(Budget(None, 1, 0)).buffer)
    for each in (buffer, loaded):
        steps, found = each.sample(1, 4 * each.size).transitions, set()
        seen, after = steps.observation["state"][:, 0], steps.next_observation["state"][:, 0]
        assert seen.tolist() == steps.action.tolist() == steps.reward.tolist()
        assert steps.discount.tolist() == [0 if number in terminal else 0.5 for number in after]
        ends = steps.extras["length"].cumsum()
        rows = zip(ends - steps.extras["length"], ends, steps.extras["burn_in"], strict=True)
        for (start, end, burn), state in zip(rows, steps.extras["state"][:, 0], strict=True):
            assert (state, *after[start : end - 1]) == (*seen[start:end],)
            found.add(((*seen[start:end], after[end - 1]), burn))
        assert len(found) == each.size > 0
        assert found == expected if capacity > 1000 else found < expected
