"""A Python run gets a clean process, started under its `env`, and leaves nothing to the next."""

import json
import sys

import pytest

from live import is_alive, once

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it tests POSIX process state")

JOBS = """
    import asyncio, atexit, ctypes, json, locale, os, resource, signal, socket, subprocess, sys
    import threading, time

    os.environ["FROM_IMPORT"] = "kept"
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    libc = ctypes.CDLL(None)

    def do(code, run):
        exec(code, globals() | {"run": run})

    async def wait():
        await asyncio.sleep(0)

    def look():
        os.umask(umask := os.umask(0))
        state = {
            "pid": os.getpid(),
            "files": [os.fstat(n).st_mode >> 12 for n in range(3)],
            "blocking": os.get_blocking(1),
            "stdin": sys.stdin.read(),
            "umask": umask,
            "false": subprocess.run(["false"]).returncode,
            "handlers": [str(signal.getsignal(n)) for n in range(1, 16)],
            "usr2": signal.getsignal(signal.SIGUSR2) == signal.SIG_IGN,
            "mask": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, ())),
            "timers": [signal.getitimer(n) for n in range(3)],
            "env": {k: v for k, v in os.environ.items() if not k.startswith("SCHEDSUP_")},
            "session": os.environ["SCHEDSUP_SESSION"],
            "inherited": subprocess.getoutput("echo $ADDED $HOME"),
            "zone": time.strftime("%Z"),
            "limit": resource.getrlimit(resource.RLIMIT_NOFILE),
            "nice": os.nice(0),
            "cwd": os.getcwd(),
            "others": [sys.getrecursionlimit(), socket.getdefaulttimeout()],
            "locale": locale.setlocale(locale.LC_ALL),
        }
        print(json.dumps(state))

    def interpreter():
        import elsewhere
        print(elsewhere.NAME, time.strftime("%z"), sys.flags.optimize, os.getuid())
"""
UNDONE = [
    "os.dup2(os.open('stolen', os.O_WRONLY | os.O_CREAT), 1); os.dup2(1, 2); print('mine')",
    "os.close(0); os.close(1); os.close(2)",
    "libc.close(1); print('unflushed', end='')",
    "open(1, 'w').close(); sys.stdin.close()",
    "os.dup2(os.open('jobs.py', os.O_RDONLY), 0); sys.stdin.readline()",
    "sys.stdin = open('jobs.py'); os.set_blocking(1, False); os.chdir('/')",
    "libc.printf(b'from C'); sys.__stdout__.write('from Python')",
    "os.umask(0o777); os.umask(0o707); signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
    "signal.signal(signal.SIGUSR2, print); signal.pthread_sigmask(signal.SIG_BLOCK, [15])",
    "signal.alarm(900); signal.setitimer(signal.ITIMER_PROF, 900); raise KeyError",
    "os.environ.clear(); os.putenv('ADDED', '1'); os.environ['TZ'] = 'JST-9'; time.tzset()",
    "files = resource.RLIMIT_NOFILE; resource.setrlimit(files, (64, resource.getrlimit(files)[1]))",
    "sys.setrecursionlimit(90); socket.setdefaulttimeout(1); locale.setlocale(locale.LC_ALL, 'C')",
]
FOR_GOOD = ["os.nice(3)", "resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))"]


@pytest.fixture
def in_turn(live):
    """Runs each step in one session, and gives the lines that each has printed."""
    live.write("jobs.py", JOBS)
    live.environment.pop("PYTHONUNBUFFERED", None)

    def run(*steps, workers=1):
        entries = [once(f"{n:02}", session="lane", **step) for n, step in enumerate(steps)]
        limits = {"max_python_workers": workers}
        supervisor = live.run(*entries, sessions={"lane": {}}, limits=limits)
        supervisor.expect("run.finished", nth=len(steps))
        supervisor.stop()
        logged = (supervisor.events("run.output", schedule=entry["name"]) for entry in entries)
        return supervisor, [[event["line"] for event in events] for events in logged]

    return run


def do(code, **keys):
    return {"python": "jobs:do", "args": [code], **keys}


