import pytest

from schedsup.cli.tables import print_records
from schedsup_actors.model.records import RecordView

DUE = "2027-01-01T23:30:00.000Z"


@pytest.mark.parametrize(
    ("disposition", "fields", "words"),
    [
        ("admitted", {"state": "completed", "duration_ms": 3_725_000}, "completed 1h2m"),
        ("admitted", {"state": "failed", "error_code": "exit", "exit_code": 3}, "exit code 3"),
        ("admitted", {"state": "failed", "error_code": "timeout"}, "failed: timed out"),
        ("skipped", {"reason": "missed", "count": 1200}, "1,200 times: its time was missed"),
        ("rejected", {"reason": "session_unavailable"}, "rejected: its session is gone"),
    ],
)
def test_a_record_shows_both_times_and_its_result_in_words(capsys, disposition, fields, words):
    print_records([RecordView("1", "job", "job", DUE, DUE, "timer", disposition, **fields)])
    row = " ".join(capsys.readouterr().out.splitlines()[1].split())
    assert row.startswith("job 2027-01-02 08:30:00 JST 23:30:00 -1d")
    assert row.endswith(words)
