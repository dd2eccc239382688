"""The notes of `schedsup check` on a schedule's runner: a program, a function or an agent."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from schedsup.cli.command_notes import on_leading_command
from schedsup.config import Config, shell
from schedsup.config.host_lookup import Programs, is_path
from schedsup.entries.modules import Modules
from schedsup.state.command_files import SHELLS, Start, starts
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.jobs import Agent, Command, Job, Place, Python
from schedsup_actors.policy.scope import allows_tool

# The programs that are known to run no code from their folder.
_RUN_NOTHING = frozenset(
    """
    : [ [[ true false exit return set unset export local read echo printf test for done case esac
    cat cmp cut date diff du find git grep head jq ls mkdir cp mv rm rg sed awk sleep sort stat
    tail tee touch tr uniq wc curl wget dirname basename pwd sha256sum
    """.split()  # noqa: SIM905
)
_MAX_SCRIPT_BYTES = 1024 * 1024


class AgentNotes:
    """Notes on an agent's CLI, and on what the agent could read or edit."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._obstacle = cache(_obstacle)
        self._editable = cache(_editable)

    def on(self, schedule: Schedule) -> Iterator[str]:
        job = schedule.job
        assert isinstance(job.runner, Agent)
        if obstacle := self._obstacle(job.runner.cli, job.place):
            yield f"{obstacle}, so a run would fail."
        if note := on_leading_command(job, job.runner):
            yield note
        if job.mode == "yolo":
            return
        if job.runner.cli == "claude" and allows_tool(job.scope, "Bash"):
            yield from self._on_commands(job, job.runner)
        if job.runner.cli != "pi":
            for file in self._committed_secrets:
                yield f"{file} is in git, so the agent can read it from the history."
        for key in ("precheck", "input", "verify") if _can_edit(job, job.runner) else ():
            command = getattr(schedule.guards, key, None)
            if isinstance(command, Command) and (name := self._editable(command, job.place)):
                yield (
                    f"{key} runs {name}, which can run code that the agent can edit."
                    " That code has all of the user's rights."
                )

    def _on_commands(self, job: Job, agent: Agent) -> Iterator[str]:
        if self._confinement is None:
            yield (
                "This host has no bubblewrap, Landlock or Seatbelt, so the agent's shell commands"
                " can read the state, env files and credentials. Leave Bash out of its tools."
            )
        elif self._confinement == "Landlock" and _approves(job, agent, "Bash"):
            yield (
                "Without bubblewrap, a command that approve allows can edit the config, its"
                " scripts and the state."
            )

    @cached_property
    def _confinement(self) -> str | None:
        from schedsup_actors.agents.claude_shell import confinement

        return confinement()

    @cached_property
    def _committed_secrets(self) -> list[Path]:
        server = self._config.server
        files = (*self._config.inputs.secret_paths, server.token_file, server.dashboard_token_file)
        return sorted(file for file in files if file and _is_in_git(file))


def _obstacle(cli: str, place: Place) -> str | None:
    from schedsup_actors.agents.versions import why_too_old

    environment = {**os.environ, **dict(place.env)}
    if shutil.which(cli, path=environment.get("PATH")) is None:
        return f"{cli} is not on PATH"
    # Another user's PATH may lead to a program that is not to be run with this user's rights.
    return None if place.user else why_too_old(cli, environment)


def _is_in_git(file: Path) -> bool:
    with suppress(OSError):
        argv = ["git", "--literal-pathspecs", "ls-files", "--error-unmatch", "--", file.name]
        return not subprocess.run(
            argv, cwd=file.parent, capture_output=True, check=False
        ).returncode
    return False


def _approves(job: Job, agent: Agent, *tools: str) -> bool:
    return job.mode != "read-only" and any(rule.startswith(tools) for rule in agent.approve)


def _can_edit(job: Job, agent: Agent) -> bool:
    return job.mode == "auto" or _approves(job, agent, "Edit", "Write", "Bash")


def _editable(command: Command, place: Place) -> str | None:
    """The first program that may load files from the agent's folder, as `pytest` or `make` does.

    A shell script that the command names is protected, so what counts is what that starts.
    """
    for start in _loaders(command, place):
        script = _shell_script(start)
        if script is None or any(_loaders(Command(script), place)):
            return start.name
    return None


def _loaders(command: Command, place: Place) -> Iterator[Start]:
    for start in starts(command, place):
        is_near = any(Path(p).is_relative_to(place.cwd) for p in (start.folder, *start.files[-1:]))
        if is_near and not start.passes_on and start.name not in _RUN_NOTHING:
            yield start


def _shell_script(start: Start) -> str | None:
    with suppress(OSError, UnicodeError, IndexError):
        if (file := Path(start.files[-1])).is_file() and file.stat().st_size < _MAX_SCRIPT_BYTES:
            text = file.read_text("utf-8")
            first = text.partition("\n")[0].removeprefix("#!").split() if text[:2] == "#!" else []
            names = [start.interpreter] if start.interpreter else [Path(w).name for w in first]
            return text if any(name in SHELLS for name in names) else None
    return None


_KNOWN_SHELLS = ("/sh", "/bash", "/dash")  # whose built-in commands `shell` knows


class RunnerNotes:
    """Notes on a program or a function that this host lacks."""

    def __init__(self) -> None:
        self._programs, self._modules = Programs(), Modules()

    def on(self, schedule: Schedule) -> Iterator[str]:
        runner, place, guards = schedule.job.runner, schedule.job.place, schedule.guards
        if isinstance(runner, Python) and (why := self._modules.obstacle(runner, place)):
            yield f"A run would fail: {why}."
        commands = {
            "precheck": guards and guards.precheck,
            "input": guards and guards.input,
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
