"""What a schedule runs, less its secrets and prompts. `schedule show` and the dashboard print it.

A command is shown by allowing what is plain (programs, flags, paths, `$NAME`), and hiding the rest.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from msgspec import Struct

from schedsup_actors.model.definitions import Guards, Schedule
from schedsup_actors.model.jobs import Agent, Command, Job, Python, Url

HIDDEN = "…"
MAX_COMMAND_CHARACTERS = 2000
_MIN_SECRET_CHARACTERS = 4  # a shorter value of `env`, such as 1 or C, is in too many words
_PUBLIC_VARIABLES = ("HOME", "LOGNAME", "USER", "SHELL", "PATH", "PWD")

# A word with an unclosed quote, a comment and a here-document each run to the end.
_TOKEN = re.compile(
    r"""(?P<rest>(?:<<|\#).*) | (?P<between>(?:[\s|&;>()]|<(?!<))+)
    | (?:\\.?|'[^']*'?|"(?:\\.?|[^"\\])*"?|`[^`]*`?|[^\s|&;<>()\\'"`])+""",
    re.DOTALL | re.VERBOSE,
)
_VARIABLE = r"\$(?:\w+|\{\w+\})"
_PLAIN = re.compile(r"(?:[\w./~,*%+\[\]$-]|\$\{\w+\}|(?<!\w):|:(?=/)|\{\})*+")
_ASSIGNMENT = re.compile(r"([\w.-]+)=(.*)", re.DOTALL)
_URL = re.compile(r"([A-Za-z][\w+.:-]*://)([^/?#]*)(.*)", re.DOTALL)
_SECRET_NAME = re.compile(
    r"pass|pwd|secret|token|key|auth|cred|bearer|cookie|header|dsn|sig|user|prompt|data|body|json",
    re.IGNORECASE,
)
# Passwords, users, headers and bodies, as curl, mysql, redis-cli and the like take them.
_SECRET_LETTERS = "pPuHdabkwe"
_SECRET_SHORT_FLAG = re.compile(rf"-[A-Za-z]{{0,4}}[{_SECRET_LETTERS}]")
_GLUED_SECRET = re.compile(r"(-[pPuHU]).{3,}|(-[A-Za-z])(?![A-Za-z-]*$).{4,}", re.DOTALL)
_PATH = re.compile(r"(?:/|\./|\.\./|~/)")
_RANDOM = re.compile(r"(?=[\w+-]*\d)[\w+-]{20,}|(?=[A-Za-z]*\d)[A-Za-z\d]{12,}|[A-Za-z]{24,}")


class JobSummary(Struct, frozen=True, omit_defaults=True):
    """In a command or a URL, `…` stands for what may be secret."""

    command: str | None = None
    python: str | None = None
    url: str | None = None
    agent: str | None = None
    model: str | None = None
    precheck: str | None = None
    input: str | None = None
    verify: str | None = None
    cwd: str | None = None
    user: str | None = None
    withheld: tuple[str, ...] = ()  # the keys that are set, and never shown


def summarise_job(schedule: Schedule) -> JobSummary:
    job, guards = schedule.job, schedule.guards or Guards()
    runner, secrets = job.runner, _secrets_of(job)

    def shown(command: object) -> str | None:
        return mask_command(command.command, secrets) if isinstance(command, Command) else None

    is_set = {
        "prompt": job.prompt,
        "payload": job.payload,
        "arguments": isinstance(runner, Python) and runner.arguments,
        "headers": isinstance(runner, Url) and runner.headers,
        "env": job.place.env,
    }
    return JobSummary(
        command=shown(runner),
        python=runner.target if isinstance(runner, Python) else None,
        url=_origin(runner) if isinstance(runner, Url) else None,
        agent=runner.cli if isinstance(runner, Agent) else None,
        model=job.model,
        precheck=shown(guards.precheck),
        input=guards.input if isinstance(guards.input, str) else shown(guards.input),
        verify=shown(guards.verify),
        cwd=None if isinstance(runner, Url) else job.place.cwd,
        user=job.place.user,
        withheld=tuple(key for key, value in is_set.items() if value),
    )


def _secrets_of(job: Job) -> list[str]:
    """What a program may have pasted into its command too. A crontab's `env` has HOME and SHELL."""
    values = [value for name, value in job.place.env if name not in _PUBLIC_VARIABLES]
    values += (secret.text for secret in (job.prompt, job.payload) if secret)
    return [value for value in values if len(value) >= _MIN_SECRET_CHARACTERS]


def _origin(runner: Url) -> str:
    return HIDDEN if runner.host_is_secret else _mask_url(runner.url.text)


def _mask_url(url: str) -> str:
    """Its scheme and host. Webhooks and health checks keep their key in the path."""
    if not (parts := _URL.fullmatch(url)):
        return HIDDEN
    scheme, authority, rest = parts.groups()
    host = authority.rpartition("@")[2]
    # A later @ may end a password that holds a slash.
    if "@" in rest or not re.fullmatch(r"(?:[\w.-]*|\[[\da-fA-F:]+\])(?::\d+)?", host):
        return scheme + HIDDEN
    return scheme + _RANDOM.sub(HIDDEN, host) + (f"/{HIDDEN}" if rest.strip("/") else "")


def mask_command(command: str | tuple[str, ...], secrets: Iterable[str] = ()) -> str:
    """A string for the shell, or argv. Each of `secrets` is hidden wherever it stands."""
    words = [command] if isinstance(command, str) else list(command)
    for secret in sorted(secrets, key=len, reverse=True):
        words = [word.replace(secret, HIDDEN) for word in words]
    if isinstance(command, str):
        text = "".join(_mask_script(words[0][: 2 * MAX_COMMAND_CHARACTERS]))
    else:
        words = ["", *words[:MAX_COMMAND_CHARACTERS]]
        text = " ".join(_mask_word(word, before) or "''" for before, word in pairwise(words))
    return text if len(text) <= MAX_COMMAND_CHARACTERS else text[:MAX_COMMAND_CHARACTERS] + HIDDEN


def _mask_script(script: str) -> Iterator[str]:
    before, depth = "", 0  # the depth of parentheses within a value that is hidden
    is_hidden = False
    for token in _TOKEN.finditer(script):
        text = token[0]
        if token["rest"]:
            yield HIDDEN
        elif token["between"]:
            if depth or (is_hidden and text.startswith("(")):  # as in KEY=$(echo secret)
                depth = max(0, depth + text.count("(") - text.count(")"))
                text = "" if depth else text.rpartition(")")[2]
            before = "" if text.strip() else before
            yield text
        elif not depth and text != "\\\n":
            bare = re.sub(r"""['"]|\\\n""", "", text)
            masked = _mask_word(bare, before)
            before, is_hidden = bare, masked.endswith(HIDDEN)
            yield text if masked == bare else masked


def _mask_word(word: str, before: str) -> str:
    if len(word) > MAX_COMMAND_CHARACTERS:
        return HIDDEN
    if re.fullmatch(_VARIABLE, word):
        return word
    if _is_secret_after(before, word):
        return HIDDEN
    if glued := _GLUED_SECRET.fullmatch(word):
        return (glued[1] or glued[2]) + HIDDEN
    if assignment := _ASSIGNMENT.fullmatch(word):
        name, value = assignment.groups()
        if _RANDOM.search(name) or not value.strip("="):  # base64 ends in =
            return HIDDEN
        is_shown = re.fullmatch(_VARIABLE, value) or (name[0] == "-" and not _names_a_secret(name))
        return f"{name}={_mask_word(value, '') if is_shown and '=' not in value else HIDDEN}"
    if _URL.fullmatch(word):
        return _mask_url(word)
    if re.match(r"[\w-]+(?:\.[\w-]+)+/.", word):  # a URL with no scheme, which curl takes
        return _mask_url(f"x://{word}").removeprefix("x://")
    return _RANDOM.sub(HIDDEN, word) if _PLAIN.fullmatch(word) else HIDDEN


def _is_secret_after(before: str, word: str) -> bool:
    if "=" in before or word.startswith("--") or not _names_a_secret(before):
        return False
    # A letter means other things to other programs, as in `mkdir -p /srv` and `ls -a -l`.
    is_harmless = _PATH.match(word) or _URL.match(word) or re.fullmatch("-[A-Za-z]{1,2}", word)
    return not is_harmless or bool(_SECRET_NAME.search(before))


def _names_a_secret(word: str) -> bool:
    """Whether what follows this word may be one."""
    if word.startswith("-"):
        return bool(_SECRET_NAME.search(word) or _SECRET_SHORT_FLAG.fullmatch(word))
    return bool(re.search(r"(?:password|secret|token|key|bearer|auth):?$", word, re.IGNORECASE))
