"""Pipelines on real replicas."""

from live import ask, once, until
from schedsup.service.views import RunRequest

NOTE = "echo $SCHEDSUP_SCHEDULE $SCHEDSUP_TICKET >> ran"


def test_another_replica_goes_on_with_a_pass_from_between_two_steps(fleet):
    """`b` has ended and `a` waits to be retried when their replica is killed."""
    fleet.configure(
        once("root", command=NOTE),
        {"name": "a", "after": "root", "command": f"{NOTE}; [ -e go ]", "session": "left"}
        | {"retries": 1, "retry_delay": "3s"},
        {"name": "b", "after": "root", "command": f"{NOTE}; echo news", "session": "right"},
        {"name": "join", "after": ["a", "b"], "command": f"{NOTE}; cat > given"}
        | {"input_from": "upstream"},
        {"name": "neighbour", "when": "manual", "command": "true", "session": "right"},
    )
    replicas = fleet.start(2)
    until(lambda: fleet.history("b", state="completed"))
    until(lambda: any("retry_at" in record for record in fleet.history("a")))
    until(lambda: len(held := fleet.holders()) == 5 and len({*held.values()}) == 1)
    [victim] = [replica for replica in replicas if fleet.held_by(replica)]
    victim.kill()
    fleet.live.write("go")
    fleet.age(victim, 60)
    [join] = until(lambda: fleet.history("join", state="completed"))
    assert not join["ticket"].startswith(fleet.engine(victim))
    ran = [line.split()[0] for line in fleet.live.lines("ran")]
    assert (sorted(ran), ran[-1]) == (["a", "a", "b", "join", "root"], "join")
    assert fleet.live.lines("given") == ["news"]


def test_a_reload_that_moves_a_pipeline_to_another_lease_loses_no_step(fleet):
    root = once("root", command=NOTE)
    slow = {"name": "a", "after": "root", "command": f"until [ -e go ]; do sleep .05; done; {NOTE}"}
    last = {"name": "b", "after": "a", "command": NOTE}
    fleet.configure(root, slow, last)
    replicas = fleet.start(2)
    until(lambda: fleet.history("a", state="running"))
    fleet.configure(root, slow, last | {"session": "left"}, last | {"name": "c", "after": "b"})
    for replica in replicas:
        replica.expect("config.reloaded")
    fleet.live.write("go")
    until(lambda: fleet.history("c", state="completed"))
    assert [line.split()[0] for line in fleet.live.lines("ran")] == ["root", "a", "b", "c"]


def test_the_replica_that_does_not_hold_a_pipeline_shows_and_cancels_its_backfill(fleet):
    root = {"name": "root", "when": "0 0 1 1 *", "command": "true"}
    fleet.configure(root, {"name": "slow", "after": "root", "command": "sleep 600"})
    replicas = fleet.start(2)
    until(lambda: len(fleet.holders()) == 2)
    other = next(replica for replica in replicas if not fleet.held_by(replica))
    state_dir = other.state_dir
    ask(state_dir, "trigger", "root", RunRequest(since="2020-01-01", until="2022-01-01"))
    until(lambda: len(fleet.history("slow")) == 3)
    [backfill] = ask(state_dir, "pipeline", "slow").backfills
    assert (backfill.total, backfill.left) == (3, 3)
    ask(state_dir, "cancel_backfills", "root")
    until(lambda: not ask(state_dir, "pipeline", "slow").backfills)
    assert len(fleet.history("slow", reason="cancelled")) == 2
