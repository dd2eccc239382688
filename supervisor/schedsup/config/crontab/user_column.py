"""Finds the user column of a system crontab that is being read as a plain one."""

from functools import cache

from schedsup.config import shell
from schedsup.config.crontab.lines import JobLine
from schedsup.config.host_lookup import Programs, is_path, user_exists
from schedsup.entries.problems import Invalid
from schedsup_actors.model.jobs import Place

# Others, such as `backup`, may as well be programs that this host lacks.
_SURELY_USERS = ("root", "www-data", "nobody")
_USUAL_USERS = (*_SURELY_USERS, "apache", "nginx", "postgres", "ubuntu", "app")


class UserColumn:
    def __init__(self) -> None:
        self._programs = Programs()
        self._is_user = cache(user_exists)

    def suspect(self, job: JobLine, place: Place) -> str | None:
        """The command's first word, if it names a user and no program."""
        first, *rest = job.command.split(None, 1)
        if job.user or not rest or is_path(first) or first.isdigit():
            return None
        is_user = first in _USUAL_USERS or self._is_user(first)
        if not is_user or shell.starts_with_syntax(job.command):
            return None
        return None if self._programs.exists(first, place) else first

    def refuse(self, job: JobLine, place: Place) -> None:
        """Refuse a line in which a command follows such a word."""
        if not (user := self.suspect(job, place)):
            return
        rest = job.command.split(None, 1)[1]
        program = shell.first_program(rest)
        if (
            (user in _SURELY_USERS and not rest.startswith("-"))
            or shell.starts_with_syntax(rest)
            or (program and self._programs.exists(program, place))
        ):
            raise Invalid(
                f'has the user "{user}" where its command should start',
                "pass --system-crontab, or take the user out of the line",
            )
