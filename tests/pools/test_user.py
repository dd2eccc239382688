"""Runs under a session's `user`."""

import json
import os
import re
import shlex
import signal
import stat
import sys
from pathlib import Path

import httpx
import psutil
import pytest

from live import is_alive, once, until
from schedsup_actors.system.exits import SpawnError
from schedsup_actors.system.users import account_of

each_runner = pytest.mark.parametrize("runner", ["command", "python"])
# The module imports only what is built in, as the user may be unable to read the rest.
JOBS = """
    import os, time

    IMPORTED_AS = os.getuid()

    def shell(script):
        assert IMPORTED_AS == os.getuid()
        raise SystemExit(os.waitstatus_to_exitcode(os.system(script)))

    def regain():
        os.setuid(0)

    def scribble(data):
        for descriptor in range(3, 256):
            try:
                if os.fstat(descriptor).st_mode >> 12 == 0o14:  # a socket
                    os.write(descriptor, bytes.fromhex(data))
            except OSError:
                pass
        time.sleep(600)
"""


@pytest.fixture
def tmp_path(open_tmp_path):
    return open_tmp_path


@pytest.fixture
def live(live, nobody):
    os.chown(live.folder, nobody.pw_uid, nobody.pw_gid)
    live.write("jobs.py", JOBS)
    live.environment["PATH"] = "/usr/bin:/bin"
    return live


def job(runner, script, name="job", **keys):
    how = {"command": script} if runner == "command" else {"python": "jobs:shell", "args": [script]}
    return once(name, **{"user": "nobody", **how, **keys})


def output(live, name="job"):
    live.ended(name)
    return live.cli("logs", name).stdout


@each_runner
def test_a_run_has_the_users_ids_and_variables_and_its_output_is_kept(live, nobody, runner):
    script = "id -u; id -G; echo $HOME $USER $LOGNAME > /dev/stdout; ls .schedsup 2>&- || echo shut"
    live.configure(
        job(runner, script),
        job(runner, script, "number", user=54321, env={"HOME": "/srv"}),
        job(runner, script, "own", user="root"),
    )
    supervisor = live.start(extra_groups=[1, 2])
    ours = [str(nobody.pw_uid), str(nobody.pw_gid), f"{nobody.pw_dir} nobody nobody", "shut"]
    assert output(live).splitlines() == ours
    assert output(live, "number").splitlines() == ["54321", "54321", "/srv 54321 54321", "shut"]
    assert output(live, "own").startswith("0\n0 1 2\n")
    supervisor.expect("run.output", schedule="job", line="shut")
    assert stat.S_IMODE(live.state_dir.stat().st_mode) == 0o700


@each_runner
def test_a_run_has_the_users_other_groups(live, runner):
    import grp

    found = [(name, group.gr_gid) for group in grp.getgrall() for name in group.gr_mem]
    if not (found := [pair for pair in found if pair[0] != "root"]):
        pytest.skip("no account here has a second group")
    live.run(job(runner, "id -G", user=found[0][0]))
    assert str(found[0][1]) in output(live).split()


def test_checks_run_as_the_user(live, nobody):
    live.run(job("python", "true", precheck="id -u >> ids", verify="id -u >> ids"))
    assert live.ended("job")["state"] == "completed"
    assert live.lines("ids") == [str(nobody.pw_uid)] * 2


@each_runner
def test_a_run_that_cannot_be_the_user_or_enter_its_folder_does_not_start(live, runner):
    (live.folder / "private/inside").mkdir(parents=True)
    (live.folder / "private").chmod(0o700)
    script = f"touch {live.folder}/ran"
    live.run(
        job(runner, script, user="no-such-user"), job(runner, script, "shut", cwd="private/inside")
    )
    assert live.ended("job")["error_code"] == "unknown_user"
    assert "there is no user no-such-user" in output(live)
    assert live.ended("shut")["error_code"] == "cwd_not_found"
    assert "Permission denied" in output(live, "shut")
    assert not (live.folder / "ran").exists()


