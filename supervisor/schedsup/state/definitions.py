"""Definitions that live in the state: their rows in its `definitions` table, and edits of them."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct, msgpack
from msgspec.structs import replace

from schedsup.config.stored import StoredEntry
from schedsup.contract.resource import Resource
from schedsup.entries.self_schedules import SelfSchedule
from schedsup_actors.model.definitions import Origin
from schedsup_actors.model.records import DefinitionRow, Item

T = TypeVar("T")

Definition = Resource | SelfSchedule | StoredEntry
Definitions = Mapping[str, Definition | None]  # by name; None stands for one that is deleted

_KINDS: dict[Origin, type[Definition]] = {
    "resource": Resource,
    "self": SelfSchedule,
    "stored": StoredEntry,
}
_ORIGINS = {kind: origin for origin, kind in _KINDS.items()}
_DECODERS: dict[Origin, msgpack.Decoder[Any]] = {o: msgpack.Decoder(k) for o, k in _KINDS.items()}


class Change(Struct, Generic[T], frozen=True):
    """A checked edit: what one commit is to hold, and the answer to give after it."""

    answer: T
    definitions: Definitions = {}
    items: tuple[Item, ...] = ()


# Checks a request against the catalog. A replica calls it again if another edit came first.
Check = Callable[[], Awaitable[Change[T]]]


def to_rows(definitions: Definitions) -> tuple[DefinitionRow, ...]:
    return tuple(map(_to_row, definitions, definitions.values()))


def _to_row(name: str, definition: Definition | None) -> DefinitionRow:
    if definition is None:
        return DefinitionRow(name)
    origin, body = _ORIGINS[type(definition)], msgpack.encode(definition)
    if not isinstance(entry := definition, StoredEntry):
        return DefinitionRow(name, origin, body)
    session, enabled = entry.session or "", entry.keys["enabled"]
    return DefinitionRow(name, origin, body, entry.revision, session, enabled, entry.due_ms)


def from_rows(
    rows: Iterable[DefinitionRow], names: Collection[str] = ()
) -> dict[str, Definition | None]:
    """Those of `names` that have no row are given as deleted."""
    return dict.fromkeys(names) | {row.name: _from_row(row) for row in rows}


def _from_row(row: DefinitionRow) -> Definition:
    assert row.origin is not None
    found: Definition = _DECODERS[row.origin].decode(row.body)
    return replace(found, due_ms=row.due_ms) if isinstance(found, StoredEntry) else found
