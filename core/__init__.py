"""Holds what every part shares: specs, protocols, settings and storage. It imports no torch."""
