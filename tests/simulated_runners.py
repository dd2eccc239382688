"""What a simulation's schedules run. Its workers are fake, but the engine tells the kinds apart."""

from msgspec.structs import replace

from schedsup_actors.model.jobs import AppPython, Command, Python, SharedPython

KINDS = {Command: "command", Python: "worker", SharedPython: "shared", AppPython: "app"}


def with_runner(schedule, version):
    """The kinds take turns, and each version is a runner of its own."""
    runner = [*KINDS][version % len(KINDS)](f"jobs:v{version}")
    return replace(schedule, job=replace(schedule.job, runner=runner))


def stored_runner_keys(label, version):
    """As `with_runner`, without the app, whose functions cannot be stored."""
    if run_in := (None, "worker", "shared")[version % 3]:
        return {"python": "asyncio:sleep", "args": [0, label], "run_in": run_in}
    return {"command": label}


def label_of(keys):
    return keys["command"] if "command" in keys else keys["args"][1]
