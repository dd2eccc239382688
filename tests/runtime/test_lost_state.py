"""The state folder is deleted under a supervisor."""

import shutil

from live import is_alive, once


def test_the_first_supervisor_ends_its_runs_and_leaves_the_second_alone(live):
    first = live.run(once("slow", command="echo $$ > pid; sleep 60"))
    pid = live.pid_in("pid")
    live.configure({"name": "slow", "when": "manual", "command": "true"})

    shutil.rmtree(live.state_dir)
    second = live.start()

    assert first.wait() == 1
    assert "has been deleted or replaced" in first.stderr
    assert not is_alive(pid)
    assert {"api.sock", "owner.json"} <= {path.name for path in live.state_dir.iterdir()}
    assert live.json("status")["pid"] == second.pid
    live.cli("schedule", "run", "slow")
