"""What `check` says of an agent's schedule."""

import shutil
from functools import cache

from schedsup.config import Config
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Agent, Place


class AgentNotes:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._is_on_path = cache(_is_on_path)

    def on(self, schedule: Schedule) -> tuple[str, ...]:
        job = schedule.job
        assert isinstance(job.runner, Agent)
        if not self._is_on_path(job.runner.cli, job.place):
            return (f"{job.runner.cli} is not on PATH, so a run would fail.",)
        return ()


def _is_on_path(program: str, place: Place) -> bool:
    return shutil.which(program, path=dict(place.env).get("PATH")) is not None
