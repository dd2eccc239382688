"""The grammar of a crontab's single lines. No message quotes a command, which may hold a secret."""

import re
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from schedsup.config.crontab import dialects
from schedsup.entries import values
from schedsup.entries.problems import Invalid
from schedsup_actors.timing import NeverMatches, TimingError, When, parse_duration, parse_when
from schedsup_actors.timing.fields import RANDOM

_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_.-]*+)\s*+=\s*+(.*)")
_KEYS_LINE = re.compile(r"#++\s*+schedsup\s*+:(.*)", re.IGNORECASE)
_KEY = re.compile(
    r"""\s*+([\w-]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"'\u2018\u201c]\S*+))(?!\S)"""
)
_FIELD = re.compile(r"[a-z0-9*?]([a-z0-9*?,/#-]*[a-z0-9*?])?", re.IGNORECASE)
_DAY = r"(?:sun|mon|tues?|wed|wednes|thu|thurs?|fri|sat|satur)(?:day)?"
_LONE_DAY = re.compile(rf"(?:{_DAY})?l|{_DAY}", re.IGNORECASE)
# A sixth or seventh word that no program is called. A lone `mon` could be one, or a user.
_EXTRA_FIELD = re.compile(
    rf"[0-9*?][0-9*?,/#l-]*|(?:{_DAY}|[0-7])(?:[,/#-](?:{_DAY}|[0-9]))+", re.IGNORECASE
)
_MACROS = "@hourly, @daily, @midnight, @weekly, @monthly, @yearly, @annually, @reboot or @every 5m"
_SHAPE = 'write five fields and a command, as in "30 4 * * mon-fri backup", or NAME=value'
# A word whose end is certain without a shell: it holds no substitution.
_WORD = r"""(?:[^\s'"\\;&|()<>`{}]|\$?\{\w++\}|\\.|'[^']*+'|"[^"\\`({]*+")++"""
_FOLDER = r"(?:[\w.~${}+-]*+/)*+"
_PRELUDE = (
    rf"(?:cd|\.|source|sleep|test\s++-\w)\s++{_WORD}\s*+(?:&&|;)\s*+",
    rf"[A-Za-z_]\w*+=(?:{_WORD})?\s++",
    rf"{_FOLDER}(?:env|exec|nohup|chronic|nice(?:\s++-n\s*+[0-9]++)?)\s++(?!-)",
    rf"{_FOLDER}flock(?:\s++-[nxs]++|\s++-w\s*+[0-9]++)*+\s++(?!-){_WORD}\s++(?!-)",
    rf"{_FOLDER}(?:(?:ba)?sh|python[0-9.]*+|php|node|perl|ruby)\s++"
    rf"(?={_FOLDER}[\w-]++\.(?:sh|py|php|js|pl|rb)(?!\S))",
)
_PROGRAM = re.compile(
    rf"""(?:{"|".join(_PRELUDE)})*+["']?{_FOLDER}([A-Za-z0-9][A-Za-z0-9._-]*+)["']?(?![^\s;&|<>])"""
)


class JobLine(NamedTuple):
    time: str  # in lower case, with single spaces
    when: When | None  # None for a date that never comes
    user: str | None
    command: str  # as written, with any \%


def variable(line: str) -> tuple[str, str] | None:
    if not (match := _VARIABLE.fullmatch(line)):
        return None
    value = values.string(match[2])
    if _holds_job(line.partition("=")[2]):
        fix = "give the variable a line of its own, above the job; if all is its value, quote that"
        raise Invalid("has a variable and a job on one line", fix)
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return match[1], value[1:-1] if quoted else value


def _holds_job(value: str) -> bool:
    """Whether a time and a command follow the first word, or the quotes, of a variable's value."""
    words = re.sub(r"""^(?:\s*+"[^"]*+"|\s*+'[^']*+'|\S*+)""", "", value).split()
    return any(_starts_job(words[start : start + 8]) for start in range(len(words) - 1))


def _starts_job(words: list[str]) -> bool:
    """A job with a fault in its time counts, if a `*` sets it apart from other text."""
    has_command = not all(map(_EXTRA_FIELD.fullmatch, words[5:]))
    return _is_job(" ".join(words)) or (has_command and "*" in words[:5] and _has_time(words))


