"""Puts an entry into the text of a valid TOML document, or cuts one out. Pure.

tomlkit 0.15 does not leave the other bytes alone: it moves entries that another table separates,
and drops the comment above the next entry along with the one that is removed. It also takes four
times as long: 1.9 s, against 0.46 s, to remove one of 10,000 entries.
"""

import json
import re
from collections.abc import Mapping

from schedsup.config.toml_file import Statement, statements, tokens
from schedsup.entries.problems import Invalid

Span = tuple[int, int]

_BOM = "\ufeff"


def with_entry(text: str, entry: Mapping[str, object]) -> str:
    """Every old character stays, in order, and the entry comes after all the others."""
    plain = _plain(text)
    newline = "\r\n" if "\r\n" in text else "\n"
    if inline := _inline(plain):
        opening, items = _items(plain, inline)
        at = items[-1][1] if items else opening
        return text[:at] + ", " * bool(items) + _value(entry) + text[at:]
    lines = [f"{_key(key)} = {_long_value(value)}\n" for key, value in entry.items()]
    gap = "" if text in ("", _BOM) else "\n" if text.endswith("\n") else "\n\n"
    return text + "".join([gap, "[[entries]]\n", *lines]).replace("\n", newline)


def without_entry(text: str, index: int) -> str:
    """Its lines go, and the blank line above each. Comments on lines of their own stay."""
    plain = _plain(text)
    inline = _inline(plain)
    spans = _item_spans(plain, inline, index) if inline else _block_spans(plain, index)
    edges = [int(text.startswith(_BOM)), *(edge for span in spans for edge in span), len(text)]
    kept = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return text[: edges[0]] + "".join(kept)


def _plain(text: str) -> str:
    """As the config's reader sees it, but with each character in its place."""
    return re.sub(r"\r(?!\n)", "\n", re.sub(rf"\A{_BOM}", " ", text))


def _block_spans(text: str, index: int) -> list[Span]:
    spans = []
    for statement in statements(text):
        if statement.address[:2] == ("entries", index):
            start = text.rfind("\n", 0, statement.start) + 1
            above = text.rfind("\n", 0, max(start - 1, 0)) + 1
            spans.append((start if text[above:start].strip() else above, statement.end + 1))
    return spans


def _inline(text: str) -> Statement | None:
    """`entries = [...]`, to which TOML lets no `[[entries]]` be added."""
    first = next((each for each in statements(text) if each.address[0] == "entries"), None)
    return first if first and first.address == ("entries",) else None


def _items(text: str, array: Statement) -> tuple[int, list[Span]]:
    """Where the inside of the array starts, and its tables."""
    found = [(token, depth) for token, depth in tokens(text, array.start, array.end) if depth]
    starts = [token.start() for token, depth in found if (token[0], depth) == ("{", 2)]
    ends = [token.end() for token, depth in found if (token[0], depth) == ("}", 1)]
    return found[0][0].end(), list(zip(starts, ends, strict=True))


def _item_spans(text: str, array: Statement, index: int) -> list[Span]:
    items = _items(text, array)[1]
    start, end = items[index]
    if index and text[items[index - 1][1] : start] == ", ":
        return [(start - 2, end)]
    comma = re.compile(r"(?:\s|#.*)*+(, ?)").match(text, end)
    return [(start, end), comma.span(1)] if comma else [(start, end)]


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _value(key)


def _long_value(value: object) -> str:
    if isinstance(value, str) and "\n" in value:
        return '"""\n' + "\n".join(_value(line)[1:-1] for line in value.split("\n")) + '"""'
    return _value(value)


def _value(value: object) -> str:
    if value is None:
        raise Invalid("cannot hold a null, which TOML lacks", "leave that value out")
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_value, value)) + "]"
    # TOML has all of JSON's escapes, and needs one for DEL too.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
