"""Resource files that come from elsewhere, and imports, under a real supervisor."""

import json
import signal
from datetime import UTC, datetime

from schedsup import FileScheduleStore

BODY = {"scheduleId": "r", "sessionRef": "main", "cron": "0 0 1 1 *", "prompt": "words"}
SESSIONS = {"main": {"command": "cat"}}


def test_a_copied_file_catches_up_from_its_own_next_trigger(live):
    FileScheduleStore(live.state_dir).create(BODY | {"missedWakePolicy": {"mode": "run-once"}})
    path = live.state_dir / "schedules" / "v1" / "r.json"
    envelope, year = json.loads(path.read_text()), datetime.now(UTC).year
    envelope["resource"]["nextTriggerAt"] = f"{year - 2}-01-01T00:00:00.000Z"
    path.write_text(json.dumps(envelope))

    live.run(sessions=SESSIONS)

    assert live.ended("r")["scheduled_for"] == f"{year}-01-01T00:00:00.000Z"
    [missed] = live.history("r", reason="missed")
    assert (missed["scheduled_for"][:4], missed["count"]) == (str(year - 2), 2)


def test_an_import_keeps_its_revision_and_a_disable_but_wins_over_an_edit(live):
    live.write("import.json", json.dumps(BODY))
    live.run(sessions=SESSIONS, schedules={"imports": ["import.json"]}).stop()
    supervisor = live.start()
    assert live.json("schedule", "show", "r")["revision"] == 0

    edited = live.write("edited.json", json.dumps(BODY | {"cron": "0 0 2 1 *"}))
    edited.chmod(0o600)
    live.cli("schedule", "update", "r", "--file", edited)
    live.cli("schedule", "disable", "r")
    supervisor.send(signal.SIGHUP)

    supervisor.expect("resource.imported", schedule="r", level="warning")
    shown = live.json("schedule", "show", "r")
    assert (shown["cron"], shown["enabled"], shown["revision"]) == ("0 0 1 1 *", False, 3)
