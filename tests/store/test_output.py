import os
import resource
import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from schedsup_actors.store import output
from schedsup_actors.store.output import OutputWriter, read_output, sweep_output


def write(folder, data, size=100):
    with closing(OutputWriter(str(folder), "t", size)) as writer:
        writer.write(data)
    return writer


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.integers(0, 20), st.lists(st.binary(max_size=50), max_size=6), st.integers(0, 100))
def test_the_ring_keeps_the_last_bytes_of_all_attempts(size, attempts, offset):
    with tempfile.TemporaryDirectory() as folder:
        for data in attempts:
            write(folder, data, size)
        whole = b"".join(attempts) if size else b""
        expected = whole[max(offset, len(whole) - size) :], max(len(whole), offset)
        assert read_output(Path(folder), "t", offset) == expected


def test_a_follower_reads_each_byte_once_from_a_private_bounded_file(tmp_path):
    offset = 0
    with closing(OutputWriter(str(tmp_path), "t", 10)) as writer:
        for line in (b"one\n", b"three\n", b"eleven\n") * 9:
            writer.write(line)
            data, offset = read_output(tmp_path, "t", offset)
            assert data == line
    status = (tmp_path / "t").stat()
    assert (status.st_mode & 0o777, status.st_size) == (0o600, 16 + 10)


def test_what_cannot_be_written_is_counted(tmp_path, monkeypatch):
    assert write(tmp_path / "missing", b"abc").lost_bytes == 3
    monkeypatch.setattr(output, "RESERVE_BYTES", 2**62)
    assert write(tmp_path, b"abc").lost_bytes == 3
    assert not list(tmp_path.iterdir())


def test_a_write_that_is_cut_short_garbles_nothing(tmp_path):
    write(tmp_path, b"first")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16 + 8, limits[1]))
    try:
        writer = write(tmp_path, b"second")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (writer.lost_bytes, read_output(tmp_path, "t", 0)) == (6, (b"first", 5))


def test_a_sweep_keeps_the_newest_that_fit_and_are_young(tmp_path):
    for written_s in (1, 2, 3, 4):
        (file := tmp_path / str(written_s)).write_bytes(bytes(5000))
        os.utime(file, (written_s, written_s))
    sweep_output(tmp_path, 0, 15_000)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["2", "3", "4"]
    sweep_output(tmp_path, 4, 15_000)
    assert [file.name for file in tmp_path.iterdir()] == ["4"]
