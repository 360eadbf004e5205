"""The part that learns: the update loop, its device and the algorithms."""