def keys(line: str) -> list[tuple[str, str]] | None:
    """The pairs of a `# schedsup:` line."""
    if not (found := _KEYS_LINE.fullmatch(line)):
        return None
    text, position, pairs = found[1], 0, []
    while position < len(text):
        if not (match := _KEY.match(text, position)):
            fix = 'write it as name=backup precheck="test -d /mnt", with straight quotes'
            raise Invalid("what follows `# schedsup:` is not key=value", fix)
        pairs.append((match[1].lower().replace("-", "_"), match[2] or match[3] or match[4] or ""))
        position = match.end()
    return pairs


def job(line: str, has_user: bool, is_known: Callable[[str], bool]) -> JobLine:
    """`is_known` tells a program or user that is named like a weekday from a sixth field."""
    line = line.removeprefix("-")  # asks cronie not to log the run
    count = _count_fields(line.split(None, 7)[:7], is_known)
    words = line.split(None, count + has_user)
    time = " ".join(words[:count]).lower()
    if count > 5:
        dialects.refuse_misreadings(time.split())
    when = _when(" ".join(words[:count]))
    if len(words) <= count + has_user:
        raise Invalid("has no user and command" if has_user else "has no command", _SHAPE)
    if count == 2 and _is_duration(words[count].split()[0]):
        raise Invalid("has a space in its duration", "write it as one word: @every 1h30m")
    if words[count].startswith(("-", ",")):
        fix = "write each field without spaces, and no flags before the command"
        raise Invalid("has a - or a comma where its time should end", fix)
    return JobLine(time, when, _user(words[count]) if has_user else None, words[-1])


def name_of(line: JobLine) -> str:
    """For a line that has none: the program, and a short hash of the whole.

    Arguments and variables may be secrets. History is kept by name, so this must never change.
    """
    program = _PROGRAM.match(line.command)
    content = "\n".join((line.time, line.user or "", line.command))
    return f"{program[1][:40] if program else 'job'}-{sha256(content.encode()).hexdigest()[:8]}"


def is_disabled_job(comment: str) -> bool:
    text = comment.lstrip("#").lstrip()
    return _starts_job(text.split(None, 8)[:8] or [""])


def _is_job(text: str) -> bool:
    with suppress(Invalid):
        return bool(job(text, has_user=False, is_known=lambda _: True))
    return False


def _is_duration(word: str) -> bool:
    with suppress(TimingError):
        return bool(parse_duration(word.lower()))
    return False


def unescape(command: str) -> str:
    r"""`\%` is `%`. As in cron, the second backslash of a pair escapes nothing."""
    return re.sub(r"(\\\\)|\\(%)", r"\1\2", command) if "\\%" in command else command


def _has_time(words: list[str]) -> bool:
    if len(words) < 5 or (words[0][0].isalpha() and not _is_random(words[0])):
        return False
    return all(_FIELD.fullmatch(word) or _is_random(word) for word in words[:5])


def _is_random(field: str) -> bool:
    return any(map(RANDOM.fullmatch, field.split(",")))


def _count_fields(words: list[str], is_known: Callable[[str], bool]) -> int:
    if words and words[0].startswith("@"):
        return 2 if words[0].lower() == "@every" else 1
    if words[:1] == ["export"]:
        raise Invalid("is a shell's assignment", "leave out `export`")
    if not _has_time(words):
        raise Invalid("is not a job, a variable or a comment", _SHAPE)
    sixth, seventh = [*words[5:], "", ""][:2]
    is_field, is_day = _EXTRA_FIELD.fullmatch(sixth), _LONE_DAY.fullmatch(sixth)
    if dialects.YEAR.fullmatch(seventh) and (is_field or is_day):
        return 7
    return 6 if is_field or (is_day and seventh and not is_known(sixth)) else 5


def _when(time: str) -> When | None:
    try:
        return parse_when(time, dialect="supercronic")
    except NeverMatches:
        return None
    except TimingError as error:
        if any(map(_is_random, time.split())):
            fix = "give a fixed one, under `# schedsup: jitter=30m`"
            raise Invalid("has a random time", fix) from None
        if time.lower().startswith("@every "):  # its second word may be the command
            fix = "write it as @every 90s, 15m or 1h30m, at least 1s; for months, use @monthly"
            raise Invalid("has no duration that @every can use", fix) from None
        if time.startswith("@"):
            raise Invalid("has an unknown macro", f"use {_MACROS}") from None
        raise Invalid(str(error)) from None


def _user(word: str) -> str:
    try:
        return values.user(word)
    except Invalid:
        fix = "put a user before the command, or leave out --system-crontab"
        raise Invalid("has no user after its time", fix) from None
