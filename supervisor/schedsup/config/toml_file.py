"""TOML: its values, and the lines that they stand on."""

import re
import tomllib
from collections import Counter

from schedsup.config.problems import Address, Invalid, Lines

_TOO_DEEP = "is nested too deeply"

_KEY_PART = r"""[\w-]++|"[^"\n]*+"|'[^'\n]*+'"""
_KEY = rf"(?:{_KEY_PART})(?:[ \t]*+\.[ \t]*+(?:{_KEY_PART}))*+"
# tomllib takes quadratic time and memory over the parts of a dotted key.
_LONG_KEY = re.compile(rf"\.(?:[ \t]*+(?:{_KEY_PART})[ \t]*+\.){{200}}")
_STATEMENT = re.compile(rf"(?:\s|#.*)*+(?P<header>\[\[?)?[ \t]*(?P<key>{_KEY})[ \t]*(?:=|\]\]?)")
_VALUE_TOKEN = re.compile(
    r'''"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{3,5}|"(?:[^"\\]|\\.)*+"'''
    r"""|'''[\s\S]*?'{3,5}|'[^']*'|#.*|[][{}\n]"""
)


def parse(text: str) -> object:
    if match := _LONG_KEY.search(text):
        raise Invalid(_TOO_DEEP, line=text.count("\n", 0, match.start()) + 1)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_fault(str(error), text) from None
    except RecursionError:
        raise Invalid(_TOO_DEEP) from None
    except ValueError:
        raise Invalid("holds a number that is too long") from None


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


def find_lines(text: str) -> Lines:
    """Where each table and key of a valid document starts. tomllib does not keep that."""
    lines: dict[Address, int] = {}
    arrays: Counter[Address] = Counter()
    table: Address = ()
    line, counted, position = 1, 0, 0
    while match := _STATEMENT.match(text, position):
        line += text.count("\n", counted, match.end())
        counted = match.end()
        key: Address = tuple(part.strip("\"'") for part in re.findall(_KEY_PART, match["key"]))
        if match["header"] == "[[":
            arrays[key] += 1
        if match["header"] and key[:1] in arrays:
            key = (key[0], arrays[key[:1]] - 1, *key[1:])
        address = key if match["header"] else table + key
        table = key if match["header"] else table
        for length in range(1, len(address) + 1):
            lines.setdefault(address[:length], line)
        position = _end_of_value(text, match.end())
    return lines


def _end_of_value(text: str, position: int) -> int:
    depth = 0
    for token in _VALUE_TOKEN.finditer(text, position):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "\n" and depth == 0:
            return token.start()
    return len(text)
