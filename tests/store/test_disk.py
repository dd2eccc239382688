"""A full disk, or an I/O error, at one write after another. `bench/disk.py` leaves none out."""

import errno
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from live import SCHEDSUP, having

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="a C compiler is not installed")

STRIDE = 17
MAX_WRITES = 500
# How the writes fail, and how many of them after the first: a full disk stays full.
FAULTS = {"full": (errno.ENOSPC, 10**9), "error": (errno.EIO, 0)}

NOTE = "echo $SCHEDSUP_SCHEDULE $SCHEDSUP_TICKET | tee -a ran"
JOBS = [{"name": name, "when": "@hourly", "command": NOTE, "session": "one"} for name in "ab"]
RESOURCE = {"sessionRef": "one", "cron": "0 9 * * *", "prompt": "Review."}


def tick(hour):
    return "tick", "--now", f"2025-03-01T{hour:02}:00:00Z"


def judge_runs(live, _code):
    live.cli(*tick(1))
    records, ran = live.history(), [line.split() for line in live.lines("ran")]
    assert sorted(record["schedule"] for record in records) == ["a", "b"]
    for record in records:
        tickets = [ticket for name, ticket in ran if name == record["schedule"]]
        assert record["state"] in ("completed", "indeterminate")
        assert tickets == [record["ticket"]] or (record["state"], tickets) == ("indeterminate", [])


def judge_resource(live, code):
    live.cli(*tick(0))
    if not having(live.json("schedule", "list"), name="new"):
        assert code != 0, "it was acknowledged, and then lost"
        live.cli(*CREATE)
    stored = json.loads((live.state_dir / "schedules/v1/new.json").read_text())
    assert RESOURCE.items() <= stored["resource"].items()


CREATE = ("schedule", "create", "new", "--file", "new.json")
# Each: the command that makes the state, the one whose writes fail, and the judge of what is left.
SCENES = {
    "the first start": (None, tick(1), judge_runs),
    "two runs": (tick(0), tick(1), judge_runs),
    "an edit": (tick(0), CREATE, judge_resource),
}


def fail_writes(live, scene, fault, first=1, stride=1):
    """Each time from the same state. Returns how many writes were tried."""
    (before, command, judge), (code, more) = SCENES[scene], FAULTS[fault]
    shim, tally, clean = (live.folder / name for name in ("disk.so", "tally", "clean"))
    source = Path(__file__).with_name("failing_disk.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
    defaults = {"first_run": "next" if before else "now"}
    live.configure(*JOBS, defaults=defaults, sessions={"one": {"command": "cat"}})
    live.write("new.json", json.dumps(RESOURCE)).chmod(0o600)
    if before:
        live.cli(*before)
        live.state_dir.rename(clean)

    for tried, number in enumerate(range(first, MAX_WRITES, stride)):
        shutil.rmtree(live.state_dir, ignore_errors=True)
        if before:
            shutil.copytree(clean, live.state_dir)
        live.write("ran")
        live.write("tally")
        disk = {"FOLDER": live.state_dir, "TALLY": tally, "ERRNO": code}
        disk |= {"FIRST": number, "LAST": number + more}
        env = {f"DISK_{name}": str(value) for name, value in disk.items()}
        process = live.spawn(*SCHEDSUP, *command, env=env | {"LD_PRELOAD": str(shim)})
        exit_code, said = process.wait(), process.stdout + process.stderr
        if tally.stat().st_size < number:
            assert exit_code == 0, said
            return tried
        try:
            assert "Traceback" not in said
            assert exit_code == 0 or (exit_code == 1 and str(live.state_dir) in said)
            judge(live, exit_code)
            assert (live.state_dir / ".gitignore").read_text() == "*\n"
        except (AssertionError, OSError) as error:
            error.add_note(f"{scene}: write {number} failed ({fault}), and it said: {said}")
            raise
    pytest.fail("the writes never end")


@pytest.mark.parametrize(("fault", "first"), [("full", 3), ("error", 11)])
@pytest.mark.parametrize("scene", SCENES)
def test_a_failed_write_is_reported_and_nothing_is_repeated_or_lost(live, scene, fault, first):
    assert fail_writes(live, scene, fault, first, STRIDE) >= 2
