"""Adapters for agents' CLIs. Each is found by its name: `pi.PiAdapter` for `pi`."""