def test_each_run_starts_as_the_first_did(live, in_turn):
    look = {"python": "jobs:look"}
    _, lines = in_turn(look, *(step for code in UNDONE + FOR_GOOD for step in (do(code), look)))
    first, *later = (json.loads(*printed) for printed in lines[::2])
    assert first["usr2"] and first["env"]["FROM_IMPORT"] == "kept"
    for code, state in zip(UNDONE + FOR_GOOD, later, strict=True):
        assert state == first | ({"pid": state["pid"]} if code in FOR_GOOD else {}), code
    assert live.lines("stolen") == ["mine"]
    assert (lines[5], lines[13]) == (["unflushed"], ["from Cfrom Python"])


def test_what_a_module_sets_up_lasts_though_a_run_imported_it(live, in_turn):
    live.write("settings.py", "import os; os.environ['LATE'] = 'kept'")
    step = do("import settings; print(os.environ['LATE'])")
    assert in_turn(step, step)[1] == [["kept"], ["kept"]]


def test_no_run_finds_the_event_loop_closed(live, in_turn):
    wait, close = {"python": "jobs:wait"}, do("asyncio.get_event_loop().close()")
    steps = [wait, close, wait, do("asyncio.run(wait())")]
    if sys.version_info < (3, 14):  # which makes no loop unasked
        use = do("asyncio.get_event_loop().run_until_complete(wait())")
        steps += [use, close, use]
    in_turn(*steps, wait)
    assert {run["state"] for run in live.history()} == {"completed"}


def test_a_prompt_reaches_neither_the_log_nor_another_run(live, in_turn):
    leaks = """
        print(os.getpid())
        libc.printf(run.prompt.encode())
        sys.__stdout__.write(run.prompt)
        sys.__stderr__.write(run.prompt)
        atexit.register(print, run.prompt, file=sys.stderr)
        sys.kept = run.prompt
    """
    leak = do("; ".join(leaks.split("\n        ")).strip("; \n"), prompt="zebra-quartz")
    flush = "libc.fflush(None); sys.__stdout__.flush(); print(os.getpid(), hasattr(sys, 'kept'))"
    supervisor, lines = in_turn(leak, do(flush), do(flush, prompt="Other."), workers=4)
    assert "zebra" not in supervisor.stdout + supervisor.stderr + live.cli("logs", "02").stdout
    private_pid, rest = live.cli("logs", "00").stdout.split("\n", 1)
    assert rest.count("zebra-quartz") == 3
    pid, has_prompt = lines[1][0].split()
    assert pid != private_pid and has_prompt == "False"


def test_lines_stay_whole_and_in_order(live, in_turn):
    code = "print(*(f'line {n}' for n in range(20000)), sep='\\n'); print('last', file=sys.stderr)"
    in_turn(do(code))
    assert live.cli("logs", "00").stdout.splitlines() == [
        *(f"line {n}" for n in range(20000)),
        "last",
    ]


def test_a_stopped_worker_is_replaced_and_its_run_starts_once(live):
    live.write("jobs.py", JOBS)
    supervisor = live.run({"name": "job", "when": "manual", **do("print('ran')")})
    [worker] = supervisor.workers("python")
    worker.suspend()
    live.cli("schedule", "run", "job")
    assert live.ended("job")["state"] == "completed"
    assert live.cli("logs", "job").stdout == "ran\n"
    assert not is_alive(worker.pid)


ENV = {"PYTHONPATH": "lib", "TZ": "JST-9", "PYTHONOPTIMIZE": "1"}


def write_library(live):
    live.write("jobs.py", "import os, sys, time\n" + JOBS[JOBS.index("def interpreter") :])
    (live.folder / "lib").mkdir()
    live.write("lib/elsewhere.py", "NAME = 'found'")


def test_the_interpreter_starts_under_the_sessions_env_and_a_bad_one_harms_no_other(live):
    write_library(live)
    live.configure(
        once("bad", python="jobs:interpreter", env={"PYTHONHASHSEED": "none"}),
        once("good", python="jobs:interpreter", env=ENV),
    )
    supervisor = live.start("-c", live.config, cwd="/")
    assert supervisor.expect("run.output", schedule="good")["line"].startswith("found +0900 1 ")
    assert live.ended("bad")["error_code"] == "spawn_failed"
    assert "PYTHONHASHSEED" in supervisor.stderr
    supervisor.stop()


