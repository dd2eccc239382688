"""Backfills, on the virtual clock. It starts on 2027-03-01 at 08:00 UTC."""

import pytest
import trio

from rig import DAY, HOUR, MINUTE, entry
from schedsup.service.entries import EntryBatch
from schedsup.service.views import RunRequest
from schedsup_actors.model.errors import RequestError

DAILY = "0 8 * * *"
LAST_WEEK = RunRequest(since="2027-02-22", until="2027-02-26")
ITS_DAYS = [days * DAY for days in range(-7, -2)]


async def test_it_runs_oldest_first_through_a_crash_and_leaves_the_cursor(autojump_clock, rig):
    rig.workers.takes_s["a"] = 10
    await rig.start(entry("a", DAILY))
    floor_ms = rig.store.cursors()["a"].floor_ms
    request = RunRequest(since="2027-02-22", until="2027-02-26", payload=7)
    first = await rig.service.trigger("a", request, "key")
    await rig.until(15)
    await rig.restart(crash=True)
    await rig.until(MINUTE)
    assert rig.ran() == ITS_DAYS
    assert [r.state for r in rig.records()] == ["completed", "indeterminate", *["completed"] * 3]
    assert {attempt.launch.job.payload.text for attempt in rig.attempts()} == {"7"}
    assert rig.store.cursors()["a"].floor_ms == floor_ms
    again = await rig.service.trigger("a", request, "key")
    assert (again.id, again.occurrences, len(first.occurrences)) == (first.id, first.occurrences, 5)
    with pytest.raises(RequestError, match="different request"):
        await rig.service.trigger("a", RunRequest(since="2027-02-23", payload=7), "key")


@pytest.mark.parametrize("overlap", ["skip", "reject", "queue-one"])
async def test_timed_runs_of_its_session_go_first_and_none_is_lost(autojump_clock, rig, overlap):
    rig.workers.takes_s["a"] = 25
    timed = entry("b", "* * * * *", session="s", overlap=overlap)
    await rig.start(entry("a", DAILY, session="s"), timed)
    await rig.service.trigger("a", LAST_WEEK)
    await rig.until(150)
    assert (rig.ran("b"), rig.starts("b")) == ([60, 120], [75, 125])
    assert rig.ran("a") == ITS_DAYS


async def test_a_retry_keeps_its_place_and_costs_no_timed_run(autojump_clock, rig):
    rig.workers.ends["a"] = ["failed"]
    await rig.start(entry("a", "* * * * *", retries=1, retry_delay="70s"))
    await rig.service.trigger("a", RunRequest(since="2027-03-01 07:58", until="2027-03-01 07:59"))
    await rig.until(100)
    assert rig.ran() == [-120, -120, 60, -60]


async def test_cancel_by_name_ends_every_backfill_and_nothing_else(autojump_clock, rig):
    rig.workers.takes_s["a"] = 50
    await rig.start(entry("a", "* * * * *"))
    await rig.service.trigger("a", RunRequest(since="2027-02-22", until="2027-02-22"))
    await rig.service.trigger("a", RunRequest(at="2027-02-23 08:00"))
    await rig.until(70)
    await rig.service.cancel("a")
    await rig.until(75)
    assert [fate for _, fate in rig.story()] == [
        "completed",
        "failed cancelled",
        "skipped cancelled",
        "skipped cancelled x1438",
        "running",
    ]


async def test_failed_takes_only_what_has_not_completed(autojump_clock, rig):
    rig.workers.ends["a"] = ["failed", "completed", "indeterminate"]
    await rig.start(entry("a", DAILY))
    await rig.service.trigger("a", RunRequest(since="2027-02-22", until="2027-02-25"))
    await rig.until(1)
    rig.workers.takes_s["a"] = 1
    failed = RunRequest(since="2027-02-22", until="2027-02-26", failed=True)
    assert (await rig.service.trigger("a", failed)).count == 3
    assert (await rig.service.trigger("a", failed)).reason == "none_failed"  # they wait already
    await rig.until(10)
    assert rig.ran()[4:] == ITS_DAYS[::2]


async def test_failed_takes_missed_ones_but_does_not_guess_at_swept_ones(autojump_clock, rig):
    await rig.start(entry("a", "0 * * * *", catch_up="skip"), history_records=3)
    await rig.restart(down_s=3.5 * HOUR)
    await rig.service.trigger("a", RunRequest(since="2027-02-22", until="2027-02-22"))
    await trio.sleep(5 * MINUTE)
    with pytest.raises(RequestError, match="no longer shows whether 21 of these"):
        await rig.service.trigger("a", RunRequest(at="2027-02-22", failed=True))
    await rig.restart(down_s=2 * HOUR)
    await trio.sleep(1)
    missed = RunRequest(since="2027-03-01 12:00", failed=True, dry_run=True)
    assert [at[11:16] for at in (await rig.service.trigger("a", missed)).occurrences] == [
        "12:00",
        "13:00",
    ]


async def test_a_stored_entry_that_is_not_due_goes_on_after_a_crash(autojump_clock, rig):
    rig.workers.takes_s["a"] = 2 * MINUTE
    await rig.start()
    await rig.service.store_entries(EntryBatch([{"name": "a", "when": DAILY, "command": "true"}]))
    await rig.service.trigger("a", LAST_WEEK)
    await rig.until(5 * MINUTE)
    await rig.restart(crash=True)
    await rig.until(15 * MINUTE)
    assert rig.ran() == ITS_DAYS


async def test_a_date_is_the_whole_day_in_the_schedules_zone(autojump_clock, rig):
    await rig.start(entry("a", "0 * * * *", timezone="America/New_York"))
    await rig.service.trigger("a", RunRequest(at="2026-11-01"))
    await rig.until(1)
    launches = [attempt.launch for attempt in rig.attempts()]
    assert [launch.scheduled_date for launch in launches] == ["2026-11-01"] * 25
    assert [each.previous_for for each in launches] == [
        "2026-11-01T03:00:00.000Z",
        *(each.scheduled_for for each in launches[:-1]),
    ]


async def test_a_calendar_applies(autojump_clock, rig):
    await rig.start(entry("a", DAILY, not_on=["weekends", "holidays:GB-ENG"]))
    asked = RunRequest(since="2026-12-24", until="2026-12-29", dry_run=True)
    answer = await rig.service.trigger("a", asked)
    assert [instant[:10] for instant in answer.occurrences] == ["2026-12-24", "2026-12-29"]


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"at": "2027-02-22 08:00:30"}, "nearest are 2027-02-22T08:00:00.* and 2027-02-22T08:01"),
        ({"at": "2027-03-01 08:01"}, r"nearest is 2027-03-01T08:00:00\+00:00$"),
        ({"since": "1970-01-01"}, "the most is 10,000"),
        ({"since": "2027-02-01", "until": "2027-02-02"}, "would have 11,519"),
        ({"since": "1970-01-01"}, "would have at least"),
        ({"since": "2027-02-02", "until": "2027-02-01"}, "until is before since"),
        ({"at": "2027-02-02", "since": "2027-02-01"}, "either"),
        ({"at": "Tuesday"}, "not a date or a time"),
        ({"dry_run": True}, "needs since or at"),
    ],
)
async def test_refusals(autojump_clock, rig, asked, message):
    rig.workers.takes_s["a"] = MINUTE
    await rig.start(entry("a", "* * * * *"))
    await rig.service.trigger("a", RunRequest(since="2027-01-01", until="2027-01-06"))
    with pytest.raises(RequestError, match=message):
        await rig.service.trigger("a", RunRequest(**asked))
    assert len(rig.records()) == 2
