import json

import pytest

from live import every_second, is_alive, once, until
from schedsup_actors.store.output import read_output

JOBS = """
    import argparse, asyncio, ctypes, io, json, logging, os, pathlib, resource, signal
    import subprocess, sys, time

    COLOUR = os.environ.get("COLOUR")

    def say(*args, **kwargs):
        print(json.dumps([args, kwargs]))

    async def say_later(word):
        await asyncio.sleep(0.01)
        print(word)

    def describe(run):
        print(run.schedule, run.session, run.ticket, run.scheduled_for.utcoffset(), run.prompt)

    def chatter(run):
        print(run.schedule)
        os.write(2, run.schedule.encode())

    def colour():
        print(COLOUR, os.environ["SCHEDSUP_SCHEDULE"])

    def parse_arguments():
        argparse.ArgumentParser().parse_args()

    def fail():
        raise KeyError("no such thing")

    def generate():
        yield

    def leave():
        sys.exit(3)

    def vanish():
        os._exit(0)

    def crash():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(0)

    def hang():
        subprocess.run("echo $$ > pid; exec sleep 999", shell=True)
        pathlib.Path("went-on").touch()

    def hold(run):
        with open("holding", "a") as file:
            print(run.schedule, file=file)
        while not os.path.exists("release"):
            time.sleep(0.02)

    def reopen():
        sys.stdout = os.fdopen(sys.stdout.fileno(), "w", buffering=1)
        print("reopened")

    def rewrap():
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
        logging.basicConfig(stream=sys.stdout, format="%(message)s")
        logging.warning("rewrapped")

    def redirect():
        sys.stdout = open("redirected", "w")

    def fork():
        if not (pid := os.fork()):
            sys.exit(3)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))

    def linger():
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.3), os._exit(1)))
        clean_up = "sleep 1 && touch cleaned; exit"
        subprocess.run(f"trap '{clean_up}' TERM; echo $$ > pid; sleep 999 & wait", shell=True)

    def abandon(run):
        os.system(f"while :; do echo {run.prompt}; sleep 0.02; done & echo $! > pid")
"""


@pytest.fixture(autouse=True)
def jobs(live):
    live.write("jobs.py", JOBS)


def printed(supervisor, name):
    supervisor.expect("run.finished", schedule=name)
    return [event["line"] for event in supervisor.events("run.output", schedule=name)]


def test_functions_get_their_arguments_and_their_run(live):
    supervisor = live.run(
        once("sync", python="jobs:say", args=[1, "é"], kwargs={"deep": {"a": [True]}}),
        once("async", python="jobs:say_later", args=["awaited"]),
        once("run", python="jobs:describe", prompt="Hello"),
        once("script", python="jobs:parse_arguments"),
    )
    assert json.loads(*printed(supervisor, "sync")) == [[1, "é"], {"deep": {"a": [True]}}]
    assert printed(supervisor, "async") == ["awaited"]
    ticket = live.ended("run")["ticket"]
    assert live.cli("logs", "run").stdout == f"run run {ticket} 0:00:00 Hello\n"
    assert live.ended("script")["state"] == "completed"


def test_a_function_that_is_newer_than_its_import_says_what_to_do(live):
    live.write("growing.py", "def old(): ...")
    entries = [{"name": n, "when": "manual", "python": f"growing:{n}"} for n in ("old", "new")]
    live.run(*entries, limits={"max_python_workers": 1})
    live.cli("schedule", "run", "old")
    live.write("growing.py", "def old(): ...\ndef new(): ...")
    assert "send it SIGHUP" in live.cli("schedule", "run", "new", code=1).stdout


def test_each_way_to_fail_is_recorded_and_harms_no_other_run(live):
    live.write("broken.py", "def job(:")
    expected = {
        "jobs:fail": ("failed", "exception"),
        "jobs:generate": ("failed", "exception"),
        "jobs:leave": ("failed", "exit"),
        "jobs:vanish": ("indeterminate", "worker_lost"),
        "jobs:crash": ("indeterminate", "worker_lost"),
        "jobs:absent": ("failed", "import_failed"),
        "absent:job": ("failed", "import_failed"),
        "broken:job": ("failed", "import_failed"),
        "jobs:say": ("completed", None),
    }
    supervisor = live.run(*(once(name, python=name) for name in expected))
    runs = {name: live.ended(name) for name in expected}
    assert {name: (run["state"], run.get("error_code")) for name, run in runs.items()} == expected
    assert printed(supervisor, "jobs:fail")[-1] == "KeyError: 'no such thing'"


@pytest.mark.parametrize(
    ("module", "timeout", "code"),
    [
        ("import time; time.sleep(999)", "1s", "timeout"),
        ("import os; os._exit(1)", "1h", "worker_lost"),
    ],
    ids=["hangs", "dies"],
)
def test_a_module_that_cannot_be_imported_holds_up_no_other(live, module, timeout, code):
    live.write("bad.py", module)
    supervisor = live.run(
        once("bad", python="bad:job", timeout=timeout), every_second("good", python="jobs:say")
    )
    assert live.ended("bad")["error_code"] == code
    assert live.ended("good", nth=2)["state"] == "completed"
    supervisor.stop()
    assert live.processes() == []


