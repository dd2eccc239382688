"""What a replica takes from the clock readings that others have left in the database."""

import shutil
import subprocess
import time
from contextlib import closing

import pytest

pytest.importorskip("psycopg")

from live import once, until
from schedsup_actors.store.postgres import PostgresJournal


@pytest.fixture
def journal(live, database_url):
    live.environment["SCHEDSUP_DATABASE_URL"] = database_url
    with closing(PostgresJournal.open(database_url)) as journal:
        yield journal


def test_a_replica_that_starts_a_year_ahead_sweeps_no_history(live, journal):
    if not shutil.which("faketime"):
        pytest.skip("libfaketime is not installed")
    library = subprocess.check_output(["faketime", "-m", "now", "printenv", "LD_PRELOAD"])
    ahead = {"FAKETIME": "+365d", "FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}
    replica = live.run(once("job", command="true"))
    replica.expect("run.finished")
    replica.stop()
    [first] = journal.history("job", 10)

    replica = live.start(env={"LD_PRELOAD": library.decode().strip(), **ahead})
    replica.expect("run.finished")  # its catch-up, which has the session until then
    live.cli("schedule", "run", "job")
    replica.stop()  # which sweeps
    history = journal.history("job", 10)
    assert history[0].observed_ms - first.observed_ms > 364 * 86_400_000
    assert history[-1] == first


def test_a_hand_edit_counts_from_its_file_only_if_no_replica_was_at_work(live, journal):
    def configure(*names):
        live.configure(*({"name": name, "when": "@yearly", "command": "true"} for name in names))
        return live.config.stat().st_mtime_ns // 1_000_000

    def counts_from_ms(name):
        return until(lambda: journal.cursors().get(name)).anchor_ms

    configure("a")
    live.start().stop()
    time.sleep(0.02)  # a file's time is coarser than the clock
    edited_ms = configure("a", "b")
    live.start()
    assert counts_from_ms("b") == edited_ms

    live.config = live.folder / "next.toml"
    edited_ms = configure("a", "b", "c")
    live.start("--config", live.config)
    assert counts_from_ms("c") > edited_ms
