"""What the journal keeps of a burst's runs until they have records. See `policy/staging.py`."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from schedsup_actors.model.records import Cursor, Record, with_output
from schedsup_actors.model.wire import Finished, Started

R = TypeVar("R")  # a record, or one that is encoded already


class StageLog(Struct, Generic[R], frozen=True, array_like=True):
    """One turn's part. The reports are on runs of this log or of an earlier one."""

    records: list[R]  # as they were admitted
    started: list[Started]
    finished: list[Finished]  # only of runs that completed


def logged_runs(logs: Iterable[StageLog[Record]]) -> list[Record]:
    """The records as the reports have left them. Some may have been settled since."""
    logs = list(logs)
    runs = {record.id: record for log in logs for record in log.records}
    for started in (report for log in logs for report in log.started):
        if run := runs.get(started.id):
            late_ms = started.at_ms - run.due_ms
            runs[run.id] = replace(run, late_ms=late_ms, pid=started.pid, pid_ms=started.pid_ms)
    for end in (report for log in logs for report in log.finished):
        if run := runs.get(end.id):
            run = with_output(run, end.kept_bytes, end.lost_bytes)
            runs[run.id] = replace(
                run, state=end.state, exit_code=end.exit_code, duration_ms=end.duration_ms
            )
    return [runs[run_id] for run_id in sorted(runs)]


def is_unsettled(run: Record, cursor: Cursor | None) -> bool:
    return cursor is not None and cursor.last_id == run.prev and cursor.floor_ms < run.scheduled_ms
