"""What to offer for a command, an option or a name that does not exist."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import click

from schedsup_actors.model.errors import RequestError, SchedsupError
from schedsup_actors.spelling import nearest

if TYPE_CHECKING:
    from schedsup.runtime.connect import Target
    from schedsup.service.core import Service

_MAX_NAMES = 1000  # of stored entries, and of the rest

# What other tools call our commands, where no spelling is near.
_SYNONYMS = {
    "start": "run",
    "serve": "run",
    "validate": "check",
    "ls": "list",
    "rm": "remove",
    "pause": "disable",
    "resume": "enable",
    "kill": "cancel",
}
_OPTION_SYNONYMS = {"--failed": "--state failed", "--running": "--state running"}


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """The end of a message that `word` is unknown. Empty if nothing is near."""
    guess = nearest(word, tuple(known))
    return f": did you mean {guess!r}?" if guess and guess != word else ""


class Group(click.Group):
    """Offers one near command or option, where click would offer all that are vaguely like it."""

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        word = args[0]
        if word in self.commands or word.startswith("-") or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        raise _no_such("command", word, self._guess(ctx, _SYNONYMS.get(word, word)), ctx)

    def _guess(self, ctx: click.Context, word: str) -> str | None:
        root = ctx.find_root()
        elsewhere = (path for path in _paths(root.command) if path[-1] == word)
        if word not in self.commands and (path := min(elsewhere, key=len, default=None)):
            return " ".join([root.command_path, *path])
        near = nearest(word, tuple(self.commands))
        return near and f"{ctx.command_path} {near}"


def _no_such(
    kind: str, word: str, guess: str | None, ctx: click.Context | None
) -> click.UsageError:
    offer = f" Did you mean `{guess}`?" if guess else ""
    return click.UsageError(f"No such {kind} {word!r}.{offer}", ctx)


def _paths(command: click.Command) -> Iterator[tuple[str, ...]]:
    for name, each in command.commands.items() if isinstance(command, click.Group) else ():
        yield (name,)
        yield from ((name, *path) for path in _paths(each))


@contextmanager
def offering_options() -> Iterator[None]:
    try:
        yield
    except click.NoSuchOption as error:
        params = error.ctx.command.get_params(error.ctx) if error.ctx else []
        shown = (p for p in params if isinstance(p, click.Option) and not p.hidden)
        flags = [flag for p in shown for flag in (*p.opts, *p.secondary_opts) if len(flag) > 2]
        synonym = _OPTION_SYNONYMS.get(error.option_name)
        is_here = synonym and synonym.split()[0] in flags
        guess = synonym if is_here else nearest(error.option_name, tuple(flags))
        raise _no_such("option", error.option_name, guess, error.ctx) from None


@contextmanager
def offering_names(target: "Target", name: str | None) -> Iterator[None]:
    """Adds the nearest schedule to the error that there is none called `name`."""
    from schedsup.runtime.connect import call

    try:
        yield
    except RequestError as error:
        if name and error.code in ("schedule_not_found", "run_not_found"):
            with suppress(SchedsupError, OSError):
                error.args = (f"{error}{did_you_mean(name, call(target, _names))}",)
        raise


async def _names(service: "Service") -> list[str]:
    pages = [await service.timetable(_MAX_NAMES, stored=stored) for stored in (False, True)]
    return [schedule.name for page in pages for schedule in page]
