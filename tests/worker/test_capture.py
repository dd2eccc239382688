"""Two streams in one file and one log, and the rate at which they are taken in."""

from types import SimpleNamespace

import pytest

from schedsup_actors.model.jobs import Command, Job, Place, Secret
from schedsup_actors.model.wire import Finished, Launch, Output, Setup
from schedsup_actors.store.output import read_output
from schedsup_actors.worker import capture
from schedsup_actors.worker.capture import LINES_PER_S, Capture, Throttle, WholeCapture

BLOCK = b"line\n" * 1000


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now_s=1000.0)
    monkeypatch.setattr(capture, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    return clock


@pytest.fixture
def run(tmp_path):
    launch = Launch(1, "t", "job", "job", "", Job(Command("true"), Place("/")))
    return Capture(launch, Setup(str(tmp_path), str(tmp_path), 1 << 20, 0))


@pytest.mark.parametrize(
    ("writes", "kept"),
    [
        ([b"ha", b"oops\n", b"lf\nnext\n"], b"half\noops\nnext\n"),
        ([b"ha", b"oo", b"lf\nnext\n", b"ps\n"], b"half\noops\nnext\n"),
        ([b"unended", b"oops"], b"unended\noops"),
        ([BLOCK + b"ha", b"oops\n", b"lf"], BLOCK + b"oops\nhalf"),
        ([BLOCK + b"cut"], BLOCK + b"cut"),
    ],
    ids=["one", "both", "at-the-end", "full-buffer", "alone"],
)
def test_no_stream_is_kept_inside_a_line_of_the_other(run, tmp_path, writes, kept):
    for turn, data in enumerate(writes):
        run.feed("stderr" if turn % 2 else "stdout", data)
    run.close()
    assert read_output(tmp_path, "t", 0)[0] == kept


@pytest.mark.parametrize("data", [b"a\n", b"\n", b"a\r\n\nb\r", b"\xff\n\xe2\x82", BLOCK], ids=len)
@pytest.mark.parametrize("size", [0, 3, 1 << 20])
@pytest.mark.parametrize("prompt", [None, Secret("private")], ids=bool)
def test_output_that_comes_whole_is_kept_and_logged_as_any_other(tmp_path, data, size, prompt):
    setup, job = Setup("", str(tmp_path), size, 0), Job(Command("true"), Place("/"), prompt=prompt)
    whole, other = (Launch(1, f"me-{n}", "job", "job", "", job, is_first=True) for n in (1, 2))
    *logged, finished = WholeCapture(setup).keep(whole, "stdout", data, Finished(1, "completed"))
    run = Capture(other, setup)
    expected = [*run.feed("stdout", data), *run.close()]
    assert [line for o in logged for line in o.lines] == [
        line for o in expected for line in o.lines
    ]
    assert read_output(tmp_path, "me-1", 0) == read_output(tmp_path, "me-2", 0)
    assert finished.kept_bytes == run.file.kept_bytes


def test_a_line_that_does_not_end_hides_the_other_stream_only_for_a_while(run, tmp_path, clock):
    run.feed("stdout", b"working")
    run.feed("stderr", b"oops\n")
    clock.now_s += run.flush_overdue()
    assert read_output(tmp_path, "t", 0)[0] == b"working"
    assert run.flush_overdue() is None
    assert read_output(tmp_path, "t", 0)[0] == b"working\noops\n"
    run.close()


def test_a_long_line_is_logged_in_parts(run):
    outputs = [*run.feed("stdout", b"x" * 40_000 + b"\n\nend"), *run.close()]
    assert [len(line) for output in outputs for line in output.lines] == [16384, 16384, 7232, 0, 3]


def test_lasting_floods_share_a_rate_and_a_short_burst_beside_them_does_not(clock):
    def seconds_for(throttle, lines):
        began_s = clock.now_s
        for _ in range(lines // 1000):
            throttle.charge(0, [Output(1, "stdout", [""] * 1000)])
            clock.now_s += throttle.pause_s
        return clock.now_s - began_s

    throttle = Throttle(throttled=range(4))
    assert seconds_for(throttle, 2 * LINES_PER_S) < 2
    assert seconds_for(throttle, LINES_PER_S) == pytest.approx(5, abs=0.2)
    clock.now_s += 60
    assert seconds_for(throttle, LINES_PER_S) < 1
