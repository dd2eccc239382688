"""What a release has stored opens, whole, in every later one.

Each folder here is a state that the product made, with what it then said of it. Never edit one:
for a new format, add a folder with make.py.
"""

import json
import shutil
from pathlib import Path

import pytest

from schedsup_actors.store.tables import MIGRATIONS

HERE = Path(__file__).parent
FORMATS = sorted(path.name for path in HERE.iterdir() if path.name.isdigit())


def test_the_current_format_has_a_fixture():
    assert str(len(MIGRATIONS)) in FORMATS


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_state_opens_whole_and_goes_on(live, number):
    shutil.copytree(HERE / number / "state", live.state_dir)
    for path in (live.state_dir, *live.state_dir.rglob("*")):  # git keeps no modes
        path.chmod(0o700 if path.is_dir() else 0o600)
    shutil.copy(HERE / number / "schedules.toml", live.config)
    said = json.loads((HERE / number / "history.json").read_text())

    live.cli("tick", "--now", "2025-03-01T11:00:00Z")

    kept = {record["id"]: record for record in live.json("history")}
    assert all(record.items() <= kept[record["id"]].items() for record in said)
    assert live.cli("logs", said[-1]["ticket"]).stdout == "first words\n"
    new = {r["schedule"]: r.get("state") or r["reason"] for r in kept.values() if r not in said}
    assert new == {"self:asks:again": "completed", "stored": "completed", "thrifty": "budget"}
    assert live.cli("logs", "self:asks:again").stdout == "later words\n"
    assert live.json("schedule", "show", "paused")["paused"]


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_database_opens_whole_and_goes_on(live, database_url, number):
    with pytest.importorskip("psycopg").connect(database_url) as db:
        db.execute((HERE / number / "postgres.sql").read_bytes())
    shutil.copy(HERE / number / "schedules.toml", live.config)
    said = json.loads((HERE / number / "history.json").read_text())
    live.environment["SCHEDSUP_DATABASE_URL"] = database_url

    kept = {record["id"]: record for record in live.json("history")}
    assert all(record.items() <= kept[record["id"]].items() for record in said)
    assert live.cli("logs", said[-1]["ticket"]).stdout == "first words\n"
    assert live.json("schedule", "show", "stored")["cron"] == "0 11 * * *"
    live.start().expect("run.finished", schedule="self:asks:again", state="completed")
    assert live.json("schedule", "show", "paused")["paused"]
