"""YAML 1.2: its values, and the lines that they stand on.

Values are built from the parser's events. That bounds nesting and aliases before they cost
anything, constructs no object that a tag asks for, and keeps no tree of nodes in memory.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from schedsup.entries.problems import Address, Invalid, Lines

MAX_DEPTH = 64
# Aliases may repeat this many values, and so many more for each value that is written out.
ALIAS_ALLOWANCE = 100_000
ALIAS_RATIO = 50

_QUOTE_IT = 'put text in quotes if it starts with one of *@&!%{[ or holds ": "'
# The C parser refuses `[holidays:US]`, which is valid. The slower one in Python reads it.
_COLON_IN_BRACKETS = "found unexpected ':'"
_LOST_KEY = re.compile(r"\xa0|[a-z_]+(:\xa0|\xa0$)")
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_TYPED = re.compile(  # the booleans and numbers of YAML 1.2's core schema
    r"true|True|TRUE|false|False|FALSE|0o[0-7]+|0x[0-9a-fA-F]+|\.(?:nan|NaN|NAN)"
    r"|[-+]?(?:\.(?:inf|Inf|INF)|(?:\.[0-9]+|[0-9]{1,4000}(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
)


class Bare(str):
    """An unquoted scalar that reads as a number or a boolean.

    It stays text, so that `UMASK: 022` and `model: 4.10` keep their digits. Only a function's
    arguments, a payload, and a resource's numbers and flags take the value that YAML gives it.
    """

    def typed(self) -> bool | int | float:
        lower = self.lower()
        if lower in ("true", "false"):
            return lower == "true"
        if lower.startswith(("0x", "0o")):
            return int(lower, 0)
        if lower.lstrip("+-").isdigit():
            return int(lower)
        return float(lower.replace(".inf", "inf").replace(".nan", "nan"))


def with_types(value: object, keys: Collection[str] | None = None) -> object:
    """Plain data with its YAML types: throughout, or only in the values of these keys."""
    if isinstance(value, list):
        return [with_types(item, keys) for item in value]
    if isinstance(value, dict):
        return {k: with_types(v, None if keys and k in keys else keys) for k, v in value.items()}
    if isinstance(value, Bare):
        return value.typed() if keys is None else str(value)
    return value


def parse(text: str) -> object:
    return _build(text, lines=None)


def find_lines(text: str) -> Lines:
    lines: dict[Address, int] = {}
    _build(text, lines)
    return lines


def _build(text: str, lines: dict[Address, int] | None) -> object:
    try:
        try:
            return _Builder(text, lines, pure=False).document()
        except YAMLError as error:
            if getattr(error, "problem", None) != _COLON_IN_BRACKETS:
                raise
        try:
            return _Builder(text, lines, pure=True).document()
        except (AssertionError, OverflowError, UnicodeError, ValueError):
            raise Invalid("not valid YAML: it has a bad escape or directive") from None
    except YAMLError as error:
        raise _syntax_fault(error, text) from None
    except RecursionError:  # aliases of aliases
        raise Invalid("is nested too deeply") from None


class _Builder:
    def __init__(self, text: str, lines: dict[Address, int] | None, *, pure: bool) -> None:
        self._events: Iterator[Any] = YAML(typ="safe", pure=pure).parse(text)
        self._lines = lines
        self._anchors: dict[str, tuple[object, int]] = {}  # the value, and how many it holds
        self._keys: dict[str, str] = {}  # one copy of each key's text
        self._written = self._repeated = 0

    def document(self) -> object:
        documents: list[object] = []
        for event in self._events:
            if not isinstance(event, events.NodeEvent):
                continue
            if (value := self._value(event, ())) is not None:
                documents.append(value)
            if len(documents) > 1:
                raise _fault(event, "holds a second document", "remove the --- between them")
        return documents[0] if documents else None

    def _value(self, event: Any, address: Address) -> object:
        kind = type(event)
        if kind is events.AliasEvent:
            return self._alias(event)
        if event.ctag is not None and event.tag != "tag:yaml.org,2002:str":
            raise _fault(event, "tags are not supported", _QUOTE_IT)
        before = self._written + self._repeated
        self._written += 1
        value: object
        if kind is events.ScalarEvent:
            value = _scalar(event)
        elif len(address) >= MAX_DEPTH:
            raise _fault(event, "is nested too deeply")
        elif kind is events.SequenceStartEvent:
            value = self._sequence(address)
        else:
            value = self._mapping(address)
        if event.anchor:
            self._anchors[event.anchor] = value, self._written + self._repeated - before
        return value

    def _alias(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise _fault(event, "an alias has no anchor above it", _QUOTE_IT)
        value, count = self._anchors[event.anchor]
        self._repeated += count
        if self._repeated > ALIAS_ALLOWANCE + ALIAS_RATIO * self._written:
            raise _fault(event, "aliases repeat too much", "share values through defaults")
        return value

    def _sequence(self, address: Address) -> list[object]:
        items: list[object] = []
        while type(event := next(self._events)) is not events.SequenceEndEvent:
            items.append(self._value(event, self._enter(address, len(items), event)))
        return items

    def _mapping(self, address: Address) -> dict[str, object]:
        table: dict[str, object] = {}
        while type(event := next(self._events)) is not events.MappingEndEvent:
            if type(event) is not events.ScalarEvent:
                raise _fault(event, "a key must be plain text", _QUOTE_IT)
            key = self._keys.setdefault(event.value, event.value)
            if key in table:
                raise _fault(event, "a key is given twice", "keep one; each entry starts with -")
            value = self._value(next(self._events), self._enter(address, key, event))
            table[key] = _merged(value, event) if key == "<<" else value
        if isinstance(base := table.pop("<<", None), dict):
            table = base | table
        for key in ("args", "kwargs", "payload"):
            if key in table and _holds_arguments(address):
                table[key] = with_types(table[key])
        return table

    def _enter(self, address: Address, step: str | int, event: Any) -> Address:
        address = (*address, step)
        if self._lines is not None:
            self._lines[address] = event.start_mark.line + 1
        return address


def _scalar(event: Any) -> str | None:
    value: str = event.value
    if event.style == '"':
        value.encode()  # the parser in Python lets the escape of a surrogate through
    if event.style or event.ctag is not None:
        return value
    if value in _NULLS:
        return None
    if "\xa0" in value and _LOST_KEY.match(value):
        raise _fault(event, "not valid YAML: a key is not set off by plain spaces")
    return Bare(value) if _TYPED.fullmatch(value) else value


def _merged(value: object, event: Any) -> dict[str, object]:
    """What `<<` brings in. Of several tables, the first wins."""
    tables = value if isinstance(value, list) else [value]
    if not all(isinstance(table, dict) for table in tables):
        raise _fault(event, "<< takes a table or a list of tables")
    return {key: item for table in reversed(tables) for key, item in table.items()}


def _holds_arguments(address: Address) -> bool:
    return address == ("defaults",) or (len(address) == 2 and address[0] == "entries")


def _fault(event: Any, message: str, fix: str | None = None) -> Invalid:
    return Invalid(message, fix, event.start_mark.line + 1)


def _syntax_fault(error: YAMLError, text: str) -> Invalid:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return Invalid("not valid YAML: it holds a control character", "remove it")
    # The parser puts what it takes from the file in quotes.
    reason = re.sub(r"""(?s),? (but )?(found |got )?['"].*""", "", getattr(error, "problem", ""))
    start = getattr(error, "context_mark", None)
    if start and start.line != mark.line:
        reason += f", in what starts on line {start.line + 1}"
    if re.match(r" *\t", "".join(text.split("\n")[mark.line : mark.line + 1])):
        return Invalid("not valid YAML: it is indented with a tab", "use spaces", mark.line + 1)
    message = f"not valid YAML at column {mark.column + 1}: {reason}"
    return Invalid(message, _QUOTE_IT, mark.line + 1)
