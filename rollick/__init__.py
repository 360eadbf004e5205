"""Rollick: distributed actor-learner reinforcement learning."""

__version__ = "0.1.0"
