"""Definitions that live in the state: their rows in its `definitions` table, and edits of them."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct, msgpack

from schedsup.contract.resource import Resource
from schedsup.entries.self_schedules import SelfSchedule
from schedsup_actors.model.definitions import Origin
from schedsup_actors.model.records import DefinitionRow, Item

T = TypeVar("T")

Definition = Resource | SelfSchedule
Definitions = Mapping[str, Definition | None]  # by name; None stands for one that is deleted

_KINDS: dict[Origin, type[Definition]] = {"resource": Resource, "self": SelfSchedule}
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
    return tuple(
        DefinitionRow(name)
        if definition is None
        else DefinitionRow(name, _ORIGINS[type(definition)], msgpack.encode(definition))
        for name, definition in definitions.items()
    )


def from_rows(
    rows: Iterable[DefinitionRow], names: Collection[str] = ()
) -> dict[str, Definition | None]:
    """Those of `names` that have no row are given as deleted."""
    found = {row.name: _DECODERS[row.origin].decode(row.body) for row in rows if row.origin}
    return dict.fromkeys(names) | found
