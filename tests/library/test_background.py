import asyncio
import signal
import sys
import textwrap
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from live import until
from schedsup import BackgroundScheduler, SchedsupError

PROGRAM = """
import dataclasses, os, sys, time
from schedsup import BackgroundScheduler

@dataclasses.dataclass
class Note:
    text: str

def write(note, run):
    with open("notes", "a") as file:
        print(note.text, run.scheduled_for.isoformat(), file=file)

if __name__ == "__main__":
    scheduler = BackgroundScheduler(state_dir=".schedsup")
    scheduler.start()
"""


def program(live, rest):
    return live.write("program.py", PROGRAM + textwrap.indent(textwrap.dedent(rest), "    "))


def test_it_runs_jobs_and_installs_no_signal_handlers(live):
    def handlers():
        return [signal.getsignal(number) for number in signal.valid_signals()]

    before = handlers()
    with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
        scheduler.add("job", "every 1h", command="true")
        assert live.ended("job")["state"] == "completed"
        assert [record.schedule for record in scheduler.history()] == ["job"]
        assert len(scheduler.history("j*", state="completed", since=timedelta(hours=1))) == 1
        assert scheduler.history(until=timedelta(hours=1)) == []
        assert handlers() == before
    assert not live.history(state="running")


def test_it_is_an_async_context_manager_under_asyncio(live):
    async def main():
        async with BackgroundScheduler(state_dir=live.state_dir) as scheduler:
            scheduler.add("job", "every 1h", python="asyncio:sleep", args=[0.3])
            await asyncio.to_thread(until, live.history)

    asyncio.run(main())
    assert [record["state"] for record in live.history()] == ["completed"]


def test_a_failed_start_leaves_no_thread(live):
    before = set(threading.enumerate())
    with pytest.raises(SchedsupError, match="cannot keep state"):
        BackgroundScheduler(state_dir=live.write("file") / "state").start()
    assert "schedsup" not in [thread.name for thread in set(threading.enumerate()) - before]


def test_a_second_process_stands_by_and_takes_over(live):
    script = program(
        live,
        """
        scheduler.add("job", "every 1s", python=write, args=[Note(sys.argv[1])])
        print(scheduler.status().supervisor, flush=True)
        time.sleep(999)
        """,
    )
    first = live.spawn(sys.executable, script, "first")
    until(lambda: live.lines("notes"))
    second = live.spawn(sys.executable, script, "second")
    assert until(lambda: second.stdout).strip() == "standby"
    until(lambda: "second" in str(live.lines("notes")))  # the newest declaration is in force
    first.kill()
    first.wait()
    count = len(live.lines("notes"))
    until(lambda: len(live.lines("notes")) > count + 1)
    instants = [line.split()[1] for line in live.lines("notes")]
    assert instants == sorted(set(instants))


def test_a_program_that_exits_without_stop_waits_for_its_runs(live):
    rest = """
        scheduler.add("job", "every 1h", command="sleep 0.5")
        while not scheduler.history():
            time.sleep(0.02)
    """
    process = live.spawn(sys.executable, program(live, rest))
    assert (process.wait(), process.stderr) == (0, "")
    assert [record["state"] for record in live.history()] == ["completed"]
    assert live.processes() == []


def test_a_forked_child_exits_and_leaves_the_scheduler_to_its_parent(live):
    rest = """
        if not os.fork():
            sys.exit()
        os.wait()
        with BackgroundScheduler(state_dir=".schedsup") as rival:
            print(scheduler.status().supervisor, rival.status().supervisor)
    """
    process = live.spawn(sys.executable, "-W", "ignore::DeprecationWarning", program(live, rest))
    assert (process.wait(), process.stdout, process.stderr) == (0, "running standby\n", "")


def test_the_example_runs(live):
    process = live.spawn(sys.executable, Path(__file__).parents[2] / "examples/embedded.py")
    assert process.wait() == 0, process.stderr
    assert " refresh " in process.stdout
