"""What a run does. Workers load this module, so it imports nothing heavy."""

from typing import Any, Literal

from msgspec import Struct

Mode = Literal["read-only", "ask", "auto", "yolo"]
EndState = Literal["completed", "failed", "indeterminate"]
Pairs = tuple[tuple[str, str], ...]


class Secret(Struct, frozen=True, array_like=True, gc=False):
    """Text that must not be printed by accident: a prompt, or a URL that holds a key."""

    text: str

    def __repr__(self) -> str:
        return "[private]"

    def __rich_repr__(self) -> Any:
        return ()


class Command(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """A string for the shell, or argv."""

    command: str | tuple[str, ...]
    shell: str = "/bin/sh"


class Python(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """A function, named `package.module:function`."""

    target: str
    path: tuple[str, ...] = ()  # folders to put first on sys.path
    arguments: bytes = b""  # the pickle of (args, kwargs); empty if there are none


class Url(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """A JSON POST."""

    url: Secret
    headers: tuple[tuple[str, Secret], ...] = ()


class NoRunner(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """The schedule's session is gone, so its occurrences are rejected."""


Runner = Command | Python | Url | NoRunner


class Place(Struct, frozen=True, array_like=True, gc=False, cache_hash=True):
    """Where a session's processes run."""

    cwd: str
    env: Pairs = ()  # added to schedsup's own environment

    def __repr__(self) -> str:
        return f"Place({self.cwd!r})"


class Job(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """All that a worker needs to know of a schedule."""

    runner: Runner
    place: Place
    prompt: Secret | None = None
    timeout_ms: int | None = None
    mode: Mode = "read-only"
    model: str | None = None
    thinking: str | None = None
