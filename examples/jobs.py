"""The Python job of schedules.toml."""

from schedsup import Run


def greet(whom: str, run: Run) -> None:
    print(f"Hello, {whom}: this run was due at {run.scheduled_for:%H:%M:%S} UTC")
