"""Orders that reach the pool between a worker's last report and its exit."""

from unittest.mock import Mock

import trio

from schedsup_actors.model.definitions import Limits
from schedsup_actors.model.jobs import Job, Place, Python
from schedsup_actors.model.runners import RUNNERS
from schedsup_actors.model.wire import ABORTED, Abort, Finished, Launch, Setup, Started
from schedsup_actors.pools import worker_process
from schedsup_actors.pools.python_pool import PythonPool


def test_a_run_behind_a_spent_one_can_be_cancelled(monkeypatch):
    monkeypatch.setattr(worker_process, "start_process", Mock())
    context = Mock(setup=Setup("state", "output", 1000, 1000), spawn=lambda kind, start: start())
    job = Job(Python("chores:tidy"), Place("/"))

    async def cancel_the_second():
        pool = PythonPool(RUNNERS[Python].pool, context, Limits(max_python_workers=1))
        pool.warm([job])
        [worker] = pool.workers
        try:
            worker.ready.set()
            for n in (1, 2):
                pool.launch([Launch(n, f"owner-{n}", f"job{n}", f"job{n}", "", job)])
            pool.dispatch()
            assert len(worker.batch) == 2
            worker.take([Started(1, 0, 1, 0), Finished(1, "completed", spent=True)])
            pool.abort(Abort(2))
        finally:
            worker.close()
            await worker.process.wait_or_kill()

    trio.run(cancel_the_second)
    context.report_soon.assert_called_once_with([Finished(2, "failed", ABORTED)])
