"""Replicas on PostgreSQL.

The rows start a private server, as the tests do. Or BENCH_DATABASE_URL names one of your own, on
which they create and drop databases.
"""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import SkipTest
from urllib.parse import urlsplit

import burst
import harness
import lateness
import peers
from harness import Invalid
from report import Figures, Line, Row, ahead, show, under

PROBES = 300
MANY = 100_000
DBOS = "DBOS on the same server"


def ask(url: str, sql: str) -> list[tuple[int, ...]]:
    import psycopg

    with psycopg.connect(url, autocommit=True) as db:
        cursor = db.execute(sql.encode())
        return cursor.fetchall() if cursor.description else []


@contextmanager
def _private_server() -> Iterator[str]:
    harness.borrow_from_tests()
    from postgres import Postgres

    try:
        server = Postgres(durable=True)
    except SkipTest as missing:
        raise Invalid(str(missing)) from None
    with closing(server):
        server.start()
        yield server.url("postgres")


@contextmanager
def databases() -> Iterator[Callable[[], str]]:
    with ExitStack() as stack:
        server = os.environ.get("BENCH_DATABASE_URL") or stack.enter_context(_private_server())

        def create() -> str:
            name = f"bench_{secrets.token_hex(4)}"
            ask(server, f"CREATE DATABASE {name}")
            stack.callback(ask, server, f"DROP DATABASE {name} WITH (FORCE)")
            return urlsplit(server)._replace(path=f"/{name}").geturl()

        yield create


def head(url: str) -> str:
    return f'[server]\ndatabase_url = "{url}"\n'


def _burst() -> Figures:
    with databases() as create:
        dbos = peers.DBOS._replace(argv=("dbos", create()), loads_per_s=250)
        return burst.cron({DBOS: (dbos,)}, lambda: head(create()), mixed=False)


def _failover() -> Figures:
    keys = {"when": "every 2s", "first_run": "next"}
    entries = [harness.job("function", number) | keys for number in range(PROBES)]
    with databases() as create, ExitStack() as stack:
        folders, replicas = start_three(stack, entries, head(create()))
        harness.wait_for_stamps(folders[-1], PROBES // 2)
        return {"seconds": failover_s(folders, replicas[-1])}


def start_three(
    stack: ExitStack, entries: list[harness.Entry], config_head: str, *flags: str
) -> tuple[list[Path], list[harness.Running]]:
    folders = [stack.enter_context(harness.scratch()) for _ in range(3)]
    for folder in folders:
        harness.write_config(folder, entries, config_head)
    return folders, [stack.enter_context(harness.supervisor(f, *flags)) for f in folders]


def failover_s(folders: list[Path], last: harness.Running) -> float:
    """From `kill -9` of the last replica, until all that it had idle has run elsewhere."""
    time.sleep(0.5)  # between two rounds of runs
    moved = harness.stamps(folders[-1]).keys()
    last.process.kill()
    killed_s = time.time()

    def resumed_s() -> dict[int, float]:
        seen = [pair for folder in folders[:-1] for pair in harness.stamps(folder).items()]
        later = [(start, n) for n, starts in seen for start in starts if start > killed_s]
        return {n: start for start, n in sorted(later, reverse=True) if n in moved}

    harness.wait_until(lambda: len(resumed_s()) == len(moved), "every schedule has moved")
    return max(resumed_s().values()) - killed_s


def _costs() -> Figures:
    keys = {"when": "every 30s", "first_run": "next"}
    with databases() as create, harness.scratch() as folder:
        entries = [harness.job("function", number) | keys for number in range(MANY)]
        harness.write_config(folder, entries, head(url := create()))
        with harness.supervisor(folder) as replica:
            sizes = """SELECT pg_total_relation_size('schedsup.cursors')
                + pg_total_relation_size('schedsup.leases'),
                pg_total_relation_size('schedsup.records'), pg_current_wal_lsn() - '0/0'"""
            [(schedule_bytes, _, wal_before)], pss_mb = ask(url, sizes), replica.pss_mb()
            harness.wait_for_stamps(folder, MANY)
            [(_, record_bytes, wal_after)] = ask(url, sizes)
        starts_s = sorted(starts[0] for starts in harness.stamps(folder).values())
        if len(lateness.instants_ms(folder)) != MANY:
            raise Invalid("not every job ran")
    return {
        "ready_s": replica.ready_s,
        "pss_mb": pss_mb,
        "runs_per_s": MANY / (starts_s[-1] - starts_s[0]),
        "schedule_bytes": schedule_bytes / MANY,
        "record_bytes": record_bytes / MANY,
        "wal_bytes": float(wal_after - wal_before) / MANY,
    }


def _cost_lines(figures: Figures) -> Iterator[Line]:
    work = f"A replica that holds {MANY:,} schedules"
    yield Line(f"{work}: ready", show(figures["ready_s"], "s"))
    yield Line(f"{work}: PSS", show(figures["pss_mb"], "MB"))
    yield Line(f"{work}: runs in a burst", show(figures["runs_per_s"], "a second"))
    sizes = (show(figures[f"{part}_bytes"], "B") for part in ("schedule", "record", "wal"))
    yield Line("In PostgreSQL: a schedule; a record; the WAL of a run", "; ".join(sizes))


_BURST_WORK = f"{burst.MIXED:,} functions due at once on PostgreSQL, one replica, p99"
_FAILOVER_WORK = "A killed replica's idle schedules have all run elsewhere"
ROWS = {
    "postgres": Row(_burst, lambda figures: [ahead(_BURST_WORK, figures, [DBOS], "ms", 5)]),
    "failover": Row(_failover, lambda f: [under(_FAILOVER_WORK, f["seconds"], 10, "s")]),
    "replica-costs": Row(_costs, _cost_lines),
}
