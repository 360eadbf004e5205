"""All that knows Ray or Redis: the Ray backend, sweeps on Tune, and the service."""
