"""Short outputs in shared files, and their move to a file of their own."""

import multiprocessing
import os
import resource
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schedsup_actors.store import output
from schedsup_actors.store.output import OutputWriter, list_output, read_output, sweep_output
from schedsup_actors.store.short_output import SHORT_BYTES

PIECES = st.sampled_from([b"a", b"line\n", b"\xff\0", b"\nme-2 1 41.", bytes(range(256)) * 3])


def write(folder, ticket, *pieces, size=1 << 20):
    with closing(OutputWriter(str(folder), ticket, size, is_first=True)) as writer:
        for piece in pieces:
            writer.write(piece)
    return writer


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.sampled_from([3, 1000, 10_000]),
    st.lists(st.tuples(st.sampled_from(["me-1", "me-2", "me-12"]), st.booleans(), PIECES)),
    st.integers(0, 9),
)
def test_each_run_reads_what_its_attempts_wrote_as_soon_as_they_have(size, writes, offset):
    writers, wholes = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for ticket, is_new_attempt, data in writes:
            if is_new_attempt or ticket not in writers:
                writers[ticket] = OutputWriter(folder, ticket, size, ticket not in writers)
            with closing(writers[ticket]) as writer:
                writer.write(data)
            wholes[ticket] = wholes.get(ticket, b"") + data
            assert writer.end == len(wholes[ticket])
            for name, whole in wholes.items():
                expected = whole[max(offset, len(whole) - size) :], max(len(whole), offset)
                assert read_output(Path(folder), name, offset) == expected
        assert list_output(Path(folder)).keys() == wholes.keys()


@pytest.mark.parametrize(
    "ids", [range(400), range(10**15, 10**15 + 40_000, 256)], ids=["folder", "replica"]
)
def test_processes_share_a_few_private_files(tmp_path, ids):
    tickets = [f"me-{number}" for number in ids]
    work = [(str(tmp_path), ticket, ticket.encode(), b"\n") for ticket in tickets]
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.starmap(write, work, chunksize=1)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600] * 4
    assert all(read_output(tmp_path, name, 0)[0] == f"{name}\n".encode() for name in tickets)


def test_an_entry_that_is_cut_short_spoils_no_other(tmp_path):
    write(tmp_path, "me-1", b"first")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, limits[1]))
    try:
        assert write(tmp_path, "me-2", b"x" * 50).lost_bytes == 50
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    write(tmp_path, "me-3", b"third")
    assert [read_output(tmp_path, f"me-{n}", 0)[0] for n in (1, 2, 3)] == [b"first", b"", b"third"]


def test_none_is_started_on_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "RESERVE_BYTES", 2**62)
    assert write(tmp_path, "me-1", b"abc").lost_bytes == 3
    assert read_output(tmp_path, "me-1", 0) == (b"", 0)


def test_a_later_run_does_not_keep_old_output_from_the_sweep(tmp_path):
    write(tmp_path, "me-1", b"old")
    os.utime(tmp_path / "me-.short", (1, 1))
    write(tmp_path, "me-2", b"new")
    sweep_output(tmp_path, 2, 1 << 20)
    assert [read_output(tmp_path, f"me-{n}", 0)[0] for n in (1, 2)] == [b"", b"new"]


def test_a_sweep_never_leaves_the_start_of_an_output_to_pass_for_all_of_it(tmp_path):
    write(tmp_path, "me-1", b"start", bytes(SHORT_BYTES))
    os.utime(tmp_path / "me-1", (1, 1))
    sweep_output(tmp_path, 0, 4096)
    assert [file.name for file in tmp_path.iterdir()] == ["me-1"]


def test_a_run_keeps_its_offsets_when_its_start_is_swept(tmp_path):
    writer = write(tmp_path, "me-1", b"start")
    sweep_output(tmp_path, 0, 0)
    writer.write(b"end")
    assert read_output(tmp_path, "me-1", 5) == read_output(tmp_path, "me-1", 0) == (b"end", 8)
