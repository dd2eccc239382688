import signal
import sys

import pytest

from live import is_alive, once, until


def printed(supervisor, name, stream="stdout"):
    supervisor.expect("run.finished", schedule=name)
    return [e["line"] for e in supervisor.events("run.output", schedule=name, stream=stream)]


def test_a_string_goes_through_the_shell_and_a_list_does_not(live):
    live.write("bare", "echo no first line\n").chmod(0o700)
    supervisor = live.run(
        once("shell", command="echo $((1 + 2)) | cat; echo oops >&2; printf unended"),
        once("argv", command=["echo", "$HOME", "a  b;"]),
        once("bare", command="./bare"),
    )
    assert printed(supervisor, "shell") == ["3", "unended"]
    assert printed(supervisor, "shell", "stderr") == ["oops"]
    assert printed(supervisor, "argv") == ["$HOME a  b;"]
    assert printed(supervisor, "bare") == ["no first line"]


def test_each_kind_of_failure_has_its_code(live):
    live.write("plain.txt")
    live.run(
        once("exit", command="exit 3"),
        once("signal", command="kill -9 $$"),
        once("argv", command=["./absent"]),
        once("shell", command="./absent --flag"),
        once("mode", command=["./plain.txt"]),
        once("cwd", command="true", cwd="absent"),
    )
    expected = {
        "exit": ("exit", 3),
        "signal": ("signal", -9),
        "argv": ("executable_not_found", None),
        "shell": ("executable_not_found", 127),
        "mode": ("not_executable", None),
        "cwd": ("cwd_not_found", None),
    }
    runs = {name: live.ended(name) for name in expected}
    assert {
        name: (run["error_code"], run.get("exit_code")) for name, run in runs.items()
    } == expected
    assert {run["state"] for run in runs.values()} == {"failed"}


def test_a_job_gets_its_own_variables_and_no_credentials(live):
    live.configure(
        once("first", command="env > first", env={"ONLY_FIRST": "${OUTER}!", "OUTER": "mine"}),
        once("second", command="env > second"),
    )
    secrets = ("SCHEDSUP_TOKEN", "SCHEDSUP_DASHBOARD_TOKEN", "SCHEDSUP_RUN_TOKEN")
    live.start(env={"OUTER": "outer", **dict.fromkeys(secrets, "hunter2" * 8)})
    run, _ = live.ended("first"), live.ended("second")
    assert {
        "ONLY_FIRST=outer!",
        "OUTER=mine",
        "SCHEDSUP_SCHEDULE=first",
        "SCHEDSUP_SESSION=first",
        f"SCHEDSUP_TICKET={run['ticket']}",
        f"SCHEDSUP_SCHEDULED_FOR={run['scheduled_for']}",
    } <= set(live.lines("first"))
    assert "OUTER=outer" in live.lines("second")
    for absent in ("ONLY_FIRST", "hunter2", "SCHEDSUP_WORKER_OF"):
        assert absent not in "".join(live.lines("second"))


def test_a_prompt_arrives_on_stdin_whether_or_not_it_is_read(live):
    prompt = "é☃ line\n" * 20_000
    live.run(
        once("reads", command="cat > heard", prompt=prompt),
        once("ignores", command="sleep 0.2", prompt=prompt),
        once("prints-first", command="head -c 300000 /dev/zero; cat >/dev/null", prompt=prompt),
        once("none", command="cat"),
    )
    for name in ("reads", "ignores", "prints-first", "none"):
        assert live.ended(name)["state"] == "completed"
    assert (live.folder / "heard").read_text() == prompt


def test_a_background_job_is_waited_for_but_stopped_after_a_prompt(live):
    live.run(
        once("plain", command="(sleep 0.5; echo done > late) &"),
        once("asked", command="sleep 999 & echo $! > pid", prompt="go"),
    )
    assert live.ended("plain")["state"] == "completed"
    assert live.lines("late") == ["done"]
    assert live.ended("asked")["state"] == "completed"
    assert not is_alive(live.pid_in("pid"))


DETACH = """
    import os, sys, time
    os.setsid()
    print(os.getpid(), file=open("pid", "w"), flush=True)
    time.sleep(999)
"""


