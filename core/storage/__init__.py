"""Stores a run on disk: its folder, its checkpoints, its policies and its status."""
