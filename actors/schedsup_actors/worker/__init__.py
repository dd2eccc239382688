"""What happens inside a worker process. Each kind of worker is a module run with `-m`."""
