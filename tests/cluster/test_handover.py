"""What goes with a session from one real replica to another: alerts, budgets, conversations."""

import json
import os

import pytest

from live import SCHEDSUP, having, once, until

# As much of Claude Code as it takes to have a conversation, at a dollar a run.
CLAUDE = """\
    #!/bin/sh
    [ "$1" = --version ] && exit
    talk=$$
    for word; do case $word in --resume=*) talk=${word#*=};; esac; done
    echo $talk >> talks
    read -r _
    echo '{"type":"control_response","response":{"response":{"session":{"total_cost_usd":0}}}}'
    read -r _
    echo '{"type":"system","subtype":"init","session_id":"'$talk'"}'
    echo '{"type":"result","is_error":false,"result":"ok","total_cost_usd":1}'
"""
AGENT = {"agent": "claude", "context": "continue"}


@pytest.fixture
def claude(live):
    live.write("claude", CLAUDE).chmod(0o755)
    live.environment["PATH"] = f"{live.folder}:{os.defpath}"


@pytest.fixture
def broken(hook):
    """The keys of an entry whose failure is told to `hook`."""
    return {"command": "false", "notify": [hook.url]}


def senders(replicas):
    return [r for r in replicas if r.events("notify.retrying") or r.events("notify.delivered")]


def test_an_alert_that_a_replica_leaves_behind_has_one_sender(fleet, hook, broken):
    hook.status = 503
    fleet.configure(once("job", **broken))
    [first] = fleet.start()
    first.expect("notify.retrying")
    [heir] = fleet.start()
    first.stop()
    heir.expect("notify.retrying")
    [newcomer] = fleet.start()
    hook.status = 200
    until(lambda: hook.taken)
    heir.stop()
    newcomer.stop()
    assert (len(hook.taken), senders([heir, newcomer])) == (1, [heir])


def test_a_replica_that_has_lost_its_lease_leaves_its_alerts_to_their_heir(fleet, hook, broken):
    hook.status = 503
    fleet.configure(once("job", **broken))
    [first] = fleet.start()
    [heir] = fleet.start()
    first.expect("notify.retrying")
    first.proxy.reset()
    fleet.age(first, by_s=11)
    heir.expect("notify.retrying")
    first.proxy.mend()
    first.expect("ready", nth=2)
    hook.status = 200
    heir.expect("notify.delivered")
    first.stop()
    assert (len(hook.taken), first.events("notify.delivered")) == (1, [])


def test_an_alert_is_sent_though_its_session_moves_while_its_commit_is_unanswered(
    fleet, hook, broken
):
    wait = "until [ -e finish ]; do sleep 0.05; done; false"
    fleet.configure(once("job", **broken | {"command": wait}), run_lease="1m")
    [replica] = fleet.start()
    replica.expect("run.started")
    replica.proxy.drop_answer_to_commit_of(b"\xa6failed", then=replica.proxy.reset)
    fleet.live.write("finish")
    until(lambda: replica.proxy.dropped_answers)
    fleet.age(replica, by_s=6)
    assert fleet.holders() == {}
    replica.proxy.mend()
    replica.expect("notify.delivered")
    assert (len(hook.taken), len(replica.events("run.finished"))) == (1, 1)


def test_a_budget_and_a_conversation_follow_their_session_there_and_back(fleet, claude):
    job = {"name": "job", "when": "manual", "prompt": "words", "daily_usd": 3, **AGENT}

    def run_on(replica):
        until(lambda: "job" in fleet.held_by(replica))
        fleet.live.spawn(*SCHEDSUP, "schedule", "run", "job", env=replica.environment).wait()

    fleet.configure(job)
    [first] = fleet.start()
    run_on(first)
    fleet.configure(job | {"prompt": "other words"}, name="second.toml")
    [second] = fleet.start()
    run_on(second)
    second.stop()
    run_on(first)
    run_on(first)

    records = fleet.history()
    assert [r.get("conversation") for r in records] == ["new", "continued", "continued", None]
    assert having(records, reason="budget") == records[3:]
    assert len(second.events("run.finished")) == len(set(fleet.live.lines("talks"))) == 1


def test_a_resource_deleted_while_nobody_holds_it_leaves_no_conversation(
    live, database_url, claude
):
    sessions = {"each": AGENT | {"per_schedule": True}}
    live.configure(sessions=sessions, server={"database_url": database_url})
    resource = {"sessionRef": "each", "cron": "0 0 29 2 *", "prompt": "words"}
    live.write("r.json", json.dumps(resource)).chmod(0o600)
    create, run = ("create", "r", "--file", "r.json"), ("run", "r")
    for command in (create, run, ("delete", "r"), create, run):
        live.cli("schedule", *command)
    assert len(set(live.lines("talks"))) == 2


def test_the_heir_of_a_killed_replica_sends_its_digest_whole(fleet, hook, broken):
    fleet.configure(*(once(f"job{number}", **broken) for number in range(12)))
    [first] = fleet.start()
    first.expect("notify.delivered", nth=5)
    first.expect("run.finished", nth=12)
    [heir] = fleet.start()
    first.kill()
    fleet.age(first, by_s=11)

    def has_taken_over():
        with fleet.journal.reading() as db:
            return db.execute("SELECT 1 FROM heirs").fetchall()

    until(has_taken_over)
    heir.stop()  # which ends the digest's minute
    assert [body["count"] for body in hook.taken if body["event"] == "digest"] == [7]
