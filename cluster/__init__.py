"""Runs the parts: on Ray or in one process, under one supervisor."""
