"""What a run does. Workers load this module, so it imports nothing heavy."""

from typing import Any, Literal

from msgspec import Struct

Mode = Literal["read-only", "ask", "auto", "yolo"]
RunIn = Literal["worker", "shared", "app"]
EndState = Literal["completed", "failed", "indeterminate"]
Pairs = tuple[tuple[str, str], ...]
Span = tuple[int, int]  # the offsets in a run's output of a part's start and end

NOT_ASYNC = 'is not an async function, which run_in = "shared" needs'
NOT_ASYNC_FIX = 'define it with `async def`, or set run_in = "worker"'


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
    detaches: bool = False  # the run ends with its shell, and what that leaves behind lives on


class Python(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """A function, named `package.module:function`."""

    target: str
    path: tuple[str, ...] = ()  # folders to put first on sys.path
    arguments: bytes = b""  # the pickle of (args, kwargs); empty if there are none


class SharedPython(Python, frozen=True):
    """`run_in = "shared"`: an async function, run as a task beside others on one worker's loop."""


class AppPython(Python, frozen=True):
    """`run_in = "app"`: a callable of a process that declared it, which also holds its arguments.

    `target` is only shown, and may not be importable.
    """


class Url(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """A JSON POST."""

    url: Secret
    headers: tuple[tuple[str, Secret], ...] = ()
    signing_secret: Secret | None = None  # the key, in base64
    host_is_secret: bool = False  # it comes from a `${NAME}` or a `${file:}`


class Agent(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """An agent's command line, driven by its adapter."""

    cli: Literal["claude", "codex", "pi"]
    approve: tuple[str, ...] = ()  # the questions that are answered with yes
    worktree: bool = False  # each run gets a git worktree and a branch of its own
    mcp: tuple[str, ...] = ()  # the user's MCP servers that are loaded
    skills: bool | None = None  # whether the user's are loaded; None leaves it to the CLI and mode


class NoRunner(Struct, frozen=True, array_like=True, tag=True, gc=False):
    """The schedule's session is gone, so its occurrences are rejected."""


Runner = Command | Python | SharedPython | AppPython | Url | Agent | NoRunner


class Place(Struct, frozen=True, array_like=True, gc=False, cache_hash=True):
    """Where a session's processes run."""

    cwd: str
    env: Pairs = ()  # added to schedsup's own environment
    user: str | None = None  # a name or a number; None is schedsup's own
    from_file: tuple[str, ...] = ()  # the names in `env` that only its `env_file` gives

    def __repr__(self) -> str:
        return f"Place({self.cwd!r})"


class Scope(Struct, frozen=True, omit_defaults=True, gc=False):
    """Caveats on a run. None is no limit, and an empty list allows nothing."""

    tools: tuple[str, ...] | None = None
    paths: tuple[str, ...] | None = None  # globs, from the session's folder
    hosts: tuple[str, ...] | None = None
    calls: int | None = None
    until_ms: int | None = None


class Narrowing(Struct, frozen=True, omit_defaults=True, gc=False):
    """What somebody asks for. They get no more authority than they already have."""

    mode: Mode | None = None
    scope: Scope | None = None
    payload: Secret | None = None  # of a manual run, in place of its schedule's


class Upstream(Struct, frozen=True, omit_defaults=True, gc=False):
    """What became of an entry that a step comes after."""

    name: str
    ticket: str | None  # None if it never started
    state: str  # completed, failed, indeterminate, skipped or rejected
    answer_at: Span | None = None  # of an agent that completed


class Protected(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the config names that an agent must be kept from."""

    config_files: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # the files that its commands and functions start from
    secret_files: tuple[str, ...] = ()  # token files and env files
    secret_variables: tuple[str, ...] = ()  # those used in `notify`, `ping`, `url` or its keys
    granted_paths: tuple[str, ...] = ()  # the `scope.paths` that the config gives this schedule
    # For a run in a worktree:
    repository: tuple[str, ...] = ()  # the user's checkout, and git's own files
    project: str | None = None  # the session's folder, which may have settings that git ignores


class Job(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """All that a worker needs to know of a schedule."""

    runner: Runner
    place: Place
    prompt: Secret | None = None
    timeout_ms: int | None = None
    mode: Mode = "read-only"
    model: str | None = None
    thinking: str | None = None
    scope: Scope | None = None
    enforces: tuple[str, ...] = ()  # the caveats that a command, function or URL says it honours
    continues: bool = False  # an agent goes on with its session's conversation
    schedule_self: bool = False
    payload: Secret | None = None  # as JSON
