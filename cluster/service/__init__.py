"""Runs as a service: Ray jobs, the ledger in Redis, the keeper and the containers' entry points."""
