"""The table of entry and session keys.

A key is one row: its type as a Python program gives it, and a `Key`. The readers of each kind of
table, the defaults, the flags of `schedule add` and the rules of a crontab's comments all follow
from the rows. They are the fields of a TypedDict, so that a type checker can read them too.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, timedelta
from enum import Flag, auto
from functools import cache
from os import PathLike
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args
from zoneinfo import ZoneInfo

from schedsup.entries import (
    alerts,
    functions,
    payloads,
    periods,
    pipelines,
    retries,
    scopes,
    values,
)
from schedsup.entries.values import Reader, choice, integer, or_none
from schedsup_actors.model.definitions import (
    RETRY_DELAYS_MS,
    RETRY_ON,
    AfterOn,
    Alerts,
    CatchUp,
    Overlap,
    RetryOn,
    Topic,
)
from schedsup_actors.model.jobs import Agent, Mode, Python, RunIn, Runner, Url
from schedsup_actors.policy.authority import ENFORCED, MODES
from schedsup_actors.timing import Dst, Shift, When


class Use(Flag):
    """Who may set a key, and what a session's value means for its entries."""

    ENTRY = auto()
    DEFAULTS = auto()
    SESSION = auto()
    CRONTAB = auto()  # a `# schedsup:` comment
    REQUEST = auto()  # a manual run, or a run that schedules itself
    BEARER = auto()  # a stored entry that is made over HTTP
    INHERITED = auto()  # the session's value stands for an entry that sets none
    SESSION_DECIDES = auto()  # an entry may set it only if its session is private


_ENTRY = Use.ENTRY | Use.DEFAULTS | Use.CRONTAB
_BOTH = _ENTRY | Use.SESSION
_STORED = _ENTRY | Use.BEARER
_INHERITED = _BOTH | Use.INHERITED
_PRIVATE = _BOTH | Use.SESSION_DECIDES  # for an entry, only with a private session

Group = Literal["timing", "runner", "prompt", "place", "guard", "alert"]
Case = Literal["prompt", "session", "shared session"]


class RunnerFilter(NamedTuple):
    """The runners that a key applies to."""

    description: str
    include: Callable[[Runner | None], bool]


_PYTHON = RunnerFilter("a python runner", lambda runner: isinstance(runner, Python))
_PYTHON_OR_NONE = RunnerFilter(  # a session without a runner hands the key down
    "a python runner", lambda runner: runner is None or isinstance(runner, Python)
)
_URL = RunnerFilter("a url runner", lambda runner: isinstance(runner, Url))
_AGENT = RunnerFilter("an agent", lambda runner: isinstance(runner, Agent))
_AGENT_OR_NONE = RunnerFilter("an agent", lambda runner: runner is None or _AGENT.include(runner))
_CLAUDE = RunnerFilter(
    "claude", lambda runner: isinstance(runner, Agent) and runner.cli == "claude"
)
_NO_AGENT = RunnerFilter(
    "a command, python or url runner", lambda runner: not isinstance(runner, Agent)
)
_ANY = RunnerFilter("a session that has a runner", lambda runner: runner is not None)


class Key(NamedTuple):
    """A row of the table."""

    read: Reader
    metavar: str  # what a flag's value is called; empty for a switch
    help: str
    use: Use = _ENTRY
    default: object = None  # as `read` would return it
    default_with: Mapping[Case, object] = {}  # for an entry that has one of these
    group: Group | None = None
    only_for: RunnerFilter | None = None
    repeats: bool = False  # as a flag, or in a crontab's comments


Duration = str | timedelta
FilePath = str | PathLike[str]
CommandLine = str | Sequence[FilePath | int]
Names = str | Sequence[str]
Lifted = Literal["none"]
Context = Literal["continue", "fresh"]
FirstRun = Literal["now", "next"]
Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]

