"""The Ray wiring. Nothing outside this package imports Ray."""
