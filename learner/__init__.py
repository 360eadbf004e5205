"""The part that learns: the update loop, its pipeline, its device and the optimizer."""
