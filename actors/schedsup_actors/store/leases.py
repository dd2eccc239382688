"""A replica's store: its row in the table `seats`, its leases, and its fenced commits.

A lease is a schedule's, and all those of one lane have one holder. It lasts while its holder's row
is fresh by the database's clock. Whoever takes leases away first raises the epoch in that row,
which each commit locks and checks. Every method may be called again after an Outage.
"""

import socket
from collections import deque
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from schedsup_actors.model.definitions import MIB
from schedsup_actors.model.errors import CutOff, StoreError
from schedsup_actors.model.records import (
    CLOCK,
    ID_SLOTS,
    Batch,
    Cursor,
    DefinitionRow,
    Record,
    Role,
    Snapshot,
)
from schedsup_actors.store.output import read_output, restore_output
from schedsup_actors.store.postgres import (
    PostgresJournal,
    lock,
    notify,
    write_output,
    write_whole_outputs,
)
from schedsup_actors.store.postgres_schema import LEASE_MS
from schedsup_actors.store.short_output import SHORT_BYTES
from schedsup_actors.store.sql import Connection, among
from schedsup_actors.store.transcripts import transcript_name
from schedsup_actors.store.writes import write_batch

_REGISTER = """INSERT INTO seats VALUES (?, ?, 0, false, 0, 0, now_ms(), ?, ?, '', 'guest', 0, NULL)
    ON CONFLICT (slot) DO UPDATE SET engine = excluded.engine, fenced = false, role = 'guest',
        seen_ms = now_ms(), run_lease_ms = excluded.run_lease_ms, host = excluded.host,
        batch = 0, schedules = 0, next_ms = NULL
    RETURNING epoch, last_id"""
_ACQUIRE = """INSERT INTO leases SELECT name, lane, ?
    FROM unnest(?::TEXT[], ?::TEXT[]) w (name, lane)
    WHERE NOT EXISTS (SELECT 1 FROM leases l WHERE l.lane = w.lane AND l.holder <> ?)
    ON CONFLICT DO NOTHING"""
_FREE_IDLE_LANES = """DELETE FROM leases WHERE holder = ? AND lane NOT IN (
    SELECT lane FROM records JOIN leases ON name = schedule WHERE mark > 0 AND mark = 1)"""
_TAKE_OVER_ALERTS = """INSERT INTO heirs SELECT gone, ? FROM unnest(?::TEXT[]) gone
    WHERE NOT EXISTS (SELECT 1 FROM seats WHERE engine = gone) ORDER BY gone
    ON CONFLICT DO NOTHING"""


class Heartbeat(NamedTuple):
    """What a replica tells the others each second."""

    config: str
    role: Role
    next_ms: int | None


_Output = tuple[str, str, bytes, int]  # its run's ticket, its name, what is kept, and its end


def _output_names(ticket: str, run: Record) -> tuple[str, ...]:
    """Only a run with a prompt can have a transcript."""
    return (ticket, transcript_name(ticket)) if run.private else (ticket,)


