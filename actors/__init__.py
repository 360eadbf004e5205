"""The parts that play: rollouts for training, and whole episodes for scores."""