@pytest.mark.parametrize(
    "command",
    [
        "sleep 999 & echo $! > pid; wait",
        "trap '' TERM; sleep 999 & echo $! > pid; wait",
        f"({sys.executable} -S detach.py &); sleep 999",
    ],
    ids=["child", "ignores-term", "detached-orphan"],
)
def test_a_timeout_ends_the_whole_tree_and_frees_the_session(live, command):
    live.write("detach.py", DETACH)
    lane = {"session": "lane", "command": command, "timeout": "2s"}
    tables = {"sessions": {"lane": {}}, "shutdown": {"kill_after": "1s"}}
    live.run(once("a", **lane), once("b", session="lane", command="true"), **tables)
    assert live.ended("a")["error_code"] == "timeout"
    assert not is_alive(live.pid_in("pid"))
    assert live.ended("b")["state"] == "completed"


def test_a_script_that_times_out_does_not_go_on_to_its_next_step(live):
    command = "for i in 1 2 3 4 5 6 7 8; do sleep 999 & done; sleep 999; echo $$ >> went-on"
    names = [f"job{number}" for number in range(20)]
    live.run(*(once(name, command=command, timeout="1s") for name in names))
    assert {live.ended(name)["error_code"] for name in names} == {"timeout"}
    assert live.lines("went-on") == []


def test_a_run_ends_though_a_detached_grandchild_holds_its_stdout(live):
    live.write("detach.py", DETACH)
    command = f"{sys.executable} -S detach.py & until [ -s pid ]; do sleep 0.05; done"
    live.run(once("job", command=command))
    assert live.ended("job")["state"] == "completed"
    assert is_alive(live.pid_in("pid"))


def test_retries_share_one_ticket_and_hold_the_session(live):
    flaky = "echo $SCHEDSUP_TICKET >> order; [ -e tried ] || { touch tried; exit 1; }"
    live.run(
        once("a", session="lane", command=flaky, retries=5),
        once("b", session="lane", command="echo b >> order"),
        once("hopeless", command="echo >> tries; exit 4", retries=1),
        sessions={"lane": {}},
    )
    run, _ = live.ended("a"), live.ended("b")
    assert (run["state"], run["attempts"]) == ("completed", 2)
    assert live.lines("order") == [run["ticket"], run["ticket"], "b"]
    assert live.ended("hopeless")["exit_code"] == 4
    assert len(live.lines("tries")) == 2


def test_a_prompt_is_in_no_log_argv_environment_or_record(live):
    marker = "zebra-quartz-7"
    live.write("jobs.py", "def fail(run):\n    print(run.prompt)\n    raise ValueError(run.prompt)")
    supervisor = live.run(
        once("echo", command="cat; echo $$ > pid; exec sleep 999", prompt=marker),
        once("raise", python="jobs:fail", prompt=marker),
        once("absent", command=["./absent"], prompt=marker),
        shutdown={"drain": "0s"},
    )
    live.pid_in("pid"), live.ended("raise"), live.ended("absent")
    seen = [str((process.cmdline(), process.environ())) for process in live.processes()]
    seen += [live.cli(*words).stdout for words in (["history", "--json"], ["status"])]
    until(lambda: marker in live.cli("logs", "echo").stdout)
    supervisor.stop()
    seen += [path.read_bytes().decode("latin-1") for path in live.state_dir.glob("journal*")]
    assert marker not in "".join([*seen, supervisor.stdout, supervisor.stderr])
    assert {path.stat().st_mode & 0o077 for path in live.state_dir.rglob("*")} == {0}


def test_a_program_is_found_on_the_jobs_own_path_and_inherits_only_its_streams(live):
    for folder in ("denied", "sub/bin"):
        (live.folder / folder).mkdir(parents=True)
    live.write("denied/tool", "#!/bin/sh\necho denied\n")
    live.write("sub/bin/tool", "#!/bin/sh\necho found\n").chmod(0o700)
    path = f"/absent:{live.folder}/denied:bin"
    is_open = "import os; print([n for n in range(64) if os.path.exists(f'/dev/fd/{n}')])"
    supervisor = live.run(
        once("path", command=["tool"], cwd="sub", env={"PATH": path}),
        once("elsewhere", command=["sh"], env={"PATH": path}),
        once("descriptors", command=[sys.executable, "-S", "-c", is_open]),
        once("pipe", command="kill -PIPE $$"),
    )
    assert printed(supervisor, "path") == ["found"]
    assert live.ended("elsewhere")["error_code"] == "executable_not_found"
    assert printed(supervisor, "descriptors") == ["[0, 1, 2]"]
    assert live.ended("pipe")["exit_code"] == -signal.SIGPIPE
