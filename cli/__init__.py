"""Implements the `rollick` command. Each module imports what it needs only when it runs."""