class LeasedStore:
    """The Store of one start of one replica's engine."""

    def __init__(self, journal: PostgresJournal, output_dir: Path, run_lease_ms: int) -> None:
        self.engine = ""
        self.held: dict[str, str] = {}  # each schedule's lane
        self.lost: deque[str] = deque()  # for whoever follows `held`
        # Told the tickets of this engine's runs, before a commit that changes them returns.
        self.on_running: Callable[[str, Collection[str]], None] = lambda engine, tickets: None
        self.output_run_bytes = MIB
        self._journal = journal
        self._output_dir = output_dir
        self._run_lease_ms = run_lease_ms
        self._epoch = 0
        self._batch: Batch | None = None  # the latest to be tried
        self._batch_number = 0
        self._unreported: set[str] = set()  # losses that an outage has kept a commit from returning
        self._announced: tuple[str, Role] | None = None
        # For each run in progress, by its ticket: how far each of its outputs is in the database.
        self._uploaded: dict[str, dict[str, int]] = {}

    def claim(self, fence: str) -> Snapshot:
        self.engine = fence
        with self._journal.writing() as db:
            lock(db, "seats")
            sql = "SELECT slot FROM seats WHERE engine <> ?"
            taken = {slot for (slot,) in db.execute(sql, (fence,)).fetchall()}
            if (slot := min(set(range(ID_SLOTS)) - taken, default=None)) is None:
                raise StoreError(f"the database has {ID_SLOTS} replicas already")
            db.execute("UPDATE seats SET engine = NULL WHERE engine = ?", (fence,))
            values = (slot, fence, self._run_lease_ms, socket.gethostname())
            [(self._epoch, last_id)] = db.execute(_REGISTER, values).fetchall()
        return Snapshot({}, [], last_id + 1, self._journal.items(CLOCK, 0), slot=slot)

    def _lock(self, db: Connection) -> tuple[int, int]:
        """Returns the row's epoch, and the number of the latest batch that was written."""
        sql = "SELECT epoch, batch FROM seats WHERE engine = ? FOR UPDATE"
        if not (found := db.execute(sql, (self.engine,)).fetchall()):
            raise CutOff
        [(epoch, number)] = found
        return epoch, number

    def commit(self, batch: Batch, fence: str) -> Collection[str]:
        names = {r.schedule for r in batch.records} | {cursor.name for cursor in batch.cursors}
        if unheld := {name for name in names if name not in self.held}:
            return unheld
        if batch is not self._batch:
            self._batch, self._batch_number = batch, self._batch_number + 1
        self._fetch_outputs(batch)
        outputs = self._last_outputs(batch)
        with self._journal.writing() as db:
            epoch, number = self._lock(db)
            if number == self._batch_number:
                epoch = self._epoch  # only the answer was lost: it stands, whatever is lost since
            else:
                if epoch != self._epoch:
                    self._find_lost(db)
                if not self._unreported:
                    self._write(db, batch, outputs)
        if lost := self._unreported:
            self._unreported = set()
            return lost  # the epoch stays, so that the next try looks again
        self._epoch, self._batch = epoch, None
        self._follow_runs(batch)
        return ()

    def _write(self, db: Connection, batch: Batch, outputs: list[_Output]) -> None:
        last_id = max((record.id for record in batch.records), default=0)
        sql = "UPDATE seats SET batch = ?, last_id = greatest(last_id, ?) WHERE engine = ?"
        db.execute(sql, (self._batch_number, last_id, self.engine))
        write_batch(db, batch)
        whole = {}
        for ticket, name, kept, total in outputs:
            stored = self._uploaded.get(ticket, {}).get(name, 0)
            if not stored and len(kept) == total <= SHORT_BYTES:
                whole[name] = kept
            else:
                write_output(db, name, kept, total, stored)
        write_whole_outputs(db, whole)

    def _find_lost(self, db: Connection) -> None:
        rows = db.execute("SELECT name FROM leases WHERE holder = ?", (self.engine,)).fetchall()
        lost = set(self.held.copy()) - {name for (name,) in rows}
        self._unreported |= lost
        self.lost.extend(lost)
        for name in lost:
            self.held.pop(name, None)

    def _fetch_outputs(self, batch: Batch) -> None:
        """What another replica may have kept of a starting run's earlier attempts and upstreams."""
        for run in batch.records:
            if not (run.resumed_by or run.upstream) or not run.in_attempt:
                continue
            if (ticket := run.ticket) and ticket not in self._uploaded:
                own = _output_names(ticket, run) if run.resumed_by else ()
                for name in (*own, *(up.ticket for up in run.upstream or () if up.ticket)):
                    kept, total = self._journal.output(name, 0)
                    restore_output(self._output_dir, name, kept, total, self.output_run_bytes)

    def _last_outputs(self, batch: Batch) -> list[_Output]:
        """A run's output is complete in the commit that ends an attempt."""
        found = (
            (ticket, name, *read_output(self._output_dir, name, 0))
            for run in batch.records
            if run.engine == self.engine and not run.in_attempt and (ticket := run.ticket)
            for name in _output_names(ticket, run)
        )
        return [output for output in found if output[-1]]

    def _follow_runs(self, batch: Batch) -> None:
        before = set(self._uploaded)
        for record in batch.records:
            ticket = record.ticket or f"{self.engine}-{record.id}"
            if record.in_attempt:
                uploaded = self._uploaded.setdefault(ticket, {})
                for name in _output_names(ticket, record):
                    uploaded.setdefault(name, 0)
            else:
                self._uploaded.pop(ticket, None)
        if (running := set(self._uploaded)) != before:
            self.on_running(self.engine, running)

    def upload_outputs(self) -> None:
        """Of the runs in progress, for whoever follows them through another replica."""
        for uploaded in self._uploaded.copy().values():
            for name, stored in uploaded.copy().items():
                if read_output(self._output_dir, name, stored)[0]:
                    kept, total = read_output(self._output_dir, name, 0)
                    with self._journal.writing() as db:
                        write_output(db, name, kept, total, stored)
                    uploaded[name] = total

    def definitions(self, names: Collection[str] | None = None) -> list[DefinitionRow]:
        return self._journal.definitions(names)

    def cursors(self, names: Collection[str] | None = None) -> dict[str, Cursor]:
        return self._journal.cursors(names)

    def sweep(self, before_ms: int, keep: int, now_ms: int) -> bool:
        return self._journal.sweep(before_ms, keep, now_ms)

    def send_heartbeat(self, heartbeat: Heartbeat) -> bool:
        """Renew every lease. False if some may have been taken away since the last commit."""
        with self._journal.writing() as db:
            found = db.execute(
                """UPDATE seats SET seen_ms = now_ms(), fenced = false, config = ?, role = ?,
                    next_ms = ?, schedules = ? WHERE engine = ? RETURNING epoch""",
                (*heartbeat, len(self.held), self.engine),
            ).fetchall()
            if not found:
                raise CutOff
            if (news := (heartbeat.config, heartbeat.role)) != self._announced:
                if heartbeat.role == "active":
                    sql = "INSERT INTO configs (digest) VALUES (?) ON CONFLICT DO NOTHING"
                    db.execute(sql, (heartbeat.config,))
                notify(db)
        self._announced = news
        return bool(found[0][0] == self._epoch)

    def acquire(self, lanes: Mapping[str, str]) -> list[str]:
        """Take those of these schedules that are free, in lanes that are no other replica's."""
        names = list(lanes)
        for name in names:  # an earlier try may have been rolled back
            self.held.pop(name, None)
        with self._journal.writing() as db:
            # Until a commit has found what is lost, to take it back would hide the loss.
            if self._lock(db)[0] != self._epoch:
                return []
            lock(db, "leases")
            db.execute(_ACQUIRE, (self.engine, names, list(lanes.values()), self.engine))
            sql = "SELECT name, lane FROM leases WHERE holder = ? AND name = ANY(?::TEXT[])"
            got: dict[str, str] = dict(db.execute(sql, (self.engine, names)).fetchall())
            self.held.update(got)  # while the row is locked, so that no commit sees a part
        return list(got)

    def release(self, names: Collection[str]) -> None:
        for name in names:
            self.held.pop(name, None)
        with self._journal.writing() as db:
            self._lock(db)
            sql = "DELETE FROM leases WHERE holder = ? AND name = ANY(?::TEXT[])"
            db.execute(sql, (self.engine, list(names)))
            notify(db)

    def take_over_alerts(self, engines: Collection[str]) -> set[str]:
        """Take over the alerts of those that have gone, unless another has. Returns all taken."""
        with self._journal.writing() as db:
            self._lock(db)
            db.execute(_TAKE_OVER_ALERTS, (self.engine, list(engines)))
            found = db.execute("SELECT engine FROM heirs WHERE heir = ?", (self.engine,))
            return {engine for (engine,) in found.fetchall()}


