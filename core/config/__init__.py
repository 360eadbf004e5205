"""Declares the settings that agents share, gives their defaults, and reads a user's values."""
