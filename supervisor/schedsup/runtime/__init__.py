"""The process that owns a state: `run`, `tick` or a command, with its reloads and signals."""
