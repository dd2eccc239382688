"""What a release has stored opens, whole, in every later one.

Each folder here is a state that the product made, with what it then said of it. Never edit one:
for a new format, add a folder with make.py.
"""

import json
import shutil
from pathlib import Path

import pytest

from live import until
from schedsup_actors.store.tables import MIGRATIONS

HERE = Path(__file__).parent
FORMATS = sorted(path.name for path in HERE.iterdir() if path.name.isdigit())


def test_the_current_format_has_a_fixture():
    assert str(len(MIGRATIONS)) in FORMATS


def check_history(live, hook, number):
    """Before anything runs. Its alert is then to reach the hook, which stands in as a proxy."""
    live.environment["HTTP_PROXY"] = hook.url.rpartition("/")[0]
    shutil.copy(HERE / number / "schedules.toml", live.config)
    said = json.loads((HERE / number / "history.json").read_text())
    kept = {record["id"]: record for record in live.json("history")}
    assert all(record.items() <= kept[record["id"]].items() for record in said)
    assert live.cli("logs", said[-1]["ticket"]).stdout == "first words\n"
    return kept


def check_pause(live, hook):
    assert live.json("schedule", "show", "paused")["paused"]
    [alert] = until(lambda: hook.taken)
    assert (alert["event"], alert["schedule"]) == ("paused", "paused")


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_state_opens_whole_and_goes_on(live, hook, number):
    shutil.copytree(HERE / number / "state", live.state_dir)
    for path in (live.state_dir, *live.state_dir.rglob("*")):  # git keeps no modes
        path.chmod(0o700 if path.is_dir() else 0o600)
    old = check_history(live, hook, number)

    live.cli("tick", "--now", "2025-03-01T11:00:00Z")

    records = live.json("history")
    new = {r["schedule"]: r.get("state") or r["reason"] for r in records if r["id"] not in old}
    assert new == {"self:asks:again": "completed", "stored": "completed", "thrifty": "budget"}
    assert len(records) == len(old) + len(new)
    assert live.cli("logs", "self:asks:again").stdout == "later words\n"
    check_pause(live, hook)


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_database_opens_whole_and_goes_on(live, hook, database_url, number):
    with pytest.importorskip("psycopg").connect(database_url) as db:
        db.execute((HERE / number / "postgres.sql").read_bytes())
    live.environment["SCHEDSUP_DATABASE_URL"] = database_url
    check_history(live, hook, number)

    assert live.json("schedule", "show", "stored")["cron"] == "0 11 * * *"
    live.start().expect("run.finished", schedule="self:asks:again", state="completed")
    check_pause(live, hook)
