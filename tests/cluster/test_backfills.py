"""A backfill among real replicas."""

from live import ask, until
from schedsup.cluster.assignment import Assignment
from schedsup.service.entries import EntryBatch
from schedsup.service.views import RunRequest


def test_it_is_passed_to_the_holder_and_outlives_it(fleet):
    fleet.configure({"name": "other", "when": "manual", "command": "true"})
    first, second = fleet.start(2)
    engines = [fleet.engine(first), fleet.engine(second)]
    theirs = Assignment(engines, engines[1])
    name = next(f"e{number}" for number in range(60) if f"/e{number}" in theirs)
    entry = {"name": name, "when": "0 0 1 1 *", "command": ["sh", "job.sh", "2"]}
    ask(first.state_dir, "store_entries", EntryBatch([entry]))
    asked = ask(
        first.state_dir, "trigger", name, RunRequest(since="2011-01-01", until="2020-01-01")
    )
    until(lambda: fleet.tickets(name))
    second.kill()
    fleet.age(second, 60)
    until(lambda: not fleet.journal.open_records(name))
    runs = fleet.history(name, disposition="admitted")
    assert [run["scheduled_for"] for run in runs] == list(asked.occurrences)
    tickets = fleet.tickets(name)
    assert len(set(tickets)) == len(tickets) >= 9
    assert {ticket.partition("-")[0] for ticket in tickets} == set(engines)
