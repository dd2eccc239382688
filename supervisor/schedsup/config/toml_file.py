"""TOML: its values, and the lines that they stand on."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import tomli  # tomllib, compiled: three times as fast

from schedsup.config.packing import Packed
from schedsup.entries.problems import Address, Invalid, Lines

# About so much of a large file is parsed at a time. Meanwhile tomli lets no other thread run.
PIECE_CHARS = 16_000
_BATCH = 200  # entries

_TOO_DEEP = "is nested too deeply"
_ENTRY_HEADER = "[[entries]]"
_OTHER_HEADER = re.compile(r"\n[ \t]*+\[(?!\[entries\]\]|entries\.)")

_KEY_PART = r"""[\w-]++|"[^"\n]*+"|'[^'\n]*+'"""
_KEY = rf"(?:{_KEY_PART})(?:[ \t]*+\.[ \t]*+(?:{_KEY_PART}))*+"
# tomli takes quadratic time and memory over the parts of a dotted key.
_LONG_KEY = re.compile(rf"\.(?:[ \t]*+(?:{_KEY_PART})[ \t]*+\.){{200}}")
_STATEMENT = re.compile(rf"(?:\s|#.*)*+(?P<header>\[\[?)?[ \t]*(?P<key>{_KEY})[ \t]*(?:=|\]\]?)")
_VALUE_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'''
    r"""|'''[\s\S]*?'{3,5}|'[^']*'|#.*|[][{}\n]"""
)


def parse(text: str) -> object:
    """A list under `entries` comes `Packed`."""
    if match := _LONG_KEY.search(text):
        raise Invalid(_TOO_DEEP, line=text.count("\n", 0, match.start()) + 1)
    try:
        return _parse_in_pieces(text) or _parse_whole(text)
    except tomli.TOMLDecodeError as error:
        raise _syntax_fault(str(error), text) from None
    except RecursionError:
        raise Invalid(_TOO_DEEP) from None
    except ValueError:
        raise Invalid("holds a number that is too long") from None


def _parse_whole(text: str) -> dict[str, Any]:
    document = tomli.loads(text)
    if isinstance(entries := document.get("entries"), list):
        document["entries"] = packed = Packed()
        for start in range(0, len(entries), _BATCH):
            packed.extend(entries[start : start + _BATCH])
    return document


def _parse_in_pieces(text: str) -> dict[str, Any] | None:
    """For a large file that is mostly entries. None leaves it to `_parse_whole`.

    A cut inside a string or an array leaves a piece that is not valid, as a mistake does.
    """
    cuts = [0]
    while (at := text.find("\n" + _ENTRY_HEADER, cuts[-1] + PIECE_CHARS)) >= 0:
        cuts.append(at + 1)
    spans = list(pairwise([*cuts, len(text)]))
    # The pieces that may hold other tables are parsed again, together, for those.
    mixed = {span for span in spans if span[0] == 0 or _OTHER_HEADER.search(text, *span)}
    if 2 * sum(end - start for start, end in mixed) >= len(text):
        return None
    outline = (text[slice(*span)] if span in mixed else _ENTRY_HEADER + "\n" for span in spans)
    packed = Packed()
    try:
        document = tomli.loads("".join(outline))
        for start, end in spans:
            packed.extend(tomli.loads(text[start:end]).get("entries", []))
    except tomli.TOMLDecodeError:
        return None
    return document | {"entries": packed}


def _syntax_fault(message: str, text: str) -> Invalid:
    reason, _, place = message.rpartition(" (at ")
    if not reason.startswith(("Expected", "Unescaped")):  # the others quote from the file
        reason = re.split(r""" ['"(]""", reason)[0]
    fix = "text needs quotes: \"...\", '...' if it has backslashes, or '''...''' over several lines"
    if reason.startswith("Cannot"):
        reason, fix = (
            "a key or table is given twice",
            "keep one; each entry starts with [[entries]]",
        )
    if match := re.match(r"line (\d+), (column \d+)", place):
        return Invalid(f"not valid TOML at {match[2]}: {reason}", fix, int(match[1]))
    return Invalid(f"not valid TOML at its end: {reason}", fix, text.rstrip().count("\n") + 1)


class Statement(NamedTuple):
    """A table's header, or a key with its value."""

    address: Address
    start: int  # of its key
    end: int  # of its last line, before the line feed


def find_lines(text: str) -> Lines:
    """Where each table and key of a valid document starts. tomli does not keep that."""
    lines: dict[Address, int] = {}
    line, counted = 1, 0
    for address, start, _ in statements(text):
        line += text.count("\n", counted, start)
        counted = start
        for length in range(1, len(address) + 1):
            lines.setdefault(address[:length], line)
    return lines


def statements(text: str) -> Iterator[Statement]:
    arrays: Counter[Address] = Counter()
    table: Address = ()
    position = 0
    while match := _STATEMENT.match(text, position):
        key: Address = tuple(part.strip("\"'") for part in re.findall(_KEY_PART, match["key"]))
        if match["header"] == "[[":
            arrays[key] += 1
        if match["header"] and key[:1] in arrays:
            key = (key[0], arrays[key[:1]] - 1, *key[1:])
        address = key if match["header"] else table + key
        table = key if match["header"] else table
        position = _end_of_value(text, match.end())
        yield Statement(address, match.start("key"), position)


def tokens(text: str, start: int, end: int) -> Iterator[tuple[re.Match[str], int]]:
    """Strings, comments, brackets and line feeds, each with the depth of nesting after it."""
    depth = 0
    for token in _VALUE_TOKEN.finditer(text, start, end):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        yield token, depth


def _end_of_value(text: str, position: int) -> int:
    for token, depth in tokens(text, position, len(text)):
        if token[0] == "\n" and depth == 0:
            return token.start()
    return len(text)
