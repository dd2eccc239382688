"""Budgets, prechecks, verifies and pauses."""

import pytest

from live import once
from rig import DAY, HOUR, MINUTE, entry, open_rig
from schedsup_actors.model.messages import Define, Trigger


async def test_a_run_budget_rolls_and_survives_a_crash(autojump_clock):
    async with open_rig() as rig:
        await rig.start(entry("job", "every 1m", daily_runs=2, catch_up="skip"))
        await rig.until(2.5 * MINUTE)
        await rig.restart(crash=True)
        await rig.until(3.5 * MINUTE)
        assert (await rig.tree.ask(Trigger("job"))).reason == "budget"
        await rig.restart(down_s=DAY - 4 * MINUTE)
        await rig.until(DAY + 3.5 * MINUTE)
        assert rig.ran() == [MINUTE, 2 * MINUTE, DAY + MINUTE, DAY + 2 * MINUTE]
        assert (3 * MINUTE, "skipped budget") in rig.story()


async def test_a_daily_run_fits_a_budget_of_one_although_it_was_late_the_day_before(autojump_clock):
    async with open_rig() as rig:
        await rig.start(entry("job", "0 9 * * *", daily_runs=1))
        await rig.restart(down_s=HOUR + 30)
        await rig.until(HOUR + MINUTE)
        await rig.restart(down_s=DAY - 2 * MINUTE)
        await rig.until(DAY + HOUR + MINUTE)
        assert rig.ran() == [HOUR, DAY + HOUR]


async def test_a_money_budget_stops_retries_and_later_runs(autojump_clock):
    agent = {"command": None, "agent": "claude", "prompt": "words"}
    async with open_rig() as rig:
        rig.workers.reports["job"] = {"cost_usd": 0.4}
        rig.workers.ends["job"] = ["completed", "failed", "failed", "failed"]
        await rig.start(entry("job", "every 1m", daily_usd=1, retries=5, **agent))
        await rig.until(2.5 * MINUTE)
        await rig.restart()
        await rig.until(3.5 * MINUTE)
        assert [fate for _, fate in rig.story()] == ["completed", "failed exit", "skipped budget"]
        assert [record.cost_usd for record in rig.records()] == [0.4, 0.8, None]


async def test_a_conversation_is_kept_across_a_restart(autojump_clock):
    agent = {"command": None, "agent": "claude", "prompt": "words", "context": "continue"}
    async with open_rig() as rig:
        rig.workers.reports["job"] = {"conversation": "talk"}
        await rig.start(entry("job", "every 1m", **agent))
        await rig.until(1.5 * MINUTE)
        await rig.restart(crash=True)
        await rig.until(2.5 * MINUTE)
        assert [attempt.launch.conversation for attempt in rig.attempts()] == [None, "talk"]
        assert [record.conversation for record in rig.records()] == ["new", "continued"]


async def test_failures_in_a_row_pause_a_schedule_until_it_is_enabled(autojump_clock):
    async with open_rig() as rig:
        rig.workers.ends["job"] = ["failed", "completed", "failed", "indeterminate", "failed"]
        await rig.start(job := entry("job", "every 1m", pause_after_failures=2))
        await rig.until(3.5 * MINUTE)
        await rig.restart()
        await rig.until(6.5 * MINUTE)
        assert len(rig.ran()) == 4
        assert len(rig.logged("schedule.paused")) == 1

        await rig.tree.ask(Define((job,), paused=False))
        await rig.until(8.5 * MINUTE)
        assert rig.ran()[4:] == [7 * MINUTE, 8 * MINUTE]


async def test_until_bounds_all_attempts_together(autojump_clock):
    async with open_rig() as rig:
        rig.workers.takes_s["job"] = HOUR
        keys = {"timeout": "20s", "retries": 9, "scope": {"until": "30s"}, "first_run": "now"}
        await rig.start(entry("job", "every 1h", **keys))
        await rig.until(2 * MINUTE)
        assert [(a.start_s, a.end_s) for a in rig.attempts()] == [(0, 20), (21, 30)]
        assert rig.story() == [(0, "failed timeout")]


@pytest.mark.parametrize(
    ("keys", "fate", "ran"),
    [
        ({"precheck": "true", "verify": "test -e ran"}, {"state": "completed"}, 1),
        ({"precheck": "exit 1"}, {"disposition": "skipped", "reason": "precheck"}, 0),
        ({"precheck": "exit 2"}, {"state": "failed", "error_code": "precheck", "exit_code": 2}, 0),
        ({"precheck": "sleep 600", "timeout": "1s"}, {"error_code": "timeout"}, 0),
        ({"verify": "exit 1"}, {"state": "failed", "error_code": "verify", "exit_code": 1}, 1),
        ({"precheck": "mkdir once", "verify": "false", "retries": 1}, {"error_code": "verify"}, 2),
    ],
)
def test_checks_run_around_the_job(live, keys, fate, ran):
    live.configure(once("job", command="echo job >> ran", **keys))
    [record] = live.json("tick")
    assert fate.items() <= record.items()
    assert len(live.lines("ran")) == ran


def test_the_checks_of_a_prompt_get_none_and_are_not_logged(live):
    live.write("jobs.py", "def answer(run): open('answer', 'w').write(run.prompt)")
    keys = {"precheck": "cat > given", "verify": "cat answer", "python": "jobs:answer"}
    supervisor = live.run(once("job", prompt="whispered", **keys))
    assert live.ended("job")["state"] == "completed"
    supervisor.stop()
    assert (live.folder / "given").read_text() == ""
    assert live.cli("logs", "job").stdout == "whispered"
    assert "whispered" not in supervisor.stdout


def test_a_manual_run_can_only_be_narrowed(live):
    keys = {"mode": "auto", "enforces": ["paths"], "scope": {"paths": "a/*"}, "prompt": "words"}
    report = 'echo "$SCHEDSUP_MODE $SCHEDSUP_SCOPE"'
    live.configure({"name": "job", "when": "manual", "command": report, **keys})

    def run(*flags, code=0):
        return live.cli("schedule", "run", "job", *flags, code=code)

    assert run("--mode", "yolo", "--scope", "paths=b/*").stdout == 'auto {"paths":[]}\n'
    assert run("--mode", "ask").stdout == 'ask {"paths":["a/*"]}\n'
    assert "cannot enforce" in run("--scope", "calls=3", code=1).stderr
