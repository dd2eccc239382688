"""`schedsup run` as the first process of a PID namespace."""

import os
import pty
import shutil
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from live import SCHEDSUP, once, until

UNSHARE = ("unshare", "-pf", "--mount-proc", *(["-r"] if os.geteuid() else []))
UNTIL_GO = "echo up >> up; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(autouse=True, scope="module")
def _namespaces():
    if shutil.which("unshare") is None:
        pytest.skip("unshare is not installed")
    if (tried := subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"no PID namespace can be made: {tried.stderr.strip()}")


def only_child(pid):
    (child,) = until(psutil.Process(pid).children)
    return child


def is_orphan(process):
    with suppress(psutil.NoSuchProcess, ProcessLookupError):
        return process.cmdline()[-1:] == [UNTIL_GO] and os.getsid(process.pid) == process.pid
    return False


def start(live, *entries, through=(), **options):
    """Returns `unshare`, which has the log and PID 1's exit code, and PID 1."""
    live.configure(*entries)
    container = live.spawn(*UNSHARE, *through, *SCHEDSUP, "run", **options)
    container.expect("ready")
    return container, only_child(container.pid)


def test_orphans_are_reaped_and_jobs_keep_their_exit_codes(live):
    orphans = f"for i in 1 2 3 4 5; do setsid -f sh -c '{UNTIL_GO}' >/dev/null 2>&1; done"
    jobs = [once(f"job{code}", command=f"{orphans}; exit {code}") for code in (0, 3, 42)]
    container, pid1 = start(live, *jobs)
    ended = [container.expect("run.finished", schedule=job["name"]) for job in jobs]
    assert [run["exit_code"] for run in ended] == [0, 3, 42]
    until(lambda: len(live.lines("up")) == 15)
    orphans = [p for p in pid1.children(recursive=True) if is_orphan(p)]
    assert len(orphans) == 15
    live.write("go")
    until(lambda: not any(p.is_running() for p in orphans))  # a zombie counts as running


def test_what_a_dead_worker_leaves_is_reaped(live):
    job = once("job", command=f"env -i setsid -f sh -c '{UNTIL_GO}' >/dev/null 2>&1")
    container, pid1 = start(live, job)
    container.expect("run.finished")
    until(lambda: live.lines("up"))
    supervisor = only_child(pid1.pid)
    (orphan,) = filter(is_orphan, pid1.children(recursive=True))
    orphan.parent().kill()
    until(lambda: orphan.ppid() == pid1.pid)
    live.write("go")
    until(lambda: pid1.children() == [supervisor])


def test_a_run_ends_with_the_orphan_in_its_group(live):
    container, _ = start(live, once("job", command="(sleep 0.2; echo late > late) & exit 7"))
    assert container.expect("run.finished")["exit_code"] == 7
    assert live.lines("late") == ["late"]


def test_the_reaper_has_one_thread_and_not_the_engine(live):
    _, pid1 = start(live, once("job", command="true"))
    assert pid1.num_threads() == 1
    assert pid1.memory_info().rss < 0.75 * only_child(pid1.pid).memory_info().rss


def test_jobs_start_with_no_signal_blocked(live):
    container, _ = start(live, once("job", command=["sh", "-c", "kill -HUP $$; sleep 30"]))
    assert container.expect("run.finished")["exit_code"] == -signal.SIGHUP


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGQUIT])
def test_a_stop_signal_drains(live, number):
    container, pid1 = start(live, once("job", command=UNTIL_GO))
    until(lambda: live.lines("up"))
    pid1.send_signal(number)
    container.expect("stopping")
    live.write("go")
    assert container.wait() == 0
    assert container.expect("run.finished")["state"] == "completed"


def test_hup_reloads(live):
    container, pid1 = start(live, once("job", command="true"))
    pid1.send_signal(signal.SIGHUP)  # the file is unchanged, so only the signal can do it
    container.expect("config.reloaded")


def test_hup_during_the_start_is_not_fatal(live):
    live.configure(once("job", command="true"))
    container = live.spawn(*UNSHARE, *SCHEDSUP, "run")
    pid1 = only_child(container.pid)
    until(pid1.children)
    pid1.send_signal(signal.SIGHUP)
    assert container.expect("run.finished")["state"] == "completed"


@pytest.mark.parametrize("through", [(), ("env", "--ignore-signal=CHLD")])
def test_the_supervisors_exit_code_is_the_containers(live, through):
    live.write("schedules.toml", "not toml")
    assert live.spawn(*UNSHARE, *through, *SCHEDSUP, "run").wait() == 2


def test_a_killed_supervisor_gives_128_plus_the_signal(live):
    container, pid1 = start(live, once("job", command="true"))
    only_child(pid1.pid).kill()
    assert container.wait() == 128 + signal.SIGKILL


@pytest.fixture
def at_terminal(live):
    """A container with a job in progress, and the keyboard of PID 1's controlling terminal."""
    keyboard, terminal = pty.openpty()
    job = once("job", command=UNTIL_GO)
    container, pid1 = start(live, job, through=("setsid", "--ctty"), stdin=terminal)
    until(lambda: live.lines("up"))
    yield container, pid1, keyboard
    os.close(keyboard)
    os.close(terminal)


def test_ctrl_c_counts_once(live, at_terminal):
    container, pid1, keyboard = at_terminal
    # Two signals that come together may merge, and hide that both were sent.
    assert os.getpgid(only_child(pid1.pid).pid) != os.getpgid(pid1.pid)
    os.write(keyboard, b"\x03")
    container.expect("stopping")
    live.write("go")
    assert container.wait() == 0
    assert container.expect("run.finished")["state"] == "completed"


def test_a_second_ctrl_c_cancels_the_runs(at_terminal):
    container, _, keyboard = at_terminal
    os.write(keyboard, b"\x03")
    container.expect("stopping")
    os.write(keyboard, b"\x03")
    assert container.wait() == 0
    assert container.expect("run.finished")["error_code"] == "shutdown"
