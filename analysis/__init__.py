"""Scores, compares, renders and exports trained runs."""
