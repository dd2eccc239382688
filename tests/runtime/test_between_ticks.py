"""Edits, and changes of the host's zone, while nothing runs."""

import os
from datetime import UTC, datetime, timedelta

from live import once
from schedsup import FileScheduleStore

NINE = {"name": "nine", "when": "0 9 * * *", "command": "true"}
IDLE = {"name": "idle", "when": "manual", "command": "true"}


def tick(live, now, **env):
    live.cli("tick", "--now", f"2025-03-{now}Z", env=env)


def save(live, moment, *entries, **tables):
    live.configure(*entries, **tables)
    saved_s = datetime.fromisoformat(f"2025-03-{moment}Z").timestamp()
    os.utime(live.config, (saved_s, saved_s))


def story(live, name):
    return [
        (r["scheduled_for"][8:16], r.get("state") or r["reason"], r.get("count", 1))
        for r in live.history(name)
    ]


def test_a_hand_edit_counts_from_when_it_was_saved(live):
    moved, gone = NINE | {"name": "moved"}, NINE | {"name": "gone", "when": "0 * * * *"}
    save(live, "01T06:00:00", NINE | {"name": "first"}, moved | {"when": "0 8 * * *"}, gone)
    tick(live, "01T06:30:00")
    prompted = NINE | {"name": "prompted", "first_run": "now"}
    save(live, "01T08:59:30", NINE, moved, prompted)

    tick(live, "01T09:00:01")

    assert story(live, "nine") == story(live, "prompted") == [("01T09:00", "completed", 1)]
    assert story(live, "moved") == [("01T08:00", "rescheduled", 1), ("01T09:00", "completed", 1)]
    assert story(live, "gone") == [("01T07:00", "removed", 2)]


def test_an_old_file_counts_from_the_last_tick_and_a_new_state_from_now(live):
    save(live, "01T06:00:00", NINE)
    tick(live, "02T09:30:00")
    save(live, "01T06:00:00", NINE, NINE | {"name": "copied", "catch_up": "all"})
    tick(live, "03T09:00:01")
    assert story(live, "nine") == story(live, "copied") == [("03T09:00", "completed", 1)]


def test_what_is_added_before_a_sleep_follows_its_catch_up(live):
    live.configure(sessions={"main": {"command": "cat"}})
    live.cli("schedule", "add", "ci", "--when", "in 8m", "--command", "true")
    soon = datetime.now(UTC) + timedelta(minutes=30)
    resource = {"scheduleId": "stored", "sessionRef": "main", "prompt": "words"}
    resource |= {"cron": f"{soon.minute} {soon.hour} * * *"}
    FileScheduleStore(live.state_dir).create(resource)
    live.config.touch()

    live.cli("tick", "--now", (soon + timedelta(hours=2)).isoformat())

    assert [fate for _, fate, _ in story(live, "ci")] == ["completed"]
    assert [fate for _, fate, _ in story(live, "stored")] == ["missed"]


def test_the_hosts_zone_is_no_part_of_a_definition(live):
    at = {"name": "at", "when": "at 2025-03-01 09:00", "command": "true"}
    live.configure(NINE, at, IDLE)
    tick(live, "01T08:00:00")
    tick(live, "01T09:00:00")
    live.cli("schedule", "run", "idle", env={"TZ": "Asia/Tokyo"})

    tick(live, "03T10:00:00", TZ="Etc/UTC")
    tick(live, "03T16:00:00", TZ="Etc/UTC")
    tick(live, "03T16:01:00", TZ="America/New_York")  # where it was 09:00 two hours ago
    tick(live, "04T14:00:00", TZ="America/New_York")

    assert story(live, "at") == [("01T09:00", "completed", 1)]
    assert story(live, "nine") == [
        ("01T09:00", "completed", 1),
        ("02T09:00", "missed", 1),
        ("03T09:00", "completed", 1),
        ("04T14:00", "completed", 1),
    ]


def test_an_at_that_comes_due_while_disabled_follows_its_catch_up(live):
    at = {"name": "at", "when": "at 2025-03-01 09:00", "command": "true"}
    save(live, "01T08:00:00", at | {"enabled": False})
    tick(live, "01T08:00:00")
    save(live, "01T10:00:00", at)
    tick(live, "01T10:00:30")
    assert story(live, "at") == [("01T09:00", "completed", 1)]


def test_the_words_database_url_in_a_broken_config_do_not_hide_the_history(live):
    live.configure(once("job", command="true"))
    live.cli("tick")
    for text in ("# database_url = 1\n[", 'defaults = {env = {database_url = "x"}, nope = 1}'):
        live.write(live.config.name, text)
        assert [record["schedule"] for record in live.json("history")] == ["job"]
    live.write(live.config.name, '[server]\ndatabase_url = "postgresql://db/x"\n[')
    assert "not valid TOML" in live.cli("history", code=2).stderr
