"""PostgreSQL as it is found: other encodings, standbys, publications, poolers, older formats."""

import os
from contextlib import closing
from pathlib import Path

import pytest

pytest.importorskip("psycopg")

import psycopg

from live import SCHEDSUP, every_second, once, until
from postgres import Postgres
from schedsup_actors.model.errors import StoreError
from schedsup_actors.model.records import Batch, Item, Record
from schedsup_actors.store.leases import LeasedStore
from schedsup_actors.store.output import OutputWriter, read_output
from schedsup_actors.store.postgres import PostgresJournal, lock, notify, write_output

FORMAT_1 = Path(__file__).parents[1] / "formats/1/postgres.sql"
PUBLISH = "CREATE PUBLICATION everything FOR ALL TABLES"


def sql(url, statement):
    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as db:
        found = db.execute(statement)
        return found.fetchall() if found.description else None


def test_an_ascii_database_that_is_published_works_behind_a_read_only_host(live, postgres):
    postgres.start()
    url = postgres.create_database("ENCODING SQL_ASCII LOCALE 'C' TEMPLATE template0")
    sql(url, PUBLISH)
    with closing(Postgres()) as standby:
        standby.start()
        for statement in (
            f"CREATE DATABASE {url.rpartition('/')[2]}",
            f"ALTER ROLE schedsup PASSWORD '{psycopg.conninfo.conninfo_to_dict(url)['password']}'"
            "; ALTER ROLE schedsup SET default_transaction_read_only = on",
        ):
            sql(standby.url("postgres"), statement)
        hosts = url.replace("@", f"@127.0.0.1:{standby.port},")
        replica = live.run(every_second("job", command="echo süß"), server={"database_url": hosts})
        replica.expect("run.finished", nth=2, state="completed")
        assert live.cli("logs", replica.events("run.finished")[0]["ticket"]).stdout == "süß\n"
        replica.stop()
    assert not replica.stderr
    keyless = """SELECT relname FROM pg_class
        WHERE relnamespace = 'schedsup'::regnamespace AND relkind = 'r' AND NOT EXISTS
            (SELECT 1 FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)"""
    assert sql(url, keyless) == []


