"""Disables and `expect_within` among real replicas."""

from live import ask, until
from schedsup.service.disables import DisableRequest
from schedsup.service.entries import EntryBatch


def test_a_disable_ends_and_each_is_stale_once_whichever_replica_has_it(fleet):
    keys = {"when": "every 1s", "command": ["sh", "job.sh", "0"]}
    idle = {"when": "@yearly", "command": "true", "expect_within": "2s"}
    fleet.configure(*({"name": f"c{n}", **keys} for n in range(4)), {"name": "idle", **idle})
    first, second = fleet.start(2)
    rows = [*({"name": f"c{n}", **keys} for n in range(4, 8)), {"name": "row", **idle}]
    ask(first.state_dir, "store_entries", EntryBatch(rows))
    done = ask(first.state_dir, "disable", DisableRequest("c*", until="3s"))
    assert done.changed == 8
    assert not ask(second.state_dir, "schedule", "c7").enabled

    def stale():
        return sorted(e["schedule"] for r in (first, second) for e in r.events("schedule.stale"))

    def ran_since(name):
        return [
            r for r in fleet.history(name, state="completed") if r["scheduled_for"] >= done.until
        ]

    until(lambda: len(stale()) == 2)
    second.stop()
    until(lambda: all(ran_since(f"c{n}") for n in range(8)))
    assert stale() == ["idle", "row"]
