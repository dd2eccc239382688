"""The grammar of a crontab's single lines. No message quotes a command, which may hold a secret."""

import re
from contextlib import suppress
from typing import NamedTuple

from schedsup.config import values
from schedsup.config.problems import Invalid
from schedsup_actors.timing import NeverMatches, TimingError, When, parse_when

_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_.-]*+)\s*+=\s*+(.*)")
_KEYS_LINE = re.compile(r"#++\s*+schedsup\s*+:(.*)", re.IGNORECASE)
_KEY = re.compile(
    r"""\s*+([\w-]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s"'\u2018\u201c]\S*+))(?!\S)"""
)
_FIELD = re.compile(r"[a-z0-9*?]([a-z0-9*?,/#-]*[a-z0-9*?])?", re.IGNORECASE)
_DAY = r"(?:sun|mon|tue|wed|thu|fri|sat)"
# A sixth or seventh word that no program is called. A lone `mon` could be one, or a user.
_EXTRA_FIELD = re.compile(rf"[0-9*?][0-9*?,/#l-]*|{_DAY}(?:[,#-](?:{_DAY}|[0-9]))+", re.IGNORECASE)
_YEAR = re.compile(r"[*?](/[0-9]+)?|[0-9]{4}[0-9,/-]*")
_MACROS = "@hourly, @daily, @midnight, @weekly, @monthly, @yearly, @annually or @reboot"
_SHAPE = 'write five fields and a command, as in "30 4 * * mon-fri backup", or NAME=value'


class JobLine(NamedTuple):
    time: str  # in lower case, with single spaces
    when: When | None  # None for a date that never comes
    user: str | None
    command: str  # as written, with any \%


def variable(line: str) -> tuple[str, str] | None:
    if not (match := _VARIABLE.fullmatch(line)):
        return None
    value = values.string(match[2])
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "\"'"
    return match[1], value[1:-1] if quoted else value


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


def job(line: str, has_user: bool) -> JobLine:
    line = line.removeprefix("-")  # asks cronie not to log the run
    count = _count_fields(line.split(None, 7)[:7])
    words = line.split(None, count + has_user)
    time = " ".join(words[:count]).lower()
    when = _when(time)
    if len(words) <= count + has_user:
        raise Invalid("has no user and command" if has_user else "has no command", _SHAPE)
    if words[count].startswith(("-", ",")):
        fix = "write each field without spaces, and no flags before the command"
        raise Invalid("has a - or a comma where its time should end", fix)
    return JobLine(time, when, _user(words[count]) if has_user else None, words[-1])


def is_disabled_job(comment: str) -> bool:
    with suppress(Invalid):
        return bool(job(comment.lstrip("#").lstrip(), has_user=False))
    return False


def unescape(command: str) -> str:
    r"""`\%` is `%`. As in cron, the second backslash of a pair escapes nothing."""
    return re.sub(r"(\\\\)|\\(%)", r"\1\2", command) if "\\%" in command else command


def _count_fields(words: list[str]) -> int:
    if words and words[0].startswith("@"):
        return 1
    if words[:1] == ["export"]:
        raise Invalid("is a shell's assignment", "leave out `export`")
    if words and re.fullmatch(r"[0-9]*~[0-9/]*", words[0]):
        raise Invalid("has a random time", "give a fixed one, under `# schedsup: jitter=30m`")
    if len(words) < 5 or words[0][0].isalpha() or not all(map(_FIELD.fullmatch, words[:5])):
        raise Invalid("is not a job, a variable or a comment", _SHAPE)
    sixth, seventh = [*words[5:], "", ""][:2]
    is_field = _EXTRA_FIELD.fullmatch(sixth)
    if _YEAR.fullmatch(seventh) and (is_field or re.fullmatch(_DAY, sixth.lower())):
        return 7
    if is_field and not _YEAR.fullmatch(sixth):
        fix = "six fields end with the year; for seconds write seven, the last of them *"
        raise Invalid("has a sixth field that is not a year", fix)
    return 6 if is_field else 5


def _when(time: str) -> When | None:
    try:
        return parse_when(time, dialect="supercronic")
    except NeverMatches:
        return None
    except TimingError as error:
        if time.startswith("@"):
            raise Invalid("has an unknown macro", f"use {_MACROS}") from None
        raise Invalid(str(error)) from None


def _user(word: str) -> str:
    try:
        return values.user(word)
    except Invalid:
        fix = "put a user before the command, or leave out --system-crontab"
        raise Invalid("has no user after its time", fix) from None