def test_a_timeout_ends_the_function_and_its_children(live):
    live.run(
        once("a", session="lane", python="jobs:hang", timeout="2s"),
        once("b", session="lane", python="jobs:say"),
        sessions={"lane": {}},
    )
    assert live.ended("a")["error_code"] == "timeout"
    assert not is_alive(live.pid_in("pid"))
    assert live.ended("b")["state"] == "completed"
    assert not (live.folder / "went-on").exists()


def test_output_belongs_to_the_run_that_printed_it(live):
    names = [f"job{number}" for number in range(200)]
    supervisor = live.run(*(once(name, python="jobs:chatter") for name in names))
    supervisor.expect("run.finished", nth=len(names))
    seen = [(e["schedule"], e["stream"], e["line"]) for e in supervisor.events("run.output")]
    assert sorted(seen) == sorted((n, s, n) for n in names for s in ("stdout", "stderr"))


def test_a_burst_keeps_short_outputs_in_few_files_and_shows_those_of_a_run_that_hangs(live):
    live.write("lines.py", "import time\ndef say(n, s=0): print('line', n); time.sleep(s)\n")
    entries = [once(f"job{n}", python="lines:say", args=[n]) for n in range(60)]
    supervisor = live.run(*entries, once("last", python="lines:say", args=["last", 60]))
    supervisor.expect("run.finished", nth=60)
    supervisor.expect("run.output", schedule="last", line="line last")
    assert live.cli("logs", "last").stdout == "line last\n"
    folder = live.state_dir / "output"
    assert len(list(folder.iterdir())) == 1
    for run in supervisor.events("run.finished"):
        expected = f"line {run['schedule'].removeprefix('job')}\n".encode()
        assert read_output(folder, run["ticket"], 0)[0] == expected
    live.cli("cancel", "last")


def test_what_a_prompt_leaves_behind_cannot_print_into_the_next_run(live):
    supervisor = live.run(
        once("a", session="lane", python="jobs:abandon", prompt="zebra-quartz"),
        once("b", session="lane", python="time:sleep", args=[0.3]),
        sessions={"lane": {}},
    )
    assert printed(supervisor, "b") == []
    assert live.ended("a")["state"] == "completed"
    assert not is_alive(live.pid_in("pid"))


def test_modules_are_imported_under_their_sessions_environment(live):
    supervisor = live.run(
        *(once(name, python="jobs:colour", env={"COLOUR": name}) for name in ("red", "blue")),
        once("plain", python="jobs:colour"),
        limits={"max_python_workers": 2},
    )
    lines = [printed(supervisor, name) for name in ("red", "blue", "plain")]
    assert lines == [["red red"], ["blue blue"], ["None plain"]]


def test_the_pool_grows_behind_slow_jobs(live):
    slow = [once(f"slow{number}", python="jobs:hold") for number in range(5)]
    live.run(*slow, once("swift", python="jobs:say"))
    until(lambda: len(live.lines("holding")) == 5)
    assert live.ended("swift")["state"] == "completed"


def test_runs_beyond_max_python_workers_wait_on_disk(live):
    names = [f"slow{number}" for number in range(6)]
    entries = [once(name, python="jobs:hold") for name in names]
    supervisor = live.run(*entries, limits={"max_python_workers": 2})
    until(lambda: len(live.lines("holding")) == 2)
    until(lambda: len(live.history(disposition="queued")) == 4)
    assert len(supervisor.workers("python")) == 2
    live.write("release")
    until(lambda: len(live.history(state="completed")) == 6)
    assert sorted(live.lines("holding")) == names


def test_a_job_may_replace_its_stdout_and_later_runs_keep_theirs(live):
    steps = {"a": "rewrap", "b": "redirect", "c": "say", "d": "rewrap", "e": "reopen", "f": "say"}
    supervisor = live.run(
        *(once(name, session="lane", python=f"jobs:{step}") for name, step in steps.items()),
        sessions={"lane": {}},
        limits={"max_python_workers": 1},
    )
    lines = [printed(supervisor, name) for name in steps]
    assert lines == [["rewrapped"], [], ["[[], {}]"], ["rewrapped"], ["reopened"], ["[[], {}]"]]


def test_a_forked_child_exits_with_its_own_code(live):
    assert printed(live.run(once("job", python="jobs:fork")), "job") == ["3"]


def test_a_cancel_leaves_a_childs_clean_up_its_time(live):
    live.run(once("job", python="jobs:linger"), shutdown={"kill_after": "60s"})
    live.pid_in("pid")
    live.cli("cancel", "job")
    assert live.ended("job")["error_code"] == "cancelled"
    assert (live.folder / "cleaned").exists()


def test_an_attempt_that_times_out_counts_towards_until(live):
    limits = {"timeout": "1s", "retries": 3, "scope": {"until": "1500ms"}}
    live.run(once("job", python="time:sleep", args=[999], prompt="Hello", **limits))
    run = live.ended("job")
    assert (run["error_code"], run.get("attempts", 1)) == ("timeout", 1)
    assert run["duration_ms"] >= 1000
