"""What a replica takes from the clock readings that others have left in the database."""

import shutil
import subprocess
from contextlib import closing

import pytest

pytest.importorskip("psycopg")

from live import once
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
    live.cli("schedule", "run", "job")
    replica.stop()  # which sweeps
    history = journal.history("job", 10)
    assert history[0].observed_ms - first.observed_ms > 364 * 86_400_000
    assert history[-1] == first
