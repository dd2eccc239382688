"""The mechanisms that Windows uses, as far as they can run elsewhere."""

import os
import subprocess
import sys

import pytest

from live import is_alive, once, until

# Loaded by the supervisor and by each worker. Only the look into a pipe is not Windows's own.
AS_ON_WINDOWS = """
import _thread, os, select, socket
from schedsup_actors.system import processes
from schedsup_actors.worker import libc_spawn, polling, posix

pipes = polling.Pipes(lambda pipe: bool(select.select([pipe], [], [], 0)[0]))
posix.read, posix.readable = pipes.read, pipes.readable
posix.write, posix.exits = polling.write, polling.exits
libc_spawn.IS_AVAILABLE = False
posix.input_pipe = posix.output_pipe = os.pipe
posix.Selector = lambda: polling.Selector(pipes)
posix.Connection = lambda: polling.Connection(socket.socketpair())
posix.group_is_empty = lambda leader: None
posix.signal_main_thread = _thread.interrupt_main
processes._scan = processes._TreeScan
"""


@pytest.fixture(autouse=True)
def as_on_windows(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("site")
    (folder / "sitecustomize.py").write_text(AS_ON_WINDOWS)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    check = "import sitecustomize as s; assert s.posix.exits is s.polling.exits"
    subprocess.run([sys.executable, "-c", check], check=True)


def printed(supervisor, name):
    supervisor.expect("run.finished", schedule=name)
    return [event["line"] for event in supervisor.events("run.output", schedule=name)]


def test_a_command_gets_its_prompt_and_is_heard_to_the_end(live):
    count = live.write("count")
    supervisor = live.run(
        once("late", command="(sleep 0.3; echo late) & seq 3; exit 3"),
        once("fed", command=f"wc -c > {count}", prompt="x" * 100_000),
        once("deaf", command="true", prompt="x" * 100_000),
    )
    assert printed(supervisor, "late") == ["1", "2", "3", "late"]
    assert live.ended("late")["exit_code"] == 3
    assert [live.ended(name)["state"] for name in ("fed", "deaf")] == ["completed"] * 2
    assert int(count.read_text()) == 100_000


def test_a_timeout_ends_the_tree_and_its_orphans(live):
    pids = live.write("pids")
    script = f"(sleep 60 & echo $! >> {pids}); env -i sleep 60 & echo $! >> {pids}; wait"
    live.run(once("slow", command=script, timeout="2s"))
    assert live.ended("slow")["error_code"] == "timeout"
    orphan, child = map(int, pids.read_text().split())
    until(lambda: not is_alive(orphan) and not is_alive(child))


def test_a_function_is_heard_and_the_death_of_its_worker_is_noticed(live):
    live.write("jobs.py", "import os\ndef talk(): print('hello')\ndef die(): os._exit(1)\n")
    supervisor = live.run(once("talk", python="jobs:talk"), once("die", python="jobs:die"))
    assert printed(supervisor, "talk") == ["hello"]
    assert live.ended("die")["error_code"] == "worker_lost"