_read_env = values.pairs(r"[A-Za-z_][A-Za-z0-9_.-]*", '{ NAME = "value" }')
_read_headers = values.pairs(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+", '{ Authorization = "Bearer ${KEY}" }')


# fmt: off
class _Required(TypedDict):
    """The keys that the library takes by position."""

    name: Annotated[str, Key(
        values.name, "NAME", "What its history is kept under.",
        Use.ENTRY | Use.CRONTAB | Use.BEARER)]
    when: Annotated[str | Sequence[str] | When, Key(
        values.when, "WHEN", 'As in "30 9 * * mon-fri", "every 15m" or "in 8m".',
        _STORED & ~Use.CRONTAB, group="timing")]


class EntryKeys(TypedDict, total=False):
    """In the order in which `schedule add` lists and writes them."""

    after: Annotated[Names, Key(
        pipelines.upstreams, "NAMES", "Run it after these entries, in place of a time.", Use.ENTRY)]
    after_on: Annotated[AfterOn, Key(
        choice(*get_args(AfterOn)), "success|failure|done", "What must have become of them.",
        Use.ENTRY, default="success")]
    timezone: Annotated[str | ZoneInfo, Key(
        values.zone, "ZONE", "An IANA zone; by default the host's.", _STORED, group="timing")]
    start: Annotated[str | date, Key(
        periods.bound, "TIME", "No run is due before this date or time.",
        _STORED & ~Use.DEFAULTS, group="timing")]
    end: Annotated[str | date, Key(
        periods.bound, "TIME", "No run is due after this date or time.",
        _STORED & ~Use.DEFAULTS, group="timing")]
    not_on: Annotated[str | Sequence[str | date], Key(
        periods.not_on, "DAYS", "A date, a range, weekends, cron or holidays:GB-ENG to leave out.",
        _STORED, group="timing", repeats=True)]
    shift: Annotated[Shift | Lifted, Key(
        or_none(choice(*get_args(Shift))), "earlier|later",
        "Move a run off such a day, to the nearest other.", _STORED, group="timing")]
    description: Annotated[str, Key(
        values.description, "LINE", "What it is for, in a line.", _STORED & ~Use.DEFAULTS)]
    session: Annotated[str, Key(
        values.word, "NAME", "A session of the config to run in.", _STORED)]
    prompt: Annotated[str, Key(
        values.prompt, "TEXT", "The prompt. - reads it from stdin, out of sight of `ps`.",
        _STORED, group="prompt")]
    prompt_file: Annotated[FilePath, Key(
        values.path, "FILE", "A file that holds the prompt.", group="prompt")]
    payload: Annotated[object, Key(
        payloads.payload, "JSON", "Data for each run, up to 64 KiB.", _STORED | Use.REQUEST)]

    command: Annotated[CommandLine, Key(
        values.command, "LINE", "A shell command. A prompt arrives on its stdin.",
        _BOTH & ~Use.CRONTAB, group="runner")]
    python: Annotated[str | Callable[..., object], Key(
        functions.function, "MODULE:FUNCTION", "A function to call.",
        _BOTH & ~Use.CRONTAB, group="runner")]
    args: Annotated[Sequence[object], Key(
        functions.args, "JSON", "The function's arguments, as a list.", only_for=_PYTHON)]
    kwargs: Annotated[Mapping[str, object], Key(
        functions.kwargs, "JSON", "Its keyword arguments, as an object.", only_for=_PYTHON)]
    run_in: Annotated[RunIn, Key(
        choice(*get_args(RunIn)), "worker|shared",
        "Alone in a process, or async beside others on one loop.", _INHERITED & ~Use.CRONTAB,
        only_for=_PYTHON_OR_NONE)]
    url: Annotated[str, Key(
        values.secret, "URL", "An address to POST to.", _PRIVATE & ~Use.CRONTAB, group="runner")]
    headers: Annotated[Mapping[str, str], Key(
        _read_headers, "NAME=VALUE", "A header for --url.", _PRIVATE,
        only_for=_URL, repeats=True)]
    signing_secret: Annotated[str, Key(
        values.secret, "SECRET", "Sign the POSTs of --url; ${NAME} is expanded.", _PRIVATE,
        only_for=_URL)]
    agent: Annotated[Literal["claude", "codex", "pi"], Key(
        choice(*ENFORCED), "CLI", "The agent that gets the prompt: claude, codex or pi.",
        _PRIVATE & ~Use.CRONTAB, group="runner")]

    cwd: Annotated[FilePath, Key(
        values.path, "FOLDER", "Where it runs; by default the config's folder.", _PRIVATE,
        group="place")]
    env: Annotated[Mapping[str, FilePath | int], Key(
        _read_env, "NAME=VALUE", "A variable.", _PRIVATE & ~Use.CRONTAB,
        group="place", repeats=True)]
    env_file: Annotated[FilePath, Key(
        values.path, "FILE", "A file of variables.", _PRIVATE, group="place")]
    user: Annotated[str | int, Key(
        values.user, "USER", "Who it runs as, if schedsup runs as root.", _PRIVATE,
        group="place")]
    worktree: Annotated[bool, Key(
        values.flag, "", "Give each run of an agent a git worktree and a branch.", _PRIVATE,
        only_for=_AGENT)]

    mode: Annotated[Mode, Key(
        choice(*MODES), "MODE", "read-only, ask, auto or yolo.",
        _BOTH | Use.REQUEST | Use.BEARER, default="read-only")]
    scope: Annotated[Mapping[str, object] | Names, Key(
        scopes.scope, "KEY=VALUE", "Limit tools, paths, hosts, calls or until.",
        _BOTH | Use.REQUEST | Use.BEARER, repeats=True)]
    allowlist: Annotated[Names, Key(
        scopes.tools, "TOOLS", "The only tools that it may use, with commas.",
        _BOTH | Use.REQUEST | Use.BEARER)]
    approve: Annotated[Names, Key(
        scopes.approve, "RULES", 'What claude may do without asking, as in "Bash(npm *)".',
        _PRIVATE, only_for=_CLAUDE)]
    mcp: Annotated[Names, Key(
        scopes.servers, "NAMES", "Which of your MCP servers an agent gets, with commas.",
        _PRIVATE, only_for=_AGENT)]
    skills: Annotated[bool, Key(
        values.flag, "", "Load your skills and slash commands.", _PRIVATE, only_for=_AGENT)]
    enforces: Annotated[Names, Key(
        scopes.enforces, "KEYS", "The scope keys that a command, function or URL honours.", _BOTH,
        only_for=_NO_AGENT)]
    context: Annotated[Context, Key(
        choice(*get_args(Context)), "continue|fresh",
        "Whether an agent goes on with its conversation.", _INHERITED,
        default="fresh", default_with={"session": "continue"}, only_for=_AGENT)]
    model: Annotated[str, Key(values.word, "NAME", "The model to ask for.", _INHERITED)]
    thinking: Annotated[Thinking, Key(
        choice(*get_args(Thinking)), "LEVEL", "From off to max.", _INHERITED)]

    overlap: Annotated[Overlap, Key(
        choice(*get_args(Overlap)), "POLICY", "If its session is busy: skip, reject or queue-one.",
        _STORED, default="skip",
        default_with={"prompt": "queue-one", "shared session": "queue-one"})]
    catch_up: Annotated[CatchUp, Key(
        values.catch_up, "POLICY", "For missed runs: skip, once, all or a number.",
        _STORED | Use.REQUEST, default="once")]
    catch_up_within: Annotated[Duration, Key(
        or_none(values.positive_duration), "DURATION", "Drop missed runs that are older.", _STORED)]
    first_run: Annotated[FirstRun, Key(
        choice(*get_args(FirstRun)), "now|next", "Whether it runs as soon as it is seen.")]
    dst: Annotated[Dst, Key(
        choice("literal", "once"), "literal|once", "The rule for times that DST drops or repeats.",
        _STORED, default="once", default_with={"prompt": "literal"}, group="timing")]
    jitter: Annotated[Duration, Key(
        values.duration, "DURATION", "Delay each run by up to this much.", default=0)]
    max_delay: Annotated[Duration, Key(
        values.duration, "DURATION", "A run that is later counts as missed.", _STORED)]
    timeout: Annotated[Duration | None, Key(
        or_none(values.positive_duration), "DURATION", "Stop a run that takes longer.",
        _INHERITED | Use.BEARER, default_with={"prompt": 3_600_000})]
    retries: Annotated[int, Key(
        integer(0, retries.MAX_RETRIES), "N", "Repeat a failed run up to N times.",
        _INHERITED | Use.BEARER, default=0)]
    retry_delay: Annotated[Duration | Sequence[Duration], Key(
        retries.delays, "DURATION", "The first wait, which doubles; or each wait, with commas.",
        _INHERITED | Use.BEARER, default=RETRY_DELAYS_MS)]
    retry_on: Annotated[str | Sequence[RetryOn], Key(
        retries.outcomes, "OUTCOMES", "What is repeated: failure, indeterminate or both.",
        _INHERITED | Use.BEARER, default=RETRY_ON)]

    precheck: Annotated[CommandLine, Key(
        or_none(values.command), "LINE", "A command whose exit 1 skips the run.", group="guard")]
    input: Annotated[CommandLine, Key(
        values.command, "LINE", "A command whose stdout follows the prompt; with none, no run.",
        Use.ENTRY | Use.CRONTAB, group="guard")]
    input_from: Annotated[Literal["upstream"], Key(
        choice("upstream"), "upstream", "The same, with the output of a step's upstreams.",
        Use.ENTRY, group="guard")]
    verify: Annotated[CommandLine, Key(
        or_none(values.command), "LINE", "A command that must succeed after the run.",
        group="guard")]
    notify: Annotated[Names, Key(
        alerts.urls, "URL", "Where alerts go; ${NAME} is expanded.", _INHERITED,
        group="alert", repeats=True)]
    notify_on: Annotated[str | Sequence[Topic], Key(
        alerts.topics, "TOPICS", "Of success, failure, indeterminate, missed and recovery.",
        _INHERITED, default=Alerts().on, group="alert")]
    ping: Annotated[str, Key(
        or_none(values.secret), "URL", "A Healthchecks-style URL, told of each start and end.",
        group="alert")]
    expect_within: Annotated[Duration, Key(
        or_none(values.positive_duration), "DURATION", "Alert if no run completes for so long.",
        _INHERITED | Use.BEARER, group="alert")]
    warn_after: Annotated[Duration, Key(
        or_none(values.positive_duration), "DURATION", "Alert if a run goes on for so long.",
        _INHERITED | Use.BEARER, group="alert")]
    pause_after_failures: Annotated[int | Lifted, Key(
        or_none(integer(1)), "N", "Disable it after N failures in a row.", group="guard")]
    daily_runs: Annotated[int | Lifted, Key(
        or_none(integer(1)), "N", "The most runs in any 24 hours.", _PRIVATE, group="guard")]
    daily_usd: Annotated[float | Lifted, Key(
        or_none(values.dollars), "AMOUNT", "Skip runs once this was spent in 24 hours.", _PRIVATE,
        group="guard")]
    max_usd: Annotated[float | Lifted, Key(
        or_none(values.dollars), "AMOUNT", "Stop a run once it has cost this much.", _INHERITED,
        group="guard")]

    schedule_self: Annotated[bool, Key(
        values.flag, "", "Let its runs schedule further runs.", _PRIVATE, only_for=_ANY)]
    notify_output: Annotated[bool, Key(
        values.flag, "", "Add output to alerts.", _INHERITED, default=False, group="alert")]
    notify_answer: Annotated[bool, Key(
        values.flag, "", "Send each answer, unless it is empty or [SILENT].", _INHERITED,
        default=False, group="alert", only_for=_AGENT_OR_NONE)]
    enabled: Annotated[bool, Key(
        values.flag, "", "Whether it runs; by default it does.", _STORED, default=True,
        group="timing")]


class _SessionOnly(TypedDict, total=False):
    id: Annotated[str, Key(
        values.name, "ID", "What its state is bound to; by default its name.", Use.SESSION)]
    per_schedule: Annotated[bool, Key(
        values.flag, "", "Give each schedule its own copy of it.", Use.SESSION, default=False)]
    concurrency: Annotated[int, Key(
        integer(1), "N", "The most runs of its copies at once.", Use.SESSION)]
# fmt: on


_ROWS = _Required.__annotations__ | EntryKeys.__annotations__ | _SessionOnly.__annotations__
KEYS: dict[str, Key] = {name: row.__metadata__[0] for name, row in _ROWS.items()}
TYPES: dict[str, Any] = {name: row.__origin__ for name, row in _ROWS.items()}


@cache
def readers(use: Use) -> Mapping[str, Reader]:
    return {name: key.read for name, key in KEYS.items() if use in key.use}


def in_group(group: Group) -> tuple[str, ...]:
    return tuple(name for name, key in KEYS.items() if key.group == group)


@cache
def built_in_defaults(*cases: Case) -> dict[str, Any]:
    """The values of the keys that nobody sets. Not to be changed: callers share the result."""
    found = {name: key.default for name, key in KEYS.items() if key.default is not None}
    for case in cases:
        found |= {name: k.default_with[case] for name, k in KEYS.items() if case in k.default_with}
    return found


RUNNER_KEYS = in_group("runner")
PROMPT_KEYS = in_group("prompt")
PLACE_KEYS = in_group("place")
# Of a stored entry: what no list shows, and what no answer does.
CONTENT_KEYS = ("prompt", "payload", "args", "kwargs")
SECRET_KEYS = (
    "command",
    "precheck",
    "input",
    "verify",
    "env",
    "headers",
    "url",
    "notify",
    "ping",
    "signing_secret",
)
