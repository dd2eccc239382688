"""The names in the config that is in force, by which another project's config is refused.

Only the newest config works, so a second project on the same tables would stop the first.
"""

from collections.abc import Iterable

from msgspec import Struct, msgpack

from schedsup.cluster.assignment import config_digest
from schedsup.config import Config
from schedsup.state.members import working
from schedsup_actors.model.definitions import Schedule
from schedsup_actors.model.errors import RequestError
from schedsup_actors.model.records import Item
from schedsup_actors.store.postgres import PostgresJournal, lock, read_members
from schedsup_actors.store.sql import Connection
from schedsup_actors.store.writes import write_items

# With fewer, to rename every entry is an ordinary edit.
MIN_ENTRIES = 3

_KIND, _KEY = "config", "in force"
_REFUSAL = (
    "this config shares no entry or session with the one in force on the database, and would stop"
    " it. Give another project its own [server] database_schema; to take this one's place, start"
    " with --replace, or in a program with replace=True"
)


class Outline(Struct, frozen=True):
    """What tells one project's config from another's."""

    digest: str
    entries: frozenset[str]
    sessions: frozenset[str]

    @classmethod
    def of(cls, config: Config, schedules: Iterable[Schedule]) -> "Outline":
        """Of the schedules, those declared in code count as the config's."""
        in_code = {s.name: s for s in schedules if s.origin == "code"}
        digest = config_digest(config, in_code.values())
        return cls(digest, frozenset([*config.schedules, *in_code]), frozenset(config.sessions))

    @property
    def is_small(self) -> bool:
        return len(self.entries) < MIN_ENTRIES

    def is_unrelated_to(self, other: "Outline") -> bool:
        if self.is_small or other.is_small:
            return False
        return self.entries.isdisjoint(other.entries) and self.sessions.isdisjoint(other.sessions)


def admit(journal: PostgresJournal, ours: Outline, replaces: bool) -> None:
    """Raises RequestError for another project's config, unless it `replaces` the one in force."""
    with journal.writing() as db:
        in_force = _lock_and_read(db)
        if in_force is None or in_force.is_small:
            _write(db, ours)  # at once, so that of two which start together one is refused
        elif ours.is_unrelated_to(in_force):
            if not replaces:
                raise RequestError(_REFUSAL, code="config_conflict")
            # It is to be the newest, even if the database has seen it before.
            db.execute("UPDATE configs SET rank = DEFAULT WHERE digest = ?", (ours.digest,))
            _write(db, ours)


def put_in_force(journal: PostgresJournal, ours: Outline) -> None:
    """If replicas are at work with it."""
    with journal.writing() as db:
        in_force, members = _lock_and_read(db), read_members(db)
        at_work = working(members)
        is_at_work = any(m.config == ours.digest for m in members if m.engine in at_work)
        outdates = any(m.is_live and m.role == "active" for m in members if m.engine not in at_work)
        # A program that adds its entries one by one is judged against what it has outdated.
        if is_at_work and in_force != ours and not (ours.is_small and outdates):
            _write(db, ours)


def _lock_and_read(db: Connection) -> Outline | None:
    lock(db, "config")
    sql = "SELECT body FROM items WHERE kind = ? AND key = ?"
    found = db.execute(sql, (_KIND, _KEY)).fetchall()
    return msgpack.decode(found[0][0], type=Outline) if found else None


def _write(db: Connection, outline: Outline) -> None:
    write_items(db, [Item(_KIND, _KEY, msgpack.encode(outline))])
