"""Durable state, behind small protocols. Their methods block, and raise StoreError."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Protocol

# Workers import this package for `output`, and need neither SQL nor the calendar.
if TYPE_CHECKING:
    from schedsup_actors.model.costs import DayCost
    from schedsup_actors.model.records import (
        Batch,
        Cursor,
        DefinitionRow,
        Delivery,
        Item,
        Member,
        Record,
        RecordFilter,
        Snapshot,
    )
    from schedsup_actors.model.stored_filter import StoredFilter
    from schedsup_actors.store.time_ranges import TimeRanges

SWEEP_ROWS = 1000


class Store(Protocol):
    """The journal, as its one writer sees it."""

    def claim(self, fence: str) -> Snapshot:
        """Become the writer. From here on, only commits under this fence succeed."""

    def commit(self, batch: Batch, fence: str) -> Collection[str]:
        """Write and fsync; or write nothing, and return the schedules that are another's now."""

    def definitions(self, names: Collection[str] | None = None) -> list[DefinitionRow]: ...

    def cursors(self, names: Collection[str] | None = None) -> dict[str, Cursor]: ...

    def sweep(self, before_ms: int, keep: int, now_ms: int) -> bool:
        """Look at the next `SWEEP_ROWS` records, and delete those past either limit.

        As many items go too, if they have expired. Then index some records for `search`, and
        return whether more are waiting for that.
        """


class Reader(Protocol):
    """The journal, as anyone sees it: what has been committed, without a lock."""

    def snapshot(self, names: Collection[str] | None = None) -> Snapshot: ...

    def records(self, ids: Collection[int]) -> list[Record]: ...

    def history(self, name: str | None, limit: int, before: int | None = None) -> list[Record]:
        """Newest first."""

    def search(self, wanted: RecordFilter, limit: int, before: int | None = None) -> list[Record]:
        """Newest first, by `observed_ms`."""

    def by_occurrence(self, names: Collection[str], before_ms: int, limit: int) -> list[Record]:
        """At least these of each schedule's records, in no order.

        Those of its last `limit` instants before then, the stretches near them, and all open ones.
        """

    def costs(
        self, since_ms: int, until_ms: int, offset_ms: int, name: str | None
    ) -> list[DayCost]:
        """By `observed_ms`, in days at this offset from UTC. A day may come in several parts."""

    def open_records(self, name: str | None = None, limit: int | None = None) -> list[Record]:
        """Oldest first."""

    def time_ranges(self) -> TimeRanges: ...

    def staged(self) -> list[Record]:
        """The runs of a burst that are on disk, but not yet in the history."""

    def count_open(self) -> tuple[int, int]:
        """How many run, and how many wait."""

    def cursors(self, names: Collection[str] | None = None) -> dict[str, Cursor]:
        """With no names, all but those of stored entries."""

    def ahead(self, of_ms: int, limit: int) -> list[Cursor]:
        """The cursors whose floor is later than this."""

    def troubled(self) -> list[str]:
        """Stored entries aside, the names whose cursor or latest record may need attention."""

    def first_open(self, names: Collection[str]) -> dict[str, Record]:
        """Each one's run in progress, or else the oldest of what it has waiting."""

    def count_listed(self, wanted: StoredFilter, now_ms: int) -> int: ...

    def list_stored(self, wanted: StoredFilter, now_ms: int, offset: int, limit: int) -> list[str]:
        """Their names, in order."""

    def active(self) -> dict[str, int]:
        """The Mark of each schedule that has something running or waiting."""

    def paused(self) -> list[str]:
        """The names on which a `schedule disable` stands, but for those of `count_disabled`."""

    def items(self, kind: str, now_ms: int, key: str | None = None) -> list[Item]:
        """Those that have not expired."""

    def definitions(self, names: Collection[str] | None = None) -> list[DefinitionRow]:
        """With no names, those that are always in memory."""

    def stored_entries(
        self, prefix: str, session: str | None, limit: int, after: str
    ) -> list[DefinitionRow]:
        """By name."""

    def count_stored(self) -> int: ...

    def count_disabled(self, now_ms: int) -> int:
        """Of the stored entries."""

    def due_entries(self, after_ms: int, until_ms: int, limit: int) -> list[tuple[str, str, int]]:
        """Each stored entry's name, session and `due_ms`: the earliest `limit` of each session."""

    def deliveries(self, ids: Collection[int]) -> dict[int, list[Delivery]]:
        """For those of these records that have any."""

    def output(self, ticket: str, offset: int) -> tuple[bytes, int]:
        """What is kept of a run's output from `offset` on, and the offset of its end."""

    def members(self) -> list[Member]:
        """The replicas; none if the journal is one process's."""