def test_replicas_work_through_one_pooled_session_and_leave_nothing_in_it(
    live, postgres, database_url
):
    left_behind = """SELECT name || '=' || setting FROM pg_settings WHERE source = 'session'
            AND name <> 'client_encoding'
        UNION SELECT name FROM pg_prepared_statements
        UNION SELECT pg_listening_channels()
        UNION SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
    with postgres.pgbouncer(database_url, pool_size=1) as url:
        live.configure(every_second("job", command="echo said"), server={"database_url": url})
        replicas = [live.spawn(*SCHEDSUP, "run") for _ in range(2)]
        folders = [replica.expect("ready")["state_dir"] for replica in replicas]
        [run, *_] = until(lambda: [e for r in replicas for e in r.events("run.finished")])
        for folder in folders:  # one of them has to pass it on
            live.cli("schedule", "reset", "job", "--state-dir", folder)
        assert live.cli("logs", run["ticket"], "--state-dir", "elsewhere").stdout == "said\n"
        assert sql(url, left_behind) == []
        for replica in replicas:
            replica.stop()
            assert not (replica.stderr or replica.events("database.lost"))


def test_a_pooled_transaction_has_our_settings_and_a_failed_one_leaves_none(postgres, database_url):
    sql(
        database_url,
        "ALTER DATABASE " + database_url.split("/")[3] + " SET synchronous_commit = off",
    )
    settings = """SELECT current_setting('synchronous_commit'),
        current_setting('idle_in_transaction_session_timeout')"""
    with (
        postgres.pgbouncer(database_url, pool_size=1) as url,
        closing(PostgresJournal.open(url)) as journal,
    ):
        with journal.writing() as db:
            assert db.execute(settings).fetchall() == [("on", "3s")]
        with pytest.raises(StoreError, match="does not exist"), journal.writing() as db:
            db.execute("SELECT 1 FROM missing")
        assert sql(url, settings) == [("off", "0")]
        journal.keep([Item("any", "key", b"\0", None)])
        assert journal.items("any", 0) == [Item("any", "key", b"\0", None)]


def test_two_schemas_share_no_table_lock_or_notification(database_url):
    name = """Ä "b"; '?' %s {}, public"""
    with (
        closing(PostgresJournal.open(database_url, name)) as ours,
        closing(PostgresJournal.open(database_url)) as theirs,
        closing(ours.listen()) as rings,
    ):
        assert next(rings) is False
        ours.keep([Item("any", "key", b"")])
        with theirs.writing() as there, ours.writing() as here:
            lock(there, "leases"), lock(here, "leases")
            notify(there)
        assert (theirs.items("any", 0), next(rings)) == ([], False)
        with ours.writing() as here:
            notify(here)
        until(lambda: next(rings))
    schemas = sql(database_url, "SELECT schemaname FROM pg_tables WHERE tablename = 'records'")
    assert sorted(schemas) == [("schedsup",), (name,)]


def test_wal_grows_with_what_was_printed(database_url, tmp_path):
    size, position = 1 << 20, "SELECT pg_current_wal_insert_lsn() - '0/0'"
    record = Record(256, 0, 1, "a", "a", 0, 0, "timer", "admitted", "running", "me")
    with (
        closing(PostgresJournal.open(database_url)) as journal,
        closing(OutputWriter(str(tmp_path), "me-256", size)) as writer,
    ):
        store = LeasedStore(journal, tmp_path, 60_000)
        store.claim("me"), store.acquire({"a": "a"}), store.commit(Batch([record], []), "me")
        [(before,)] = sql(database_url, position)
        for data in (os.urandom(size), *[b"a short line\n"] * 20):
            writer.write(data)
            store.upload_outputs()
        assert sql(database_url, position)[0][0] - before < 5 * size
        for data in (b"", os.urandom(size + 5), b"the end"):
            writer.write(data)
            store.upload_outputs()
            for offset in (0, 300, size + 3, 2 * size + 266):
                assert journal.output("me-256", offset) == read_output(tmp_path, "me-256", offset)
    assert sql(database_url, "SELECT sum(length(body)) FROM schedsup.outputs") == [(size + 7,)]


def test_the_short_outputs_of_many_runs_are_committed_with_their_ends(database_url, tmp_path):
    ids = range(256, 256 * 50, 256)
    runs = [Record(n, 0, 1, "a", "a", 0, 0, "timer", "admitted", "completed", "me") for n in ids]
    printed = {run.ticket: bytes(range(256)) * number for number, run in enumerate(runs)}
    for ticket, data in printed.items():
        with closing(OutputWriter(str(tmp_path), ticket, 4000, is_first=True)) as writer:
            writer.write(data)
    with closing(PostgresJournal.open(database_url)) as journal:
        store = LeasedStore(journal, tmp_path, 60_000)
        store.claim("me"), store.acquire({"a": "a"}), store.commit(Batch(runs, []), "me")
        for ticket, data in printed.items():
            assert journal.output(ticket, 0) == (data[-4000:], len(data))


def test_pieces_of_output_may_overlap_and_are_swept_together(database_url):
    with closing(PostgresJournal.open(database_url)) as journal:
        with journal.writing() as db:
            for kept, total, stored in ((b"ab", 2, 0), (b"abcd", 4, 0), (b"cdef", 6, 4)):
                write_output(db, "old", kept, total, stored)
            write_output(db, "old", b"abc", 3, 2)  # an upload that the run's end overtook
            db.execute("UPDATE outputs SET written_ms = total")
            write_output(db, "new", b"new", 3)
        journal.sweep_shared(6, 10_000)
        assert journal.output("old", 0) == (b"cdef", 6)
        journal.sweep_shared(0, 600)
        assert [journal.output(ticket, 0)[0] for ticket in ("old", "new")] == [b"", b"new"]


def test_format_1_is_migrated_whole_once_its_replicas_are_silent_and_then_refuses_them(
    database_url,
):
    def contents():
        tables = ("records", "cursors", "items", "outputs", "seats")
        return [sql(database_url, f"SELECT * FROM schedsup.{t} ORDER BY 1, 2") for t in tables]

    def stored_format():
        return sql(database_url, "SELECT version FROM schedsup.format")[0][0]

    sql(database_url, FORMAT_1.read_bytes())
    row = "0, 'old', 0, false, 0, 0, schedsup.now_ms() + 600000, 60000, 'there', '', 'active', 0"
    sql(database_url, f"INSERT INTO schedsup.seats VALUES ({row})")
    with pytest.raises(StoreError, match=r"older schedsup is at work on it \(on there\)"):
        PostgresJournal.open(database_url)

    sql(database_url, "UPDATE schedsup.seats SET seen_ms = 0")
    with closing(PostgresJournal.open(database_url, to_read=True)) as reader:
        assert reader.output("56b545e3-1", 6) == (b"words\n", 12)
    assert stored_format() == 1

    before = contents()
    sql(
        database_url,
        f"{PUBLISH}; CREATE FUNCTION schedsup.refuse_old_replica() RETURNS INT"
        " LANGUAGE sql AS 'SELECT 1'",
    )
    with pytest.raises(StoreError, match="already exists"):  # in the last of its steps
        PostgresJournal.open(database_url)
    assert (stored_format(), contents()) == (1, before)

    sql(database_url, "DROP FUNCTION schedsup.refuse_old_replica")
    PostgresJournal.open(database_url).close()
    assert stored_format() > 1
    moved = sql(database_url, "SELECT origin, name, body, NULL FROM schedsup.definitions")
    assert [row[:2] for row in sorted(moved)] == [
        ("resource", "stored"),
        ("self", "self:asks:again"),
    ]
    after = contents()
    after[2] += moved  # they were items
    for old, new in zip(before, after, strict=True):
        assert sorted(row[: len(old[0])] for row in new) == sorted(old)

    as_format_1 = "SET search_path = schedsup; SET plan_cache_mode = force_custom_plan; "
    for write in ("UPDATE seats SET seen_ms = 1", "DELETE FROM records", "DELETE FROM items"):
        with pytest.raises(psycopg.Error, match="upgrade this replica"):
            sql(database_url, as_format_1 + write)
    sql(database_url, "UPDATE schedsup.seats SET seen_ms = 1")  # a person still may


def test_a_folder_that_was_copied_into_a_database_does_not_repeat_its_work(live, database_url):
    live.run(once("job", command="true")).stop()
    live.cli("state", "copy", env={"SCHEDSUP_DATABASE_URL": database_url})
    for command in ("run", "tick"):
        assert str(live.state_dir / "moved") in live.cli(command, code=1).stderr
    (live.state_dir / "moved").unlink()
    live.start()