def fence_silent_replicas(journal: PostgresJournal) -> None:
    """Free a silent replica's idle lanes, and, once its runs must have ended, the rest."""
    with journal.writing() as db:
        silent = db.execute(
            """SELECT engine, now_ms() - seen_ms > run_lease_ms FROM seats
            WHERE engine IS NOT NULL
                AND now_ms() - seen_ms > CASE WHEN fenced THEN run_lease_ms ELSE ? END
            FOR UPDATE SKIP LOCKED""",
            (LEASE_MS,),
        ).fetchall()
        for engine, is_over in silent:
            if is_over:
                _retire(db, engine)
            else:
                sql = "UPDATE seats SET epoch = epoch + 1, fenced = true WHERE engine = ?"
                db.execute(sql, (engine,))
                db.execute(_FREE_IDLE_LANES, (engine,))
                notify(db)


def retire(journal: PostgresJournal, engine: str) -> None:
    """Free all that an engine held. None of its runs' processes may be left."""
    with journal.writing() as db:
        _retire(db, engine)


def _retire(db: Connection, engine: str) -> None:
    db.execute("UPDATE seats SET engine = NULL WHERE engine = ?", (engine,))
    db.execute("DELETE FROM leases WHERE holder = ?", (engine,))
    db.execute("DELETE FROM heirs WHERE heir = ?", (engine,))
    notify(db)


def holders_of(journal: PostgresJournal, names: Collection[str]) -> dict[str, str]:
    with journal.reading() as db:
        return dict(among(db, "SELECT name, holder FROM leases WHERE name IN {}", names))


def present_names(journal: PostgresJournal) -> list[str]:
    """The schedules that have not been recorded as removed, or have something open."""
    sql = """SELECT name FROM cursors WHERE resident = 1 AND absent_ms IS NULL
        UNION SELECT schedule FROM records WHERE mark > 0"""
    with journal.reading() as db:
        return [name for (name,) in db.execute(sql).fetchall()]
