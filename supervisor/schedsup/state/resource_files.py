"""Keeps the contract's files as the published copy of a state folder's resources.

An edit is committed with a marker, its file is written, and the marker is dropped. A file that
differs from its row and has no such marker was written by somebody else, and is taken in.
"""

from collections.abc import Iterable

from msgspec import Struct, msgpack

from schedsup.contract.files import ResourceFiles
from schedsup.contract.resource import Resource
from schedsup.state.catalog import Catalog
from schedsup.state.definitions import from_rows, to_rows
from schedsup_actors.model.records import Batch, Item
from schedsup_actors.store import Reader
from schedsup_actors.store.sqlite import SqliteJournal
from schedsup_actors.store.writes import write_batch

UNPUBLISHED = "unpublished"  # the kind of item that a marker is

_TAKEN = "the file of the resource {!r} is not loaded: a stored entry has its name"

_Version = tuple[int, str] | None


class _Marker(Struct, array_like=True):
    before: _Version  # of the file, when the edit was committed
    after: Resource | None


def _version(resource: Resource | None) -> _Version:
    return (resource.revision, resource.updated_at) if resource else None


def marker(name: str, before: Resource | None, after: Resource | None) -> Item:
    return Item(UNPUBLISHED, name, msgpack.encode(_Marker(_version(before), after)))


def no_marker(name: str) -> Item:
    return Item(UNPUBLISHED, name, None)


def load_state(catalog: Catalog, files: ResourceFiles | None, reader: Reader, repair: bool) -> None:
    """Fill the catalog from the table, and from the files if the state has them."""
    found = from_rows(reader.definitions())
    found |= from_rows(reader.definitions(catalog.lacking_hosts(found)))
    if files is not None:
        recovery = files.recover(catalog.config.contract_limits, repair=repair)
        in_files: dict[str, Resource | None] = {r.schedule_id: r for r in recovery.resources}
        for item in reader.items(UNPUBLISHED, 0):
            edit = msgpack.decode(item.body or b"", type=_Marker)
            # If not, a FileScheduleStore has made a later edit since the crash, and that stands.
            if _version(in_files.get(item.key)) == edit.before:
                in_files[item.key] = edit.after
        taken = [row.name for row in reader.definitions(in_files) if row.origin == "stored"]
        catalog.file_problems = [*recovery.problems, *(_TAKEN.format(name) for name in taken)]
        found = {name: d for name, d in found.items() if not isinstance(d, Resource)}
        found |= {name: resource for name, resource in in_files.items() if name not in taken}
    catalog.store(found)
    catalog.resources.check_capacity(catalog.sessions)


def settle_files(
    catalog: Catalog, files: ResourceFiles, journal: SqliteJournal, imported: Iterable[str]
) -> None:
    """Before the engine starts: make the files and the table hold what the catalog does."""
    marked = [item.key for item in journal.items(UNPUBLISHED, 0)]
    for name in {*marked, *imported}:
        resource = catalog.in_state.get(name)
        files.publish(name, resource if isinstance(resource, Resource) else None)
    rows = from_rows(journal.definitions(), catalog.in_state.keys() - catalog.loaded_entries)
    stale = {name: now for name in rows if (now := catalog.in_state.get(name)) != rows[name]}
    if marked or stale:
        with journal.writing() as db:
            write_batch(db, Batch([], [], [*map(no_marker, marked)], to_rows(stale)))
