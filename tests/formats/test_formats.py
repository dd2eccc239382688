"""A state of format 1 that was stopped cleanly opens whole. test_killed.py has the fuller ones.

Each folder here is a state that the product made, with what it then said of it. Never edit one
whose format has been released: for a new format, add a folder with make.py.
"""

import json
import shutil
from pathlib import Path

import pytest

from live import until

CLEAN = Path(__file__).with_name("1")


def check_history(live, hook):
    """Before anything runs. Its alert is then to reach the hook, which stands in as a proxy."""
    live.environment["HTTP_PROXY"] = hook.url.rpartition("/")[0]
    shutil.copy(CLEAN / "schedules.toml", live.config)
    said = json.loads((CLEAN / "history.json").read_text())
    kept = {record["id"]: record for record in live.json("history")}
    assert all(record.items() <= kept[record["id"]].items() for record in said)
    assert live.cli("logs", said[-1]["ticket"]).stdout == "first words\n"
    return kept


def check_pause(live, hook):
    assert live.json("schedule", "show", "paused")["paused"]
    [alert] = until(lambda: hook.taken)
    assert (alert["event"], alert["schedule"]) == ("paused", "paused")


def test_a_stored_state_opens_whole_and_goes_on(live, hook):
    shutil.copytree(CLEAN / "state", live.state_dir)
    for path in (live.state_dir, *live.state_dir.rglob("*")):  # git keeps no modes
        path.chmod(0o700 if path.is_dir() else 0o600)
    old = check_history(live, hook)

    live.cli("tick", "--now", "2025-03-01T11:00:00Z")

    records = live.json("history")
    new = {r["schedule"]: r.get("state") or r["reason"] for r in records if r["id"] not in old}
    assert new == {"self:asks:again": "completed", "stored": "completed", "thrifty": "budget"}
    assert len(records) == len(old) + len(new)
    assert live.cli("logs", "self:asks:again").stdout == "later words\n"
    check_pause(live, hook)


def test_a_stored_database_opens_whole_and_goes_on(live, hook, database_url):
    with pytest.importorskip("psycopg").connect(database_url) as db:
        db.execute((CLEAN / "postgres.sql").read_bytes())
    live.environment["SCHEDSUP_DATABASE_URL"] = database_url
    check_history(live, hook)

    assert live.json("schedule", "show", "stored")["cron"] == "0 11 * * *"
    live.start().expect("run.finished", schedule="self:asks:again", state="completed")
    check_pause(live, hook)
