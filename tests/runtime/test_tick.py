"""`schedsup tick`, as a real process."""

import json

from live import SCHEDSUP, every_second, is_alive, once, until

NOTE = 'echo "$SCHEDSUP_SCHEDULE $SCHEDSUP_SCHEDULED_FOR" >> ran'
HOURLY = {"name": "hourly", "when": "@hourly", "command": NOTE}
SLOW = "echo $$ > pid; while [ ! -e done ]; do sleep 0.05; done"


def tick(live, now, *flags):
    return live.cli("tick", "--now", f"2025-03-01T{now}Z", *flags).stdout


def files(live):
    return {path: path.read_bytes() for path in live.folder.rglob("*") if path.is_file()}


def test_it_says_what_ran_what_was_skipped_and_when_nothing_was_due(live):
    live.configure(HOURLY | {"catch_up": "skip"})
    assert tick(live, "08:30:00") == "Nothing was due.\n"

    skipped, ran = tick(live, "11:00:20").splitlines()

    assert skipped == "hourly, due 2025-03-01 09:00:00 UTC: skipped 2 times: its time was missed"
    assert ran.startswith("hourly, due 2025-03-01 11:00:00 UTC: completed in ")
    assert live.lines("ran") == ["hourly 2025-03-01T11:00:00.000Z"]
    assert [(r["source"], r.get("late_ms")) for r in live.history()] == [
        ("tick", None),
        ("tick", 20_000),
    ]


def test_a_dry_run_foretells_the_tick_and_writes_nothing(live):
    live.configure(HOURLY | {"catch_up": 2, "first_run": "now"})
    before = files(live)
    assert tick(live, "08:30:00", "--dry-run").endswith("08:30:00 UTC: would run\n")
    assert files(live) == before
    tick(live, "08:30:00")
    before = files(live)

    foretold = json.loads(tick(live, "12:30:00", "--dry-run", "--json"))

    assert files(live) == before
    assert [r["disposition"] for r in foretold] == ["skipped", "admitted", "queued"]
    done = json.loads(tick(live, "12:30:00", "--json"))
    assert {(r["scheduled_for"], r.get("count")) for r in done} == {
        (r["scheduled_for"], r.get("count")) for r in foretold
    }


def test_a_now_in_the_future_moves_the_floor_and_keeps_the_history(live):
    live.configure(HOURLY | {"first_run": "now"})
    live.cli("tick")
    assert "moves the floor" in live.cli("tick", "--now", "2999-01-01T00:00:00Z").stderr
    assert len(live.history()) == 3
    assert "schedule reset hourly" in live.json("status")["problems"][0]

    live.cli("schedule", "reset", "hourly")
    assert live.json("status")["problems"] == []


def test_twenty_racing_ticks_run_each_occurrence_once(live):
    live.configure(*(HOURLY | {"name": f"job-{n}"} for n in range(10)))
    tick(live, "08:30:00")
    ticks = [live.spawn(*SCHEDSUP, "tick", "--now", "2025-03-01T09:00:00Z") for _ in range(20)]
    assert [(process.wait(), process.stderr) for process in ticks] == [(0, "")] * 20
    assert sorted(live.lines("ran")) == [f"job-{n} 2025-03-01T09:00:00.000Z" for n in range(10)]


def test_a_killed_tick_leaves_no_lock_and_its_run_is_not_repeated(live):
    live.configure(once("slow", command=SLOW))
    killed = live.spawn(*SCHEDSUP, "tick")
    pid = live.pid_in("pid")
    killed.kill()

    assert "indeterminate" in live.cli("tick").stdout
    assert not is_alive(pid)
    assert len(live.history()) == 1


def test_other_schedules_fire_during_a_long_run_and_a_second_tick_leaves_them_to_it(live):
    live.configure(once("slow", command=SLOW), every_second("quick", command=NOTE))
    first = live.spawn(*SCHEDSUP, "tick")
    until(lambda: len(live.lines("ran")) >= 3)
    live.write(live.config.name, "not loaded by a tick that only hands over")
    assert "left to it" in live.cli("tick").stdout
    live.write("done")
    assert first.wait() == 0


def test_a_manual_run_with_no_supervisor_takes_on_a_ticks_work(live):
    live.configure({"name": "slow", "when": "manual", "command": SLOW}, once("due", command=NOTE))
    manual = live.spawn(*SCHEDSUP, "schedule", "run", "slow")
    live.pid_in("pid")
    assert "left to it" in live.cli("tick").stdout
    assert live.ended("due")["source"] == "tick"
    live.write("done")
    assert manual.wait() == 0


def test_reboot_is_not_for_ticks(live):
    live.configure({"name": "boot", "when": "@reboot", "command": NOTE})
    assert live.cli("tick").stdout == "Nothing was due.\n"


def test_the_log_takes_errors_too_and_stays_small(live):
    live.write(live.config.name, "[[entries]]\n")
    log = live.write("tick.log", "x" * 2_000_000)
    assert live.cli("tick", "--log", log, code=2).stderr == ""
    assert "name: is missing" in log.read_text()
    assert log.stat().st_size < 1000
    assert log.stat().st_mode & 0o777 == 0o600


def test_ticks_sweep_old_history(live):
    live.configure(every_second("quick", command="true"), limits={"history_records": 1})
    live.cli("tick")
    first = live.history()
    until(lambda: live.cli("tick") and first[0] not in live.history())
    # A tick that spans two instants skips the second, and the latest run outlives that skip.
    kept = [record["disposition"] for record in live.history()]
    assert kept in (["admitted"], ["admitted", "skipped"])


def test_a_state_folder_that_the_log_brings_back_ignores_itself(live):
    live.configure(HOURLY)
    live.cli("tick", "--log", ".schedsup/tick.log")
    assert (live.state_dir / ".gitignore").read_text() == "*\n"
