"""A wait between attempts, and a session's `concurrency`, on real replicas."""

from itertools import accumulate

from live import once, until


def test_another_replica_makes_the_next_attempt_and_adds_to_its_output(fleet):
    flaky = "echo $SCHEDSUP_TICKET >> tries; n=$(wc -l < tries); echo try $n; [ $n -gt 1 ]"
    fleet.configure(once("flaky", command=flaky, retries=1, retry_delay="4s"))
    [first] = fleet.start()
    ticket = first.expect("run.retrying")["ticket"]
    heir = fleet.start()[0]
    first.stop()
    ended = heir.expect("run.finished")
    assert (ended["state"], ended["attempts"]) == ("completed", 2)
    assert fleet.live.lines("tries") == [ticket] * 2
    assert fleet.journal.output(ticket, 0)[0] == b"try 1\ntry 2\n"


def test_concurrency_holds_over_two_replicas(fleet):
    job = "echo 1 >> steps; sleep 0.2; echo -1 >> steps"
    entries = [once(f"e{n}", when="every 2s", command=job, session="s") for n in range(12)]
    fleet.live.configure(*entries, sessions={"s": {"per_schedule": True, "concurrency": 2}})
    fleet.start(2)
    seen = len(fleet.live.lines("steps"))
    until(lambda: len(fleet.live.lines("steps")) > seen + 48)
    assert max(accumulate(map(int, fleet.live.lines("steps")))) == 2


def test_a_transcript_reaches_the_database_as_it_goes_and_outlives_its_replica(fleet):
    item = '{"type":"item.completed","item":{"type":"agent_message","text":"Half way."}}'
    script = f"#!/bin/sh\n[ $1 = --version ] && exit\necho '{item}'\nexec /bin/sleep 60\n"
    fleet.live.write("codex", script).chmod(0o755)
    env = dict.fromkeys(("PATH", "HOME", "CODEX_HOME"), str(fleet.live.folder))
    fleet.configure(once("job", agent="codex", prompt="Hello.", env=env))
    [replica] = fleet.start()
    ticket = replica.expect("run.started")["ticket"]
    until(lambda: fleet.journal.output(f"{ticket}.transcript", 0)[0])
    replica.kill()
    elsewhere = replica.environment | {"SCHEDSUP_STATE_DIR": str(fleet.live.folder / "other")}
    assert "Half way." in fleet.live.cli("logs", "job", "--transcript", env=elsewhere).stdout