def test_only_root_can_switch(nobody, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: nobody.pw_uid)
    assert account_of("nobody") is None
    with pytest.raises(SpawnError) as caught:
        account_of("root")
    assert caught.value.code == "user_not_permitted"


def test_a_function_has_no_way_back_to_root_nor_to_the_state(live, nobody):
    hold = job("python", "echo held; echo $PPID > pid; sleep 600", "hold")
    supervisor = live.run(once("job", python="jobs:regain", user="nobody"), hold)
    assert "PermissionError" in output(live)
    supervisor.expect("run.output", line="held")
    worker = psutil.Process(live.pid_in("pid"))
    assert set(worker.uids()) == {nobody.pw_uid} and set(worker.gids()) == {nobody.pw_gid}
    if sys.platform == "linux":
        live.write(
            "files.py",
            """
            import os

            def show():
                print("first", flush=True)
                os.system("sleep 0.2")
                for number in range(64):
                    if os.path.exists(f"/proc/self/fd/{number}"):
                        print(os.readlink(f"/proc/self/fd/{number}"))
        """,
        )
        live.configure(once("files", python="files:show", user="nobody"))
        kinds = {re.sub(r":\[\d+]", "", line) for line in output(live, "files").splitlines()}
        # The epoll is the worker's own, and watches only the run's two pipes.
        assert kinds == {"first", "/dev/null", "pipe", "socket", "anon_inode:[eventpoll]"}


@pytest.mark.parametrize("forged", [False, True])
def test_a_function_that_writes_to_its_workers_link_loses_only_its_own_run(live, forged):
    from schedsup_actors.model.wire import Finished, frame

    data = frame([Finished(999, "completed")]) if forged else b"\0\0\0\4junk"
    supervisor = live.run(once("job", python="jobs:scribble", args=[data.hex()], user="nobody"))
    assert live.ended("job")["error_code"] == "worker_lost"
    supervisor.stop()
    assert {event["actor"] for event in supervisor.events("actor.restarted")} == {"python"}


@each_runner
@pytest.mark.parametrize("end", ["timeout", "cancelled", "supervisor_lost"])
def test_a_run_is_ended_with_all_of_its_processes(live, runner, end):
    keys = {"timeout": "3s"} if end == "timeout" else {}
    supervisor = live.run(job(runner, "sleep 600 & echo $! > pid; wait", **keys))
    pid = live.pid_in("pid")
    if end == "cancelled":
        live.cli("cancel", "job")
    elif end == "supervisor_lost":
        until(lambda: supervisor.events("run.started"))
        live.cli("status")
        workers = supervisor.workers()
        for process in (psutil.Process(supervisor.pid), *workers):
            process.send_signal(signal.SIGSTOP)
        supervisor.kill()
        for worker in workers:
            worker.kill()
        assert is_alive(pid)
        live.start()
    assert live.ended("job")["error_code"] == end
    assert not is_alive(pid)


@each_runner
def test_schedule_self_has_a_socket_that_takes_only_run_tokens(live, open_python, runner):
    tool = shlex.join([str(open_python), "-m", "schedsup", "schedule", "self", "later"])
    script = f"echo Again. | {tool} --when 'in 8h' --prompt-file -; echo $SCHEDSUP_STATE_DIR > at"
    keys = job(runner, script, schedule_self=True, prompt="Hello.")
    supervisor = live.run(keys)
    assert live.ended("job")["state"] == "completed"
    assert ":later" in live.cli("schedule", "list", "--json").stdout, output(live)

    run_socket = Path(live.lines("at")[0])
    owners = json.loads((live.state_dir / "owner.json").read_text())["token"]
    transport = httpx.HTTPTransport(uds=str(run_socket / "api.sock"))
    with httpx.Client(transport=transport, headers={"authorization": f"Bearer {owners}"}) as client:
        for path in ("/v1/status", "/v1/self", "/metrics", "/healthz"):
            assert client.get(f"http://localhost{path}").status_code == 401
    supervisor.stop()
    assert not run_socket.exists()