def test_an_env_that_no_process_can_have_fails_only_its_own_runs(live):
    live.write("jobs.py", JOBS)
    live.write("huge.env", "A=" + "x" * 1_048_000)
    live.environment |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    bad = {"huge": {"env_file": "huge.env"}}
    if sys.platform == "linux":  # on macOS the environment is UTF-8 in every locale
        bad["unspellable"] = {"env": {"A": "caf\xe9"}}
    entries = (once(name, **do("pass", **keys)) for name, keys in bad.items())
    supervisor = live.run(*entries, once("good", **do("pass")))
    assert {live.ended(name)["error_code"] for name in bad} == {"spawn_failed"}
    assert live.ended("good")["state"] == "completed"
    assert {event["actor"] for event in supervisor.events("actor.restarted")} == {"python"}


class TestUnderAnotherUser:
    @pytest.fixture
    def tmp_path(self, open_tmp_path):
        return open_tmp_path

    def run(self, live, python, nobody):
        write_library(live)
        live.write("lib/sitecustomize.py", "import os; os.getuid() or os.mkdir(__file__ + '.root')")
        live.configure(once("job", python="jobs:interpreter", env=ENV, user="nobody"))
        line = live.spawn(python, "-m", "schedsup", "run").expect("run.output")["line"].split()
        assert (line[:2], line[3]) == (["found", "+0900"], str(nobody.pw_uid))
        assert not (live.folder / "lib/sitecustomize.py.root").exists()
        return line

    def test_the_path_and_the_zone_count_and_root_loads_nothing_from_them(self, live, nobody):
        self.run(live, sys.executable, nobody)

    def test_all_of_env_counts_if_the_user_can_run_python(self, live, nobody, open_python):
        assert self.run(live, open_python, nobody)[2] == "1"


SCRIPT = """
    import multiprocessing, threading
    from dataclasses import dataclass

    from schedsup import BackgroundScheduler

    @dataclass
    class Number:
        value: int

    def double(number):
        return Number(number.value * 2)

    def job(number):
        for method in ("spawn", "forkserver", None):
            with multiprocessing.get_context(method).Pool(1) as pool, open("sums", "a") as file:
                print(pool.apply(double, [number]) == Number(42), file=file)

    if __name__ == "__main__":
        with BackgroundScheduler(state_dir=".schedsup") as scheduler:
            scheduler.add("job", "every 300d", first_run="now", python=job, args=[Number(21)])
            print('{"event": "added"}', flush=True)
            threading.Event().wait()
"""


def test_a_function_of_the_programs_script_can_use_multiprocessing(live):
    live.spawn(sys.executable, live.write("program.py", SCRIPT)).expect("added")
    assert live.ended("job")["state"] == "completed"
    assert live.lines("sums") == ["True"] * 3


def test_each_run_of_a_batch_has_its_own_end_and_variables(live):
    live.write(
        "jobs.py",
        """
        import ctypes, os, time
        getenv = ctypes.CDLL(None).getenv
        getenv.restype = ctypes.c_char_p

        def job(name):
            assert os.environ["SCHEDSUP_SCHEDULE"] == getenv(b"SCHEDSUP_SCHEDULE").decode() == name
            assert "SCHEDSUP_UPSTREAM" not in os.environ or name == "step"
            match name:
                case "job10": print("hello")
                case "job15": raise ValueError
                case "job20": os.environ.clear()
                case "job25": os._exit(0)
                case "job35": time.sleep(60)
        """,
    )
    names = [f"job{number}" for number in range(45)]
    entries = [once(name, python="jobs:job", args=[name], timeout="1s") for name in names]
    step = {"name": "step", "after": "job0", "python": "jobs:job", "args": ["step"]}
    supervisor = live.run(*entries, step)
    supervisor.expect("run.finished", nth=len(names) + 1)
    for name in ("job0", "job1"):
        live.cli("schedule", "run", name)
    records = live.history()
    assert all(0 <= record["late_ms"] < 10_000 for record in records if "late_ms" in record)
    errors = {r["schedule"]: r["error_code"] for r in records if "error_code" in r}
    assert errors == {"job15": "exception", "job25": "worker_lost", "job35": "timeout"}
    assert [event["schedule"] for event in supervisor.events("run.output", line="hello")] == [
        "job10"
    ]
