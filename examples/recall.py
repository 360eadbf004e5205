"""A light shows one of three colours for a moment, and is asked for some steps later.

    rollick train examples/recall.py:Recall --algo r2d2 --out runs/recall
    rollick export runs/recall --to recall.onnx
    python examples/recall.py recall.onnx

The last command needs only onnxruntime, NumPy and Gymnasium.
"""

import sys

import gymnasium
import numpy as np

COLOURS, DARK, QUESTION = 3, 3, 4


class Recall(gymnasium.Env):
    """Pays 1 for naming the colour at the question. A guess is right a third of the time."""

    observation_space = gymnasium.spaces.Discrete(5)
    action_space = gymnasium.spaces.Discrete(COLOURS)
    reward_threshold = 0.95

    def __init__(self, wait=10):
        self.wait = wait

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.colour, self.time = int(self.np_random.integers(COLOURS)), 0
        return self.colour, {}

    def step(self, action):
        self.time += 1
        over = self.time > self.wait
        shown = QUESTION if self.time == self.wait else DARK
        return shown, float(over and action == self.colour), over, False, {}


def play(model, env, seed):
    """Give an episode's return. The state starts as zeros, and each step gives the next."""
    (width,) = [each.shape[1] for each in model.get_inputs() if each.name == "state"]
    state, reward, total, over = np.zeros((1, width), np.float32), 0.0, 0.0, False
    observation, _ = env.reset(seed=seed)
    while not over:
        feed = {"obs": np.array([observation]), "state": state, "reward": np.float32([reward])}
        action, state = model.run(["action", "next_state"], feed)
        observation, reward, terminated, truncated, _ = env.step(action[0])
        total, over = total + reward, terminated or truncated
    return total


if __name__ == "__main__":
    import onnxruntime

    session = onnxruntime.InferenceSession(sys.argv[1])
    print(
        f"Right in {sum(play(session, Recall(), seed) for seed in range(100)):.0f} of 100 episodes"
    )
