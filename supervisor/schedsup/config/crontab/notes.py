"""What `check` tells someone who expects a crontab's line to behave as it does under cron."""

import re
import shutil
from collections.abc import Iterator
from functools import cache

from schedsup.config.crontab.lines import JobLine
from schedsup.config.crontab.reader import Environment, Line
from schedsup.config.crontab.user_column import UserColumn
from schedsup.config.host_lookup import user_exists
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.timing import TimingError
from schedsup_actors.timing.fields import refuse_long_steps

_LOCK = re.compile(r"(?:^|[\s;&|(/])(flock|lockf|lockrun|setlock|run-one|solo)\s")
_BARE_PERCENT = re.compile(r"(?:[^\\%]|\\.)*+%")
_DETACHES = (
    "It ends with &, so as in cron its run ends with the shell. What that leaves running is not "
    "watched or stopped, and may overlap the next run. Remove the & to have it supervised."
)
_ENVIRONMENT = (
    "It inherits schedsup's environment, PATH included, where cron starts with a bare one."
)
_IDLE_VARIABLES = "The variables below it reach no job. Supercronic would give them to every job."


class Notes:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._on_variables = cache(lambda environment: tuple(_on_variables(environment)))
        self._user_column = UserColumn()
        self._exists = cache(user_exists)

    def on(self, line: Line, schedule: Schedule) -> tuple[str, ...]:
        return (
            *self._on_command(line.job, schedule),
            *_on_time(line.job),
            *self._on_variables(line.environment),
            *(_IDLE_VARIABLES,) * line.variables_follow,
            *self._on_defaults(line, schedule),
        )

    def _on_command(self, job: JobLine, schedule: Schedule) -> Iterator[str]:
        if first := self._user_column.suspect(job, schedule.job.place):
            yield (
                f'"{first}" looks like a user column, but would be run as the command. '
                "If it is a user, pass --system-crontab."
            )
        if job.user and not self._exists(job.user) and shutil.which(job.user):
            yield f'"{job.user}" is read as a user, but is a program. Leave out --system-crontab?'
        if _BARE_PERCENT.match(job.command):
            yield "Its % is plain text. Cron would end the command there, and send the rest to it."
        if schedule.session is None and (lock := _LOCK.search(job.command)):
            yield (
                f"A session can replace {lock[1]}: put `# schedsup: session=NAME` above each line "
                "that shares the lock. A run that waits or is skipped is then on record."
            )

    def _on_defaults(self, line: Line, schedule: Schedule) -> Iterator[str]:
        if line.detaches:
            yield _DETACHES
        elif schedule.session is None and schedule.rules.overlap == "skip":
            yield "While one run goes on, the next is skipped. Cron would start it as well."
        if schedule.job.place.cwd == self._folder and not line.environment.home:
            yield (
                f"It starts in {self._folder}, where cron starts in the home folder. "
                f"`# schedsup: cwd=~{schedule.job.place.user or ''}` changes that."
            )
        yield _ENVIRONMENT


def _on_time(job: JobLine) -> Iterator[str]:
    fields = job.time.split()
    if job.when is None:
        yield "Its date never comes, so it runs only on request."
    if len(fields) == 6 and fields[5] == "*":
        yield "Of six fields the first is the minute and the last the year. Seconds take seven."
    if job.when and len(fields) >= 5:
        try:
            refuse_long_steps(fields[1:6] if len(fields) == 7 else fields[:5])
        except TimingError:
            yield "A step is longer than its field, so as in cron only the first value matches."


def _on_variables(environment: Environment) -> Iterator[str]:
    given = dict(environment.pairs)
    if given.get("MAILTO"):
        yield "MAILTO sends no mail. Output is logged, and `# schedsup: notify=URL` sends alerts."
    if given.get("TZ") and not environment.timezone:
        yield "TZ is only handed to the command. CRON_TZ sets the zone of its times."
    if given.get("RANDOM_DELAY"):
        yield "RANDOM_DELAY delays nothing. `# schedsup: jitter=10m` does."
    if re.search(r"[$~]", given.get("PATH", "")):
        yield "As in cron, the $ or ~ in PATH is not expanded. Write each folder in full."
