"""Python workers that are forked from a template, the pool's growth, and new code on HUP."""

import json
import signal
import sys
import textwrap

import psutil
import pytest

from live import is_alive, once, until

linux = pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")

LIBRARIES = {
    "plain": "import random, sys; generator = random.Random(); stdout = sys.stdout",
    "threaded": "import threading, time\n"
    "threading.Thread(target=time.sleep, args=[999], daemon=True).start()",
    "opener": "file = open(__file__)",
    "meddler": "import settings",
    "late": "colour = os.environ.get('COLOUR')",
}
JOBS = """
    import json, os, time
    import plain, threaded, opener, meddler, settings
    os.environ["COLOUR"] = "red"
    import late
    PID = os.getpid()

    def hold():
        modules = (plain, threaded, opener, meddler, settings, late)
        seen = {
            "pid": os.getpid(),
            "own": [m.__name__ for m in modules if m.PID == os.getpid()],
            "is_sound": PID == os.getpid() == os.getsid(0) and late.colour == "red",
            "random": plain.generator.random(),
        }
        print("held", file=plain.stdout)
        with open("seen", "a") as file:
            print(json.dumps(seen), file=file)
        while not os.path.exists("release"):
            time.sleep(0.05)
"""


def start(live, entries, libraries=LIBRARIES, **tables):
    """With libraries that are installed for the user."""
    base = live.folder.parent / "base"
    site = base / f"lib/python3.{sys.version_info.minor}/site-packages"
    site.mkdir(parents=True)
    for name, code in libraries.items():
        (site / f"{name}.py").write_text(f"import os\nPID = os.getpid()\n{code}\n")
    live.environment |= {"PYTHONUSERBASE": str(base), "PYTHONPATH": str(site)}
    live.write("settings.py", "import os\nPID = os.getpid()\n")
    live.write("jobs.py", JOBS)
    return live.run(*entries, **tables)


def seen(live, count):
    until(lambda: len(live.lines("seen")) == count)
    return list(map(json.loads, live.lines("seen")))


@linux
def test_a_python_built_without_memory_files_runs_functions_and_forks_workers(live):
    as_conda_builds_it = LIBRARIES | {"sitecustomize": "vars(os).pop('memfd_create', None)"}
    entries = [once(f"job{n}", python="jobs:hold") for n in range(16)]
    start(live, entries, as_conda_builds_it)
    assert any("plain" not in run["own"] for run in seen(live, 16))


@linux
def test_forks_share_only_what_is_safe_and_end_with_the_supervisor(live):
    supervisor = start(live, [once(f"job{n}", python="jobs:hold") for n in range(16)])
    runs = seen(live, 16)
    forked = [run for run in runs if psutil.Process(run["pid"]).ppid() != supervisor.pid]
    assert len(forked) > 2
    assert all(
        run["own"] == ["threaded", "opener", "meddler", "settings", "late"] for run in forked
    )
    assert all(run["is_sound"] for run in runs)
    assert len({run["random"] for run in runs}) == 16
    until(lambda: len(supervisor.events("run.output", line="held")) == 16)
    assert "SCHEDSUP_WORKER_OF" in psutil.Process(forked[0]["pid"]).environ()

    psutil.Process(forked[0]["pid"]).kill()
    assert supervisor.expect("actor.restarted")["exit_code"] == -signal.SIGKILL
    psutil.Process(forked[1]["pid"]).parent().kill()
    psutil.Process(forked[1]["pid"]).kill()
    until(lambda: len(live.history(error_code="worker_lost")) == 2)
    assert is_alive(forked[2]["pid"])
    supervisor.kill()
    until(lambda: not live.processes())


@linux
def test_the_pool_grows_before_the_instant(live):
    keys = {"when": "every 10s", "first_run": "next", "python": "jobs:hold"}
    supervisor = start(live, [keys | {"name": f"job{n}"} for n in range(12)])
    until(lambda: len(supervisor.workers("python")) == 12)
    assert not live.history(disposition="admitted")
    supervisor.stop()
    until(lambda: not live.processes())


def test_a_full_pool_is_in_the_log_once_and_in_status(live):
    entries = [once(f"job{n}", python="jobs:hold") for n in range(5)]
    supervisor = start(live, entries, limits={"max_python_workers": 2})
    until(lambda: len(live.history(disposition="queued")) == 3)
    [problem] = live.json("status")["problems"]
    assert "max_python_workers" in problem
    live.write("release")
    until(lambda: len(live.history(state="completed")) == 5)
    assert [event["error"] for event in supervisor.events("workers.full")] == [problem]
    assert not live.json("status")["problems"]


@pytest.mark.skipif(sys.platform == "win32", reason="it has no HUP")
def test_hup_gives_later_runs_new_code_and_lets_others_finish(live):
    code = textwrap.dedent("""
        import os, time
        def job():
            with open("ran", "a") as file:
                print("%s", file=file)
            while not os.path.exists("release"):
                time.sleep(0.05)
    """)
    live.write("app.py", code % "old")
    entries = [once(f"job{n}", python="app:job") for n in range(8)]
    supervisor = live.run(*entries)
    until(lambda: len(live.lines("ran")) == 8)
    old = supervisor.workers("python")
    live.write("app.py", code % "newer")
    supervisor.send(signal.SIGHUP)
    supervisor.expect("config.reloaded")
    live.write("release")
    until(lambda: len(live.history(state="completed")) == 8)
    live.cli("schedule", "run", "job0")
    live.ended("job0", 2)
    assert live.lines("ran") == ["old"] * 8 + ["newer"]
    until(lambda: not any(is_alive(worker.pid) for worker in old))
