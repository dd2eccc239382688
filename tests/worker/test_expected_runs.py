from types import SimpleNamespace

from msgspec.structs import replace

from schedsup_actors.model.jobs import Command, Job, Place
from schedsup_actors.model.wire import Launch
from schedsup_actors.worker.expected_runs import MAX_EXPECTED, ExpectedRuns
from schedsup_actors.worker.link import now_ms


def launch(run_id, due_in_ms=1000):
    job = Job(Command("true"), Place("/"))
    return Launch(run_id, f"t-{run_id}", "a", "a", "", job, not_before_ms=now_ms() + due_in_ms)


def test_a_prepared_run_serves_only_the_same_launch_and_few_are_kept():
    prepared = []

    def prepare(order):
        prepared.append(order.id)
        return SimpleNamespace(launch=order)

    runs = ExpectedRuns(prepare)
    stale, same, edited = launch(0, due_in_ms=-60_000), launch(1), launch(2)
    runs.expect([stale, same, edited, *map(launch, range(3, MAX_EXPECTED + 10))])
    assert len(prepared) == MAX_EXPECTED
    prepared.clear()
    runs.forget_stale()
    edited = replace(edited, job=Job(Command("false"), Place("/")))
    for order in (stale, same, edited):
        assert runs.claim(order).launch == order
    assert prepared == [stale.id, edited.id]
