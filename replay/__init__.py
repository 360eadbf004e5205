"""The shared prioritized replay."""
