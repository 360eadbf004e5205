"""The short names for environments. This module imports nothing, so `--help` can list them."""

PRESETS = {
    "breakout": "ALE/Breakout-v5",
    "cartpole": "CartPole-v1",
    "gridworld": "Rollick/GridWorld-v0",
    "gridworld-stochastic": "Rollick/GridWorldStochastic-v0",
    "lunarlander": "LunarLander-v3",
}
