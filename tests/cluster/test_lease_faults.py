"""Leases that are lost at the worst moments, one step at a time on a real database."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trio

pytest.importorskip("psycopg")

from fleet import fall_silent
from live import until
from proxy import Proxy
from rig import entry, open_rig
from schedsup_actors.model.errors import CutOff, Outage, Unavailable
from schedsup_actors.model.messages import Trigger
from schedsup_actors.model.records import Batch, Cursor, Item, Record
from schedsup_actors.store.leases import LeasedStore, fence_silent_replicas, holders_of
from schedsup_actors.store.postgres import PostgresJournal
from schedsup_actors.store.writes import write_items

RUN_LEASE_MS = 60_000


@pytest.fixture
def pair(database_url, tmp_path):
    with closing(PostgresJournal.open(database_url)) as journal:
        ours, theirs = (LeasedStore(journal, tmp_path, RUN_LEASE_MS) for _ in range(2))
        ours.claim("ours")
        theirs.claim("theirs")
        yield SimpleNamespace(journal=journal, ours=ours, theirs=theirs)


def start_of(name):
    record = Record(256, 0, 1, name, name, 0, 0, "timer", "admitted", "running", "ours")
    return Batch([record], [Cursor(name, "config", "every 1s", "UTC", "auto", 0, 0)])


def test_a_fenced_replica_writes_nothing_for_what_it_has_lost(pair):
    pair.ours.acquire({"a": "lane"})
    fall_silent(pair.journal, "ours", 6000)
    assert pair.ours.acquire({"b": "other"}) == []
    assert pair.ours.commit(start_of("a"), "ours") == {"a"}
    assert pair.journal.open_records() == []


def test_a_busy_lane_is_kept_whole_until_the_run_lease_ends(pair):
    pair.ours.acquire({"a": "busy", "b": "busy", "c": "idle"})
    pair.ours.commit(start_of("a"), "ours")
    wanted = {"a": "busy", "b": "busy", "c": "idle", "new": "busy"}
    fall_silent(pair.journal, "ours", 6000)
    assert pair.theirs.acquire(wanted) == ["c"]
    fall_silent(pair.journal, "ours", RUN_LEASE_MS + 1)
    assert set(pair.theirs.acquire(wanted)) == set(wanted)
    with pytest.raises(CutOff):
        pair.ours.commit(start_of("a"), "ours")


def test_every_loss_is_told_though_an_outage_cuts_off_the_commit_that_found_it(pair, monkeypatch):
    pair.ours.acquire({"a": "one", "b": "two"})
    fall_silent(pair.journal, "ours", 6000)
    writing = pair.journal.writing

    @contextmanager
    def unanswered():
        with writing() as db:
            yield db
        raise Outage("no answer")

    with monkeypatch.context() as patch, pytest.raises(Outage):
        patch.setattr(pair.journal, "writing", unanswered)
        pair.ours.commit(start_of("a"), "ours")
    told = {*pair.ours.commit(start_of("a"), "ours"), *pair.ours.commit(Batch([], []), "ours")}
    assert told == {"a", "b"}


def send_too_much(db):
    write_items(db, [Item("any", "key", b"x" * 50_000 + b"frozen here")])


def ask_for_too_much(db):
    db.execute("SELECT 'frozen' || ' here', repeat('x', 1000000) FROM generate_series(1, 50)")


@pytest.fixture(params=["direct", "pgbouncer"])
def way_in(request, postgres, database_url):
    if request.param == "direct":
        yield database_url
    else:
        with postgres.pgbouncer(database_url, pool_size=1) as url:
            yield url


@pytest.mark.parametrize("statement", [send_too_much, ask_for_too_much])
def test_a_replica_that_freezes_in_mid_statement_loses_its_locks(pair, way_in, statement):
    def freeze(journal):
        with journal.writing() as db:
            db.execute("SELECT 1 FROM seats WHERE engine = 'ours' FOR UPDATE")
            proxy.stall_at(b"frozen here")
            statement(db)

    pair.ours.acquire({"a": "lane"})
    with pair.journal.writing() as db:
        db.execute("UPDATE seats SET seen_ms = 0 WHERE engine = 'ours'")
    port = urlsplit(way_in).port
    with ThreadPoolExecutor() as pool, closing(Proxy(port)) as proxy:
        url = way_in.replace(f":{port}/", f":{proxy.port}/")
        with closing(PostgresJournal.open(url)) as journal:
            pool.submit(freeze, journal)
            until(lambda: proxy.has_stalled)
            until(
                lambda: (
                    fence_silent_replicas(pair.journal)
                    or not holders_of(pair.journal, ["a"]).get("a")
                )
            )


def test_a_connection_to_a_server_that_cannot_write_is_not_used_again(pair, database_url):
    def read_only(setting):
        name = database_url.rpartition("/")[2]
        with pair.journal.writing() as db:
            db.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {setting}")

    read_only("on")  # as the old primary is, while the address still leads there
    with closing(PostgresJournal(database_url)) as journal:
        with pytest.raises(Outage):
            journal.keep([Item("any", "key", b"")])
        read_only("off")
        journal.keep([Item("any", "key", b"")])


async def test_a_turn_goes_on_without_the_schedule_that_it_has_lost(autojump_clock):
    async with open_rig() as rig:
        await rig.start(*(entry(name, "every 1m") for name in ("kept", "lost", "asked")))
        commit = rig.store.commit

        def fenced(batch, fence):
            lost = {record.schedule for record in batch.records} - {"kept"}
            return lost or commit(batch, fence)

        fenced.__name__ = "commit"
        rig.store.commit = fenced
        with pytest.raises(Unavailable, match="has moved"):
            await rig.tree.ask(Trigger("asked"))
        await trio.sleep(150)
        assert rig.story() == [(60, "completed"), (120, "completed")]
        assert rig.ran("kept") == rig.ran() == [60, 120]
