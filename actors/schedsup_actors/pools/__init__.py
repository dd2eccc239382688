"""The supervisor's side of the worker processes: a pool for each kind."""
