"""Defines the networks and their pieces: encoders, cores, heads and normalizers."""
