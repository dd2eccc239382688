"""What `check` says of a program or a function that this host lacks."""

import sys
from collections.abc import Iterator

from schedsup.config import shell
from schedsup.config.host_lookup import Programs, is_path
from schedsup.config.modules import Modules
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Command, Place, Python

_KNOWN_SHELLS = ("/sh", "/bash", "/dash")  # whose built-in commands `shell` knows


class RunnerNotes:
    def __init__(self) -> None:
        self._programs, self._modules = Programs(), Modules()

    def on(self, schedule: Schedule) -> Iterator[str]:
        runner, place, guards = schedule.job.runner, schedule.job.place, schedule.guards
        if isinstance(runner, Python) and (why := self._modules.obstacle(runner, place)):
            yield f"A run would fail: {why}."
        commands = {
            "precheck": guards and guards.precheck,
            "command": runner,
            "verify": guards and guards.verify,
        }
        for key, command in commands.items():
            if isinstance(command, Command) and (why := self._obstacle(command, place)):
                yield f"{why}, so its {key} would fail."

    def _obstacle(self, command: Command, place: Place) -> str | None:
        for program in _programs_of(command):
            if self._programs.exists(program, place):
                continue
            if len(program.split()) > 1:  # not shown: its arguments may be secrets
                return "The first item of the list holds spaces and names no program"
            if is_path(program):
                return f"{program} is missing or not executable"
            return f"{program} is not on PATH"
        return None


def _programs_of(command: Command) -> Iterator[str]:
    if not isinstance(command.command, str):
        yield command.command[0]
    elif sys.platform != "win32":
        yield command.shell
        if command.shell.endswith(_KNOWN_SHELLS) and (
            first := shell.first_program(command.command)
        ):
            yield first
